"""Dividing space into the cells of a BBD tree.

A cell is a half-open box, less at most one smaller box, its hole. A *split* cuts a cell in two
across an axis, and a *shrink* parts what is inside a box from what is outside. Every box comes
from the root cube by halving the axes in turn, so all are fat, all holes are sticky, and no cut
can cross a hole.

Halving alone makes the best cells, but may take any number of steps to part the points. So the
tree keeps to a schedule, by which every four levels leave at most two thirds of them. A cell that
has fallen behind is shrunk around its densest part, and catches up within three levels.

The arrays:

- `nodes` has the columns below. The root is first, and children come after their parent.
- `cuts` is where each split cuts. Its first child is the lower side.
- `boxes[i]` is a lower and an upper corner: of the root, and then of each shrink, whose first
  child is the inside.
"""

import math

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.jit.fallback import interpreted

START, STOP = 0, 1  # The node's rows.
CHILD = 2  # The first of two adjacent children, or 0 in a leaf.
AXIS = 3  # The axis of a split.
BOX = 4  # The box of a shrink, and 0 in any other node.

_NO_HOLE = 0  # Box 0 is the root's, which is no cell's hole.
_VALUES_PER_CALL = 1 << 25  # A kernel cannot be interrupted, so it returns after this much work.


def schedule(count: int, leaf_size: int) -> Array:
    """The most points that a cell on schedule holds, at each depth that the tree may reach."""
    rounds = 0
    while leaf_size * 3**rounds < count * 2**rounds:
        rounds += 1
    left = [(4 * rounds - depth) // 4 for depth in range(4 * rounds + 1)]
    return np.array([leaf_size * 3**r // 2**r for r in left])


def _root_cube(points: Array) -> Array:
    """A cube around the points, placed so that halving it never rounds."""
    extent = np.empty((2, points.shape[1]))
    _find_extent(points, np.arange(len(points)), extent)
    least, most = extent
    side = math.ldexp(2.0, math.frexp((most - least).max())[1])
    # A corner close to the points spares a narrow axis from being cut before the wide ones are.
    grid = np.minimum(2 * np.spacing(np.abs(least) + side), side / 2)
    corner = least - least % grid
    if (most < corner + side / 2).all() and (grid < side / 2).all():
        side /= 2
    return np.array([corner, np.maximum(corner + side, np.nextafter(most, np.inf))])


@interpreted(lambda call: 2e-6 * len(call.rows) * call.points.shape[1])
@kernel
def _find_extent(points: Array, rows: Array, extent: Array) -> None:
    for axis in range(points.shape[1]):
        extent[0, axis], extent[1, axis] = np.inf, -np.inf
    for row in rows:
        for axis in range(points.shape[1]):
            extent[0, axis] = min(extent[0, axis], points[row, axis])
            extent[1, axis] = max(extent[1, axis], points[row, axis])


@helper
def _is_point(extent: Array) -> bool:
    for axis in range(extent.shape[1]):  # noqa: SIM110 (kernels have no generators)
        if extent[0, axis] < extent[1, axis]:
            return False
    return True


@helper
def _copy_box(source: Array, target: Array) -> None:
    for axis in range(source.shape[1]):
        target[0, axis], target[1, axis] = source[0, axis], source[1, axis]


@helper
def _partition(points: Array, rows: Array, axis: int, cut: float) -> int:
    """Move the rows below the cut to the front, and count them."""
    below = 0
    for at in range(len(rows)):
        row = rows[at]
        rows[at], rows[below] = rows[below], row
        below += points[row, axis] < cut
    return below


@helper
def _bring_forward(rows: Array, start: int, stop: int) -> None:
    """Move rows[start:stop] to the front, in any order."""
    for at in range(min(start, stop - start)):
        rows[at], rows[stop - 1 - at] = rows[stop - 1 - at], rows[at]


_LEAF, _SPLIT, _SHRINK = range(3)


@routine
def _divide(
    points: Array, rows: Array, box: Array, axis: int, hole: Array, behind: bool, extent: Array
) -> tuple[int, int, int]:
    """Choose a cell's node, by halving its box from `axis` on and following the heavier half.

    `hole` is the lower corner of the hole, and empty if there is none. Returns the type of node,
    the number of rows of its first child, which are now in front, and the axis to halve next.
    After a shrink, `box` is the box to shrink to.
    """
    dim = points.shape[1]
    goal = 2 * len(rows) // 3 if behind else len(rows) - 1
    start, stop, halved = 0, len(rows), False
    measured, age = 0, dim  # How many rows `extent` was taken of, and how many steps ago.
    while stop - start > goal:
        count, cut = stop - start, 0.5 * (box[0, axis] + box[1, axis])
        if not box[0, axis] < cut < box[1, axis]:  # No float lies between the two faces.
            heavier = count
        else:
            if measured and not extent[0, axis] < cut <= extent[1, axis]:
                below = count if extent[1, axis] < cut else 0
            else:
                below = _partition(points, rows[start:stop], axis, cut)
            heavier, upper = max(below, count - below), 2 * below < count
            loses_hole = len(hole) > 0 and (hole[axis] >= cut) != upper
            if not halved and (loses_hole or heavier <= goal):
                return _SPLIT, below, axis
            if loses_hole or (heavier < count and not behind):
                break
            start, stop = (start + below, stop) if upper else (start, start + below)
            box[0 if upper else 1, axis], halved = cut, True
        axis, age = (axis + 1) % dim, age + 1

        # Knowing the extent, we can pass over empty halves without looking at the rows.
        if heavier == count and measured != count and age >= dim:
            _find_extent(points, rows[start:stop], extent)
            measured, age = count, 0
            if _is_point(extent):
                if count == len(rows):
                    return _LEAF, count, axis
                break
    _bring_forward(rows, start, stop)
    return _SHRINK, stop - start, axis


@helper
def _set(row: Array, values: tuple[int, ...]) -> None:
    for at in range(len(values)):
        row[at] = values[at]


@interpreted(lambda call: 1e-5 * len(call.points), 2.0)
@kernel
def _grow(
    points: Array,
    order: Array,
    allowed: Array,
    nodes: Array,
    cuts: Array,
    boxes: Array,
    cells: Array,
    outers: Array,
    sizes: Array,
    budget: int,
) -> None:
    """Divide waiting cells until none is left, the tree's arrays are full, or the budget is spent.

    `cells` is a stack of each one's (node, depth, next axis, hole), and `outers` has their boxes.
    `sizes` counts the waiting cells, the nodes and the boxes.
    """
    waiting, child, shrinks = sizes[0], sizes[1], sizes[2]
    extent = np.empty((2, points.shape[1]))
    while waiting and child + 2 <= len(nodes) and shrinks < len(boxes) and budget > 0:
        waiting -= 1
        cell = cells[waiting]
        node, depth, axis, hole = cell[0], cell[1], cell[2], cell[3]
        start, stop = nodes[node, START], nodes[node, STOP]
        if stop - start <= allowed[-1]:
            continue
        budget -= (stop - start) * points.shape[1]

        # The second child takes its parent's place on the stack, and the first goes on top.
        second, first = outers[waiting], outers[waiting + 1]
        _copy_box(second, first)
        corner = boxes[hole, 0][: 0 if hole == _NO_HOLE else points.shape[1]]
        behind = stop - start > allowed[depth]
        form, count, turn = _divide(points, order[start:stop], first, axis, corner, behind, extent)
        if form == _LEAF:
            continue
        if form == _SPLIT:
            cut = 0.5 * (first[0, turn] + first[1, turn])
            nodes[node, AXIS] = turn
            cuts[node] = first[1, turn] = second[0, turn] = cut
            hole_above = hole != _NO_HOLE and corner[turn] >= cut
            first_hole, second_hole = (_NO_HOLE, hole) if hole_above else (hole, _NO_HOLE)
            axis = turn = (turn + 1) % points.shape[1]
        else:
            _copy_box(first, boxes[shrinks])
            nodes[node, BOX] = shrinks
            first_hole, second_hole = hole, shrinks
            shrinks += 1
        nodes[node, CHILD] = child
        nodes[child, START], nodes[child + 1, STOP] = start, stop
        nodes[child, STOP] = nodes[child + 1, START] = start + count
        _set(cells[waiting], (child + 1, depth + 1, axis, second_hole))
        _set(cells[waiting + 1], (child, depth + 1, turn, first_hole))
        waiting, child = waiting + 2, child + 2
    _set(sizes, (waiting, child, shrinks))


def _with_room(array: Array, used: int) -> Array:
    return array if used + 2 <= len(array) else np.concatenate([array, np.zeros_like(array)])


def decompose(points: Array, leaf_size: int) -> tuple[Array, dict[str, Array]]:
    """The order of the points, and their tree. Only coincident points overfill a leaf."""
    count, dim = points.shape
    order, allowed = np.arange(count), schedule(count, leaf_size)
    nodes, cuts, boxes = np.zeros((64, 5), np.int32), np.zeros(64), np.zeros((4, 2, dim))
    cells, outers = np.zeros((len(allowed), 4), np.int64), np.empty((len(allowed), 2, dim))
    nodes[0, STOP] = count
    boxes[0] = outers[0] = _root_cube(points)

    sizes = np.ones(3, np.int64)
    while sizes[0]:
        nodes, cuts = _with_room(nodes, sizes[1]), _with_room(cuts, sizes[1])
        boxes = _with_room(boxes, sizes[2])
        _grow(points, order, allowed, nodes, cuts, boxes, cells, outers, sizes, _VALUES_PER_CALL)
    return order, {
        "nodes": nodes[: sizes[1]],
        "cuts": cuts[: sizes[1]],
        "boxes": boxes[: sizes[2]],
        "leaf_size": np.array([leaf_size]),
    }
