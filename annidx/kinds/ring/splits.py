"""Building a ring-cover tree, a level at a time."""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel
from annidx.kernels import heap
from annidx.kernels.distances import distance, prepare
from annidx.kernels.metrics import Metric
from annidx.kinds.ball.search import COUNT, FIRST, START, STOP
from annidx.kinds.ball.tree import space_of, to_space

RING_RATIO = 1.25  # A ring's outer radius is at least this many times its inner one.
_MOST_CENTRES = 8
_RING_TRIES = 2  # How many of a cover's centres are first tried as the centre of a ring.
_BINS = 32


class Tree(NamedTuple):
    order: Array
    nodes: Array
    pivots: Array
    """The row at each node's centre."""
    is_ring: Array


class _Scratch(NamedTuple):
    """For the node being divided: four arrays by row, two by group, and two working spaces."""

    groups: Array
    to_centre: Array
    nearest: Array
    spare: Array
    centres: Array
    sizes: Array
    centre: Array
    bins: Array


@helper
def _bin(value: float) -> int:
    """The exponent and two leading bits of a float: a rough logarithm, four steps to a doubling."""
    return int(np.float64(value).view(np.int64)) >> 50


@helper
def _find_ring(to_centre: Array, farthest: float, bins: Array) -> float:
    """The inner radius of the widest ring with a quarter of the rows on each side, or −1.

    Binning saves a sort. A bin spans less than RING_RATIO, so a ring lies between two; only rings
    smaller than 1/256 of the farthest row's distance are missed.
    """
    for at in range(_BINS):  # A bin holds a count of rows, and their least and greatest distance.
        bins[at, 0], bins[at, 1], bins[at, 2] = 0.0, np.inf, 0.0
    lowest = _bin(farthest) - (_BINS - 1)
    for apart in to_centre:
        held = bins[max(0, _bin(apart) - lowest)]
        held[0], held[1], held[2] = held[0] + 1, min(held[1], apart), max(held[2], apart)
    radius, widest, inside, inner = -1.0, 0.0, 0.0, 0.0
    for at in range(_BINS):
        rows, outer = bins[at, 0], bins[at, 1]
        if rows:
            balanced = len(to_centre) <= 4 * inside <= 3 * len(to_centre)
            if balanced and outer >= RING_RATIO * inner and outer / inner > widest:
                radius, widest = inner, outer / inner
            inside, inner = inside + rows, bins[at, 2]
    return radius


@helper
def _halve(groups: Array, nearest: Array, group: int, new: int, keys: Array, items: Array) -> None:
    """Move the farther half of a group to a new one. `keys` and `items` hold the nearer half."""
    size = 0
    for i in range(len(groups)):
        if groups[i] == group:
            groups[i] = new
            if size < len(keys):
                heap.push(keys, items, size, nearest[i], i)
                size += 1
            elif nearest[i] < keys[0]:
                heap.replace_top(keys, items, size, nearest[i], i)
    for at in range(size):
        groups[items[at]] = group


@helper
def _count(groups: Array, sizes: Array) -> None:
    for group in range(len(sizes)):
        sizes[group] = 0
    for i in range(len(groups)):
        sizes[groups[i]] += 1


