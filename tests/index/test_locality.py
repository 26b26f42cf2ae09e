"""Large batches in few dimensions are searched in another order, which must not show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import annidx
from annidx.search import locality
from tests.stores import points


@pytest.mark.parametrize("dim", [1, 2, 5, 8])
def test_the_order_is_that_of_interleaved_bits(dim):
    bits = 30 // dim
    cells = np.random.default_rng(0).integers(1 << bits, size=(200, dim))
    cells[0], cells[1] = 0, (1 << bits) - 1

    def interleaved(query):
        return [cell >> bit & 1 for bit in reversed(range(bits)) for cell in cells[query, ::-1]]

    assert locality.z_order(cells * 4.0).tolist() == sorted(range(200), key=interleaved)


@pytest.mark.parametrize("scale", [0.0, 1e-320, 1e100])
def test_any_queries_are_each_visited_once(scale):
    assert sorted(locality.z_order(points(50, 3, 0).astype(float) * scale)) == list(range(50))


@pytest.mark.parametrize("metric", ["l2", "haversine"])
def test_answers_come_back_in_the_order_asked(metric, monkeypatch):
    index = annidx.build(np.tanh(points(40_000, 2, 0)), kind="bbd", metric=metric)
    queries = np.tanh(points(locality.MOST_QUERIES + 500, 2, 1))
    assert locality.is_worth_ordering(2000, 2, len(index))

    def answers():
        nearest, others = index.search(queries, 3, 0.5), index.neighbors(range(2000), 2)
        within = [found.ids for found in index.search_radius(queries[:2000], 0.02)]
        return *nearest, nearest.eps, *others, within, index.count_radius(queries, 0.01)

    ordered = answers()
    monkeypatch.setattr(locality, "is_worth_ordering", lambda *_: False)
    np.testing.assert_equal(ordered, answers())
    assert_array_equal(ordered[1][-1], index.search(queries[-1], 3, 0.5).ids)


def test_a_bad_query_is_named_by_its_own_row():
    index, queries = annidx.build(points(40_000, 2, 0), kind="bbd"), points(70_000, 2, 1)
    queries[69_000, 1] = np.nan
    with pytest.raises(annidx.InputError, match="row 69000 of the queries holds NaN"):
        index.search(queries)
