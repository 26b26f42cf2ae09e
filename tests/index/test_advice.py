import pytest

import annidx
from annidx.search import advice
from tests.stores import points


@pytest.mark.parametrize(
    ("kind", "metric", "count", "said"),
    [
        ("cluster", "l2", 300, 1),
        ("cluster", "l2", 299, 0),
        ("cluster", "l1", 300, 0),
        ("graph", "l2", 300, 0),
    ],
)
def test_a_large_cluster_index_suggests_a_graph_once(
    kind, metric, count, said, caplog, monkeypatch
):
    monkeypatch.setattr(advice, "LARGE_ROWS", 300)
    advice.suggest_graph.cache_clear()
    rows = points(count, 32)
    index = annidx.build(rows, kind=kind, metric=metric)
    annidx.warm(index, writes=False)
    index.search(rows[0])
    assert not caplog.text
    for row in rows[:2]:
        index.search(row, recall=0.9)
        index.set_metadata({})
    assert caplog.text.count('compact(kind="graph")') == said