@helper
def _divide(
    space: int, points: Array, rows: Array, pivot: int, wanted: int, scratch: _Scratch
) -> tuple[int, bool]:
    """Write each row's group, and each group's centre and size, into the scratch arrays.

    Returns the number of groups, which is 1 if all rows coincide, and whether they form a ring.
    """
    groups, to_centre = scratch.groups[: len(rows)], scratch.to_centre[: len(rows)]
    nearest, centres, sizes = scratch.nearest, scratch.centres, scratch.sizes
    count, farthest = 0, np.inf
    while count < wanted and farthest > 0.0:
        centres[count] = pivot
        for j in range(len(scratch.centre)):
            scratch.centre[j] = points[pivot, j]
        farthest = extent = 0.0
        for i in range(len(rows)):
            to_centre[i] = apart = distance(space, points[rows[i]], scratch.centre)
            is_nearer = (count == 0) | (apart < nearest[i])
            groups[i] = count if is_nearer else groups[i]
            nearest[i] = apart if is_nearer else nearest[i]
            extent = max(extent, apart)
            if nearest[i] > farthest:
                farthest, pivot = nearest[i], rows[i]
        radius = _find_ring(to_centre, extent, scratch.bins) if count < _RING_TRIES else -1.0
        if radius >= 0.0:
            for i in range(len(rows)):
                groups[i] = to_centre[i] > radius
            centres[0] = centres[1] = centres[count]
            _count(groups, sizes)
            return 2, True
        count += 1
    _count(groups, sizes)
    for group in range(count):
        if count > 1 and 4 * sizes[group] > 3 * len(rows):
            half = sizes[group] // 2
            _halve(groups, nearest, group, count, to_centre[:half], scratch.spare)
            centres[count], sizes[count], sizes[group] = centres[group], sizes[group] - half, half
            return count + 1, False
    return count, False


@kernel
def _split_level(
    space: int,
    points: Array,
    leaf_size: int,
    tree: Tree,
    scratch: _Scratch,
    level: int,
    draws: Array,
) -> int:
    """Split the nodes from `level` on, each with its random draw, and return the new total."""
    nodes, groups, sizes, spare = tree.nodes, scratch.groups, scratch.sizes, scratch.spare
    total = level + len(draws)
    for node in range(level, level + len(draws)):
        start, stop = nodes[node, START], nodes[node, STOP]
        rows = tree.order[start:stop]
        if len(rows) <= leaf_size:
            continue
        # Small nodes take fewer centres, so that leaves are about half full and not tiny.
        wanted = min(_MOST_CENTRES, 2 * len(rows) // leaf_size)
        pivot = rows[draws[node - level] % len(rows)]
        count, tree.is_ring[node] = _divide(space, points, rows, pivot, wanted, scratch)
        if count == 1:
            continue
        nodes[node, FIRST], nodes[node, COUNT] = total, count
        at = 0  # A counting sort: each group's size becomes the place of its next row.
        for group in range(count):
            nodes[total, START], nodes[total, STOP] = start + at, start + at + sizes[group]
            tree.pivots[total] = scratch.centres[group]
            sizes[group], at, total = at, at + sizes[group], total + 1
        for i in range(len(rows)):
            spare[sizes[groups[i]]] = rows[i]
            sizes[groups[i]] += 1
        for i in range(len(rows)):
            rows[i] = spare[i]
    return total


def grow(vectors: Array, metric: Metric, leaf_size: int, seed: int) -> Tree:
    points, rows = to_space(metric, vectors), len(vectors)
    most = 2 * rows  # Pages that are never written cost nothing.
    nodes, pivots = np.zeros((most, 4), np.int64), np.zeros(most, np.int64)
    nodes[0, STOP] = rows
    tree = Tree(np.arange(rows), nodes, pivots, np.zeros(most, np.uint8))
    (groups, spare), (to_centre, nearest) = np.empty((2, rows), np.int64), np.empty((2, rows))
    centres, sizes = np.empty((2, _MOST_CENTRES + 1), np.int64)
    centre, bins = prepare(metric, vectors[:1])[0], np.empty((_BINS, 3))
    scratch = _Scratch(groups, to_centre, nearest, spare, centres, sizes, centre, bins)
    level, total, random = 0, 1, np.random.default_rng(seed)
    while level < total:
        draws = random.integers(1 << 62, size=total - level)
        grown = _split_level(space_of(metric), points, leaf_size, tree, scratch, level, draws)
        level, total = total, grown
    return Tree(tree.order, nodes[:total], pivots[:total], tree.is_ring[:total].copy())
