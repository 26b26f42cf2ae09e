"""The tree as the search reads it: several levels at once, so that one SIMD pass bounds them all.

A *fan* stands for a node of the tree, and has a slot for each of up to sixteen descendants that
together hold its points. The root's fan is the last.

- `slots[fan, slot]` is a first row and a size. A positive size makes it a leaf, and a negative
  one a large leaf whose rows are all the same. With size 0, the first number is another fan.
- `bounds[fan, axis]` has the least and the greatest coordinate of each slot's points. Such a box
  lies within the cell's, so it prunes at least as well. An unused slot is infinitely far away.
- `leaves` holds the points of each leaf axis by axis, from `first row × dimension` on.
"""

import numpy as np

from annidx.kernels.compiler import Array, helper, kernel
from annidx.kinds.bbd.cells import CHILD, START, STOP

WIDTH = 16
FIRST, SIZE = 0, 1
_NO_FAN = -1


@kernel
def _choose_fans(nodes: Array, fan_of: Array) -> int:
    """Number the nodes that get a fan, lowest first. All but the root's are over half full."""
    needs = np.empty(len(nodes), np.int64)  # The slots that a node takes in the fan above it.
    fans = 0
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child == 0:
            needs[node] = nodes[node, STOP] > nodes[node, START]
            continue
        while needs[child] + needs[child + 1] > WIDTH:
            larger = child + (needs[child + 1] > needs[child])
            fan_of[larger], needs[larger] = fans, 1
            fans += 1
        needs[node] = needs[child] + needs[child + 1]
    fan_of[0] = fans
    return fans + 1


@helper
def _all_same(vectors: Array, rows: Array) -> bool:
    for row in rows:
        for axis in range(vectors.shape[1]):
            if vectors[row, axis] != vectors[rows[0], axis]:
                return False
    return True


@helper
def _widen(bounds: Array, axis: int, slot: int, least: float, most: float) -> None:
    bounds[axis, 0, slot] = min(bounds[axis, 0, slot], least)
    bounds[axis, 1, slot] = max(bounds[axis, 1, slot], most)


@kernel
def _fill_fans(
    nodes: Array,
    fan_of: Array,
    vectors: Array,
    points: Array,
    order: Array,
    packed: tuple[Array, Array, Array],
) -> None:
    slots, bounds, leaves = packed
    dim = points.shape[1]
    waiting = np.empty(len(nodes), np.int64)
    for top in range(len(nodes) - 1, -1, -1):
        fan = fan_of[top]
        if fan == _NO_FAN:
            continue
        waiting[0], height, slot = top, 1, 0
        while height:
            height -= 1
            node = waiting[height]
            start, stop, child = nodes[node, START], nodes[node, STOP], nodes[node, CHILD]
            if node != top and fan_of[node] != _NO_FAN:
                slots[fan, slot, FIRST], slots[fan, slot, SIZE] = fan_of[node], 0
                below = bounds[fan_of[node]]
                for axis in range(dim):
                    for lane in range(WIDTH):
                        _widen(bounds[fan], axis, slot, below[axis, 0, lane], below[axis, 1, lane])
                slot += 1
            elif child:
                waiting[height], waiting[height + 1] = child + 1, child
                height += 2
            elif stop > start:
                rows, size = order[start:stop], stop - start
                slots[fan, slot, FIRST] = start
                slots[fan, slot, SIZE] = (
                    -size if size > WIDTH and _all_same(vectors, rows) else size
                )
                for at in range(size):
                    for axis in range(dim):
                        value = leaves[start * dim + axis * size + at] = points[rows[at], axis]
                        _widen(bounds[fan], axis, slot, value, value)
                slot += 1


def pack(nodes: Array, vectors: Array, points: Array, order: Array) -> dict[str, Array]:
    """The fans of a tree whose rows are `vectors[order]`, at `points[order]`."""
    fan_of = np.full(len(nodes), _NO_FAN)
    fans = _choose_fans(nodes, fan_of)
    # Unused slots name a leaf, so that even damaged bounds cannot lead a search in circles.
    slots = np.full((fans, WIDTH, 2), (0, 1), np.int32)
    bounds = np.empty((fans, points.shape[1], 2, WIDTH), points.dtype)
    bounds[:, :, 0], bounds[:, :, 1] = np.inf, -np.inf
    leaves = np.zeros(points.size + WIDTH, points.dtype)  # A load may run past the last leaf.
    _fill_fans(nodes, fan_of, vectors, points, order, (slots, bounds, leaves))
    return {"slots": slots, "bounds": bounds, "leaves": leaves}
