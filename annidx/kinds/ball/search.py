"""The kernels that measure a ball tree and search it, depth first and nearest child first."""

import numpy as np

from annidx.jit.decorators import Array, helper, kernel
from annidx.kernels import simd
from annidx.kernels.collector import (
    Collector,
    discard,
    is_eligible,
    measure,
    relax,
    request_rows,
    spend,
    threshold,
    threshold_from,
)
from annidx.kernels.distances import distance, from_chord, to_chord
from annidx.kernels.numpy_scan import scanned_until_compiled

FIRST, COUNT, START, STOP = range(4)
LANES = 8  # Pivot distances are tested this many at a time.
UNDERFLOW = 1e-155  # More than an l2 distance can lose to squares that underflow.

# What the stack holds for each waiting node. `away` is the query's distance to its centre.
_NODE, _AWAY, _BOUND, _RANK = range(4)


@kernel
def measure_radii(
    space: int,
    points: Array,
    nodes: Array,
    centres: Array,
    radius_ranges: Array,
    pivot_distances: Array,
) -> int:
    """Fill in the last two arrays, and return the most nodes that a search can have waiting."""
    waiting, room = np.empty(len(nodes), np.int64), 1
    waiting[0] = 1
    for node in range(len(nodes)):
        room = max(room, waiting[node])
        for child in range(nodes[node, FIRST], nodes[node, FIRST] + nodes[node, COUNT]):
            waiting[child] = waiting[node] - 1 + nodes[node, COUNT]
        least, greatest = np.inf, 0.0
        for row in range(nodes[node, START], nodes[node, STOP]):
            away = distance(space, points[row], centres[node])
            least, greatest = min(least, away), max(greatest, away)
            pivot_distances[row] = away  # The leaf comes last.
        radius_ranges[node, 0], radius_ranges[node, 1] = least, greatest
    return room


@helper
def _wait(stack: Array, at: int, node: float, away: float, bound: float, rank: float) -> None:
    entry = stack[at]
    entry[_NODE], entry[_AWAY], entry[_BOUND], entry[_RANK] = node, away, bound, rank


@helper
def _insert(
    stack: Array, floor: int, at: int, node: int, away: float, bound: float, rank: float
) -> None:
    """Add a node to those from `floor` up to `at`, keeping the lowest rank on top."""
    while at > floor and stack[at - 1, _RANK] < rank:
        below = stack[at - 1]
        _wait(stack, at, below[_NODE], below[_AWAY], below[_BOUND], below[_RANK])
        at -= 1
    _wait(stack, at, node, away, bound, rank)


@scanned_until_compiled(4.0)
@kernel
def search_ball_tree(
    metric: int,
    space: int,
    rounding_margin: float,
    voronoi: bool,
    room: int,
    vectors: Array,
    nodes: Array,
    centres: Array,
    radius_ranges: Array,
    pivot_distances: Array,
    eligible: Array,
    queries: Array,
    best: Collector,
    eps: float,
) -> None:
    """Offer each query the rows that no bound rules out. The margin is relative."""
    stack = np.empty((room, 4))
    for query in range(len(queries)):
        _wait(stack, 0, 0, distance(space, centres[0], queries[query]), 0.0, 0.0)
        top, skipped, known = 1, np.inf, -1.0
        reach = relaxed = np.inf
        while top:
            if threshold(best, query) != known:
                known = threshold(best, query)
                reach = to_chord(metric, known)
                relaxed = to_chord(metric, relax(metric, known, eps)) if eps else reach
            top -= 1
            node, away, bound = int(stack[top, _NODE]), stack[top, _AWAY], stack[top, _BOUND]
            first, count = nodes[node, FIRST], nodes[node, COUNT]
            tied = threshold_from(best, query, nodes[node, START])
            if tied <= (bound if space == metric else 0.0):
                continue  # At best its rows tie with the k-th, and they come after it.
            if bound >= relaxed:
                skipped = min(skipped, bound)
            elif count == 0:
                start, stop = nodes[node, START], nodes[node, STOP]
                request_rows(best, vectors, start, stop - start)
                band = reach + rounding_margin * (away + radius_ranges[node, 1]) + UNDERFLOW
                for block in range(start, stop, LANES):
                    if threshold_from(best, query, block) <= 0.0:
                        break  # A leaf of copies can be of any size.
                    offsets = simd.load(pivot_distances, block, LANES) - simd.splat(away, LANES)
                    near = simd.at_most(simd.magnitude(offsets), simd.splat(band, LANES))
                    near &= (1 << min(LANES, stop - block)) - 1
                    while near:
                        row = block + simd.lowest_bit(near)
                        near &= near - 1
                        if is_eligible(eligible, row):
                            measure(metric, vectors, row, queries, query, best)
                spend(best, query, 0, (stop - start) * pivot_distances.strides[0])
            else:
                # Distances wait above the top, where each is read before an insertion reaches it.
                floor, nearest = top, np.inf
                for i in range(count):
                    stack[floor + i, _AWAY] = distance(space, centres[first + i], queries[query])
                    nearest = min(nearest, stack[floor + i, _AWAY])
                for i in range(count):
                    away, child = stack[floor + i, _AWAY], first + i
                    lo, hi = radius_ranges[child, 0], radius_ranges[child, 1]
                    own = max(away - hi, lo - away, 0.5 * (away - nearest) if voronoi else 0.0)
                    safe = max(bound, own - rounding_margin * (away + hi) - UNDERFLOW)
                    if safe >= relaxed:
                        skipped = min(skipped, safe)
                    else:
                        # Nearer centres go first; the bound orders those that share one.
                        _insert(stack, floor, top, child, away, safe, away + own)
                        top += 1
                spend(best, query, count, count * centres.strides[0])
        if skipped < reach:
            discard(best, query, from_chord(metric, skipped))
