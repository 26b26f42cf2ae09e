"""The kernels that choose, repair and connect the lists of neighbours.

A list is a row of int32, and ends early where it holds its own row.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, lean_kernel, routine
from annidx.jit.reference import by_reference
from annidx.kernels import simd
from annidx.kinds.graph import layout
from annidx.kinds.graph.encode import decode_into
from annidx.kinds.graph.estimate import node_score, product, weigh
from annidx.kinds.graph.layout import DEGREE, fetch, read
from annidx.kinds.graph.prune import MOST_CANDIDATES, Pool, choose

_MOST_REPAIR_CANDIDATES = 128


@helper
def _add(nodes: Array, pool: Pool, row: int, count: int, other: int) -> int:
    """Add a candidate, with no score yet, unless it is the row or is there already."""
    wanted, found = simd.splat(np.int32(other), 16), 0
    simd.store(pool.rows, count, simd.splat(np.int32(row), 16))
    for i in range(0, count + 1, 16):
        held = simd.load(pool.rows, i, 16)
        found |= simd.at_most(held, wanted) & simd.at_most(wanted, held)
    pool.rows[count] = other
    fetch(nodes, other, 0, layout.edges_at(len(pool.point)))
    return count + (found == 0)


@routine
def score_pool(nodes: Array, node: Array, pool: Pool, count: int) -> None:
    """Score the candidates by their distances from a node."""
    decode_into(node, read(node, layout.SCALE), pool.point)
    weights, bias = weigh(pool.point, pool.weights), read(node, layout.BIAS)
    for at in range(count):
        other = nodes[pool.rows[at]]
        pool.scores[at] = node_score(other, product(other, weights), bias)


@routine
def _choose_edges(
    nodes: Array, whole: Pool, starts: Array, others: Array, first: int, neighbours: Array
) -> None:
    pool = by_reference(whole)
    for at in range(len(neighbours)):
        row, count, middle, stop = first + at, 0, starts[2 * at + 1], starts[2 * at + 2]
        for place in range(starts[2 * at], middle):
            count = _add(nodes, pool, row, count, others[place])
        for place in range(middle, stop, 1 + (stop - middle) // (MOST_CANDIDATES - count)):
            count = _add(nodes, pool, row, count, others[place])
        score_pool(nodes, nodes[row], pool, count)
        choose(nodes, row, pool, count, neighbours[at])


@lean_kernel
def choose_edges(
    nodes: Array, pool: Pool, starts: Array, others: Array, first: int, neighbours: Array
) -> None:
    """Write the lists of the rows from `first` on, from what `Candidates.of_range` gives."""
    _choose_edges(nodes, pool, starts, others, first, neighbours)


@routine
def _repair(
    codes: Array,
    whole: Pool,
    lists: Array,
    heirs: Array,
    sources: Array,
    first: int,
    neighbours: Array,
) -> None:
    pool = by_reference(whole)
    for row in range(first, first + len(neighbours)):
        old, own, count, lost = lists[sources[row]], neighbours[row - first], 0, 0
        for target in old:
            if heirs[target] < 0:
                lost += 1
            else:
                count = _add(codes, pool, row, count, heirs[target])
        # The neighbours of the lost take turns, so that each has a share of the room.
        for edge in range(DEGREE if lost else 0):
            for target in old:
                if heirs[target] < 0 and count < _MOST_REPAIR_CANDIDATES:
                    other = heirs[lists[target, edge]]
                    count = _add(codes, pool, row, count, other) if other >= 0 else count
        if lost:
            score_pool(codes, codes[row], pool, count)
            choose(codes, row, pool, count, own)
        for edge in range(0 if lost else DEGREE):
            own[edge] = pool.rows[edge] if edge < count else row


@lean_kernel
def repair_edges(
    codes: Array,
    pool: Pool,
    lists: Array,
    heirs: Array,
    sources: Array,
    first: int,
    neighbours: Array,
) -> None:
    """Write the lists of the rows from `first` on, from the old lists of their `sources`.

    `heirs` has the new number of each old node, or −1. A row that has lost neighbours chooses
    again, among the others and the neighbours of those (after FreshDiskANN: Singh et al., 2021).
    """
    _repair(codes, pool, lists, heirs, sources, first, neighbours)


@lean_kernel
def find_heads(following: Array, heads: Array) -> None:
    """Given the next copy of each node, write the first of its chain over its own number."""
    for node in range(len(following)):
        heads[following[node]] = -1 if following[node] else heads[0]
    for head in range(len(following)):
        node = following[head] if heads[head] == head else 0
        while node and heads[node] < 0:
            heads[node], node = head, following[node]


@routine
def _spread(neighbours: Array, parents: Array, waiting: Array, row: int, parent: int) -> None:
    """Give a parent to this row, and to all without one that it leads to."""
    parents[row], waiting[0], done, count = parent, row, 0, 1
    while done < count:
        row, done = waiting[done], done + 1
        for target in neighbours[row]:
            if parents[target] < 0:
                parents[target], waiting[count], count = row, target, count + 1


@helper
def _spare_edge(neighbours: Array, parents: Array, row: int) -> int:
    """The first edge that is unused, or else the last that reaching its target does not need."""
    spare = -1
    for edge in range(DEGREE if parents[row] >= 0 else 0):
        if neighbours[row, edge] == row:
            return edge
        if parents[neighbours[row, edge]] != row:
            spare = edge
    return spare


@kernel
def connect(neighbours: Array, rows: Array, entry_points: Array) -> None:
    """Redirect as few edges as it takes for all these rows to be reached from the entry points."""
    parents, waiting = np.full(len(neighbours), -1, np.int32), np.empty(len(neighbours), np.int32)
    for row in entry_points:
        if parents[row] < 0:
            _spread(neighbours, parents, waiting, row, row)
    for row in rows:
        tried = 0
        while parents[row] < 0:
            # Its own neighbours come first, and then the rows before it, which share its leaf.
            source = (
                neighbours[row, tried] if tried < DEGREE else (row + DEGREE - tried) % len(parents)
            )
            edge, tried = _spare_edge(neighbours, parents, source), tried + 1
            if edge >= 0 and rows[np.searchsorted(rows, source, "right") - 1] == source:
                neighbours[source, edge] = row
                _spread(neighbours, parents, waiting, row, source)
