"""Requests that would take memory or time without end."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import annidx
from annidx.search import batch
from annidx.search.plan import SearchPlan
from tests.stores import on_a_line, points


def test_ids_are_read_no_further_than_the_vectors_go(index):
    for write in index.add, index.upsert, annidx.build:
        endless = itertools.count(100)
        with pytest.raises(annidx.InputError, match="3 vectors but more ids"):
            write(points(3, 1), ids=endless)
        assert next(endless) == 104
        with pytest.raises(annidx.InputError, match=f"3 vectors but {10**20} ids"):
            write(points(3, 1), ids=range(10**20))
    assert index.add(points(2, 1), ids=iter([20, 21])).tolist() == [20, 21]


@pytest.mark.parametrize("values", [[20, 21, 22], ["a", "b", "c"]])
def test_a_masked_id_is_refused_by_row(values):
    ids = np.ma.array(values, mask=[False, True, False])
    index = annidx.build(points(3), ids=np.ma.array(values), kind="flat")
    for call in lambda: index.upsert(points(3), ids=ids), lambda: index.delete(ids):
        with pytest.raises(annidx.InputError, match="row 1 of ids is masked"):
            call()
    assert len(index) == 3


def test_the_filter_cache_keeps_no_long_list_alive(index):
    def search(n):
        return index.search([0], where={"n": {"$in": [n, *range(1000, 6000)]}}).ids.tolist()

    search(0)
    tracemalloc.start()
    assert [search(n) for n in range(10)] == [[n] for n in range(10)]
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000
    assert len(index._store.read().parts[0].steps) == 10


@pytest.fixture
def searched(monkeypatch):
    """The number of queries in each call of a kernel, under a limit of 10,000 items."""
    sizes, run = [], SearchPlan.run
    monkeypatch.setattr(batch, "MAX_RESULT_ITEMS", 10_000)
    monkeypatch.setattr(
        SearchPlan, "run", lambda plan, q, *more: sizes.append(len(q)) or run(plan, q, *more)
    )
    return sizes


def test_an_oversized_radius_search_is_refused_from_a_sample(index, searched):
    with pytest.raises(annidx.InputError, match="about 200,000 items, and the limit is 10,000"):
        index.search_radius(np.zeros((20_000, 1)), 100)
    assert sum(searched) <= 64


@pytest.mark.usefixtures("searched")
def test_a_radius_search_at_the_limit_is_answered_however_uneven(index):
    queries = on_a_line([0] * 1000 + [1000] * 4000)
    assert sum(len(found.ids) for found in index.search_radius(queries, 100)) == 10_000
    queries[-1] = 0
    with pytest.raises(annidx.InputError, match="hold 10,010 items"):
        index.search_radius(queries, 100)
    queries[:] = np.nan
    with pytest.raises(annidx.InputError, match="row 0 of the queries"):
        index.search_radius(queries, 100, threads=1)
