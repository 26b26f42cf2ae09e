"""The walk: best first from the entry nodes, until no candidate is near enough to the k-th best.

A node is *taken* from the queue by the rough score of an edge. It is then *checked* by its own
code, and *expanded*: its edges are scored and queued. It waits its turn before each of those two,
so that the memory of several nodes is fetched at once.

After n eligible nodes, a candidate must score within a share budget / √n − _LEAD of the k-th best.
So a query with close neighbours stops early, and one without them does not go on for ever.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import heap, simd
from annidx.kernels.collector import is_eligible
from annidx.kernels.memory import aligned_empty
from annidx.kinds.graph import layout, queue
from annidx.kinds.graph.estimate import edge_scores, node_score, product, tabulate, weigh
from annidx.kinds.graph.layout import DEGREE, ROW_MASK, fetch, read
from annidx.kinds.graph.queue import BUCKETS, Queue

_AWAITING_CHECK, _AWAITING_EXPANSION = 3, 1
_LEAD = 0.1
_ENTRY_BUCKETS = 96  # Entry points are queued up to this far behind the best: about a third.
_FIRST_JUDGED = 48  # From this many nodes on, a walk that meets too few eligible ones is given up.


class Walk(NamedTuple):
    """A graph, and the room in which one thread walks it. Each walk leaves that clean."""

    nodes: Array
    size: int
    values: Array  # The query, padded.
    spare: Array
    point: Array
    weights: Array
    tables: Array
    queue: Queue
    visited: Array  # A bit for each row.
    taken: Array
    floors: Array  # For each row taken: its score, less the doubt.
    nearest: Array  # With the next, a heap of the k best eligible scores.
    nearest_rows: Array


class SearchParameters(NamedTuple):
    k: int
    budget: float
    fewest_counted: int  # Until so many, the rule is that for so many. It keeps the queue short.
    most: int  # Nodes to take.
    fewest_eligible: float  # The least share of them that makes a walk worthwhile.
    ceiling: float  # A score that k rows of other segments have reached.
    doubt: float  # In standard errors of a node's score.


def new_walk(nodes: Array, size: int, dim: int, most: int) -> Walk:
    """With room for up to `most` nodes, and as many neighbours."""
    entries = np.empty((2, DEGREE * (most + len(nodes) - size) + 1), np.int32)
    return Walk(
        nodes=nodes,
        size=size,
        values=np.zeros(dim),
        spare=aligned_empty((dim,), np.float32),
        point=aligned_empty((dim,), np.float32),
        weights=aligned_empty((dim,), np.int8),
        tables=aligned_empty((8 * dim,), np.uint8),
        queue=Queue(np.zeros(BUCKETS + 1, np.int32), *entries),
        visited=np.zeros(size // 64 + 1, np.int64),
        taken=np.empty(most, np.int32),
        floors=np.empty(most, np.float32),
        nearest=np.empty(most, np.float32),
        nearest_rows=np.empty(most, np.int32),
    )


@helper
def _is_visited(visited: Array, row: int) -> int:
    return visited[np.uint64(row >> 6)] >> (row & 63) & 1


@helper
def _queue_edges(
    walk: Walk, node: Array, buckets: simd.Lanes, end: int, entries: int, lowest: int
) -> tuple[int, int]:
    """Queue the edges whose buckets come before `end`. Returns the last two, brought up to date."""
    wanted, rows = simd.on_stack(DEGREE, np.int32), simd.on_stack(DEGREE, np.uint32)
    edges = simd.load(node, layout.edges_at(len(walk.point)), DEGREE)
    simd.store(rows, 0, edges & simd.splat(np.uint32(ROW_MASK), DEGREE))
    simd.store(wanted, 0, buckets)
    near = simd.at_most(buckets, simd.splat(np.int32(end - 1), DEGREE))
    own, visited, last = walk.queue, walk.visited, walk.size - 1
    while near:
        edge = simd.lowest_bit(near) & DEGREE - 1
        near &= near - 1
        row = min(rows[edge], last)  # Nodes are read before any checksum of them is.
        bucket = max(wanted[edge], BUCKETS * _is_visited(visited, row))
        queue.push(own, entries, bucket, row)
        entries, lowest = entries + 1, min(lowest, bucket)
    return entries, lowest


@helper
def next_copy(walk: Walk, row: int) -> int:
    """Or 0, if there is none."""
    following = walk.nodes[row, layout.NEXT_COPY]
    return following if row < following < walk.size else 0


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
def explore(
    walk: Walk, own_bias: np.float32, eligible: Array, parameters: SearchParameters
) -> tuple[int, float]:
    """Walk for `walk.point`. Returns how many nodes were taken, and the score to beat.

    That is infinite if the walk was given up.
    """
    nodes, dim, visited, own, tables = (
        walk.nodes,
        len(walk.point),
        walk.visited,
        walk.queue,
        walk.tables,
    )
    weights, table_unit = weigh(walk.point, walk.weights), tabulate(walk.point, tables)
    top, rows = queue.top_for(own_bias), walk.taken
    entries, lowest = 1, BUCKETS
    for number in range(walk.size, len(nodes)):
        node = nodes[number]
        scores = edge_scores(node, product(node, weights), own_bias, tables, table_unit)
        end = min(BUCKETS, lowest + _ENTRY_BUCKETS)
        entries, lowest = _queue_edges(
            walk, node, queue.buckets_of(scores, top), end, entries, lowest
        )

    taken = checked = expanded = held = counted = 0
    end, best, last = BUCKETS, np.inf, np.inf
    products = simd.on_stack(4, np.float32)  # Of the nodes that await their expansion.
    while True:
        while taken - checked < _AWAITING_CHECK and taken < parameters.most:
            lowest = queue.first_bucket(own, lowest, end)
            if lowest >= end:
                break
            row = queue.pop(own, lowest)
            if not _is_visited(visited, row):
                visited[np.uint64(row >> 6)] |= 1 << (row & 63)
                rows[np.uint64(taken)], taken = row, taken + 1
                fetch(nodes, row, 0, layout.edges_at(dim))
        if checked < taken:
            row = rows[np.uint64(checked)]
            fetch(nodes, row, layout.edges_at(dim), nodes.shape[1])
            node = nodes[np.uint64(row)]
            products[checked & 3] = product(node, weights)
            score = node_score(node, products[checked & 3], own_bias)
            walk.floors[np.uint64(checked)], checked = (
                floor_of(node, score, parameters.doubt),
                checked + 1,
            )
            counted += is_eligible(eligible, row)
            while score < last:
                if is_eligible(eligible, row):
                    held, best = (
                        admit(walk, float(score), parameters.k, held),
                        min(best, float(score)),
                    )
                    kth = walk.nearest[0] if held == parameters.k else np.inf
                    last = min(kth, max(best, parameters.ceiling))
                row = next_copy(walk, row)
                if not row:
                    break
            if checked >= _FIRST_JUDGED and counted + 1 < parameters.fewest_eligible * checked:
                last = np.inf
                break
            if last < np.inf:
                lag = (
                    parameters.budget / np.sqrt(np.float32(max(counted, parameters.fewest_counted)))
                    - _LEAD
                )
                end = queue.bucket_of(np.float32(last + abs(last) * lag), top) + 1
        elif expanded == checked:
            break
        if checked - expanded > _AWAITING_EXPANSION or checked == taken:
            node = nodes[np.uint64(rows[np.uint64(expanded)])]
            scores = edge_scores(node, products[expanded & 3], own_bias, tables, table_unit)
            buckets, expanded = queue.buckets_of(scores, top), expanded + 1
            entries, lowest = _queue_edges(walk, node, buckets, end, entries, lowest)
    for at in range(taken):
        visited[np.uint64(rows[at] >> 6)] ^= 1 << (rows[at] & 63)
    queue.clear(own)
    return checked, last
