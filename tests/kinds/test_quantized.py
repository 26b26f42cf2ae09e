"""Codes at sizes where the rotation, the levels and several depths all come into play."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annidx import CorruptIndexError
from annidx.kernels.collector import BYTES, DISTANCES
from annidx.kinds.quantize import layout, spec
from annidx.kinds.quantize.verify import row_spans
from annidx.kinds.registry import BUILT_IN
from tests import naive
from tests.kinds.harness import build, frozen, search


def embeddings(rows, dim=200, seed=0):
    """Clustered rows with a falling spectrum, in a random basis."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((40, dim))[rng.integers(40, size=rows)]
    points = (0.7 * centres + rng.standard_normal((rows, dim))) / np.arange(3, dim + 3) ** 0.7
    return points @ np.linalg.qr(rng.standard_normal((dim, dim)))[0]


def with_outliers(points, rng):
    points[rng.integers(len(points), size=5)] *= 10.0 ** rng.integers(3, 30, (5, 1))
    return points


DISTORTIONS = {
    "none": lambda points, rng: points,
    "far from the origin": lambda points, rng: points + 1e5,
    "near-twins": lambda points, rng: points[rng.integers(50, size=len(points))] + points * 1e-6,
    "duplicates": lambda points, rng: points[rng.integers(300, size=len(points))],
    "far clusters": lambda points, rng: points + 1e4 * points[rng.integers(4, size=len(points))],
    "wild columns": lambda points, rng: points * 10.0 ** rng.integers(-12, 12, points.shape[1]),
    "wild rows": lambda points, rng: points * 10.0 ** rng.integers(-12, 12, (len(points), 1)),
    "outliers": with_outliers,
    "huge": lambda points, rng: points * 1e37,
    "tiny": lambda points, rng: points * 1e-37,
}


@pytest.fixture
def with_levels(monkeypatch):
    """Small data would not repay a wide rotation, so make it free."""
    monkeypatch.setattr(spec, "_ROTATION_VALUE", 0.0)


def assert_exact(index, queries, k):
    found = search(index, queries, k)
    for query, *answer in zip(queries, found.distances, found.rows, found.proved, strict=True):
        naive.assert_guarantee(index.vectors, query, index.metric.name, k, *answer)
    assert not found.proved.any()
    return found


@pytest.mark.parametrize("kind", BUILT_IN)
def test_every_kind_is_exact_on_plain_data(kind):
    points = embeddings(2010).astype(np.float32)
    assert_exact(build(kind, points[10:]), points[:10], 10)


@pytest.mark.parametrize("kind", ["cluster", "flat"])
@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_bounds_survive_rounding(kind, distortion, metric, with_levels):
    points = DISTORTIONS[distortion](embeddings(2510), np.random.default_rng(1)).astype(np.float32)
    index = build(kind, points[10:], metric)
    index = type(index)(index.vectors, index.arrays | {"leak": np.zeros(1)}, index.metric)
    index.verify()
    found = assert_exact(index, points[5:15], 7)
    # A radius exactly at a neighbour's distance leaves a bound no room to be wrong.
    for query, distances in zip(points[5:15], found.distances, strict=True):
        within = search(index, query, 7, radius=distances[-1])
        assert within.distances[0].tolist() == distances.tolist()


@pytest.fixture(scope="module")
def large():
    points = embeddings(30_100).astype(np.float32)
    return build("cluster", points[100:]), points[:100]


@given(st.integers(0, 29_999), st.integers(-9, 3), st.integers(1, 40))
def test_a_query_at_any_distance_from_a_row(large, row, exponent, k):
    index, queries = large
    assert_exact(index, [index.vectors[row] + queries[0].astype(float) * 10.0**exponent], k)


def test_cluster_reads_a_small_share_of_the_rows(large):
    index, queries = large
    assert len(index.arrays["rotation"])
    assert len(index.arrays["lines"])
    work = search(index, queries, 10).tally.mean(axis=0)
    assert work[DISTANCES] < 200
    assert work[BYTES] < index.vectors.nbytes / 12
    assert sum(array.nbytes for array in index.arrays.values()) < 0.4 * index.vectors.nbytes


def test_flat_reads_a_fifth_of_the_bytes(large):
    index, queries = large
    work = search(build("flat", index.vectors), queries, 10).tally.mean(axis=0)
    assert work[BYTES] < index.vectors.nbytes / 5


@pytest.mark.parametrize("kind", ["cluster", "flat"])
def test_noise_that_codes_cannot_sort_out_is_scanned_by_products(kind):
    points = np.random.default_rng(0).standard_normal((3010, 500), np.float32)
    index = build(kind, points[10:])
    assert index.arrays["leak"][0] > 0.35
    assert assert_exact(index, points[:10], 5).tally[:, DISTANCES].max() < 100
    assert_exact(index, points[:1], 5)


def depth_of(index):
    nodes = index.arrays["nodes"]
    depths = np.zeros(len(nodes), int)
    for node, (first, count, _, is_leaf) in enumerate(nodes):
        if not is_leaf:
            depths[first : first + count] = depths[node] + 1
    return depths.max()


def test_the_tree_deepens_with_bounded_fan_out_and_leaves():
    points = embeddings(12_000, 16).astype(np.float32)
    trees = [build("cluster", points[:rows], leaf_size=4) for rows in (60, 1000, 12_000)]
    assert depth_of(trees[0]) < depth_of(trees[1]) < depth_of(trees[2]) <= 4
    nodes = trees[-1].arrays["nodes"]
    sizes = np.diff(row_spans(nodes, len(points))).ravel()
    assert nodes[:, layout.COUNT].max() <= layout.FAN_OUT
    assert sizes[nodes[:, layout.IS_LEAF] == 1].max() <= 4


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("blocks", None, lambda word: word ^ 0xFFFFFFFF),
        ("lines", 3, lambda word: word ^ 0x40404040),
        ("lines", 15, lambda word: word ^ 0x40),
        ("frames", -16 + layout.ERROR_UNIT, lambda unit: unit / 2),
        ("frames", -16 + layout.DEPTH, lambda depth: depth / 2),
        ("nodes", -3, lambda count: count - 1),
    ],
)
def test_verify_finds_an_unsafe_bound(name, place, change, with_levels):
    index = build("cluster", embeddings(3000).astype(np.float32), leaf_size=64)
    if name == "blocks":
        place = index.arrays["nodes"][-1, layout.WORD]
    damaged = index.arrays[name].copy()
    damaged.flat[place] = change(damaged.flat[place])
    with pytest.raises(CorruptIndexError):
        type(index)(index.vectors, index.arrays | {name: frozen(damaged)}, index.metric).verify()
