from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from annidx.jit.decorators import kernel
from annidx.jit.fallback import Declined
from annidx.kernels import numpy_distances
from annidx.kernels.distances import distance, from_chord, prepare, to_chord, to_sphere
from annidx.kernels.metrics import COSINE, HAVERSINE, L1, METRICS
from tests import naive

DIMS = [1, 2, 15, 16, 17, 48, 1000]


@kernel
def measure_all(metric, vectors, query, out):
    for row in range(len(vectors)):
        out[row] = distance(metric, vectors[row], query)


@kernel
def chord_of(metric, reach):
    return to_chord(metric, reach)


@kernel
def reach_of(metric, chord):
    return from_chord(metric, chord)


def measured(vectors, query, metric):
    out, metric = np.empty(len(vectors)), METRICS[metric]
    given = np.atleast_2d(query)
    [prepared] = points = prepare(metric, given)
    measure_all(metric.code, vectors, prepared, out)
    values = np.append(vectors, query).astype(float)
    with suppress(*[Declined] * (np.abs(values[values != 0]) < 1e-90).any().item()):
        assert numpy_distances.distances(metric.code, vectors, prepared).tolist() == out.tolist()
        if metric.code in (COSINE, HAVERSINE):
            again = np.empty_like(points)
            numpy_distances._to_sphere(metric.code, given.astype(float), again)
            assert again.tolist() == points.tolist()
    return out


def assert_agrees(vectors, query, metric):
    true = naive.distances(vectors, query, metric)
    error = np.abs(measured(vectors, query, metric) - true)
    assert (error <= 1e-12 * np.abs(true) + naive.rounding(vectors, query, metric)).all()


@pytest.mark.parametrize("metric", ["l2", "l1", "linf", "cosine", "ip"])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        (np.float32, 1, 0),
        (np.float32, 1, 3e6),
        (np.float32, 5e37, 0),
        (np.float32, 1e-40, 0),
        (np.float64, 1, 1e12),
        (np.float64, 1e149, 0),
        (np.float64, 1e-140, 0),
    ],
)
def test_distances_agree_with_numpy(metric, dtype, scale, offset):
    for dim in DIMS:
        rows = np.random.default_rng(dim).normal(size=(12, dim)) * scale + offset
        assert_agrees(rows[1:].astype(dtype), rows[0], metric)


@pytest.mark.parametrize("dim", DIMS)
def test_hamming_counts_differing_bits(dim):
    rows = np.random.default_rng(dim).integers(256, size=(12, dim), dtype=np.uint8)
    rows[1] = ~rows[0]
    assert_array_equal(
        measured(rows, rows[0], "hamming"), naive.distances(rows, rows[0], "hamming")
    )


@pytest.mark.parametrize("scale", [5e-324, 1e-200, 1e-101, 1.0, 1e149])
def test_cosine_ignores_length_and_stays_in_its_range(scale):
    rows = np.array([[2.0, 2, 1], [6, 6, 3], [-2, -2, -1], [1, -1, 0]])
    for vectors, query in (rows * scale, rows[0]), (rows, rows[0] * scale):
        found = measured(vectors, query, "cosine")
        assert_array_equal(found[:2], 0)
        assert_allclose(found[2:], [2, 1], atol=1e-15)
        assert found.max() <= 2


def test_haversine_is_accurate_at_poles_antipodes_and_the_date_line():
    half = np.pi / 2
    for query, row, angle in [
        ([half, 0], [half, 2], 0),
        ([half, 0], [-half, 1], np.pi),
        ([0.3, np.pi], [0.3, -np.pi], 0),
        ([0, np.pi - 1e-9], [0, 1e-9 - np.pi], 2e-9),
        ([0, 0], [1e-9, np.pi], np.pi - 1e-9),
    ]:
        assert measured(np.array([row], float), query, "haversine") == pytest.approx(
            angle, abs=1e-15
        )
    rows = np.random.default_rng(0).uniform(-1, 1, (50, 2)) * [half, np.pi]
    assert_agrees(rows.astype(np.float32), rows[0], "haversine")


def test_preparing_copies_and_normalises():
    rows = np.array([[0.3, 0.4], [1.0, -2.0]])
    twins = {"l2": rows.copy(), "cosine": naive.unit(rows), "haversine": naive.on_globe(rows)}
    for metric, expected in twins.items():
        points = prepare(METRICS[metric], rows)
        assert_allclose(points, expected)
        assert not np.shares_memory(points, rows)


def test_bytes_are_bits_only_under_hamming():
    rows = np.array([[3, 4]], np.uint8)
    assert prepare(METRICS["hamming"], rows).dtype == np.uint8
    assert prepare(METRICS["l2"], rows).dtype == np.float64
    assert_allclose(prepare(METRICS["cosine"], rows), [[0.6, 0.8]])


def test_the_first_zero_row_is_reported():
    rows = np.array([[1.0, 0], [0, 0], [0, 0]])
    assert to_sphere(COSINE, rows, np.empty((3, 2))) == 1
    assert to_sphere(COSINE, rows[:1], np.empty((1, 2))) == -1


@pytest.mark.parametrize("metric", ["cosine", "haversine"])
def test_a_chord_stands_for_its_distance_and_errs_on_the_long_side(metric):
    rows = 0.5 + np.random.default_rng(0).normal(size=(200, 2)) * np.logspace(-16, 0, 200)[:, None]
    points, code = prepare(METRICS[metric], rows), METRICS[metric].code
    chords = np.linalg.norm(points - points[0], axis=1)
    for chord, reach in zip(chords, measured(rows, rows[0], metric), strict=True):
        assert chord < chord_of(code, reach) < chord + 1e-13
        assert reach_of(code, chord) == pytest.approx(reach, abs=1e-13)


def test_chords_at_the_ends_of_the_range():
    assert chord_of(COSINE, 2.0) == chord_of(HAVERSINE, np.pi) == chord_of(L1, np.inf) == np.inf
    assert reach_of(HAVERSINE, 2.0 + 1e-9) == np.pi
    assert chord_of(L1, 7.0) == reach_of(L1, 7.0) == 7.0
