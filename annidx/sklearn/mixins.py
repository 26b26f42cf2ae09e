"""The parts of scikit-learn's estimators that are replaced: building the tree, and searching it."""

import inspect
import math
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils.validation import check_is_fitted, validate_data

from annidx.classify.features import Array
from annidx.classify.settings import check_accuracy, check_between
from annidx.errors import InputError
from annidx.sklearn.engine import METRICS, Engine
from annidx.sklearn.sparse_engine import SPARSE_METRICS, SparseEngine

_Class = TypeVar("_Class", bound=type)
_MINKOWSKI = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_DENSE_ONLY = "chebyshev", "infinity"  # Neither annidx nor scikit-learn has these for sparse rows.
_SYNONYMS = {
    "infinity": "chebyshev",
    "sqeuclidean": "euclidean",
}  # Which "brute" takes for any rows.
_MOST_DENSE_VALUES = 1 << 28


class Search:
    """It goes before one of scikit-learn's estimators among the bases of a class."""

    algorithm: str
    leaf_size: int
    metric: Any
    metric_params: dict[str, Any] | None
    p: float | None
    n_jobs: int | None
    _engine: Engine | None = None
    """None if the estimator's own code does the searching."""

    @property
    def engine_(self) -> str:
        """Either "annidx" or "scikit-learn": which ran the last search, or will run the first."""
        check_is_fitted(self)
        return self._engine.name if self._engine else "scikit-learn"

    def _fit(self: Any, X: Any, y: Any = None) -> Any:
        check_accuracy(getattr(self, "eps", 0.0), getattr(self, "recall", None))
        fit, metric = super()._fit, self._served_metric()  # type: ignore[misc]
        if sparse.issparse(X) and metric in _DENSE_ONLY:
            X = _dense(X, metric)
        if sparse.issparse(X) and metric not in SPARSE_METRICS:
            metric = None
        if not metric or isinstance(X, KDTree | BallTree | BaseEstimator):
            fit(X, y)
            self._engine = X._engine if isinstance(X, Search) else None
            return self
        # As "brute", scikit-learn checks the input and learns the labels, but builds no tree.
        asked = self.algorithm, self.metric
        self.algorithm, self.metric = "brute", _SYNONYMS.get(asked[1], asked[1])
        try:
            fit(X, y)
        finally:
            self.algorithm, self.metric = asked
        self._fit_method = "annidx"  # Under "brute", a classifier would bypass `kneighbors`.
        if metric == "sqeuclidean":
            self.effective_metric_ = metric
        if sparse.issparse(self._fit_X):
            self._engine = SparseEngine(self._fit_X, metric)
            return self
        columns = list(getattr(self, "feature_names_in_", ()))
        self._engine = Engine(self._fit_X, columns, metric, self.algorithm, self.leaf_size)
        return self

    def _served_metric(self) -> str | None:
        params = dict(self.metric_params or {})
        p = params.pop("p", self.p)
        if not isinstance(self.metric, str) or any(value is not None for value in params.values()):
            return None
        if self.metric == "minkowski":
            return _MINKOWSKI.get(p)
        return self.metric if self.metric in METRICS else None

    def _queries(self, X: ArrayLike | None) -> Array | None:
        if X is None:
            return None
        return validate_data(self, X, accept_sparse="csr", reset=False, order="C")

    def _threads(self) -> int | None:
        return None if self.n_jobs is None else effective_n_jobs(self.n_jobs)


class KSearch(Search):
    def kneighbors(
        self: Any,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """The distances to each row's neighbours, and their row numbers.

        Without `X`, those of the training rows, each left out of its own answer.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        # scikit-learn also words the refusal of a bad k, which it does before it searches.
        if not (
            self._engine
            and isinstance(k, Integral)
            and 0 < int(k) <= self.n_samples_fit_ - (X is None)
        ):
            return super().kneighbors(X, n_neighbors, return_distance)  # type: ignore[misc]
        check_accuracy(self.eps, self.recall)
        found = self._engine.nearest(self._queries(X), k, self.eps, self.recall, self._threads())
        return found if return_distance else found[1]


class RadiusSearch(Search):
    def radius_neighbors(
        self: Any,
        X: ArrayLike | None = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """An array for each row, of the distances and the numbers of exactly those within reach.

        Without `X`, those of the training rows, each left out. Those that annidx finds are
        always sorted.
        """
        if not self._engine:
            search = super().radius_neighbors  # type: ignore[misc]
            return search(X, radius, return_distance, sort_results)
        radius = self.radius if radius is None else radius
        check_between("radius", np.min(radius), 0)
        found = self._engine.within(self._queries(X), radius, self._threads())
        return found if return_distance else found[1]


def with_accuracy(estimator: _Class) -> _Class:
    """Add `eps` and `recall` to the signature, which is where scikit-learn finds parameters."""
    inherited = estimator.__init__  # type: ignore[misc]

    def init(
        self: Any, *args: Any, eps: float = 0.0, recall: float | None = None, **params: Any
    ) -> None:
        inherited(self, *args, **params)
        self.eps, self.recall = eps, recall

    own = inspect.signature(init).parameters
    parameters = [*inspect.signature(inherited).parameters.values(), own["eps"], own["recall"]]
    vars(init)["__signature__"] = inspect.Signature(parameters)
    estimator.__init__ = init  # type: ignore[misc]
    return estimator


def _dense(X: Any, metric: str) -> Array:
    if math.prod(X.shape) > _MOST_DENSE_VALUES:
        raise InputError(
            f"Metric {metric!r} not valid for sparse input of the shape {X.shape}, which is too "
            f"large to make dense (the limit is {_MOST_DENSE_VALUES:,} values)",
            remedy="reduce it first, as with TruncatedSVD",
        )
    return X.toarray()
