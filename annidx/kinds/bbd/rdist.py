"""Reduced distances from a query to sixteen boxes or points at once, and what they imply.

An *rdist* is the distance between points of the tree's space, in float64, and squared unless the
metric is l1 or linf. An rdist only ever rules a row out: what is reported is `distance`.
"""

import math

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd
from annidx.kernels.distances import SAME_DIRECTION, from_chord, to_chord
from annidx.kernels.metrics import COSINE, HAVERSINE, L1, LINF
from annidx.kinds.bbd.wide_nodes import WIDTH

_ROUNDING = 2.0**-20  # Covers the bits that a key loses, and the far smaller error of any sum.
_FLOOR = 1e-300  # Smaller rdists may have underflowed, and have no bits to spare for a key.
_FARTHEST = 1e308  # Beyond any rdist, yet short of an unused child.


@helper
def _lanes(values: Array, position: int) -> simd.Lanes:
    return simd.convert(simd.load(values, position, WIDTH), np.float64)


@helper
def _add_axis(metric: int, rdists: simd.Lanes, offsets: simd.Lanes) -> simd.Lanes:
    if metric == L1:
        return rdists + simd.magnitude(offsets)
    if metric == LINF:
        return simd.larger(rdists, simd.magnitude(offsets))
    return simd.multiply_add(offsets, offsets, rdists)


@helper
def rdists_to_children(metric: int, bounds: Array, wide_node: int, point: Array) -> simd.Lanes:
    rdists = zeros = simd.splat(0.0, WIDTH)
    for axis in range(len(point)):
        position, at = (wide_node * len(point) + axis) * 2 * WIDTH, simd.splat(point[axis], WIDTH)
        least, most = _lanes(bounds, position), _lanes(bounds, position + WIDTH)
        rdists = _add_axis(metric, rdists, simd.larger(simd.larger(least - at, at - most), zeros))
    return rdists


@helper
def rdists_to_points(metric: int, leaves: Array, start: int, size: int, point: Array) -> simd.Lanes:
    """For the points from position `start` on, in a leaf of this size."""
    rdists = simd.splat(_FLOOR, WIDTH)
    for axis in range(len(point)):
        offsets = _lanes(leaves, start + axis * size) - simd.splat(point[axis], WIDTH)
        rdists = _add_axis(metric, rdists, offsets)
    return rdists


@helper
def drift_of(metric: int, leaves: Array) -> float:
    """How far rounding may have moved a point. Only those put on the sphere are rounded."""
    if metric in (COSINE, HAVERSINE):
        return SAME_DIRECTION + (2.0**-23 if leaves.itemsize == 4 else 0.0)
    return 0.0


@helper
def cutoff(metric: int, reach: float, drift: float) -> float:
    """The largest rdist at which a row may be within reach. None is within a reach of 0."""
    if reach <= 0.0:
        return -1.0
    chord = (to_chord(metric, reach) + drift) * (1.0 + _ROUNDING)
    return min(_FARTHEST, (chord if metric in (L1, LINF) else chord * chord) + 2 * _FLOOR)


@helper
def distance_range(metric: int, rdist: float, drift: float) -> tuple[float, float]:
    """The least and the greatest distance of a row at this finite rdist."""
    chord = rdist if metric in (L1, LINF) else math.sqrt(rdist)
    least, most = chord / (1.0 + _ROUNDING) - drift, chord * (1.0 + _ROUNDING) + drift
    return from_chord(metric, max(0.0, least)), from_chord(metric, most)
