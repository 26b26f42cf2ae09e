"""The searches of sparse rows, which are never made dense.

scikit-learn puts an empty row at a cosine distance of 1 from every other, while annidx refuses it.
A value in a column that no other row has gives the same distances.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from annidx.classify.neighbors import Neighbors
from annidx.errors import InputError
from annidx.sklearn.engine import METRICS, Engine

SPARSE_METRICS = {name for name, metric in METRICS.items() if metric in ("l2", "cosine")}


class SparseEngine(Engine):
    """Values that annidx refuses, such as those beyond its limit, are left to scikit-learn."""

    def __init__(self, rows: Any, metric: str) -> None:
        self._metric, self._is_squared, self._rows = METRICS[metric], metric == "sqeuclidean", rows
        try:
            self._neighbors = Neighbors(self._points(rows, are_stored=True), self._metric)
        except InputError:
            self._neighbors = None
        self.name = "annidx" if self._neighbors else "scikit-learn"

    def _oriented(self, queries: Any) -> Any:
        return sparse.csr_array(queries)

    def _points(self, queries: Any, are_stored: bool = False) -> Any:
        from annidx.api.sparse_rows import read_sparse  # Here, because it imports Numba.

        rows, (count, width) = sparse.csr_array(queries, copy=True), self._rows.shape
        rows.sum_duplicates()
        rows.eliminate_zeros()
        if self._metric == "cosine":
            rows.resize((rows.shape[0], width + count + 1))
            if len(empty := np.flatnonzero(np.diff(rows.indptr) == 0)):
                spare = width + (empty if are_stored else np.full(len(empty), count))
                rows += sparse.csr_array(
                    (np.ones_like(empty, rows.dtype), (empty, spare)), rows.shape
                )
        return read_sparse(rows)

    def _choose(self, queries: Any, k: int, threads: int | None) -> Neighbors | None:
        chosen = self._neighbors
        if chosen and queries is not None:
            try:
                chosen.build().search(self._points(queries), 1, among=[])  # This only checks them.
            except InputError:
                chosen = None
        self.name = "annidx" if chosen else "scikit-learn"
        return chosen

    @cached_property
    def _theirs(self) -> Any:
        return NearestNeighbors(metric=self._metric, algorithm="brute").fit(self._rows)
