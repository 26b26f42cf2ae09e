"""What the exam does not ask of the BBD tree: its shape, its checks, and how little it reads."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from annidx.errors import CorruptIndexError
from annidx.kernels.collector import BYTES, DISTANCES
from annidx.kernels.metrics import METRICS
from annidx.kinds.bbd import cells, shortlist
from annidx.kinds.bbd.cells import AXIS, BOX, CHILD, START, STOP
from annidx.kinds.bbd.invariants import levels
from annidx.kinds.bbd.kind import BBD
from tests import naive
from tests.kinds import harness, inputs

HALVINGS = 2.0 ** -np.arange(100.0)[:, None] * [1, 1]


def depth(index):
    return sum(1 for _ in levels(index.arrays)) - 1


def test_it_is_not_a_kd_tree():
    """On these points a kd-tree has thin cells or a depth near 100. It cannot avoid both."""
    index = harness.build("bbd", HALVINGS, leaf_size=1)
    index.verify()
    assert depth(index) <= 48
    for level in levels(index.arrays):
        sides = level.outer[:, 1] - level.outer[:, 0]
        assert (sides.max(axis=1) <= 3 * sides.min(axis=1)).all()

    nodes = index.arrays["nodes"]
    held, inside = nodes[:, STOP] - nodes[:, START], nodes[nodes[:, BOX] > 0, CHILD]
    assert ((held[inside] > 0) & (held[inside + 1] > 0)).any()


@pytest.mark.parametrize("name", inputs.hard_inputs("l2"))
def test_the_depth_is_logarithmic_and_the_size_linear(name):
    rows = inputs.hard_inputs("l2")[name](np.random.default_rng(1), np.float64)
    index = harness.build("bbd", rows, leaf_size=1)
    index.verify()
    assert depth(index) <= 4 * math.ceil(math.log(len(rows), 1.5))
    assert len(index.arrays["nodes"]) <= 6 * len(rows)


@given(
    centre=st.sampled_from([0.0, 1.0, -1.0, 2.0**-1022, -(2.0**40), 1e149]),
    steps=st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=2, max_size=30),
    stride=st.integers(0, 60),
)
def test_boxes_stay_fat_and_sticky_down_to_the_last_bit(centre, steps, stride):
    rows = centre + np.array(steps) * np.spacing(centre) * [0.5, 2.0**stride]
    harness.build("bbd", inputs.valid(rows, "l2", np.float64), leaf_size=1).verify()


def test_a_build_resumed_after_every_node_is_the_same(monkeypatch):
    rows = inputs.ordinary("l2", 500)
    whole = harness.build("bbd", rows, leaf_size=4)
    monkeypatch.setattr(cells, "_VALUES_PER_CALL", 1)
    np.testing.assert_equal(harness.build("bbd", rows, leaf_size=4).arrays, whole.arrays)


def by_hand(points, nodes, cuts, boxes, leaf_size=1):
    """A tree from (start, stop, child, axis, box) rows, which `verify` reaches before the fans."""
    arrays = {"nodes": np.array(nodes, np.int32), "cuts": np.array(cuts, float)}
    arrays |= {"boxes": np.array(boxes, float), "leaf_size": np.array([leaf_size])}
    arrays |= dict.fromkeys(["slots", "bounds", "leaves"])
    return BBD(harness.frozen(np.array(points, float)), arrays, METRICS["l2"])


SQUARE, CORNER = [[0, 0], [8, 8]], [[0, 0], [2, 2]]
PAIR = [[1, 1], [7, 7]]
LEAVES = [[0, 1, 0, 0, 0], [1, 2, 0, 0, 0]]
SPLIT, SHRINK = [[0, 2, 1, 0, 0], *LEAVES], [[0, 2, 1, 0, 1], *LEAVES]
SHRINK_THEN_SPLIT = [*SHRINK[:2], [1, 2, 3, 0, 0], [1, 1, 0, 0, 0], LEAVES[1]]
SHRINK_TWICE = [*SHRINK[:2], [1, 2, 3, 0, 2], LEAVES[1], [2, 2, 0, 0, 0]]


@pytest.mark.parametrize(
    ("invariant", "tree"),
    [
        ("nodes form a tree", (PAIR, [*SPLIT, LEAVES[0]], [4] * 4, [SQUARE])),
        ("exactly one leaf", (PAIR, [SPLIT[0], LEAVES[0], LEAVES[0]], [4] * 3, [SQUARE])),
        ("in its leaf's cell", (PAIR[::-1], SPLIT, [4] * 3, [SQUARE])),
        ("in its leaf's cell", ([[1, 1], [0, 1]], SHRINK, [0] * 3, [SQUARE, CORNER])),
        ("cut is inside", (PAIR, SPLIT, [9] * 3, [SQUARE])),
        ("box is inside", (PAIR, SHRINK, [0] * 3, [SQUARE, [[-2, -2], [2, 2]]])),
        ("no cut crosses", (PAIR, SHRINK_THEN_SPLIT, [3] * 5, [SQUARE, [[0, 0], [4, 4]]])),
        ("encloses", (PAIR, SHRINK_TWICE, [0] * 5, [SQUARE, CORNER, [[4, 4], [8, 8]]])),
        ("fat", (PAIR, SPLIT, [2] * 3, [SQUARE])),
        ("sticky", (PAIR, SHRINK, [0] * 3, [SQUARE, [[1, 1], [3, 3]]])),
        ("logarithmic", (PAIR, SPLIT, [4] * 3, [SQUARE], 2)),
        ("only duplicates", (PAIR, [[0, 2, 0, 0, 0]], [0], [SQUARE])),
    ],
)
def test_verify_names_the_broken_invariant(invariant, tree):
    with pytest.raises(CorruptIndexError, match=invariant):
        by_hand(*tree).verify()


@pytest.mark.parametrize(
    ("name", "position"),
    [("slots", (0, 0, 0)), ("bounds", (0, 0, 0, 0)), ("leaves", 5), ("cuts", 0)]
    + [("nodes", (0, column)) for column in (START, STOP, CHILD, AXIS, BOX)],
)
@pytest.mark.parametrize("metric", ["l2", "haversine"])
def test_verify_notices_damage(name, position, metric):
    rows = np.random.default_rng(0).random((200, 2))
    index = harness.build("bbd", rows, metric, leaf_size=4)
    arrays = {name: array.copy() for name, array in index.arrays.items()}
    arrays[name][position] += 1000
    with pytest.raises(CorruptIndexError):
        BBD(index.vectors, arrays, index.metric).verify()


@pytest.mark.parametrize("k", [7, 8, 9, shortlist.LONGEST, shortlist.LONGEST + 1])
@pytest.mark.parametrize("metric", ["l2", "l1", "cosine"])
def test_rows_closer_together_than_a_key_can_tell_are_ranked_rightly(metric, k):
    rng = np.random.default_rng(0)
    rows = [3.0, 4.0] + 1e-7 * rng.normal(size=(900, 2))
    index, query = harness.build("bbd", rows, metric), np.array([1.0, 0.0])
    found = harness.search(index, query, k)
    assert_array_equal(found.rows[0], np.argsort(naive.distances(index.vectors, query, metric))[:k])


def work(rows, queries, metric="l2", k=10):
    """The mean true distances and bytes of a search."""
    tally = harness.search(harness.build("bbd", rows, metric), queries, k).tally
    return tally[:, DISTANCES].mean(), tally[:, BYTES].mean()


@pytest.mark.parametrize("metric", sorted(BBD.metrics))
def test_a_search_reads_a_sliver_and_measures_little_but_its_answer(metric):
    rows = inputs.ordinary(metric, 100_100)
    distances, bytes_read = work(rows[100:], rows[:100], metric)
    assert distances < 11
    assert bytes_read < rows.nbytes / 60


def test_work_grows_with_the_logarithm_of_the_count():
    rows = np.random.default_rng(0).random((200_100, 3), np.float32)
    assert work(rows[100:], rows[:100])[1] < 2 * work(rows[100:2100], rows[:100])[1]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda rows: rows + 1e12, id="far from the origin"),
        pytest.param(lambda rows: rows * 1e-120, id="tiny"),
        pytest.param(lambda rows: np.vstack([rows, [1e9] * 12]), id="an outlier"),
        pytest.param(lambda rows: rows.round(), id="duplicates"),
        pytest.param(lambda rows: rows, id="narrow columns"),
    ],
)
def test_awkward_data_is_pruned_too(spoil):
    rows = spoil(np.random.default_rng(0).normal(size=(50_050, 12)) * ([1, 1] + [1e-4] * 10))
    distances, bytes_read = work(rows[50:], rows[:50])
    assert distances < 12
    assert bytes_read < rows.nbytes / 50
