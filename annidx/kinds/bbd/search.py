"""Searching the fans: depth first, nearest slot first.

Boxes and points are compared by their *gap*: the distance between points in float64, squared
unless the metric is l1 or linf. A gap only ever rules out; `distance` has the last word.
"""

import math

import numpy as np

from annidx.kernels import simd
from annidx.kernels.best import Best, discard, is_eligible, limit, offer, relax, spend
from annidx.kernels.compiler import Array, helper, kernel, routine
from annidx.kernels.distances import SAME_DIRECTION, distance, from_chord, to_chord
from annidx.kinds.bbd.fans import WIDTH
from annidx.metrics import COSINE, HAVERSINE, L1, L2, LINF

_DEEPEST = 216  # The depth that the schedule allows 2**31 rows.
_ROUNDING = 1e-10  # Covers the relative error of two sums, of up to 400,000 terms each.
_UNDERFLOW = 1e-300  # Squares below this have no relative accuracy.
_FARTHEST = 1e308  # Beyond any gap, yet short of an unused slot.
# Sixteen of these from position WIDTH - i on are infinite in lane i alone.
_ONE_INFINITY = np.where(np.arange(2 * WIDTH) == WIDTH, np.inf, 0.0)


@helper
def _drift(metric: int, leaves: Array) -> float:
    """How far rounding may have moved a point. Only those put on the sphere are rounded."""
    if metric in (COSINE, HAVERSINE):
        return SAME_DIRECTION + (2.0**-23 if leaves.itemsize == 4 else 0.0)
    return 0.0


@helper
def _to_gap(metric: int, reach: float, drift: float) -> float:
    """The largest gap at which a row may be nearer than `reach`."""
    if reach <= 0.0:
        return -1.0
    gap = (to_chord(metric, reach) + drift) * (1.0 + _ROUNDING)
    return min(_FARTHEST, gap if metric in (L1, LINF) else gap * gap + _UNDERFLOW)


@helper
def _from_gap(metric: int, gap: float, drift: float) -> float:
    """The least distance of a row at this gap."""
    chord = gap if metric in (L1, LINF) else math.sqrt(gap)
    return from_chord(metric, max(0.0, chord * (1.0 - _ROUNDING) - drift))


@helper
def _lanes(values: Array, position: int) -> simd.Lanes:
    return simd.convert(simd.load(values, position, WIDTH), np.float64)


@helper
def _add_axis(metric: int, gaps: simd.Lanes, offsets: simd.Lanes) -> simd.Lanes:
    if metric == L1:
        return gaps + simd.magnitude(offsets)
    if metric == LINF:
        return simd.larger(gaps, simd.magnitude(offsets))
    return gaps + offsets * offsets


@helper
def _gaps_to_slots(metric: int, bounds: Array, point: Array) -> simd.Lanes:
    gaps = zeros = simd.splat(0.0, WIDTH)
    for axis in range(len(point)):
        at = simd.splat(point[axis], WIDTH)
        least, most = _lanes(bounds, 2 * axis * WIDTH), _lanes(bounds, (2 * axis + 1) * WIDTH)
        gaps = _add_axis(metric, gaps, simd.larger(simd.larger(least - at, at - most), zeros))
    return gaps


@helper
def _gaps_to_points(metric: int, leaves: Array, start: int, size: int, point: Array) -> simd.Lanes:
    gaps = simd.splat(0.0, WIDTH)
    for axis in range(len(point)):
        offsets = _lanes(leaves, start + axis * size) - simd.splat(point[axis], WIDTH)
        gaps = _add_axis(metric, gaps, offsets)
    return gaps


@routine
def _search_one(
    metric: int,
    vectors: Array,
    slots: Array,
    bounds: Array,
    leaves: Array,
    eligible: Array,
    point: Array,
    best: Best,
    query: int,
    eps: float,
    path: Array,
    gaps: Array,
) -> None:
    dim, drift = len(point), _drift(metric, leaves)
    gap_is_exact = dim < 16 and metric in (L2, L1, LINF)
    reach = limit(best, query)
    row_cutoff = _to_gap(metric, reach, drift)
    slot_cutoff = _to_gap(metric, relax(metric, reach, eps), drift)
    skipped, measured, values = np.inf, 0, 2 * WIDTH * dim

    depth, path[0] = 0, len(slots) - 1
    simd.store(gaps, WIDTH, _gaps_to_slots(metric, bounds[path[0]], point))
    while depth >= 0:
        waiting = simd.load(gaps, (depth + 1) * WIDTH, WIDTH)
        nearest = -simd.largest(simd.splat(0.0, WIDTH) - waiting)
        if not nearest <= slot_cutoff:
            skipped, depth = min(skipped, nearest), depth - 1
            continue
        slot = simd.lowest_bit(simd.at_most(waiting, simd.splat(nearest, WIDTH)))
        waiting += simd.load(_ONE_INFINITY, WIDTH - slot, WIDTH)
        simd.store(gaps, (depth + 1) * WIDTH, waiting)
        first, size = slots[path[depth], slot, 0], slots[path[depth], slot, 1]
        if size == 0:
            depth += 1
            path[depth] = first
            simd.store(gaps, (depth + 1) * WIDTH, _gaps_to_slots(metric, bounds[first], point))
            values += 2 * WIDTH * dim
            continue
        if size < 0:
            shared = distance(metric, vectors[first], point)
            for row in range(first, first - size):
                if shared >= limit(best, query):
                    break
                if is_eligible(eligible, row):
                    offer(best, query, shared, row)
            measured, values = measured + 1, values + dim
        for at in range(0, size, WIDTH):
            block = _gaps_to_points(metric, leaves, first * dim + at, size, point)
            near = simd.at_most(block, simd.splat(row_cutoff, WIDTH))
            near &= (1 << min(size - at, WIDTH)) - 1
            simd.store(gaps, 0, block)
            values += min(size - at, WIDTH) * dim
            while near:
                lane = simd.lowest_bit(near)
                near &= near - 1
                row = first + at + lane
                if is_eligible(eligible, row):
                    if gap_is_exact:
                        true = math.sqrt(gaps[lane]) if metric == L2 else gaps[lane]
                    else:
                        true = distance(metric, vectors[row], point)
                    offer(best, query, true, row)
                    measured += 1
            if limit(best, query) < reach:
                reach = limit(best, query)
                row_cutoff = _to_gap(metric, reach, drift)
                slot_cutoff = _to_gap(metric, relax(metric, reach, eps), drift)
    if eps > 0.0 and skipped < np.inf:
        discard(best, query, _from_gap(metric, skipped, drift))
    spend(best, query, measured, values * leaves.itemsize)


@kernel
def search_fans(
    metric: int,
    vectors: Array,
    slots: Array,
    bounds: Array,
    leaves: Array,
    eligible: Array,
    queries: Array,
    best: Best,
    eps: float,
) -> None:
    path, gaps = np.empty(_DEEPEST, np.int64), np.empty((_DEEPEST + 1) * WIDTH)
    for query in range(len(queries)):
        _search_one(
            metric,
            vectors,
            slots,
            bounds,
            leaves,
            eligible,
            queries[query],
            best,
            query,
            eps,
            path,
            gaps,
        )
