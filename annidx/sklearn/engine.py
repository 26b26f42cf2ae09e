"""The searches of dense rows under a metric that annidx has.

Two kinds of call still go to scikit-learn: those with values that annidx refuses, such as a zero
row under cosine, and those in few dimensions that its tree finishes before annidx has compiled.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import VALID_METRICS, NearestNeighbors

from annidx.api.coordinates import has_longitude_first
from annidx.classify.features import Array
from annidx.classify.neighbors import Neighbors
from annidx.classify.scan import Hits, can_scan

# "hamming" is left out on purpose: scikit-learn's compares values, and that of annidx packed bits.
METRICS = {
    "euclidean": "l2",
    "l2": "l2",
    "sqeuclidean": "l2",
    "manhattan": "l1",
    "cityblock": "l1",
    "l1": "l1",
    "chebyshev": "linf",
    "infinity": "linf",
    "cosine": "cosine",
    "haversine": "haversine",
}
_KINDS = {"auto": "auto", "brute": "flat", "kd_tree": "bbd", "ball_tree": "ring"}

# scikit-learn's trees, in seconds. A query's cost grows by a factor with each dimension.
_MOST_TREE_DIM, _TREE_ROW, _TREE_QUERY, _GROWTH, _ON_A_SPHERE = 15, 1.5e-6, 2e-6, 1.6, 10
_UNNOTICED = 0.02


class Engine:
    def __init__(
        self, rows: Array, columns: list[str], metric: str, algorithm: str, leaf_size: int
    ) -> None:
        self._metric, self._is_squared = METRICS[metric], metric == "sqeuclidean"
        self._axes = -1 if metric == "haversine" and has_longitude_first(columns) else 1
        self._rows, self._algorithm, self._leaf_size = rows[:, :: self._axes], algorithm, leaf_size
        self._neighbors = None
        if can_scan(self._rows, self._metric):
            options = {"leaf_size": leaf_size} if algorithm.endswith("tree") else None
            settings: dict[str, Any] = {"kind": _KINDS[algorithm], "options": options}
            self._neighbors = Neighbors(self._rows.copy(), self._metric, **settings)
        self.name = "annidx" if self._neighbors else "scikit-learn"

    def nearest(
        self, queries: Array | None, k: int, eps: float, recall: float | None, threads: int | None
    ) -> tuple[Array, Array]:
        """None stands for the training rows, each left out of its own answer."""
        queries = None if queries is None else self._oriented(queries)
        options: dict[str, Any] = {"eps": eps, "recall": recall, "threads": threads}
        if not (neighbors := self._choose(queries, k, threads)):
            distances, ids = self._theirs.set_params(n_jobs=threads).kneighbors(queries, k)
        elif queries is None:
            distances, ids = neighbors.nearest_others(neighbors.ids, k, **options)
        else:
            distances, ids = neighbors.nearest(self._points(queries), k, **options)
        return distances**2 if self._is_squared else distances, ids

    def within(
        self, queries: Array | None, radius: Any, threads: int | None
    ) -> tuple[Array, Array]:
        """Two arrays of arrays. Only scikit-learn's trees take a radius for each query."""
        queries = None if queries is None else self._oriented(queries)
        reach = np.sqrt(radius) if self._is_squared else radius
        if np.ndim(radius) or not (neighbors := self._choose(queries, 1, threads)):
            self.name, theirs = "scikit-learn", self._theirs.set_params(n_jobs=threads)
            distances, ids = theirs.radius_neighbors(queries, reach, sort_results=True)
        else:
            points = neighbors.vectors(neighbors.ids) if queries is None else self._points(queries)
            hits = neighbors.within(points, float(reach), threads)
            if queries is None:
                hits = Hits(*(part[hits.queries != hits.rows] for part in hits))
            stops = np.searchsorted(hits.queries, np.arange(len(points) + 1)).tolist()
            distances, ids = (
                np.fromiter(map(part.__getitem__, map(slice, stops, stops[1:])), object)
                for part in (hits.distances, hits.rows)
            )
        return distances**2 if self._is_squared else distances, ids

    def _oriented(self, queries: Any) -> Any:
        """In the form of the training rows."""
        return (queries.toarray() if sparse.issparse(queries) else queries)[:, :: self._axes]

    def _points(self, queries: Any) -> Any:
        """Oriented queries as annidx's side takes them."""
        return queries

    def _choose(self, queries: Array | None, k: int, threads: int | None) -> Neighbors | None:
        """annidx's side, unless scikit-learn should run this call."""
        chosen, count = self._neighbors, len(self._rows if queries is None else queries)
        if queries is not None and not can_scan(queries, self._metric):
            chosen = None
        if chosen:
            by_tree = self._tree_seconds(count, k)
            is_sooner = by_tree + _UNNOTICED < chosen.scan_seconds(count, k, threads)
            if is_sooner and not chosen.index_pays(by_tree):
                chosen = None
        self.name = "annidx" if chosen else "scikit-learn"
        return chosen

    def _tree_seconds(self, queries: int, k: int) -> float:
        rows, dim = self._rows.shape
        if dim > _MOST_TREE_DIM or self._metric == "cosine" or self._algorithm == "brute":
            return math.inf
        each = _TREE_QUERY * _GROWTH**dim * (1 + k / 10)
        each *= _ON_A_SPHERE if self._metric == "haversine" else 1
        return queries * each + (0.0 if "_theirs" in vars(self) else rows * _TREE_ROW)

    @cached_property
    def _theirs(self) -> Any:
        metric = "chebyshev" if self._metric == "linf" else self._metric
        suits = metric in VALID_METRICS.get(self._algorithm, ())
        algorithm = self._algorithm if suits else "auto"
        rows = self._neighbors.vectors(self._neighbors.ids) if self._neighbors else self._rows
        return NearestNeighbors(metric=metric, algorithm=algorithm, leaf_size=self._leaf_size).fit(
            rows
        )
