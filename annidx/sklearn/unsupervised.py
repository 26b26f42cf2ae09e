"""The estimators that only find neighbours."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from annidx.errors import InputError
from annidx.sklearn.base import Neighbors, graph, require_one_of


@dataclass(kw_only=True, eq=False, repr=False)
class NearestNeighbors(Neighbors):
    """`sklearn.neighbors.NearestNeighbors`, with `eps` and `recall` as in `Index.search`."""

    __module__ = "annidx.sklearn"  # Pickles name it by its public home.

    radius: float = 1.0

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index the rows `X`."""
        if self.radius is not None:
            _require_radius(self.radius)
        self._build(validate_data(self, X, accept_sparse="csr"))
        return self

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """An array for each row, of the distances and the numbers of exactly those within reach.

        Without `X`, those of the training rows, each left out. The nearest always come first.
        """
        check_is_fitted(self)
        _require_radius(radius := self.radius if radius is None else radius)
        if X is None:
            queries = self._index.get(np.arange(self.n_samples_fit_)).vectors
            if self.effective_metric_ == "cosine":
                queries[:, -2:] = queries[:, [-1, -2]]  # Zero rows take the queries' spare axis.
        else:
            queries = self._queries(X)
        is_squared = self.effective_metric_ == "sqeuclidean"
        reach = math.sqrt(radius) if is_squared else radius
        distances, ids = np.empty((2, len(queries)), object)
        results = self._index.search_radius(queries, reach, threads=self._threads())
        for row, found in enumerate(results):
            others = found.ids != row if X is None else slice(None)
            distances[row] = found.distances[others] ** (2 if is_squared else 1)
            ids[row] = found.ids[others]
        return (distances, ids) if return_distance else ids

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a sparse matrix, of ones or of distances as `mode` says."""
        require_one_of("mode", mode, ("connectivity", "distance"))
        distances, ids = self.radius_neighbors(X, radius)
        starts, columns = np.cumsum([0, *map(len, ids)]), np.concatenate(ids)
        values = np.concatenate(distances) if mode == "distance" else np.ones(len(columns))
        return graph(values, columns, self.n_samples_fit_, starts)


@dataclass(kw_only=True, eq=False, repr=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Neighbors):
    """`sklearn.neighbors.KNeighborsTransformer`, with `eps` and `recall` as in `Index.search`."""

    __module__ = "annidx.sklearn"  # Pickles name it by its public home.

    mode: str = "distance"

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index the rows `X`."""
        require_one_of("mode", self.mode, ("connectivity", "distance"))
        self._build(validate_data(self, X, accept_sparse="csr"))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: ArrayLike) -> Any:
        """The sparse graph from each row to its nearest training rows."""
        # A training row finds itself, so a graph of distances gets one neighbour more.
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


def _require_radius(radius: Any) -> None:
    if not (isinstance(radius, Real) and float(radius) >= 0):
        raise InputError(f"radius must be one number of at least 0, not {radius!r}")
