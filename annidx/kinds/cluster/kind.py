"""The cluster tree: recursive k-means, searched by branch and bound (Fukunaga and Narendra, 1975).

Under metrics that are Euclidean at heart, the tree is stored as codes (`annidx.kinds.quantize`),
with a calibration for search by recall. Under l1 and linf, where a rotation would change distances,
the same hierarchy is stored as a ball tree (`annidx.kinds.ball`).
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.metrics import METRICS, Metric
from annidx.kinds.ball.tree import BallTree, ball_tree_arrays
from annidx.kinds.calibration.guide import learn_guide
from annidx.kinds.calibration.planner import Planner
from annidx.kinds.calibration.probes import ProbeClimber
from annidx.kinds.calibration.query_sets import (
    calibration_sets,
    is_worth_calibrating,
)
from annidx.kinds.calibration.tables import EXACT_COSTS, tabulate
from annidx.kinds.calibration.unlike import unlike_sets
from annidx.kinds.cluster.hierarchy import grow
from annidx.kinds.contract import SEED, Kind, Option
from annidx.kinds.quantize.encode import coarse_points, encode
from annidx.kinds.quantize.layout import Shape
from annidx.kinds.quantize.search.tree import QuantizedTree, open_new
from annidx.kinds.quantize.spec import choose_spec
from annidx.kinds.quantize.transform import EUCLIDEAN

_BALL_LEAF, _COLUMNS_AT_ONCE = 64, 64
_LARGEST_LEAF = 4096  # Beyond this, a leaf's survivors take too long to rank.


class Cluster(Kind):
    name = "cluster"
    metrics = EUCLIDEAN | {"l1", "linf"}
    options: ClassVar = {"leaf_size": Option(None, 1, 2**31 - 1), "seed": SEED}
    lazily_checked = QuantizedTree.LAZILY_CHECKED
    takes_narrow_rows = True

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._tree = QuantizedTree(vectors, arrays, metric)
        self._planner, self._at_gaps = Planner(self._tree, arrays), False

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
        order, shape, means = grow(points, min(leaf_size, _LARGEST_LEAF), rng)
        _reorder(points, order)
        arrays = encode(spec.transform, metric, vectors, order, points, shape, means, spec.levels)
        del points  # Each of these is as large as the vectors.
        open_new(vectors.take(order, axis=0), arrays, metric)
        return order, arrays

    def is_worth_calibrating(self) -> bool:
        return is_worth_calibrating(self._tree)

    def has_kernel(self) -> bool:
        return self._tree.has_kernel()

    def calibrate(self, queries: Array | None, options: Mapping[str, Any]) -> dict[str, Array]:
        if not self.is_worth_calibrating():
            return {}
        rng = np.random.default_rng(options["seed"])
        query_sets = calibration_sets(self._tree, queries, rng)
        if not query_sets:
            return {}
        ordinary = query_sets[0]
        unlike = unlike_sets(self._tree, ordinary, rng) if queries is None else []
        guide = learn_guide(self._tree, [ordinary, *(own for own, _ in unlike)])._asdict()
        tree = QuantizedTree(self.vectors, {**self.arrays, **guide}, self.metric)
        probes = tabulate(ProbeClimber(tree, ordinary, unlike).climb, query_sets)
        return guide | probes | {EXACT_COSTS: ordinary.costs}

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    def search_probably(
        self, queries: Array, best: Collector, eligible: Array, recall: float
    ) -> bool | None:
        return self._planner.search(queries, best, eligible, recall, self._at_gaps)

    def likely_cost(self, k: int, recall: float, eligible: Array, is_batch: bool) -> float:
        """The nanoseconds that `search_probably` is expected to take for each ordinary query."""
        return self._planner.likely_cost(k, recall, eligible, self._at_gaps, is_batch)

    def has_gaps(self, eligible: Array) -> bool:
        return self._planner.survey(eligible)[1]

    def at_gaps(self) -> Kind:
        wary = copy.copy(self)
        wary._at_gaps = True
        return wary

    def verify(self) -> None:
        self._tree.verify()

    @property
    def batch_size(self) -> int:
        return self._tree.batch_size


class BallCluster(Kind):
    """`cluster` under l1 and linf."""

    lazily_checked = BallTree.LAZILY_CHECKED
    takes_narrow_rows = True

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
        leaf_size = min(options["leaf_size"] or _BALL_LEAF, _LARGEST_LEAF)
        order, shape, _ = grow(points, leaf_size, rng)
        stored, nodes = vectors.take(order, axis=0), np.column_stack(shape)
        return order, ball_tree_arrays(stored, metric, nodes, _true_means(stored, shape))

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        self._tree.search(queries, best, eligible, eps)

    def verify(self) -> None:
        self._tree.verify()


def _reorder(points: Array, order: Array) -> None:
    """In place, some columns at a time, which spares a second copy."""
    for start in range(0, points.shape[1], _COLUMNS_AT_ONCE):
        columns = points[:, start : start + _COLUMNS_AT_ONCE]
        columns[...] = columns[order]


def _true_means(vectors: Array, shape: Shape) -> Array:
    """The mean of each node's rows, built up from the leaves."""
    sums = np.empty((len(shape.starts), vectors.shape[1]))
    for node, (first, count, start, stop) in reversed(list(enumerate(zip(*shape, strict=True)))):
        parts = sums[first : first + count] if count else vectors[start:stop]
        sums[node] = parts.sum(axis=0, dtype=np.float64)
    return sums / (shape.stops - shape.starts)[:, None]
