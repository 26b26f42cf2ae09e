import math

import numpy as np
import pytest

from annidx.errors import CorruptIndexError
from annidx.kernels.collector import DISTANCES
from annidx.kinds.ball.search import COUNT, FIRST, START, STOP
from annidx.kinds.ball.tree import ball_tree_arrays
from annidx.kinds.ring.kind import Ring
from tests import naive
from tests.kinds.harness import build, frozen, search


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def depth(nodes):
    depths = np.zeros(len(nodes), int)
    for node, (first, count, _, _) in enumerate(nodes):
        depths[first : first + count] = depths[node] + 1
    return depths.max()


def test_two_distant_clusters_give_a_ring_root():
    points = normal(400, 3)
    points[200:] += 100
    assert build("ring", points).arrays["is_ring"][0]


def test_diffuse_data_gives_a_cover_root():
    index = build("ring", np.random.default_rng(0).random((1000, 50)))
    assert not index.arrays["is_ring"][0]
    assert index.arrays["nodes"][0, COUNT] >= 8


HARD = {
    "exponential": (2.0 ** -np.arange(400.0)[:, None] * [1, 1], "l2"),
    "line": (np.arange(1000.0)[:, None] * [3, 4], "l1"),
    "duplicates": (np.repeat([[2.0, 2], [7, 7], [3, 2]], [5000, 5000, 1], axis=0), "linf"),
    "equidistant": (np.eye(200), "l2"),
    "one outlier": (np.vstack([normal(500, 2), [[1e9, 1e9]]]), "l2"),
    "underflow": (normal(300, 2) * 1e-162, "l2"),
    "one direction": (np.arange(1.0, 300)[:, None] * [1, 3, 7], "cosine"),
    "poles": (np.c_[np.tile([np.pi / 2, -np.pi / 2], 150), np.linspace(-3, 3, 300)], "haversine"),
    "bits": (np.arange(1024).astype(np.uint8)[:, None], "hamming"),
}


@pytest.mark.parametrize("leaf_size", [1, 5])
@pytest.mark.parametrize("name", HARD)
def test_hard_input_builds_a_shallow_sound_tree(name, leaf_size):
    points, metric = HARD[name]
    index = build("ring", points, metric, leaf_size=leaf_size)
    index.verify()
    assert depth(index.arrays["nodes"]) <= math.ceil(math.log(len(points) / leaf_size, 4 / 3))
    assert len(index.arrays["nodes"]) < 2 * len(points)
    found = search(index, points[-1], 7)
    naive.assert_guarantee(index.vectors, points[-1], metric, 7, *(part[0] for part in found[:3]))


@pytest.mark.parametrize("metric", ["l2", "l1", "linf", "cosine", "haversine"])
def test_a_search_in_few_dimensions_measures_few_rows(metric):
    points = np.random.default_rng(0).uniform(-1, 1, (20_050, 2 if metric == "haversine" else 3))
    found = search(build("ring", points[50:], metric), points[:50], 10)
    assert found.tally[:, DISTANCES].mean() < 250


def test_a_search_among_copies_of_the_query_stops_at_k():
    found = search(build("ring", np.ones((5000, 2))), [1, 1], 10)
    assert found.tally[0, DISTANCES] < 20


def test_the_seed_chooses_the_tree():
    first, second = (build("ring", normal(500, 3), seed=seed) for seed in (1, 2))
    assert not np.array_equal(first.vectors, second.vectors)


def damaged(index, name, position, value):
    arrays = {name: array.copy() for name, array in index.arrays.items()}
    arrays[name][position] = value
    return Ring(index.vectors, arrays, index.metric)


@pytest.mark.parametrize(
    ("name", "position", "value", "complaint"),
    [
        ("nodes", (0, STOP), 499, "root holds every row"),
        ("nodes", (0, FIRST), 2, "one parent"),
        ("nodes", (-1, COUNT), 1, "after their parent"),
        ("nodes", (2, START), 0, "follow the last"),
        ("shells", (3, 1), 0.0, "shells are"),
        ("spokes", 17, 1e3, "spokes are"),
        ("centres", (1, 0), 50.0, "shells are"),
        ("room", 0, 1, "stack has room"),
        ("is_ring", 0, 1, "two children"),
        ("leaf_size", 0, 2, "overfull"),
    ],
)
def test_verify_names_the_damage(name, position, value, complaint):
    index = build("ring", normal(500, 6), leaf_size=16)
    with pytest.raises(CorruptIndexError, match=complaint):
        damaged(index, name, position, value).verify()


@pytest.mark.parametrize(
    ("cut", "centres", "is_ring", "complaint"),
    [
        (7, [0, 14], 0, "over 3/4"),
        (4, [0, 1], 1, "share their centre"),
        (4, [-20, -20], 1, "wide and empty"),
        (3, [0, 7], 0, "nearest centre"),
        (4, [3, 4], 0, "a radius apart"),
    ],
)
def test_verify_refuses_a_sound_tree_that_is_no_ring_cover_tree(cut, centres, is_ring, complaint):
    vectors = frozen(np.arange(8.0)[:, None])
    metric = build("ring", vectors).metric
    nodes = [[1, 2, 0, 8], [0, 0, 0, cut], [0, 0, cut, 8]]
    arrays = ball_tree_arrays(vectors, metric, nodes, np.array([0, *centres])[:, None])
    arrays |= {"is_ring": np.array([is_ring, 0, 0]), "leaf_size": np.array([8])}
    with pytest.raises(CorruptIndexError, match=complaint):
        Ring(vectors, {name: frozen(array) for name, array in arrays.items()}, metric).verify()
