"""The tree as the search reads it: several levels at once, so that one SIMD pass bounds them all.

A *wide node* stands for a node of the tree. Its children are up to sixteen descendants that
together hold its points. The root's wide node is the last.

- `children[node, child]`, stored as `slots`, is a first row and a size. A positive size makes it a
  leaf, and a negative one a large leaf whose rows are all the same. With size 0, the first number
  is another wide node.
- `bounds[node, axis]` has the least and the greatest coordinate of each child's points. Such a box
  lies within the cell's, so it prunes at least as well. An unused child is infinitely far away.
- `leaves` holds the points of each leaf axis by axis, from `first row × dimension` on.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, kernel
from annidx.jit.fallback import interpreted
from annidx.kinds.bbd.cells import CHILD, START, STOP

WIDTH = 16
FIRST, SIZE = 0, 1
_NOT_WIDE = -1


@interpreted(lambda call: 3e-6 * len(call.nodes))
@kernel
def _choose_wide_nodes(nodes: Array, wide_of: Array) -> int:
    """Number the nodes that become wide, lowest first. All but the root are over half full."""
    needs = np.empty(len(nodes), np.int64)  # How many children each adds to the wide node above.
    wide_nodes = 0
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child == 0:
            needs[node] = nodes[node, STOP] > nodes[node, START]
            continue
        while needs[child] + needs[child + 1] > WIDTH:
            larger = child + (needs[child + 1] > needs[child])
            wide_of[larger], needs[larger] = wide_nodes, 1
            wide_nodes += 1
        needs[node] = needs[child] + needs[child + 1]
    wide_of[0] = wide_nodes
    return wide_nodes + 1


@helper
def _all_same(vectors: Array, rows: Array) -> bool:
    for row in rows:
        for axis in range(vectors.shape[1]):
            if vectors[row, axis] != vectors[rows[0], axis]:
                return False
    return True


@helper
def _widen(bounds: Array, axis: int, child: int, least: float, most: float) -> None:
    bounds[axis, 0, child] = min(bounds[axis, 0, child], least)
    bounds[axis, 1, child] = max(bounds[axis, 1, child], most)


@interpreted(lambda call: 5e-6 * call.points.size, 1.0)
@kernel
def _fill_wide_nodes(
    nodes: Array,
    wide_of: Array,
    vectors: Array,
    points: Array,
    order: Array,
    children: Array,
    bounds: Array,
    leaves: Array,
) -> None:
    dim = points.shape[1]
    waiting = np.empty(len(nodes), np.int64)
    for top in range(len(nodes) - 1, -1, -1):
        wide = wide_of[top]
        if wide == _NOT_WIDE:
            continue
        waiting[0], height, child = top, 1, 0
        while height:
            height -= 1
            node = waiting[height]
            start, stop, left = nodes[node, START], nodes[node, STOP], nodes[node, CHILD]
            if node != top and wide_of[node] != _NOT_WIDE:
                children[wide, child, FIRST], children[wide, child, SIZE] = wide_of[node], 0
                below = bounds[wide_of[node]]
                for axis in range(dim):
                    for lane in range(WIDTH):
                        least, most = below[axis, 0, lane], below[axis, 1, lane]
                        _widen(bounds[wide], axis, child, least, most)
                child += 1
            elif left:
                waiting[height], waiting[height + 1] = left + 1, left
                height += 2
            elif stop > start:
                rows, size = order[start:stop], stop - start
                twins = size > WIDTH and _all_same(vectors, rows)
                children[wide, child, FIRST] = start
                children[wide, child, SIZE] = -size if twins else size
                for at in range(size):
                    for axis in range(dim):
                        value = leaves[start * dim + axis * size + at] = points[rows[at], axis]
                        _widen(bounds[wide], axis, child, value, value)
                child += 1


def pack(nodes: Array, vectors: Array, points: Array, order: Array) -> dict[str, Array]:
    """The wide nodes of a tree whose rows are `vectors[order]`, at `points[order]`."""
    wide_of = np.full(len(nodes), _NOT_WIDE)
    wide_nodes = _choose_wide_nodes(nodes, wide_of)
    # Unused children name a leaf, so that even damaged bounds cannot lead a search in circles.
    children = np.full((wide_nodes, WIDTH, 2), (0, 1), np.int32)
    with_infinity = np.promote_types(points.dtype, np.float32)
    bounds = np.empty((wide_nodes, points.shape[1], 2, WIDTH), with_infinity)
    bounds[:, :, 0], bounds[:, :, 1] = np.inf, -np.inf
    leaves = np.zeros(points.size + WIDTH, points.dtype)  # A load may run past the last leaf.
    _fill_wide_nodes(nodes, wide_of, vectors, points, order, children, bounds, leaves)
    return {"slots": children, "bounds": bounds, "leaves": leaves}
