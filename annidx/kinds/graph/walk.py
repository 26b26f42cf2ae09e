"""The walk: best first from the entry nodes, until no candidate is near enough to the k-th best.

A node is *taken* from the queue by the rough score of an edge. It is then *checked* by its own
code, and *expanded*: its edges are scored and queued. It waits its turn before each of those two,
so that the memory of several nodes is fetched at once.

After n eligible nodes, a candidate must score within a share budget / √n − _LEAD of the k-th best.
So a query with close neighbours stops early, and one without them does not go on for ever. A walk
that has stopped can go on, with a larger budget or a larger k.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.jit.reference import unpacked
from annidx.kernels import heap, simd
from annidx.kernels.memory import aligned_empty
from annidx.kernels.paging import request
from annidx.kinds.graph import layout, queue
from annidx.kinds.graph.estimate import Weights, edge_scores, node_score, product, tabulate, weigh
from annidx.kinds.graph.layout import DEGREE, fetch_words, read
from annidx.kinds.graph.queue import BUCKETS, Queue
from annidx.kinds.graph.space import Space

_AWAITING_CHECK, _AWAITING_EXPANSION = 3, 1
_EARLY_WORDS = 336  # Are fetched when a node is taken. Asking for more at once causes a stall.
_REQUESTED_AHEAD = 8  # Of the disk, after every fourth node.
_LEAD = 0.1
_NODES_PER_BUDGET = 20  # Until so many, the rule is that for so many. It keeps the queue short.
_ALL_EDGES = (1 << DEGREE) - 1
_ENTRY_BUCKETS = 96  # Entry points are queued up to this far behind the best: about a third.
_FIRST_JUDGED = 48  # From this many nodes on, a walk that meets too few eligible ones is given up.
MOST_TAKEN, MOST_ASIDE = 1 << 15, 96  # The second is for a detour.
# An item is a segment, above so many bits of a row there.
NO_ITEM, ROW_BITS, ROW_MASK = 0xFFFFFFFF, 24, (1 << 24) - 1
SHELF_BITS = 16  # A shelf is a run of nodes that lie together, and holds 2 to this power.

# A search gets a row of these for each segment. The first is an address, or one of the two below.
MASK, VECTORS, BASE, GUARD = range(4)
ALL_ELIGIBLE, NONE_ELIGIBLE = 0, 1


class Graph(NamedTuple):
    """Where a graph's nodes lie, and whose they are. All its arrays are read-only."""

    size: int
    number_bits: int
    pager: int
    shelves: Array  # Their addresses.
    places: Array  # By node: its shelf, above its row there. Empty if that is the node's number.
    items: Array  # By node. Likewise.
    entries: Array
    space: Space


Progress = np.dtype(
    [
        *((name, np.int64) for name in ("taken", "counted", "queued", "lowest", "k", "held")),
        ("aside", np.int64),  # The nodes that a detour took.
        ("best", np.float64),  # The least eligible score.
        ("last", np.float64),  # The score to beat.
        # The squared norm of the query's point, and what `weigh` and `tabulate` gave for it.
        *((name, np.float32) for name in ("bias", "weight_unit", "centre", "table_unit")),
    ]
)


class Walk(NamedTuple):
    """A graph, and the room in which one thread walks it."""

    graph: Graph
    progress: Array  # One record.
    values: Array  # The query, padded.
    spare: Array
    point: Array
    weights: Array
    tables: Array
    queue: Queue
    visited: Array  # A bit for each node.
    nearest: Array  # With the next, a heap of the k best eligible scores.
    nearest_rows: Array
    chosen: Array  # The nodes to measure.
    # The rest are for each node taken.
    taken: Array
    scores: Array
    floors: Array  # Its score less the doubt, or infinity if it has no eligible row.
    buckets: Array  # Those of its edges.
    unqueued: Array  # A bit for each edge that has been too far to queue.


class SearchParameters(NamedTuple):
    k: int
    budget: float
    share: float  # Of the nodes, that are eligible at random. Each then counts for more.
    most: int  # Nodes to take.
    fewest_eligible: float  # The least share of them that makes a walk worthwhile.
    ceiling: float  # A score that k rows of other segments have reached.
    doubt: float  # In standard errors of a node's score.


