"""The search kernels: scores choose a few nodes, and their rows' true distances rank them."""

import math

import numpy as np

from annidx.jit.decorators import Array, brief_kernel, helper, lean_kernel, routine
from annidx.jit.fallback import with_fallback
from annidx.jit.reference import kept_reference
from annidx.kernels import simd
from annidx.kernels.collector import Collector, discard, measure, request_rows, spend, threshold
from annidx.kernels.distances import dot, fetch_row, touch_row
from annidx.kernels.memory import frozen
from annidx.kernels.metrics import L2
from annidx.kinds.graph import layout
from annidx.kinds.graph.estimate import node_score, product, weigh
from annidx.kinds.graph.novelty import novelty
from annidx.kinds.graph.space import Space, place
from annidx.kinds.graph.walk import (
    BASE,
    GUARD,
    NO_ITEM,
    ROW_BITS,
    ROW_MASK,
    VECTORS,
    Graph,
    SearchParameters,
    Walk,
    admit,
    explore,
    fetch_node,
    floor_of,
    is_eligible,
    item_of,
    new_walk,
    next_copy,
    node_at,
)

_WALK_DOUBT, _SCAN_DOUBT = 2.6, 3.0  # A scan is not calibrated, so it must miss next to nothing.
NODES_PER_BUDGET = 20  # Few walks end sooner.
# The budget grows as this power of a query's doubt, and a hard query takes so many nodes for the
# square of its budget.
_DOUBT_POWER, _NODES_PER_SQUARE, _WORTH_ANOTHER_WALK = 3, 30, 1.1
_CLOSE, _USUAL_SQUARES, _NOVELTY_WHEN_FAR = 0.9, 2.0, 0.35
BUDGET, MOST, FEWEST_ELIGIBLE, USUAL_SCORE, UNUSUAL_SCORE = range(5)
"""The settings of a walk: its budget, the most nodes to take, the least share of them that must be
eligible, and the k-th scores that half of ordinary queries reach and that nearly all do."""
_ROWS_AHEAD, _NODES_AHEAD = 2, 12
_SECONDS_PER_VALUE, _SECONDS_TO_COMPILE = 2e-9, 6.0


def _example_walk() -> Walk:
    def of(dtype: str, axes: int = 1) -> Array:
        return frozen(np.zeros((1,) * axes, dtype))

    space = Space(of("f8"), of("f8"), of("f8", 2), of("f8"), of("f4", 2), of("f4", 2))
    return new_walk(Graph(0, 0, 0, of("i8"), of("u4"), of("u4"), of("u4", 2), space), 0, 0)


_keep, kept = kept_reference(_example_walk())


@brief_kernel
def keep_walk(room: Array, walk: Walk) -> None:
    """Copy a walk into the buffer that the other kernels take in its place."""
    _keep(room, walk)


@routine
def _place_query(
    metric: int, walk: Walk, queries: Array, query: int, best: Collector
) -> tuple[np.float32, float]:
    """Returns the point's squared norm, and the collector's threshold as a score."""
    for j in range(queries.shape[1]):
        walk.values[j] = queries[query, j]
    factor, offset = place(metric, walk.graph.space, walk.values, True, walk.spare, walk.point)
    last = threshold(best, query)
    ceiling = factor * (last * last if metric == L2 else last) + offset
    return np.float32(dot(walk.point, walk.point)), ceiling


@helper
def _vectors_of(walk: Walk, segments: Array, like: Array, number: int) -> tuple[Array, int]:
    """The vectors of a node's segment and its row there, or any row if it has no item."""
    item = item_of(walk, number)
    item *= item != NO_ITEM
    return simd.moved(like, segments[np.uint64(item >> ROW_BITS), VECTORS]), item & ROW_MASK


@helper
def _collector_of(walk: Walk, segments: Array, number: int, best: Collector) -> Collector:
    item = item_of(walk, number)
    segment = segments[np.uint64(item * (item != NO_ITEM) >> ROW_BITS)]
    return Collector(best.distances, best.rows, best.tally, segment[BASE], segment[GUARD])


