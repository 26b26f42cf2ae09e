"""A stored ball tree, ready to search.

Each node has a centre, which need not be a row, and holds rows whose distances to it lie in a
radius range. Distances are between prepared points, so chords under cosine and haversine.

- `nodes`: for each node, the columns FIRST, COUNT, START and STOP. Its children are the COUNT
  nodes from FIRST, which come after it, and they divide its rows [START, STOP) in order. Node 0 is
  the root, and a leaf has COUNT 0.
- `centres`: a prepared point for each node.
- `shells`, the radius ranges: the least and greatest distance of each node's rows to its centre.
- `spokes`, the pivot distances: for each row, the distance to its leaf's centre; then padding.
- `room`: the size of the stack that a search needs.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.jit.fallback import entry_for
from annidx.kernels.collector import Collector
from annidx.kernels.distances import SAME_DIRECTION, prepare
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE, L2, Metric
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.ball.search import LANES, UNDERFLOW, measure_radii, search_ball_tree


def space_of(metric: Metric) -> int:
    """The code of the true metric that holds between prepared points."""
    return L2 if metric.code in (COSINE, HAVERSINE) else metric.code


def to_space(metric: Metric, vectors: Array) -> Array:
    """The rows as read-only points of that space."""
    points = vectors.view() if space_of(metric) == metric.code else prepare(metric, vectors)
    points.flags.writeable = False
    return points


def ball_tree_arrays(
    vectors: Array, metric: Metric, nodes: Array, centres: Array
) -> dict[str, Array]:
    """The arrays to store for a tree of this shape, over rows that are already in its order."""
    nodes = np.array(nodes, np.int64, order="C")
    centres = np.array(centres, np.uint8 if metric.code == HAMMING else np.float64, order="C")
    ranges, to_pivots = np.empty((len(nodes), 2)), np.zeros(len(vectors) + LANES)
    points = to_space(metric, vectors)
    room = np.array([measure_radii(space_of(metric), points, nodes, centres, ranges, to_pivots)])
    return {"nodes": nodes, "centres": centres, "shells": ranges, "spokes": to_pivots, "room": room}


class BallTree:
    """A search over the arrays from `ball_tree_arrays`.

    `voronoi` promises that no row is nearer to a sibling's centre than to its own node's, which
    gives one more bound.
    """

    LAZILY_CHECKED = frozenset({"vectors"})

    def __init__(
        self, vectors: Array, arrays: Mapping[str, Array], metric: Metric, *, voronoi: bool
    ) -> None:
        self._vectors, self._metric = vectors, metric
        self._arrays = arrays["nodes"], arrays["centres"], arrays["shells"], arrays["spokes"]
        # Many times the relative error of a distance, which under hamming has none.
        self._rounding_margin = 0.0 if metric.code == HAMMING else (vectors.shape[1] + 8) * 2.0**-49
        self._room = int(arrays["room"][0])
        rules = metric.code, space_of(metric), self._rounding_margin, voronoi, self._room
        self._fixed = *rules, vectors, *self._arrays
        self._search: Callable[..., None] | None = None  # Spares each call a check of its types.

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        if self._search is None:
            entry = entry_for(search_ball_tree, *self._fixed, ALL_ROWS, queries, best, eps)
            self._search = entry and partial(entry, *self._fixed)
        run = self._search or partial(search_ball_tree, *self._fixed)
        run(eligible, queries, best, eps)

    def at_most(self, smaller: Array, larger: Array | float) -> Array:
        """Compare distances, allowing for the rounding of the machine that built the tree."""
        drift = UNDERFLOW if space_of(self._metric) == self._metric.code else SAME_DIRECTION
        return smaller <= larger * (1.0 + self._rounding_margin / 4) + drift / 4

    def verify(self) -> None:
        nodes, centres, radius_ranges, pivot_distances = self._arrays
        _verify_shape(nodes, len(self._vectors))
        true = ball_tree_arrays(self._vectors, self._metric, nodes, centres)
        require(self._room == true["room"], "the stack has room for any path")
        for name, stored in ("shells", radius_ranges), ("spokes", pivot_distances):
            require(stored.shape == true[name].shape, f"there are as many {name} as needed")
            agree = self.at_most(stored, true[name]) & self.at_most(true[name], stored)
            require(agree, f"the {name} are the rows' distances to their centres")


def _verify_shape(nodes: Array, rows: int) -> None:
    first, count, start, stop = nodes.T
    require((start[0], stop[0]) == (0, rows), "the root holds every row")
    require(start < stop, "no node is empty")
    parents = np.flatnonzero(count)
    parents = parents[np.argsort(first[parents])]
    eldest, youngest = first[parents], first[parents] + count[parents] - 1
    require((parents < eldest) & (eldest <= youngest), "children come after their parent")
    one_parent = np.append(eldest, len(nodes)) == np.append(1, youngest + 1)
    require(one_parent, "each node but the root has one parent")
    begins = np.roll(stop, 1)
    begins[0], begins[eldest] = 0, start[parents]
    require(begins == start, "each child's rows follow the last one's")
    require(stop[youngest] == stop[parents], "children hold all of their parent's rows")
