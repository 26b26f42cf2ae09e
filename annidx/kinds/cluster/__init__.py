"""The cluster tree: recursive k-means, searched by branch and bound (Fukunaga and Narendra, 1975).

Under metrics that are Euclidean at heart, the tree is stored as codes (`annidx.kinds.coded`), with
a calibration for search by recall. Under l1 and linf, where a rotation would change distances, the
same hierarchy is searched by the triangle inequality alone (`annidx.kinds.shells`).
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from annidx.kernels.best import Best
from annidx.kernels.compiler import Array
from annidx.kinds.cluster.calibration import calibrate, hold_out, settings_for
from annidx.kinds.cluster.hierarchy import grow
from annidx.kinds.cluster.plan import make_plan
from annidx.kinds.coded.encode import encode, head_points
from annidx.kinds.coded.layout import Shape
from annidx.kinds.coded.space import EUCLIDEAN
from annidx.kinds.coded.tree import CodedTree, open_new
from annidx.kinds.contract import SEED, Kind, Option
from annidx.kinds.shells import ShellTree, shell_arrays
from annidx.metrics import METRICS, Metric

_SHELL_LEAF = 64
_LARGEST_LEAF = 4096  # Beyond this, a leaf's survivors take too long to rank.


def _coded_leaf(rows: int) -> int:
    """Large leaves are cheaper to aim at and to read; small ones are ruled out more often."""
    return min(max(256, 4 * math.isqrt(rows)), 1024)


def _true_means(vectors: Array, shape: Shape) -> Array:
    """The mean of each node's rows, built up from the leaves."""
    sums = np.empty((len(shape.starts), vectors.shape[1]))
    for node, (first, count, start, stop) in reversed(list(enumerate(zip(*shape, strict=True)))):
        parts = sums[first : first + count] if count else vectors[start:stop]
        sums[node] = parts.sum(axis=0, dtype=np.float64)
    return sums / (shape.stops - shape.starts)[:, None]


class Cluster(Kind):
    name = "cluster"
    metrics = EUCLIDEAN | {"l1", "linf"}
    options: ClassVar = {"leaf_size": Option(None, 1, 2**31 - 1), "seed": SEED}
    bulk = CodedTree.BULK | ShellTree.BULK

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree: CodedTree | ShellTree
        if metric.name in EUCLIDEAN:
            self._tree = CodedTree(vectors, arrays, metric)
            table = arrays["calibration"]
            self._settings = functools.lru_cache(functools.partial(settings_for, table))
        else:
            self._tree = ShellTree(vectors, arrays, metric, voronoi=False)

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        rng, is_coded = np.random.default_rng(options["seed"]), metric.name in EUCLIDEAN
        leaf_size = options["leaf_size"] or (_coded_leaf(len(vectors)) if is_coded else _SHELL_LEAF)
        grouping = metric if is_coded else METRICS["l2"]
        space, head, lines = make_plan(grouping, vectors, rng)
        points = head_points(space, grouping, vectors, head)
        held_out = hold_out(len(vectors), vectors.shape[1], rng)
        order, shape, means = grow(points, min(leaf_size, _LARGEST_LEAF), held_out, rng)
        stored = vectors.take(order, axis=0)
        if not is_coded:
            nodes = np.column_stack(shape)
            return order, shell_arrays(stored, metric, nodes, _true_means(stored, shape))

        points = points.take(order, axis=0)
        arrays = encode(space, metric, stored, points, shape, means, lines)
        tree = open_new(stored, arrays, metric)
        return order, arrays | {"calibration": calibrate(tree, held_out[order], rng)}

    def search(self, queries: Array, best: Best, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    def search_probably(self, queries: Array, best: Best, eligible: Array, recall: float) -> None:
        tree, k = self._tree, best[0].shape[1]
        if isinstance(tree, CodedTree) and (settings := self._settings(k, recall)):
            tree.walk(queries, best, eligible, 0.0, *settings)
        else:
            tree.search(queries, best, eligible, 0.0)

    def verify(self) -> None:
        self._tree.verify()

    @property
    def batch_size(self) -> int:
        return self._tree.batch_size if isinstance(self._tree, CodedTree) else super().batch_size
