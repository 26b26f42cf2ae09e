"""The ring-cover tree, which needs nothing of a metric but the triangle inequality.

Indyk and Motwani (1998) showed that every set of points is either divided by a sparse ring or
diffuse enough to cover with small balls. A *ring node* has two children about one centre, with an
empty ring between them. A *cover node* gives each row to the nearest of a few centres that lie far
apart. Their tree copies rows into several children, for one eps; this one keeps each row once and
backtracks, so it serves every eps. No child holds over 3/4 of its parent, which bounds the depth.

The arrays are those of `annidx.kinds.ball.tree`, and `is_ring`, which marks the ring nodes.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.metrics import METRICS, Metric
from annidx.kinds.ball.tree import BallTree, ball_tree_arrays, to_space
from annidx.kinds.contract import SEED, Kind, Option
from annidx.kinds.ring.invariants import verify_splits
from annidx.kinds.ring.splits import grow


class Ring(Kind):
    name = "ring"
    metrics = frozenset(METRICS) - {"ip"}
    options: ClassVar = {"leaf_size": Option(64, 1, 1 << 20), "seed": SEED}
    lazily_checked = BallTree.LAZILY_CHECKED
    takes_narrow_rows = True

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree = BallTree(vectors, arrays, metric, voronoi=True)

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        order, nodes, pivots, is_ring = grow(vectors, metric, options["leaf_size"], options["seed"])
        arrays = ball_tree_arrays(vectors[order], metric, nodes, to_space(metric, vectors[pivots]))
        return order, {**arrays, "is_ring": is_ring, "leaf_size": np.array([options["leaf_size"]])}

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    def verify(self) -> None:
        self._tree.verify()
        verify_splits(self._tree, self.vectors, self.arrays, self.metric)

    @property
    def batch_size(self) -> int:
        # In few dimensions a search reads a sliver of the rows; in many, nearly all of them.
        return super().batch_size * (4 if self.vectors.shape[1] <= 8 else 1)
