"""The balanced box-decomposition tree (Arya, Mount, Netanyahu, Silverman and Wu, 1998).

In `annidx.kinds.bbd`, `cells` builds the tree and `invariants` checks it. `wide_nodes` packs it
sixteen subtrees to a node, and `search` walks that packing, with the bounds of `rdist` and a
`shortlist` of the best rows. Under cosine and haversine the tree holds points on the unit sphere.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.jit.fallback import entry_for
from annidx.kernels.collector import Collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import COSINE, HAVERSINE, Metric
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.bbd.cells import decompose
from annidx.kinds.bbd.invariants import as_built, check_cells
from annidx.kinds.bbd.rdist import drift_of
from annidx.kinds.bbd.search import search_wide_nodes
from annidx.kinds.bbd.wide_nodes import pack
from annidx.kinds.contract import SEED, Kind, Option
from annidx.kinds.quantize.transform import chunks

_VALUES_PER_SEARCH = 1 << 32  # Should nothing be pruned, Ctrl-C waits a second or two.


def to_points(vectors: Array, metric: Metric) -> Array:
    """The rows as points of the space that the tree divides."""
    if metric.code not in (COSINE, HAVERSINE):
        return vectors
    dim = 3 if metric.code == HAVERSINE else vectors.shape[1]
    points = np.empty((len(vectors), dim), np.promote_types(vectors.dtype, np.float32))
    for part in chunks(*points.shape):
        points[part] = prepare(metric, vectors[part])
    points.flags.writeable = False
    return points


class BBD(Kind):
    name = "bbd"
    metrics = frozenset({"l2", "l1", "linf", "cosine", "haversine"})
    # Every tree takes a seed, though this one draws nothing at random.
    options: ClassVar = {"leaf_size": Option(64, 1, 1 << 20), "seed": SEED}
    lazily_checked = frozenset({"vectors", "leaves", "bounds", "nodes", "cuts", "boxes"})
    takes_narrow_rows = True

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree = metric.code, vectors, arrays["slots"], arrays["bounds"], arrays["leaves"]
        self._search: Callable[..., None] | None = None  # Spares each call a check of its types.

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        points = to_points(vectors, metric)
        order, tree = decompose(points, options["leaf_size"])
        return order, tree | pack(tree["nodes"], vectors, points, order)

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        if self._search is None:
            entry = entry_for(search_wide_nodes, *self._tree, ALL_ROWS, queries, best, eps)
            if entry is None:
                search_wide_nodes(*self._tree, eligible, queries, best, eps)
                return
            self._search = partial(entry, *self._tree)
        self._search(eligible, queries, best, eps)

    def verify(self) -> None:
        points = to_points(self.vectors, self.metric)
        if drift := drift_of(self.metric.code, self.arrays["leaves"]):
            points = as_built(points, self.arrays, drift)
        check_cells(points, self.arrays)
        packed = pack(self.arrays["nodes"].copy(), self.vectors, points, np.arange(len(points)))
        for name, array in packed.items():
            require(np.array_equal(array, self.arrays[name]), f"the {name} follow from the tree")

    @property
    def batch_size(self) -> int:
        # Even when nothing is pruned, a row costs no more than its coordinates.
        return max(1, _VALUES_PER_SEARCH // self.arrays["leaves"].size)
