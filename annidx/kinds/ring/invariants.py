"""What makes a ball tree a ring-cover tree."""

from collections.abc import Mapping

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array, kernel
from annidx.kernels.distances import distance
from annidx.kernels.metrics import Metric
from annidx.kinds.ball.search import START, STOP
from annidx.kinds.ball.tree import BallTree, space_of, to_space
from annidx.kinds.ring.splits import RING_RATIO


@kernel
def _compare(space: int, points: Array, nodes: Array, centres: Array, found: Array) -> None:
    """Write three figures for each node, over their starting values of infinity, 0 and 0.

    They are the distance to the nearest other centre among its siblings; the most by which one of
    its rows is nearer to such a centre than to its own; and a figure that is 0 only for a leaf
    whose rows coincide.
    """
    for node in range(len(nodes)):
        first, count, start, stop = nodes[node]
        if count == 0:
            for row in range(start, stop):
                found[node, 2] = max(found[node, 2], distance(space, points[row], points[start]))
        for child in range(first, first + count):
            for other in range(first, first + count):
                apart = distance(space, centres[child], centres[other])
                if apart > 0.0:
                    found[child, 0] = min(found[child, 0], apart)
            for row in range(nodes[child, START], nodes[child, STOP]):
                own = distance(space, points[row], centres[child])
                for other in range(first, first + count):
                    lead = own - distance(space, points[row], centres[other])
                    found[child, 1] = max(found[child, 1], lead)


def verify_splits(
    tree: BallTree, vectors: Array, arrays: Mapping[str, Array], metric: Metric
) -> None:
    """Check the rings and covers of a tree whose shape and radius ranges are known to be sound."""
    nodes, centres = arrays["nodes"], arrays["centres"]
    first, count, start, stop = nodes.T
    sizes, (lo, hi) = stop - start, arrays["shells"].T
    found = np.tile([np.inf, 0.0, 0.0], (len(nodes), 1))
    _compare(space_of(metric), to_space(metric, vectors), nodes, centres, found)
    apart, lead, spread = found.T

    parents = np.flatnonzero(count)
    parent = np.repeat(parents, count[parents])  # Of nodes 1 and up, which are in level order.
    require(np.diff(first[parents]) > 0, "nodes are in level order")
    require(4 * sizes[1:] <= 3 * sizes[parent], "no child holds over 3/4 of its parent's rows")
    overfull = (count == 0) & (sizes > arrays["leaf_size"])
    require(tree.at_most(spread[overfull], 0.0), "overfull leaves hold one point")

    rings = np.flatnonzero(arrays["is_ring"])
    require(count[rings] == 2, "a ring has two children")
    inner, outer = first[rings], first[rings] + 1
    require(centres[inner] == centres[outer], "a ring's children share their centre")
    require(tree.at_most(RING_RATIO * hi[inner], lo[outer]), "a ring is wide and empty")

    widest = np.zeros(len(nodes))
    np.maximum.at(widest, parent, hi[1:])
    require(tree.at_most(hi + lead, hi), "the rows of a cover belong to their nearest centre")
    require(tree.at_most(widest[parent], apart[1:]), "a cover's centres are a radius apart")
