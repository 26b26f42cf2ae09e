"""The kernels that reverse, choose and repair the lists of neighbours.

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
def _choose_edges(
    nodes: Array,
    whole: Pool,
    candidates: Array,
    starts: Array,
    sources: Array,
    first: int,
    neighbours: Array,
) -> None:
    pool = by_reference(whole)
    for row in range(first, first + len(neighbours)):
        node, count, others = nodes[row], 0, sources[starts[row] : starts[row + 1]]
        for found in candidates[row]:
            if found != row:
                count = _add(nodes, pool, row, count, found)
        for at in range(0, len(others), 1 + len(others) // (MOST_CANDIDATES - count)):
            count = _add(nodes, pool, row, count, others[at])
        decode_into(node, read(node, layout.SCALE), pool.point)
        weights, bias = weigh(pool.point, pool.weights), read(node, layout.BIAS)
        for at in range(count):
            other = nodes[pool.rows[at]]
            pool.scores[at] = node_score(other, product(other, weights), bias)
        choose(nodes, row, pool, count, neighbours[row - first])


@lean_kernel
def choose_edges(
    nodes: Array,
    pool: Pool,
    candidates: Array,
    starts: Array,
    sources: Array,
    first: int,
    neighbours: Array,
) -> None:
    """Write the lists of the rows from `first` on, from their candidates and their `sources`."""
    _choose_edges(nodes, pool, candidates, starts, sources, first, neighbours)


@lean_kernel
def reverse(neighbours: Array, starts: Array, sources: Array) -> None:
    """List the rows that lead to each, from `starts[row]` on. That is two longer, and zeroed."""
    for row in range(len(neighbours)):
        for target in neighbours[row]:
            starts[target + 2] += target != row
    for at in range(2, len(starts)):
        starts[at] += starts[at - 1]
    for row in range(len(neighbours)):
        for target in neighbours[row]:
            if target != row:
                sources[starts[target + 1]] = row
                starts[target + 1] += 1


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
