"""The cluster tree: recursive k-means, searched by branch and bound (Fukunaga and Narendra)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from annidx.kernels.best import Best
from annidx.kernels.compiler import Array
from annidx.kinds.cluster.hierarchy import grow
from annidx.kinds.cluster.plan import make_plan
from annidx.kinds.coded.encode import encode, head_points
from annidx.kinds.coded.space import EUCLIDEAN
from annidx.kinds.coded.tree import BULK, CodedTree, stored_arrays
from annidx.kinds.contract import SEED, Kind, Option
from annidx.metrics import Metric


class Cluster(Kind):
    name = "cluster"
    metrics = EUCLIDEAN
    options: ClassVar = {"leaf_size": Option(512, 1, 1 << 16), "seed": SEED}
    bulk = BULK

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree = CodedTree(vectors, arrays, metric)

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        rng = np.random.default_rng(options["seed"])
        space, head, lines = make_plan(metric, vectors, rng)
        points = head_points(space, metric, vectors, head)
        held_out = np.zeros(len(vectors), bool)
        order, shape, means = grow(points, options["leaf_size"], held_out, rng)
        codes = encode(space, metric, vectors, order, points[order], shape, means, lines)
        return order, stored_arrays(space, codes)

    def search(self, queries: Array, best: Best, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    @property
    def batch_size(self) -> int:
        return self._tree.batch_size
