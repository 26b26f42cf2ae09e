"""The search kernels: scores choose a few nodes, and their rows' true distances rank them."""

import numpy as np

from annidx.jit.decorators import Array, brief_kernel, helper, lean_kernel, routine
from annidx.jit.fallback import with_fallback
from annidx.jit.reference import KEPT_BYTES, kept_reference
from annidx.kernels import simd
from annidx.kernels.collector import Collector, discard, measure, request_rows, spend, threshold
from annidx.kernels.distances import dot, fetch_row, touch_row
from annidx.kernels.memory import frozen
from annidx.kernels.metrics import L2
from annidx.kinds.graph import layout
from annidx.kinds.graph.estimate import node_score, product, weigh
from annidx.kinds.graph.novelty import novelty
from annidx.kinds.graph.residual import detour
from annidx.kinds.graph.risk import SIGNS, read_signs, risk_of
from annidx.kinds.graph.sketch import fill_sketch, shortlist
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
    begin,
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
BUDGET_STEP, NODES_STEP = 1.3, 1.4  # From one stage of a walk to the next.
RISK, BUDGET, MOST, FEWEST_ELIGIBLE, DETOUR, SHARE = range(6)
"""The settings of a walk: the most risk at which it may stop, its first budget, three fields of
`SearchParameters`, and the nodes after which it takes a detour. They are the first row of a matrix,
whose others are a model of the risk."""
GO_ON, _LEAST_SHARE = -1, 0.1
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


def limited(settings: Array, share: float) -> Array:
    """For a walk whose alternative costs only this share of what the settings assume."""
    settings, share = settings.copy(), max(share, _LEAST_SHARE)
    settings[0, MOST] *= share
    settings[0, FEWEST_ELIGIBLE] = (
        min(0.5, settings[0, FEWEST_ELIGIBLE] / share) * settings[0, SHARE]
    )
    return settings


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
    chosen: Array,
    last: float,
    copies: int,
    queries: Array,
    query: int,
    best: Collector,
) -> None:
    """Measure the nodes whose floors are within the score to beat, and so many copies of each.

    `chosen` is room for as many numbers, and may be the memory of the floors.
    """
    discard(best, query, -np.inf)  # Nothing is proved.
    count = 0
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


@helper
def _parameters(own: Array, k: int, budget: float, most: float, ceiling: float) -> SearchParameters:
    fewest = own[FEWEST_ELIGIBLE]
    return SearchParameters(k, budget, own[SHARE], int(most), fewest, ceiling, _WALK_DOUBT)


@routine
def _walk_in_stages(
    room: Array,
    segments: Array,
    guide: Array,
    settings: Array,
    k: int,
    ceiling: float,
    signs: Array,
) -> bool:
    """Raise the budget until the risk is low enough. Returns False if the walk is given up."""
    walk, own = kept(room), settings[0]
    state, budget = walk.progress[0], own[BUDGET]
    unusual = novelty(guide, walk.point, float(state.bias))
    while True:
        awaits_detour = state.taken < own[DETOUR] < own[MOST]
        most = own[DETOUR] if awaits_detour else own[MOST]
        if not explore(walk, segments, _parameters(own, k, budget, most, ceiling)):
            return False
        if awaits_detour and state.taken >= most:
            detour(walk, kept(room[KEPT_BYTES:]), segments)
            continue
        if not state.last < np.inf:
            return False
        read_signs(walk, budget, own[SHARE], unusual, signs)
        risk = risk_of(settings[1:], signs)
        if risk <= own[RISK]:
            return True
        if not (risk < np.inf and NODES_STEP * state.taken < own[MOST] and budget < own[MOST]):
            return False
        budget *= BUDGET_STEP


@routine
def _walk(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    guide: Array,
    settings: Array,
    signs: Array,
    queries: Array,
    best: Collector,
    start: int,
) -> int:
    walk, k, unwanted = kept(room), best.rows.shape[1], simd.on_stack(SIGNS, np.float64)
    state, entries = walk.progress[0], walk.graph.entries
    for query in range(max(start, 0), len(queries)):
        bias, ceiling = _place_query(metric, walk, queries, query, best)
        if start != GO_ON:
            begin(walk, bias)
            # The entry nodes are always in cache, and cost about a quarter.
            spend(best, query, 0, (len(entries) >> 2) * entries.strides[0])
        before, own = state.taken + state.aside, signs[query] if len(signs) else unwanted
        is_done = _walk_in_stages(room, segments, guide, settings, k, ceiling, own)
        spend(best, query, 0, (state.taken + state.aside - before) * entries.strides[0])
        if not is_done:
            return query
        numbers, floors = walk.taken[: state.taken], walk.floors
        # No answer holds more than k copies.
        _rerank(
            metric,
            walk,
            segments,
            like,
            numbers,
            floors,
            walk.chosen,
            state.last,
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
    signs: Array,
    queries: Array,
    best: Collector,
    start: int,
) -> int:
    """Answer the queries from `start` on, up to the first that is given up. Returns its number.

    The room keeps two walks, of which the second is for detours.
    `like` is the vectors of any segment. `signs` has a row for those of each query, or no row.
    With `GO_ON` as the start, the only query is the room's last, and its walk goes on.
    """
    return _walk(metric, room, segments, like, guide, settings, signs, queries, best, start)


@routine
def _scan(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    numbers: Array,
    sketch: Array,
    is_filled: bool,
    queries: Array,
    best: Collector,
    spare: Array,
) -> None:
    walk, k, listed = kept(room), best.rows.shape[1], spare[0]
    words, chosen = layout.edges_at(len(walk.point)), spare[1]
    floors = simd.at_address(simd.address_of(chosen), len(chosen), np.float32)
    if not is_filled:
        fill_sketch(walk, numbers, sketch)
    for query in range(len(queries)):
        bias, last = _place_query(metric, walk, queries, query, best)
        weights, held, count = weigh(walk.point, walk.weights), 0, len(numbers)
        if len(sketch):
            count = shortlist(walk, sketch, numbers, weights, bias, k, floors, listed)
        own = listed[:count] if len(sketch) else numbers
        for at in range(min(_NODES_AHEAD, count)):
            fetch_node(walk, own[at], words)
        for at in range(count):
            if at + _NODES_AHEAD < count:
                fetch_node(walk, own[at + _NODES_AHEAD], words)
            node = node_at(walk, own[at])
            score = node_score(node, product(node, weights), bias)
            floors[at] = floor_of(node, score, _SCAN_DOUBT)
            if score < last:
                held = admit(walk, float(score), k, held)
                last = min(last, walk.nearest[0]) if held == k else last
        spend(best, query, 0, 4 * (count * words + sketch.size))
        _rerank(metric, walk, segments, like, own, floors, chosen, last, 1, queries, query, best)


@lean_kernel
def scan_codes(
    metric: int,
    room: Array,
    segments: Array,
    like: Array,
    numbers: Array,
    sketch: Array,
    is_filled: bool,
    queries: Array,
    best: Collector,
    spare: Array,
) -> None:
    """Search just these eligible nodes by their codes, and by their sketch unless that is empty.

    `spare` has two rows of int32, with room for the nodes and 32 more.
    """
    _scan(metric, room, segments, like, numbers, sketch, is_filled, queries, best, spare)
