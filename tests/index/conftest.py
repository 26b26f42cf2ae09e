import pytest

import annidx
from annidx.engine import builder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.annidx"


@pytest.fixture(params=["in memory", "stored"])
def place(request, path):
    """The `path` argument, both ways."""
    return path if request.param == "stored" else None


@pytest.fixture
def index(place):
    """Ids 0 to 9 at those places on a line."""
    line = [[float(number)] for number in range(10)]
    payloads = [{"n": number} for number in range(10)]
    return annidx.build(line, path=place, kind="flat", dtype="float32", payloads=payloads)


@pytest.fixture
def short_buffer(monkeypatch):
    monkeypatch.setattr(builder, "BUFFER_ROWS", 4)
