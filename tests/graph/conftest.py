import pytest

from annidx.kinds.graph import kind


@pytest.fixture(scope="module", autouse=True)
def _small_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "FEWEST_ROWS", 500)
        yield


@pytest.fixture
def walks_preferred(monkeypatch):
    """In so small an index the trees are often cheaper, which would leave the graph untested."""
    monkeypatch.setattr("annidx.search.graph_search.TREES_OVERRUN", float("inf"))
