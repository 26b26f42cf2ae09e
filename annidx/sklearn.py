"""scikit-learn's neighbour estimators, with annidx doing the search.

They keep scikit-learn's parameters and rules, and add `eps` and `recall`. `algorithm` picks the
kind of index: "brute" is `flat`, "kd_tree" is `bbd` and "ball_tree" is `ring`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import annidx
from annidx.errors import InputError, needs_extra

with needs_extra("sklearn"):
    from joblib import effective_n_jobs
    from scipy import sparse
    from sklearn import get_config
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        MultiOutputMixin,
        TransformerMixin,
    )
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

__all__ = ["KNeighborsClassifier", "KNeighborsTransformer"]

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
_MOST_DENSE_VALUES = 1 << 28


@dataclass(kw_only=True, eq=False, repr=False)
class _Neighbors(BaseEstimator):
    """What both estimators share: most parameters, the index, and scikit-learn's searches."""

    n_neighbors: int = 5
    algorithm: str = "auto"
    leaf_size: int = 30
    metric: str = "minkowski"
    p: float | None = 2
    metric_params: dict[str, Any] | None = None
    n_jobs: int | None = None
    eps: float = 0.0
    recall: float | None = None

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
        _require_count("n_neighbors", k)
        search: Callable[..., annidx.Result]
        if X is None:
            search, queries = self._index.neighbors, np.arange(self.n_samples_fit_)
        else:
            X = validate_data(self, X, accept_sparse="csr", reset=False)
            search, queries = self._index.search, self._vectors(X, spare_axis=-1)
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
        _require_one_of("mode", mode, ("connectivity", "distance"))
        distances, ids = self.kneighbors(X, n_neighbors)
        values = distances if mode == "distance" else np.ones_like(distances)
        return _graph(values, ids, self.n_samples_fit_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _build(self, X: Any) -> None:
        if self.n_neighbors is not None:
            _require_count("n_neighbors", self.n_neighbors)
        _require_one_of("algorithm", self.algorithm, tuple(_KINDS))
        _require_count("leaf_size", self.leaf_size)
        self.effective_metric_ = self._settle_metric()
        self.effective_metric_params_: dict[str, Any] = {}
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
        _require_one_of("metric", self.metric, ("minkowski", *_METRICS))
        params = dict(self.metric_params or {})
        p = params.pop("p", self.p)
        if unknown := [name for name, value in params.items() if value is not None]:
            raise InputError(f"annidx does not support {unknown} in metric_params")
        if self.metric != "minkowski":
            return self.metric
        if p not in _MINKOWSKI:
            raise InputError(f"annidx does not support p={p!r}; p must be 1, 2 or infinity")
        return _MINKOWSKI[p]

    def _vectors(self, X: Any, spare_axis: int) -> NDArray[Any]:
        if sparse.issparse(X):
            if math.prod(X.shape) > _MOST_DENSE_VALUES:
                raise InputError(
                    f"annidx makes sparse input dense, up to {_MOST_DENSE_VALUES:,} values, but "
                    f"its shape is {X.shape}; reduce it first, as with TruncatedSVD"
                )
            X = X.toarray()
        if self.effective_metric_ == "cosine":
            # scikit-learn puts a zero row at distance 1 from all, where annidx would refuse it. So
            # two axes are added: one for zero training rows to point along, and one for queries.
            zero = ~X.any(axis=1)
            X = np.pad(X, ((0, 0), (0, 2)))
            X[zero, spare_axis] = 1
        return X

    def _threads(self) -> int | None:
        return None if self.n_jobs is None else effective_n_jobs(self.n_jobs)


@dataclass(kw_only=True, eq=False, repr=False)
class KNeighborsClassifier(ClassifierMixin, MultiOutputMixin, _Neighbors):
    """`sklearn.neighbors.KNeighborsClassifier`, with `eps` and `recall` as in `Index.search`."""

    n_neighbors: int = field(default=5, kw_only=False)
    weights: str | Callable[[NDArray[Any]], ArrayLike] | None = "uniform"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the rows `X` and their labels `y`, which may have a column for each output."""
        if not callable(self.weights):
            _require_one_of("weights", self.weights, ("uniform", "distance", None))
        X, labels = validate_data(self, X, y, accept_sparse="csr", multi_output=True)
        if sparse.issparse(labels):
            raise InputError("a sparse y is not supported; pass its .toarray()")
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        if not self.outputs_2d_:
            labels = column_or_1d(labels, warn=True)
        check_classification_targets(labels)
        self._build(X)
        self._outputs = [
            np.unique(output, return_inverse=True) for output in labels.reshape(len(labels), -1).T
        ]
        classes = [classes for classes, _ in self._outputs]
        self.classes_ = classes if self.outputs_2d_ else classes[0]
        return self

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Each class's share of each row's vote; a list of such arrays for several outputs."""
        distances, ids = self.kneighbors(X)
        weights = self._weigh(distances)
        shares = [_shares(codes[ids], weights, len(classes)) for classes, codes in self._outputs]
        return shares if self.outputs_2d_ else shares[0]

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """The class with the largest share. Of tied classes, the first in `classes_` wins."""
        shares = self.predict_proba(X)
        if not self.outputs_2d_:
            return self._outputs[0][0][shares.argmax(axis=1)]
        return np.column_stack(
            [c[s.argmax(axis=1)] for c, s in zip(self.classes_, shares, strict=True)]
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _weigh(self, distances: NDArray[Any]) -> NDArray[Any]:
        if self.weights == "distance":
            at_zero = distances == 0
            with np.errstate(divide="ignore"):
                return np.where(at_zero[:, :1], at_zero, 1 / distances)
        if not callable(self.weights):
            return np.ones_like(distances)
        weights = np.asarray(self.weights(distances), np.float64)
        if weights.shape != distances.shape:
            raise InputError(f"weights returned the shape {weights.shape}, not {distances.shape}")
        if not (voting := weights.any(axis=1)).all():
            raise InputError.at_row(
                "weights gave zero to every neighbour of ", voting.argmin(), argument="weights"
            )
        return weights


@dataclass(kw_only=True, eq=False, repr=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """`sklearn.neighbors.KNeighborsTransformer`, with `eps` and `recall` as in `Index.search`."""

    mode: str = "distance"

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index the rows `X`."""
        _require_one_of("mode", self.mode, ("connectivity", "distance"))
        self._build(validate_data(self, X, accept_sparse="csr"))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: ArrayLike) -> Any:
        """The sparse graph from each row to its nearest training rows."""
        # A training row finds itself, so a graph of distances gets one neighbour more.
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


def _shares(codes: NDArray[Any], weights: NDArray[Any], class_count: int) -> NDArray[Any]:
    votes = _graph(weights, codes, class_count).toarray()  # Repeated entries add up.
    return votes / votes.sum(axis=1, keepdims=True)


def _graph(values: NDArray[Any], columns: NDArray[Any], width: int) -> Any:
    """A sparse matrix with these entries in each row, in this order and with zeros kept."""
    as_array = get_config().get("sparse_interface") == "sparray"
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return (sparse.csr_array if as_array else sparse.csr_matrix)(
        (values.ravel(), columns.ravel(), starts), shape=(len(columns), width)
    )


def _require_one_of(name: str, value: object, supported: tuple[str | None, ...]) -> None:
    if value not in supported:
        raise InputError(f"annidx does not support {name}={value!r}; choose from {supported}")


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}")
