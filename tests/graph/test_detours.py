"""Walks to a residual, on rows that each belong to one of many subjects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import annidx
from annidx.jit.decorators import lean_kernel
from annidx.kinds.graph import calibration
from annidx.kinds.graph.residual import place_residual
from annidx.kinds.graph.search import DETOUR, kept
from annidx.kinds.graph.walk import occurrences
from tests.graph import twins
from tests.graph.harness import DIM, hops, one_walk, recall_of, view, walked


def texts(count):
    rng = np.random.default_rng(0)
    subjects = rng.standard_normal((60, DIM))[rng.integers(60, size=count)]
    return (subjects + 0.7 * rng.standard_normal((count, DIM))).astype(np.float32)


ROWS, PAIRS = np.split(texts(8400), [8000])
MIDPOINTS = PAIRS.reshape(-1, 2, DIM).mean(axis=1)


@pytest.fixture(scope="module")
def index():
    return annidx.build(ROWS, kind="graph", metric="cosine")


@lean_kernel
def compiled_residual(room, total, residual):
    place_residual(kept(room), total, residual)


@lean_kernel
def compiled_occurrences(numbers, number):
    return occurrences(numbers, number)


def test_the_residual_equals_its_twin(index):
    room, walk, _ = one_walk(index, MIDPOINTS[0])
    compiled_residual(room, *(found := np.empty((2, DIM), np.float32)))
    taken = walk.progress[0]["taken"]
    nearest = view(index).graph.layers.take(walk.taken[walk.scores[:taken].argsort()[:10]])
    points = np.array([twins.decoded(node, DIM) for node in nearest])
    assert_allclose(found[1], twins.residual(walk.point, points), atol=1e-4)


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 100])
def test_occurrences_are_counted_only_within_the_array(count):
    numbers = np.random.default_rng(count).integers(3, size=160, dtype=np.int32)[:count]
    assert compiled_occurrences(numbers, 1) == (numbers == 1).sum()


def test_a_detour_finds_the_other_subject_in_fewer_hops(index):
    aside = walked(index, MIDPOINTS, 10, 1.0, detour=32)[0]
    plain = (walked(index, MIDPOINTS, 10, 1.2**step)[0] for step in range(30))
    recall = recall_of(index, aside, MIDPOINTS)
    least = next(one for one in plain if recall_of(index, one, MIDPOINTS) >= recall)
    assert hops(index, aside) < 0.8 * hops(index, least)


@pytest.mark.parametrize("wasteful_first", [True, False])
def test_calibration_takes_no_detour_that_does_not_pay(index, monkeypatch, wasteful_first):
    """After one node there is nothing yet to turn away from."""
    monkeypatch.setattr(calibration, "_DETOURS", (1, 64)[:: 1 if wasteful_first else -1])
    tables = calibration.Tables(view(index).calibrate())
    assert tables.plan(10, 0.95, False).settings[0, DETOUR] == 64
