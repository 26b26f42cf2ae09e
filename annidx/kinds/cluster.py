"""The cluster tree: recursive k-means, searched by branch and bound (Fukunaga and Narendra, 1975).

Under metrics that are Euclidean at heart, the tree is stored as codes (`annidx.trees.quantized`),
with a calibration for search by recall. Under l1 and linf, where a rotation would change distances,
the same hierarchy is stored as a ball tree (`annidx.trees.ball`).
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from annidx.kernels.collector import Collector
from annidx.kernels.compiler import Array
from annidx.kinds.contract import SEED, Kind, Option
from annidx.metrics import METRICS, Metric
from annidx.quantize.encode import coarse_points, encode
from annidx.quantize.layout import Shape
from annidx.quantize.spec import choose_spec
from annidx.quantize.transform import EUCLIDEAN
from annidx.trees.ball.tree import BallTree, ball_tree_arrays
from annidx.trees.calibration import calibrate, hold_out, settings_for
from annidx.trees.hierarchy import grow
from annidx.trees.quantized.tree import QuantizedTree, open_new

_BALL_LEAF = 64
_LARGEST_LEAF = 4096  # Beyond this, a leaf's survivors take too long to rank.


class Cluster(Kind):
    name = "cluster"
    metrics = EUCLIDEAN | {"l1", "linf"}
    options: ClassVar = {"leaf_size": Option(None, 1, 2**31 - 1), "seed": SEED}
    bulk = QuantizedTree.BULK

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree = QuantizedTree(vectors, arrays, metric)
        self._settings = functools.lru_cache(functools.partial(settings_for, arrays["calibration"]))

    @classmethod
    def for_metric(cls, metric: Metric) -> type[Kind]:
        return cls if metric.name in EUCLIDEAN else BallCluster

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        rng = np.random.default_rng(options["seed"])
        # Large leaves are cheaper to read; small ones are ruled out more often.
        leaf_size = options["leaf_size"] or min(max(256, 4 * math.isqrt(len(vectors))), 1024)
        spec = choose_spec(metric, vectors, rng)
        points = coarse_points(spec.transform, metric, vectors, spec.coarse_dim)
        held_out = hold_out(len(vectors), vectors.shape[1], rng)
        order, shape, means = grow(points, min(leaf_size, _LARGEST_LEAF), held_out, rng)
        stored, points = vectors.take(order, axis=0), points.take(order, axis=0)
        arrays = encode(spec.transform, metric, stored, points, shape, means, spec.levels)
        tree = open_new(stored, arrays, metric)
        return order, arrays | {"calibration": calibrate(tree, held_out[order], rng)}

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    def search_probably(
        self, queries: Array, best: Collector, eligible: Array, recall: float
    ) -> bool | None:
        if settings := self._settings(best.rows.shape[1], recall):
            self._tree.walk(queries, best, eligible, 0.0, *settings)
            return False
        return super().search_probably(queries, best, eligible, recall)

    def verify(self) -> None:
        self._tree.verify()

    @property
    def batch_size(self) -> int:
        return self._tree.batch_size


class BallCluster(Kind):
    """`cluster` under l1 and linf."""

    bulk = BallTree.BULK

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree = BallTree(vectors, arrays, metric, voronoi=False)

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        rng, l2 = np.random.default_rng(options["seed"]), METRICS["l2"]
        spec = choose_spec(l2, vectors, rng)
        points = coarse_points(spec.transform, l2, vectors, spec.coarse_dim)
        held_out = hold_out(len(vectors), vectors.shape[1], rng)
        leaf_size = min(options["leaf_size"] or _BALL_LEAF, _LARGEST_LEAF)
        order, shape, _ = grow(points, leaf_size, held_out, rng)
        stored, nodes = vectors.take(order, axis=0), np.column_stack(shape)
        return order, ball_tree_arrays(stored, metric, nodes, _true_means(stored, shape))

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    def verify(self) -> None:
        self._tree.verify()


def _true_means(vectors: Array, shape: Shape) -> Array:
    """The mean of each node's rows, built up from the leaves."""
    sums = np.empty((len(shape.starts), vectors.shape[1]))
    for node, (first, count, start, stop) in reversed(list(enumerate(zip(*shape, strict=True)))):
        parts = sums[first : first + count] if count else vectors[start:stop]
        sums[node] = parts.sum(axis=0, dtype=np.float64)
    return sums / (shape.stops - shape.starts)[:, None]
