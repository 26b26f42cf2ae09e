import pytest

from annidx.kinds.graph import kind


@pytest.fixture(scope="module", autouse=True)
def _small_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "FEWEST_ROWS", 500)
        yield
