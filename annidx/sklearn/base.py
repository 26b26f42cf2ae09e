"""What the estimators share: most parameters, the index, and the search for k neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

import annidx
from annidx.errors import InputError
from annidx.sklearn.sparse import columns_to_keep, dense, narrowed

_KINDS = {"auto": "auto", "brute": "flat", "kd_tree": "bbd", "ball_tree": "ring"}
_MINKOWSKI = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# "hamming" is left out on purpose: scikit-learn's compares values, and that of annidx packed bits.
_METRICS = {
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


@dataclass(kw_only=True, eq=False, repr=False)
class Neighbors(BaseEstimator):
    n_neighbors: int = 5
    algorithm: str = "auto"
    leaf_size: int = 30
    metric: str = "minkowski"
    p: float | None = 2
    metric_params: dict[str, Any] | None = None
    n_jobs: int | None = None
    eps: float = 0.0
    recall: float | None = None
    _columns = None  # Those that are kept, if not all are.

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """The distances to each row's neighbours, and their row numbers.

        Without `X`, those of the training rows, each left out of its own answer.
        """
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        require_count("n_neighbors", k)
        search: Callable[..., annidx.Result]
        if X is None:
            search, queries = self._index.neighbors, np.arange(self.n_samples_fit_)
        else:
            search, queries = self._index.search, self._queries(X)
        if k > self.n_samples_fit_ - (X is None):
            raise InputError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but n_neighbors "
                f"= {k}, n_samples_fit = {self.n_samples_fit_}, n_samples = {len(queries)}"
            )
        distances, ids = search(queries, k, self.eps, recall=self.recall, threads=self._threads())
        if X is None and self.effective_metric_ == "cosine":
            distances[self._zero_rows] = 1.0  # Not 0, though they share their spare axis.
        if self.effective_metric_ == "sqeuclidean":
            distances = distances**2
        return (distances, ids) if return_distance else ids

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix of ones or, with `mode="distance"`, of distances."""
        require_one_of("mode", mode, ("connectivity", "distance"))
        distances, ids = self.kneighbors(X, n_neighbors)
        values = distances if mode == "distance" else np.ones_like(distances)
        return graph(values, ids, self.n_samples_fit_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _build(self, X: Any) -> None:
        if self.n_neighbors is not None:
            require_count("n_neighbors", self.n_neighbors)
        require_one_of("algorithm", self.algorithm, tuple(_KINDS))
        require_count("leaf_size", self.leaf_size)
        self.effective_metric_ = self._settle_metric()
        self.effective_metric_params_: dict[str, Any] = {}
        self._columns = columns_to_keep(X)
        vectors = self._vectors(X, spare_axis=-2)
        self._index = annidx.build(
            vectors,
            metric=_METRICS[self.effective_metric_],
            kind=_KINDS[self.algorithm],
            options={"leaf_size": self.leaf_size} if self.algorithm.endswith("tree") else None,
            threads=self._threads(),
        )
        self.n_samples_fit_ = len(vectors)
        if self.effective_metric_ == "cosine":
            self._zero_rows = np.flatnonzero(vectors[:, -2])

    def _settle_metric(self) -> str:
        require_one_of("metric", self.metric, ("minkowski", *_METRICS))
        params = dict(self.metric_params or {})
        p = params.pop("p", self.p)
        if unknown := [name for name, value in params.items() if value is not None]:
            raise InputError(f"annidx does not support {unknown} in metric_params")
        if self.metric != "minkowski":
            return self.metric
        if p not in _MINKOWSKI:
            raise InputError(f"annidx does not support p={p!r}; p must be 1, 2 or infinity")
        return _MINKOWSKI[p]

    def _queries(self, X: ArrayLike) -> NDArray[Any]:
        return self._vectors(
            validate_data(self, X, accept_sparse="csr", reset=False), spare_axis=-1
        )

    def _vectors(self, X: Any, spare_axis: int) -> NDArray[Any]:
        if self._columns is not None:
            X = narrowed(X, self._columns, _METRICS[self.effective_metric_])
        elif sparse.issparse(X):
            X = dense(X)
        if self.effective_metric_ == "cosine":
            # scikit-learn puts a zero row at distance 1 from all, where annidx would refuse it. So
            # two axes are added: one for zero training rows to point along, and one for queries.
            zero = ~X.any(axis=1)
            X = np.pad(X, ((0, 0), (0, 2)))
            X[zero, spare_axis] = 1
        return X

    def _threads(self) -> int | None:
        return None if self.n_jobs is None else effective_n_jobs(self.n_jobs)


def graph(values: NDArray[Any], columns: NDArray[Any], width: int, starts: Any = None) -> Any:
    """A sparse matrix with these entries in each row, in this order and with zeros kept.

    The two arrays have a row for each, or else are flat, and `starts` divides them.
    """
    as_array = get_config().get("sparse_interface") == "sparray"
    if starts is None:
        starts = np.arange(0, columns.size + 1, columns.shape[1])
    return (sparse.csr_array if as_array else sparse.csr_matrix)(
        (values.ravel(), columns.ravel(), starts), shape=(len(starts) - 1, width)
    )


def require_one_of(name: str, value: object, supported: tuple[str | None, ...]) -> None:
    if value not in supported:
        raise InputError(f"annidx does not support {name}={value!r}; choose from {supported}")


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}")
