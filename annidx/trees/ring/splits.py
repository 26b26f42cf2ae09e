"""Building a ring-cover tree, a level at a time."""

import numpy as np

from annidx.kernels import heap
from annidx.kernels.compiler import Array, helper, kernel
from annidx.kernels.distances import distance, prepare
from annidx.metrics import Metric
from annidx.trees.ball.search import COUNT, FIRST, START, STOP
from annidx.trees.ball.tree import space_of, to_space

RING_RATIO = 1.25  # A ring's outer radius is at least this many times its inner one.
_MOST_CENTRES = 8
_RING_TRIES = 2  # How many of a cover's centres are first tried as the centre of a ring.
_BINS = 32


@helper
def _bin(gap: float) -> int:
    """The exponent and two leading bits of a float: a rough logarithm, four steps to a doubling."""
    return int(np.float64(gap).view(np.int64)) >> 50


@helper
def _find_ring(gaps: Array, farthest: float, bins: Array) -> float:
    """The inner radius of the widest ring with a quarter of the rows on each side, or −1.

    Binning saves a sort. A bin spans less than RING_RATIO, so a ring lies between two; only rings
    smaller than 1/256 of the farthest row's distance are missed.
    """
    for at in range(_BINS):  # A bin holds its number of rows, and their least and greatest gap.
        bins[at, 0], bins[at, 1], bins[at, 2] = 0.0, np.inf, 0.0
    lowest = _bin(farthest) - (_BINS - 1)
    for i in range(len(gaps)):
        held = bins[max(0, _bin(gaps[i]) - lowest)]
        held[0], held[1], held[2] = held[0] + 1, min(held[1], gaps[i]), max(held[2], gaps[i])
    radius, widest, inside, inner = -1.0, 0.0, 0.0, 0.0
    for at in range(_BINS):
        rows, outer = bins[at, 0], bins[at, 1]
        if rows:
            balanced = len(gaps) <= 4 * inside <= 3 * len(gaps)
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
    space: int, points: Array, rows: Array, pivot: int, wanted: int, scratch: tuple[Array, ...]
) -> tuple[int, bool]:
    """Write each row's group, and each group's centre and size, into the scratch arrays.

    Returns the number of groups, which is 1 if all rows coincide, and whether they form a ring.
    """
    groups, gaps, nearest, spare, centre, centres, sizes, bins = scratch
    groups, gaps = groups[: len(rows)], gaps[: len(rows)]
    count, farthest = 0, np.inf
    while count < wanted and farthest > 0.0:
        centres[count] = pivot
        for j in range(len(centre)):
            centre[j] = points[pivot, j]
        farthest = extent = 0.0
        for i in range(len(rows)):
            gaps[i] = gap = distance(space, points[rows[i]], centre)
            is_nearer = (count == 0) | (gap < nearest[i])
            groups[i] = count if is_nearer else groups[i]
            nearest[i] = gap if is_nearer else nearest[i]
            extent = max(extent, gap)
            if nearest[i] > farthest:
                farthest, pivot = nearest[i], rows[i]
        radius = _find_ring(gaps, extent, bins) if count < _RING_TRIES else -1.0
        if radius >= 0.0:
            for i in range(len(rows)):
                groups[i] = gaps[i] > radius
            centres[0] = centres[1] = centres[count]
            _count(groups, sizes)
            return 2, True
        count += 1
    _count(groups, sizes)
    for group in range(count):
        if count > 1 and 4 * sizes[group] > 3 * len(rows):
            half = sizes[group] // 2
            _halve(groups, nearest, group, count, gaps[:half], spare)
            centres[count], sizes[count], sizes[group] = centres[group], sizes[group] - half, half
            return count + 1, False
    return count, False


@kernel
def _split_level(
    space: int,
    points: Array,
    centre: Array,
    leaf_size: int,
    tree: tuple[Array, Array, Array, Array],
    level: int,
    draws: Array,
) -> int:
    """Split the nodes from `level` on, each with its random draw, and return the new total."""
    order, nodes, pivots, is_ring = tree
    groups, spare = np.empty(len(points), np.int64), np.empty(len(points), np.int64)
    gaps, nearest = np.empty(len(points)), np.empty(len(points))
    centres, sizes = np.empty(_MOST_CENTRES + 1, np.int64), np.empty(_MOST_CENTRES + 1, np.int64)
    scratch = groups, gaps, nearest, spare, centre, centres, sizes, np.empty((_BINS, 3))
    total = level + len(draws)
    for node in range(level, level + len(draws)):
        start, stop = nodes[node, START], nodes[node, STOP]
        rows = order[start:stop]
        if len(rows) <= leaf_size:
            continue
        # Small nodes take fewer centres, so that leaves are about half full and not tiny.
        wanted = min(_MOST_CENTRES, 2 * len(rows) // leaf_size)
        pivot = rows[draws[node - level] % len(rows)]
        count, is_ring[node] = _divide(space, points, rows, pivot, wanted, scratch)
        if count == 1:
            continue
        nodes[node, FIRST], nodes[node, COUNT] = total, count
        at = 0  # A counting sort: each group's size becomes the place of its next row.
        for group in range(count):
            nodes[total, START], nodes[total, STOP] = start + at, start + at + sizes[group]
            pivots[total] = centres[group]
            sizes[group], at, total = at, at + sizes[group], total + 1
        for i in range(len(rows)):
            spare[sizes[groups[i]]] = rows[i]
            sizes[groups[i]] += 1
        for i in range(len(rows)):
            rows[i] = spare[i]
    return total


def grow(
    vectors: Array, metric: Metric, leaf_size: int, seed: int
) -> tuple[Array, Array, Array, Array]:
    """The order of the rows, the nodes, the row at each node's centre, and which are rings."""
    points, centre = to_space(metric, vectors), prepare(metric, vectors[:1])[0]
    most = 2 * len(vectors)  # Pages that are never written cost nothing.
    order, nodes = np.arange(len(vectors)), np.zeros((most, 4), np.int64)
    pivots, is_ring = np.zeros(most, np.int64), np.zeros(most, np.uint8)
    nodes[0, STOP] = len(vectors)
    tree, random = (order, nodes, pivots, is_ring), np.random.default_rng(seed)
    level, total = 0, 1
    while level < total:
        draws = random.integers(1 << 62, size=total - level)
        grown = _split_level(space_of(metric), points, centre, leaf_size, tree, level, draws)
        level, total = total, grown
    return order, nodes[:total], pivots[:total], is_ring[:total].copy()
