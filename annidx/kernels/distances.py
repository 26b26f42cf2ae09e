"""True distances, in float64, from a stored row to a prepared query.

Every distance that a search reports comes from `distance`, so a radius taken from one answer
includes that same item in the next, whichever kind or segment holds it. A narrow row widens
exactly, so it gives the same bits as its values would in float64. No product is fused with its sum,
so every processor and NumPy round alike, and ties stay ties.

A *prepared* query is a unit vector under cosine and haversine (see `to_sphere`), bytes under
hamming, and otherwise the query itself in float64.
"""

import math
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from annidx.jit.decorators import HELPER_FLAGS, Array, helper, lean_kernel, routine
from annidx.kernels import simd
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE, IP, L1, L2, LINF, Metric

# Normalising one direction twice can differ in the last bits; a chord this short counts as 0.
SAME_DIRECTION = 1e-14
# Squares of values this small would underflow, so such a row is enlarged before it is normalised.
_TINY_SQUARE, _ENLARGE = 1e-200, 2.0**600
_FETCHED_BYTES = 4096  # Of a row; the hardware takes over from there.


@helper
def fetch_row(vectors: Array, row: int) -> None:
    """Start fetching a row that is about to be measured, out of order."""
    for j in range(
        0, min(vectors.strides[0], _FETCHED_BYTES) // vectors.itemsize, 64 // vectors.itemsize
    ):
        simd.prefetch(vectors, row * vectors.shape[1] + j)


@helper
def touch_row(vectors: Array, row: int) -> None:
    """Start looking up the pages of a row that may soon be fetched."""
    simd.prefetch(vectors, row * vectors.shape[1])
    simd.prefetch(vectors, (row + 1) * vectors.shape[1] - 1)


@helper
def _sixteen(values: Array, position: int) -> simd.Lanes:
    return simd.convert(simd.load(values, position, 16), np.float64)


@helper
def squared_gap(row: Array, factor: float, query: Array) -> float:
    """‖factor·row − query‖²."""
    result, whole = 0.0, len(row) & -16
    if whole:
        factors = simd.splat(factor, 16)
        sums = simd.splat(0.0, 16)
        for j in range(0, whole, 16):
            gap = _sixteen(row, j) * factors - _sixteen(query, j)
            sums += gap * gap
        result = simd.total(sums)
    for j in range(whole, len(row)):
        step = row[j] * factor - query[j]
        result += step * step
    return result


@helper
def dot(a: Array, b: Array) -> float:
    result, whole = 0.0, len(a) & -16
    if whole:
        sums = simd.splat(0.0, 16)
        for j in range(0, whole, 16):
            sums += _sixteen(a, j) * _sixteen(b, j)
        result = simd.total(sums)
    for j in range(whole, len(a)):
        result += np.float64(a[j]) * b[j]
    return result


@helper
def _gap_sum_and_max(row: Array, query: Array) -> tuple[float, float]:
    summed, widest, whole = 0.0, 0.0, len(row) & -16
    if whole:
        sums = maxima = simd.splat(0.0, 16)
        for j in range(0, whole, 16):
            gaps = simd.magnitude(_sixteen(row, j) - _sixteen(query, j))
            sums, maxima = sums + gaps, simd.larger(maxima, gaps)
        summed, widest = simd.total(sums), simd.largest(maxima)
    for j in range(whole, len(row)):
        gap = abs(np.float64(row[j]) - query[j])
        summed, widest = summed + gap, max(widest, gap)
    return summed, widest


@helper
def _enlarged_norm(row: Array) -> float:
    squares = 0.0
    for j in range(len(row)):
        squares += (row[j] * _ENLARGE) * (row[j] * _ENLARGE)
    return math.sqrt(squares)


@helper
def _cosine(row: Array, query: Array) -> float:
    squares = dot(row, row)
    if squares >= _TINY_SQUARE:
        chord_sq = squared_gap(row, 1.0 / math.sqrt(squares), query)
    else:
        norm, chord_sq = _enlarged_norm(row), 0.0
        for j in range(len(row)):
            gap = row[j] * _ENLARGE / norm - query[j]
            chord_sq += gap * gap
    return 0.0 if chord_sq < SAME_DIRECTION * SAME_DIRECTION else min(2.0, 0.5 * chord_sq)