def new_walk(graph: Graph, most_nodes: int, most_taken: int = MOST_TAKEN) -> Walk:
    """With room to take so many nodes, in any graph of this space that has at most so many."""
    dim = layout.CHUNK * len(graph.space.left)
    queued = np.empty((2, DEGREE * (most_taken + 2) + most_nodes + MOST_ASIDE), np.int32)
    return Walk(
        graph=graph,
        progress=np.zeros(1, Progress),
        values=np.zeros(dim),
        spare=aligned_empty((dim,), np.float32),
        point=aligned_empty((dim,), np.float32),
        weights=aligned_empty((dim,), np.int8),
        tables=aligned_empty((8 * dim,), np.uint8),
        queue=Queue(np.zeros(BUCKETS + DEGREE, np.int32), *queued),
        visited=np.zeros(most_nodes // 64 + 1, np.int64),
        taken=np.empty(most_taken, np.int32),
        scores=np.empty(most_taken, np.float32),
        floors=np.empty(most_taken + DEGREE, np.float32),
        buckets=aligned_empty((DEGREE * most_taken,), np.int16),
        unqueued=np.empty(most_taken, np.uint32),
        nearest=np.empty(most_taken, np.float32),
        nearest_rows=np.empty(most_taken, np.int32),
        chosen=np.empty(most_taken, np.int32),
    )


@unpacked
@helper
def node_at(walk: Walk, number: int) -> tuple[Array]:
    graph = walk.graph
    place = graph.places[np.uint64(number)] if len(graph.places) else np.uint32(number)
    words, shelf = graph.entries.shape[1], graph.shelves[np.uint64(place >> SHELF_BITS)]
    return (simd.at_address(shelf + 4 * words * (place & (1 << SHELF_BITS) - 1), words, np.uint32),)


@helper
def fetch_node(walk: Walk, number: int, words: int) -> None:
    """Start fetching the first words of a node, and all of it if it may be on the disk."""
    node = node_at(walk, number)
    if walk.graph.pager:
        request(walk.graph.pager, simd.address_of(node), 4 * len(node))
    fetch_words(node, 0, words)


@helper
def neighbours_of(walk: Walk, node: Array) -> simd.Lanes:
    mask = simd.splat(np.uint32((1 << walk.graph.number_bits) - 1), DEGREE)
    return simd.load(node, layout.edges_at(len(walk.point)), DEGREE) & mask


@helper
def occurrences(numbers: Array, number: int) -> int:
    """How many of these int32 equal it. Up to 31 more are loaded, so they must exist."""
    wanted, zero, count = simd.splat(np.int32(number), DEGREE), simd.splat(np.uint32(0), DEGREE), 0
    for at in range(0, len(numbers), DEGREE):
        gaps = simd.reinterpret(simd.load(numbers, at, DEGREE) ^ wanted, np.uint32)
        equal = simd.at_most(gaps, zero) & (1 << min(DEGREE, len(numbers) - at)) - 1
        count += simd.bit_count(equal)
    return count


@helper
def item_of(walk: Walk, number: int) -> int:
    items = walk.graph.items
    return int(items[np.uint64(number)]) if len(items) else int(number)


@helper
def is_eligible(walk: Walk, segments: Array, number: int) -> bool:
    item = item_of(walk, number)
    if item == NO_ITEM:
        return False
    mask = segments[np.uint64(item >> ROW_BITS), MASK]
    if mask <= NONE_ELIGIBLE:
        return mask == ALL_ELIGIBLE
    return simd.at_address(mask + (item & ROW_MASK), 1, np.uint8)[0] != 0


@helper
def _is_visited(visited: Array, row: int) -> int:
    return visited[np.uint64(row >> 6)] >> (row & 63) & 1


@helper
def _before(buckets: simd.Lanes, end: int) -> int:
    """A bit for each edge whose bucket comes before `end`."""
    return simd.at_most(buckets, simd.splat(np.int32(end - 1), DEGREE))


@helper
def _queue_edges(
    walk: Walk, node: Array, buckets: simd.Lanes, near: int, entries: int, lowest: int
) -> tuple[int, int]:
    """Queue the edges that have a bit in `near`. Returns the last two, brought up to date."""
    wanted, rows = simd.on_stack(DEGREE, np.int32), simd.on_stack(DEGREE, np.uint32)
    simd.store(rows, 0, neighbours_of(walk, node))
    simd.store(wanted, 0, buckets)
    own, visited, last = walk.queue, walk.visited, walk.graph.size - 1
    places = walk.graph.places
    while near:
        edge = simd.lowest_bit(near) & DEGREE - 1
        near &= near - 1
        row = min(rows[edge], last)  # Nodes are read before any checksum of them is.
        bucket = max(wanted[edge], (BUCKETS + edge) * _is_visited(visited, row))
        queue.push(own, entries, bucket, row)
        simd.prefetch(places, row * (len(places) > 0))
        entries, lowest = entries + 1, min(lowest, bucket)
    return entries, lowest


@helper
def next_copy(walk: Walk, number: int, steps: int) -> int:
    """Or 0, if there is none. A damaged chain could go in a circle, so its steps are counted."""
    following = node_at(walk, number)[layout.NEXT_COPY]
    return following if max(following, steps) < walk.graph.size else 0


@routine
def admit(walk: Walk, score: float, k: int, held: int) -> int:
    """Enter a score among the k best, of which so many are held. Returns how many are then."""
    if held < k:
        heap.push(walk.nearest, walk.nearest_rows, held, score, 0)
        return held + 1
    heap.replace_top(walk.nearest, walk.nearest_rows, k, score, 0)
    return held


@helper
def floor_of(node: Array, score: np.float32, doubt: float) -> float:
    return score - np.float32(2 * doubt) * np.sqrt(abs(score)) * read(node, layout.ERROR)


@routine
def begin(walk: Walk, own_bias: np.float32) -> None:
    """Forget the last walk, and queue the entry points for `walk.point`."""
    state, graph, top = walk.progress[0], walk.graph, queue.top_for(own_bias)
    for row in walk.taken[: state.taken]:
        walk.visited[np.uint64(row >> 6)] ^= 1 << (row & 63)
    queue.clear(walk.queue)
    weights, unit = weigh(walk.point, walk.weights), tabulate(walk.point, walk.tables)
    entries, lowest = 1, BUCKETS
    for number in range(len(graph.entries)):
        node = graph.entries[number]
        own = product(node, weights)
        scores = edge_scores(node, own, own_bias, walk.tables, unit, graph.number_bits)
        buckets = queue.buckets_of(scores, top)
        near = _before(buckets, min(BUCKETS, lowest + _ENTRY_BUCKETS))
        entries, lowest = _queue_edges(walk, node, buckets, near, entries, lowest)
    state.taken, state.counted, state.queued, state.lowest, state.k = 0, 0, entries, lowest, 0
    state.aside, state.bias, state.table_unit = 0, own_bias, unit
    state.weight_unit, state.centre = weights.unit, weights.centre


@routine
def _enter(walk: Walk, segments: Array, row: int, score: float, ceiling: float) -> None:
    """Enter a node's score among the k best, for each eligible copy of it."""
    state, steps = walk.progress[0], 0
    while score < state.last:
        if is_eligible(walk, segments, row):
            state.held, state.best = admit(walk, score, state.k, state.held), min(state.best, score)
            kth = walk.nearest[0] if state.held == state.k else np.inf
            state.last = min(kth, max(state.best, ceiling))
        row, steps = next_copy(walk, row, steps), steps + 1
        if not row:
            return


@routine
def _request_next(walk: Walk, lowest: int, end: int) -> None:
    """Start reading the nodes that will probably be taken next. The walk stays the same."""
    own, left = walk.queue, _REQUESTED_AHEAD
    for bucket in range(lowest, end):
        entry = own.heads[bucket]
        while entry and left:
            if not _is_visited(walk.visited, own.rows[entry]):
                fetch_node(walk, own.rows[entry], 0)
                left -= 1
            entry = own.links[entry]
        if not left:
            return


@helper
def _end_for(last: float, counted: int, parameters: SearchParameters, top: np.float32) -> int:
    """The first bucket that is too far."""
    if not last < np.inf:
        return BUCKETS
    count = max(counted / parameters.share, _NODES_PER_BUDGET * parameters.budget)
    lag = parameters.budget / np.sqrt(np.float32(count)) - _LEAD
    return queue.bucket_of(np.float32(last + abs(last) * lag), top) + 1


@routine
def _resume(walk: Walk, segments: Array, parameters: SearchParameters) -> int:
    """Take up the new parameters, and return the first bucket that is now too far."""
    state = walk.progress[0]
    if state.k != parameters.k:
        state.k, state.held, state.best, state.last = parameters.k, 0, np.inf, np.inf
        for at in range(state.taken):
            _enter(walk, segments, int(walk.taken[at]), float(walk.scores[at]), parameters.ceiling)
    end = _end_for(state.last, state.counted, parameters, queue.top_for(state.bias))
    entries, lowest = state.queued, state.lowest
    for at in range(state.taken):
        buckets = simd.convert(simd.load(walk.buckets, DEGREE * at, DEGREE), np.int32)
        near = _before(buckets, end) & walk.unqueued[at]
        if near:
            walk.unqueued[at] ^= near
            node = node_at(walk, walk.taken[at])
            entries, lowest = _queue_edges(walk, node, buckets, near, entries, lowest)
    state.queued, state.lowest = entries, lowest
    return end


@routine
def explore(walk: Walk, segments: Array, parameters: SearchParameters) -> bool:
    """Go on with a walk that has begun. Returns False if it was given up, and then it cannot."""
    state, dim, visited, own = walk.progress[0], len(walk.point), walk.visited, walk.queue
    weights, own_bias = Weights(walk.weights, state.weight_unit, state.centre), state.bias
    top, rows, items, bits = (
        queue.top_for(own_bias),
        walk.taken,
        walk.graph.items,
        walk.graph.number_bits,
    )
    end, entries, lowest = _resume(walk, segments, parameters), state.queued, state.lowest
    taken = checked = expanded = state.taken
    is_worthwhile = True
    early = min(walk.graph.entries.shape[1], max(_EARLY_WORDS, layout.edges_at(dim)))
    counted, products = state.counted, simd.on_stack(4, np.float32)  # Of nodes not yet expanded.
    while True:
        while taken - checked < _AWAITING_CHECK and taken < parameters.most:
            lowest = queue.first_bucket(own, lowest, end)
            if lowest >= end:
                break
            row = queue.pop(own, lowest)
            if not _is_visited(visited, row):
                visited[np.uint64(row >> 6)] |= 1 << (row & 63)
                rows[np.uint64(taken)], taken = row, taken + 1
                fetch_node(walk, row, early)
                simd.prefetch(items, row * (len(items) > 0))
        if walk.graph.pager and checked & 3 == 0:
            _request_next(walk, lowest, end)
        if checked < taken:
            at, row = np.uint64(checked), int(rows[np.uint64(checked)])
            node, counts = node_at(walk, row), is_eligible(walk, segments, row)
            fetch_words(node, early, len(node))
            products[checked & 3] = product(node, weights)
            score = walk.scores[at] = node_score(node, products[checked & 3], own_bias)
            may_count = counts or node[layout.NEXT_COPY] != 0
            walk.floors[at] = floor_of(node, score, parameters.doubt) if may_count else np.inf
            checked, counted = checked + 1, counted + counts
            if score < state.last:
                _enter(walk, segments, row, float(score), parameters.ceiling)
            if checked >= _FIRST_JUDGED and counted + 1 < parameters.fewest_eligible * checked:
                is_worthwhile = False
                break
            end = _end_for(state.last, counted, parameters, top)
        elif expanded == checked:
            break
        if checked - expanded > _AWAITING_EXPANSION or checked == taken:
            node, own_product = node_at(walk, rows[np.uint64(expanded)]), products[expanded & 3]
            scores = edge_scores(node, own_product, own_bias, walk.tables, state.table_unit, bits)
            buckets = queue.buckets_of(scores, top)
            near = _before(buckets, end)
            simd.store(walk.buckets, DEGREE * expanded, simd.convert(buckets, np.int16))
            walk.unqueued[np.uint64(expanded)], expanded = _ALL_EDGES ^ near, expanded + 1
            entries, lowest = _queue_edges(walk, node, buckets, near, entries, lowest)
    state.taken, state.counted, state.queued, state.lowest = taken, counted, entries, lowest
    return is_worthwhile
