"""An exact search has one order for a snapshot, however it is asked for."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx.kernels.collector import DISTANCES
from tests.kinds import harness
from tests.stores import every_kind

GRID = np.random.default_rng(0).integers(0, 5, (2600, 3)).astype("float32")


@functools.cache
def of_several_parts(kind):
    index = annidx.build(GRID[:2000], kind=kind, payloads=[{"g": n % 40} for n in range(2000)])
    index.add(GRID[2000:2550])
    index.add(GRID[2550:])
    index.delete(range(0, 2600, 17))
    return index


@every_kind
@given(
    row=st.integers(0, 2599),
    shift=st.sampled_from([0, 0.5]),
    k=st.integers(1, 90),
    options=st.sampled_from(
        [{}, {"where": {"g": {"$ne": 3}}}, {"group_by": "g"}, {"exclude": [1]}]
    ),
)
def test_pages_partition_the_ranking(kind, row, shift, k, options):
    index, query = of_several_parts(kind), GRID[row] + shift
    ranking = index.search(query, len(index), **options).ids[: 4 * k].tolist()
    pages = [index.search(query, k, offset=page * k, **options).ids for page in range(4)]
    assert np.concatenate(pages).tolist() == ranking
    batch = index.search(np.tile(query, (9, 1)), k, offset=k, threads=2, **options)
    assert batch.ids.tolist() == [ranking[k : 2 * k]] * 9


@every_kind
def test_the_nearest_within_a_radius_are_the_nearest(kind):
    index = of_several_parts(kind)
    assert (
        index.search_radius(GRID[1], 1, k=30).ids.tolist() == index.search(GRID[1], 30).ids.tolist()
    )


@pytest.mark.parametrize(("kind", "dim"), [("flat", 32), ("cluster", 32), ("bbd", 3), ("ring", 32)])
def test_ordering_copies_measures_few_of_them(kind, dim):
    copies = np.ones((30_000, dim), "float32")
    found = harness.search(harness.build(kind, copies), copies[0], 10)
    assert found.rows.tolist() == [list(range(10))]
    assert found.tally[0, DISTANCES] < 300