@helper
def _on_globe(row: Array) -> tuple[float, float, float]:
    latitude, longitude = np.float64(row[0]), np.float64(row[1])
    ring = math.cos(latitude)
    return ring * math.cos(longitude), ring * math.sin(longitude), math.sin(latitude)


@helper
def _haversine(row: Array, query: Array) -> float:
    x, y, z = _on_globe(row)
    u, v, w = query[0], query[1], query[2]
    chord = math.sqrt((x - u) * (x - u) + (y - v) * (y - v) + (z - w) * (z - w))
    # The chord to the antipode keeps the angle accurate near π, where an arcsine is not.
    opposite = math.sqrt((x + u) * (x + u) + (y + v) * (y + v) + (z + w) * (z + w))
    return 0.0 if chord < SAME_DIRECTION else 2.0 * math.atan2(chord, opposite)


@routine
def _between_floats(metric: int, row: Array, query: Array) -> float:
    if metric == L2:
        return math.sqrt(squared_gap(row, 1.0, query))
    if metric == COSINE:
        return _cosine(row, query)
    if metric == IP:
        return 0.0 - dot(row, query)
    if metric == L1:
        return _gap_sum_and_max(row, query)[0]
    if metric == LINF:
        return _gap_sum_and_max(row, query)[1]
    return _haversine(row, query)


@helper
def _between_bytes(row: Array, query: Array) -> float:
    differing, whole = 0, len(row) & -16
    for j in range(0, whole, 16):
        bits = simd.bit_counts(simd.load(row, j, 16) ^ simd.load(query, j, 16))
        differing += simd.total(bits)  # At most 128, which a byte holds.
    for j in range(whole, len(row)):
        differing += simd.total(simd.bit_counts(simd.load(row, j, 1) ^ simd.load(query, j, 1)))
    return float(differing)


def distance(metric: int, row: Array, query: Array) -> float:
    """The distance under the metric with this code. For use inside kernels."""
    raise NotImplementedError


@overload(distance, jit_options={**HELPER_FLAGS, "forceinline": True}, strict=False)
def _distance_by_dtype(metric: Any, row: Any, query: Any) -> Any:
    if query.dtype == types.uint8:  # Rows can be bytes under any metric, but queries cannot.
        return lambda metric, row, query: _between_bytes(row, query)
    return lambda metric, row, query: _between_floats(metric, row, query)


@lean_kernel
def to_sphere(metric: int, rows: Array, points: Array) -> int:
    """Write cosine or haversine rows as unit vectors, and return the first zero row, or −1.

    `points` is float64, has three columns under haversine, and under cosine may be `rows` itself.
    """
    for i in range(len(rows)):
        row, point = rows[i], points[i]
        if metric == HAVERSINE:
            point[0], point[1], point[2] = _on_globe(row)
            continue
        squares = dot(row, row)
        enlarge = 1.0 if squares >= _TINY_SQUARE else _ENLARGE
        norm = math.sqrt(squares) if squares >= _TINY_SQUARE else _enlarged_norm(row)
        if norm == 0.0:
            return i
        inverse = 1.0 / norm
        for j in range(len(row)):
            point[j] = row[j] * enlarge * inverse
    return -1


def prepare(metric: Metric, rows: Array) -> Array:
    """Valid rows as a new array of prepared queries."""
    if metric.code == HAMMING:
        return np.array(rows, order="C")
    points = np.array(rows, np.float64, order="C")
    if metric.code == COSINE:
        to_sphere(COSINE, points, points)
    elif metric.code == HAVERSINE:
        angles, points = points, np.empty((len(rows), 3))
        to_sphere(HAVERSINE, angles, points)
    return points


@helper
def to_chord(metric: int, reach: float) -> float:
    """A gap between prepared points past which their distance surely exceeds `reach`.

    Under metrics that do not live on the sphere, that is `reach` itself.
    """
    if metric == COSINE:
        return np.inf if reach >= 2.0 else math.sqrt(2.0 * max(reach, 0.0)) + 2 * SAME_DIRECTION
    if metric == HAVERSINE:
        return np.inf if reach >= math.pi else 2.0 * math.sin(0.5 * reach) + 2 * SAME_DIRECTION
    return reach


@helper
def from_chord(metric: int, chord: float) -> float:
    """The distance that this gap between prepared points stands for."""
    if metric == COSINE:
        return 0.5 * chord * chord
    if metric == HAVERSINE:
        return 2.0 * math.asin(min(1.0, 0.5 * chord))
    return chord
