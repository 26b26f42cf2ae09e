"""Searching the wide nodes: depth first, nearest child first.

The *reach* is a distance that the answer will not exceed: the collector's threshold or, if it is
less, the most that the shortlist's k-th row can be. Points are tested against it, and children
against the reach that eps has relaxed.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel, routine
from annidx.kernels import simd
from annidx.kernels.checksums import CODES
from annidx.kernels.collector import (
    TIGHTENS,
    Collector,
    check_part,
    check_rows,
    discard,
    is_eligible,
    measure,
    offer,
    relax,
    spend,
    threshold,
    threshold_from,
)
from annidx.kernels.distances import distance
from annidx.kernels.numpy_scan import scanned_until_compiled
from annidx.kinds.bbd import shortlist
from annidx.kinds.bbd.rdist import (
    cutoff,
    distance_range,
    drift_of,
    rdists_to_children,
    rdists_to_points,
)
from annidx.kinds.bbd.wide_nodes import FIRST, SIZE, WIDTH

_DEEPEST = 216  # More than the schedule allows 2**31 rows.
_UNVISITED = WIDTH + shortlist.LONGEST  # Scratch space is a block, a shortlist, then these.
_SCRATCH = _UNVISITED + _DEEPEST * WIDTH
_LINE, _MOST_FETCHED = 64, 4096  # Bytes. The CPU finds the rest of a larger leaf by itself.
# The sixteen from position WIDTH − i on are infinite in lane i alone.
_ONE_INFINITY = np.where(np.arange(2 * WIDTH) == WIDTH, np.inf, 0.0)


@helper
def _nearest(rdists: simd.Lanes) -> tuple[float, int]:
    """The smallest rdist, and its lane."""
    rdist = -simd.largest(simd.splat(0.0, WIDTH) - rdists)
    return rdist, simd.lowest_bit(simd.at_most(rdists, simd.splat(rdist, WIDTH)))


@helper
def _fetch_leaf(leaves: Array, child: Array, dim: int) -> None:
    at = child[FIRST] * dim
    stop = at + min(child[SIZE] * dim, _MOST_FETCHED // leaves.itemsize)
    while at < stop:
        simd.prefetch(leaves, at)
        at += _LINE // leaves.itemsize


@helper
def _offer_twins(best: Collector, query: int, shared: float, eligible: Array, rows: range) -> None:
    """Offer rows that are all at one distance, for as long as they are taken."""
    for row in rows:
        if shared >= threshold_from(best, query, row):
            break
        if is_eligible(eligible, row):
            offer(best, query, shared, row)


@helper
def _enlist(
    keys: Array, block: Array, near: int, first: int, eligible: Array, vectors: Array
) -> tuple[int, float]:
    """Put the near rows of a block on the shortlist, and what falls off it into `block`.

    Returns how many keys fell off, and the smallest.
    """
    dropped, smallest = 0, np.inf
    while near:
        lane = simd.lowest_bit(near)
        near &= near - 1
        if is_eligible(eligible, first + lane):
            simd.prefetch(vectors, (first + lane) * vectors.shape[1])
            key = shortlist.insert(keys, shortlist.to_key(block[lane], first + lane))
            block[dropped], dropped, smallest = key, dropped + 1, min(smallest, key)
    return dropped, smallest


@routine
def _rerank(
    metric: int,
    vectors: Array,
    keys: Array,
    farthest: float,
    queries: Array,
    query: int,
    best: Collector,
) -> None:
    """Measure the rows of the keys up to `farthest`. A heap takes them fastest last to first."""
    for at in range(len(keys) - 1, -1, -1):
        if 0.0 < keys[at] <= farthest:
            measure(metric, vectors, shortlist.row_of(keys[at]), queries, query, best)


@helper
def _cutoffs(
    metric: int, best: Collector, query: int, keys: Array, eps: float, drift: float
) -> tuple[float, float]:
    """The largest rdists at which a point and a child still matter."""
    reach = threshold(best, query)
    if len(keys) and keys[-1] < np.inf:
        reach = min(reach, distance_range(metric, keys[-1], drift)[1])
    for_points = cutoff(metric, reach, drift)
    return for_points, cutoff(metric, relax(metric, reach, eps), drift) if eps else for_points


@routine
def _walk(
    metric: int,
    vectors: Array,
    children: Array,
    bounds: Array,
    leaves: Array,
    eligible: Array,
    queries: Array,
    query: int,
    best: Collector,
    eps: float,
) -> None:
    """`path` has the wide nodes from the root down; `unvisited`, the rdists to their children."""
    path, scratch = simd.on_stack(_DEEPEST, np.int64), simd.on_stack(_SCRATCH, np.float64)
    k = best.distances.shape[1]
    listed = k if best.tally[query, TIGHTENS] and k <= shortlist.LONGEST else 0
    block, unvisited = scratch[:WIDTH], scratch[_UNVISITED:]
    keys = scratch[WIDTH : WIDTH + shortlist.room_for(listed)]
    shortlist.clear(keys, listed)

    point, dim, drift = queries[query], queries.shape[1], drift_of(metric, leaves)
    for_points, for_children = _cutoffs(metric, best, query, keys, eps, drift)
    skipped, values_read, fetched = np.inf, 2 * WIDTH * dim, -1

    depth, path[0] = 0, len(children) - 1
    check_part(best, query, CODES, bounds, path[0] * 2 * WIDTH * dim, 2 * WIDTH * dim)
    simd.store(unvisited, 0, rdists_to_children(metric, bounds, path[0], point))
    while depth >= 0:
        node, rdists = children[path[depth]], simd.load(unvisited, depth * WIDTH, WIDTH)
        rdist, lane = _nearest(rdists)
        if not rdist <= for_children:
            skipped, depth = min(skipped, rdist), depth - 1
            continue
        rdists += simd.load(_ONE_INFINITY, WIDTH - lane, WIDTH)
        simd.store(unvisited, depth * WIDTH, rdists)

        first, size = node[lane, FIRST], node[lane, SIZE]
        if size == 0:
            depth += 1
            path[depth] = first
            simd.prefetch(children[first], 0)
            simd.prefetch(children[first], WIDTH)
            check_part(best, query, CODES, bounds, first * 2 * WIDTH * dim, 2 * WIDTH * dim)
            simd.store(unvisited, depth * WIDTH, rdists_to_children(metric, bounds, first, point))
            values_read += 2 * WIDTH * dim
        elif size < 0:
            check_rows(best, query, vectors, first, 1)
            shared = distance(metric, vectors[first], point)
            spend(best, query, 1, vectors.strides[0])
            _offer_twins(best, query, shared, eligible, range(first, first - size))
            for_points, for_children = _cutoffs(metric, best, query, keys, eps, drift)
        else:
            if first != fetched:
                _fetch_leaf(leaves, node[lane], dim)
            rdist, lane = _nearest(rdists)
            if rdist <= for_children and node[lane, SIZE] > 0:
                _fetch_leaf(leaves, node[lane], dim)
                fetched = node[lane, FIRST]
            values_read += size * dim
            check_part(best, query, CODES, leaves, first * dim, size * dim)
            for at in range(0, size, WIDTH):
                rdists = rdists_to_points(metric, leaves, first * dim + at, size, point)
                near = simd.at_most(rdists, simd.splat(for_points, WIDTH))
                near &= (1 << min(size - at, WIDTH)) - 1
                if not near:
                    continue
                simd.store(block, 0, rdists)
                dropped, smallest = _enlist(keys, block, near, first + at, eligible, vectors)
                for_points, for_children = _cutoffs(metric, best, query, keys, eps, drift)
                # A key too close to the k-th to tell them apart, or there is no shortlist.
                if smallest <= for_points:
                    _rerank(metric, vectors, block[:dropped], for_points, queries, query, best)
                    for_points, for_children = _cutoffs(metric, best, query, keys, eps, drift)

    _rerank(metric, vectors, keys, for_points, queries, query, best)
    if eps and skipped < np.inf:
        discard(best, query, distance_range(metric, skipped, drift)[0])
    spend(best, query, 0, values_read * leaves.itemsize)


@scanned_until_compiled(5.0)
@lean_kernel
def search_wide_nodes(
    metric: int,
    vectors: Array,
    children: Array,
    bounds: Array,
    leaves: Array,
    eligible: Array,
    queries: Array,
    best: Collector,
    eps: float,
) -> None:
    for query in range(len(queries)):
        _walk(metric, vectors, children, bounds, leaves, eligible, queries, query, best, eps)