@routine
def _rerank(
    metric: int,
    walk: Walk,
    segments: Array,
    like: Array,
    numbers: Array,
    floors: Array,
    last: float,
    copies: int,
    queries: Array,
    query: int,
    best: Collector,
) -> None:
    """Measure the nodes whose floors are within the score to beat, and so many copies of each."""
    discard(best, query, -np.inf)  # Nothing is proved.
    chosen, count = simd.at_address(simd.address_of(floors), len(floors), np.int32), 0
    for at in range(len(numbers)):
        is_near, chosen[count] = floors[at] <= last, numbers[at]
        count += is_near
    for at in range(count):
        vectors, row = _vectors_of(walk, segments, like, chosen[at])
        touch_row(vectors, row)
        request_rows(_collector_of(walk, segments, chosen[at], best), vectors, row, 1)
    for at in range(-_ROWS_AHEAD, count):
        if at + _ROWS_AHEAD < count:
            vectors, row = _vectors_of(walk, segments, like, chosen[at + _ROWS_AHEAD])
            fetch_row(vectors, row)
        number, wanted, steps = chosen[max(at, 0)], copies * (at >= 0), 0
        while wanted:
            if is_eligible(walk, segments, number):
                own = _collector_of(walk, segments, number, best)
                vectors, row = _vectors_of(walk, segments, like, number)
                measure(metric, vectors, row, queries, query, own)
                wanted -= 1
            number, steps = next_copy(walk, number, steps), steps + 1
            wanted *= number != 0


@routine
def _doubt(guide: Array, settings: Array, point: Array, square: float, last: float) -> float:
    """Above 1 for a query that is unlike the rows, or whose k-th score is unusually high."""
    usual = settings[USUAL_SCORE]
    # With close neighbours it lies among the rows, unless it is so far out that codes are coarse.
    if square < _USUAL_SQUARES and last < _CLOSE * usual * min(1.0, square):
        return 0.0
    own, far = novelty(guide, point, square), (last - usual) / (settings[UNUSUAL_SCORE] - usual)
    return max(own, math.hypot(_NOVELTY_WHEN_FAR * own, max(0.0, far)) ** 1.5)


@routine
def _walk(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    guide: Array,
    settings: Array,
    queries: Array,
    best: Collector,
    start: int,
) -> int:
    walk, k = kept(room), best.rows.shape[1]
    most, fewest_eligible, entries = (
        int(settings[MOST]),
        settings[FEWEST_ELIGIBLE],
        walk.graph.entries,
    )
    for query in range(start, len(queries)):
        bias, ceiling = _place_query(metric, walk, queries, query, best)
        doubt, tried, taken, last = 1.0, 0.0, 0, np.inf
        while doubt > _WORTH_ANOTHER_WALK * tried:
            budget, tried = settings[BUDGET] * doubt**_DOUBT_POWER, doubt
            if doubt > 1.0 and _NODES_PER_SQUARE * budget * budget > most:
                return query
            fewest = int(NODES_PER_BUDGET * budget)
            parameters = SearchParameters(
                k, budget, fewest, most, fewest_eligible, ceiling, _WALK_DOUBT
            )
            taken, last = explore(walk, bias, segments, parameters)
            # The entry nodes are always in cache, and cost about a quarter.
            spend(best, query, 0, (taken + (len(entries) >> 2)) * entries.strides[0])
            if not last < np.inf:
                return query
            doubt = _doubt(guide, settings, walk.point, float(bias), last)
        # No answer holds more than k copies.
        _rerank(
            metric,
            walk,
            segments,
            like,
            walk.taken[:taken],
            walk.floors,
            last,
            k,
            queries,
            query,
            best,
        )
    return len(queries)


@with_fallback(
    lambda *arguments: arguments[-1],
    lambda call: _SECONDS_PER_VALUE * call.like.size * len(call.queries),
    _SECONDS_TO_COMPILE,
)
@lean_kernel
def walk_graph(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    guide: Array,
    settings: Array,
    queries: Array,
    best: Collector,
    start: int,
) -> int:
    """Answer the queries from `start` on, up to the first that is given up. Returns its number.

    `like` is the vectors of any segment.
    """
    return _walk(metric, room, segments, like, guide, settings, queries, best, start)


@routine
def _scan(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    numbers: Array,
    queries: Array,
    best: Collector,
    floors: Array,
) -> None:
    walk, k = kept(room), best.rows.shape[1]
    words = layout.edges_at(len(walk.point))
    for query in range(len(queries)):
        bias, last = _place_query(metric, walk, queries, query, best)
        weights, held = weigh(walk.point, walk.weights), 0
        for at in range(len(numbers)):
            fetch_node(walk, numbers[min(at + _NODES_AHEAD, len(numbers) - 1)], words)
            node = node_at(walk, numbers[at])
            score = node_score(node, product(node, weights), bias)
            floors[at] = floor_of(node, score, _SCAN_DOUBT)
            if score < last:
                held = admit(walk, float(score), k, held)
                last = min(last, walk.nearest[0]) if held == k else last
        spend(best, query, 0, len(numbers) * 4 * words)
        _rerank(metric, walk, segments, like, numbers, floors, last, 1, queries, query, best)


@lean_kernel
def scan_codes(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    numbers: Array,
    queries: Array,
    best: Collector,
    floors: Array,
) -> None:
    """Search just these eligible nodes by their codes. `floors` is room for as many."""
    _scan(metric, room, segments, like, numbers, queries, best, floors)
