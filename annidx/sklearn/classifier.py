"""The classifier, with scikit-learn's rules for the vote."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from annidx.errors import InputError
from annidx.sklearn.base import Neighbors, graph, require_one_of


@dataclass(kw_only=True, eq=False, repr=False)
class KNeighborsClassifier(ClassifierMixin, MultiOutputMixin, Neighbors):
    """`sklearn.neighbors.KNeighborsClassifier`, with `eps` and `recall` as in `Index.search`."""

    __module__ = "annidx.sklearn"  # Pickles name it by its public home.

    n_neighbors: int = field(default=5, kw_only=False)
    weights: str | Callable[[NDArray[Any]], ArrayLike] | None = "uniform"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the rows `X` and their labels `y`, which may have a column for each output."""
        if not callable(self.weights):
            require_one_of("weights", self.weights, ("uniform", "distance", None))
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


def _shares(codes: NDArray[Any], weights: NDArray[Any], class_count: int) -> NDArray[Any]:
    votes = graph(weights, codes, class_count).toarray()  # Repeated entries add up.
    return votes / votes.sum(axis=1, keepdims=True)
