"""The k-nearest-neighbour classifier, which may answer "I don't know"."""

import math
import os
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import annidx
from annidx.classify.examples import read_examples
from annidx.classify.features import Array
from annidx.classify.labels import check_not_a_class, join_labels, read_labels, with_reject_label
from annidx.classify.settings import (
    check_between,
    check_choice,
    check_scale,
    check_whole,
    dtype_name,
)
from annidx.classify.training import TrainingSet
from annidx.classify.voting import Poll, class_shares, distance_weights
from annidx.errors import InputError, NotFittedError
from annidx.kernels.metrics import find_metric


@dataclass(frozen=True, eq=False)
class Decision:
    """The answers to some queries and their grounds, with a row for each query."""

    __module__ = "annidx"  # Pickles name it by its public home.

    labels: Array
    """The best guess, also where it is rejected."""
    rejected: Array
    reasons: Array
    """The first rule that rejects: "distance", "tie", "confidence", or "" for none."""
    proba: Array
    """Each class's share of the vote, in the order of `classes_`."""
    distances: Array
    """To the neighbours, nearest first, in scaled units."""
    ids: Array
    """The neighbours' row numbers in the training data."""


class _Voters(NamedTuple):
    distances: Array
    ids: Array
    codes: Array
    weights: Array | None


@dataclass(eq=False)
class KNNClassifier:
    """Gives a row the class that most of its k nearest training rows have.

    `weights` is "uniform" or "distance" (1/d), and `scale` None, "minmax" or "standard". `metric`,
    `kind`, `dtype`, `options`, `eps`, `recall` and `threads` go to the index.

    An answer is rejected if the nearest row is at `reject_distance` or farther, if `reject_ties`
    and the top vote is shared, or if the top share is below `min_confidence`. `predict` then gives
    `reject_label`.

    The settings are plain attributes. A change to `metric`, `kind`, `dtype`, `options` or `scale`
    takes effect at the next `fit`, and a change to any other at once. `metadata` is a dict for the
    caller's own JSON values, which are saved with the model.
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    k: int = 5
    _: KW_ONLY
    metric: str = "l2"
    kind: str = "auto"
    dtype: DTypeLike | None = None
    eps: float = 0.0
    recall: float | None = None
    weights: str = "uniform"
    scale: str | None = None
    reject_distance: float | None = None
    reject_ties: bool = False
    min_confidence: float | None = None
    reject_label: Any = None
    options: dict[str, Any] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        self._fitted: TrainingSet | None = None
        self._check_settings(self.metric)

    @property
    def classes_(self) -> Array:
        """The distinct labels, sorted."""
        return self._training.classes

    @property
    def index(self) -> "annidx.Index":
        """For reading: the scaled training rows, by row number, with payloads {"label": ...}."""
        return self._training.index

    def fit(self, X: ArrayLike, y: ArrayLike, *, among: ArrayLike | None = None) -> Self:
        """Learn the rows `X` and their labels `y`, in place of any learnt before.

        With `among`, such as `edit` or `condense` returns, only those rows vote. They retain their
        row numbers, and the scaling is still that of all rows.
        """
        self._check_settings(self.metric)
        examples = read_examples(X, y, self.metric, self.scale)
        check_not_a_class(self.reject_label, examples.classes)
        settings = {name: getattr(self, name) for name in ("metric", "kind", "options", "threads")}
        self._fitted = TrainingSet.build(examples, among, dtype=self.dtype, **settings)
        return self

    def add(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn more rows, maybe of new classes, under the scaling learnt by `fit`."""
        vectors = self._training.features.vectors(X)
        classes_and_labels = join_labels(self.classes_, read_labels(y, len(vectors)))
        check_not_a_class(self.reject_label, classes_and_labels)
        self._training.add(vectors, classes_and_labels)
        return self

    def predict(self, Q: ArrayLike) -> Array:
        """The class of each row of `Q`, or `reject_label` where a rule rejects it."""
        answers = self.classes_
        if self.reject_ties or self.reject_distance is not None or self.min_confidence is not None:
            answers = with_reject_label(answers, self.reject_label)
        winner, reasons = self._judge(self._voters(Q))
        return answers[np.where(reasons == "", winner, -1)]

    def predict_proba(self, Q: ArrayLike) -> Array:
        """Each class's share of each row's vote, in the order of `classes_`."""
        return self._shares(self._voters(Q))

    def decide(self, Q: ArrayLike) -> Decision:
        """Each row's best guess, whether and why it is rejected, and the neighbours behind it."""
        voters = self._voters(Q)
        winner, reasons = self._judge(voters)
        labels, proba = self.classes_[winner], self._shares(voters)
        return Decision(labels, reasons != "", reasons, proba, voters.distances, voters.ids)

    def score(self, Q: ArrayLike, y: ArrayLike) -> float:
        """The share of rows that get their label in `y`. A rejection counts as wrong."""
        winner, reasons = self._judge(self._voters(Q))
        if len(winner) == 0:
            raise InputError("a score needs at least one row")
        labels = join_labels(self.classes_, read_labels(y, len(winner)))
        return float(np.mean((labels[winner] == labels[len(self.classes_) :]) & (reasons == "")))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the model and its `metadata` as an index at `path`, whole or not at all."""
        self._check_settings(self.index.metric)
        # The number of threads suits a machine, not a model.
        settings = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "threads"}
        settings["dtype"] = dtype_name(self.dtype)
        self._training.save(path, settings, self.metadata, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A saved model. Neither it nor the files follow later changes to the other."""
        training, settings, metadata = TrainingSet.load(path)
        model = cls(**settings)
        model._fitted, model.metadata = training, metadata
        return model

    @property
    def _training(self) -> TrainingSet:
        if self._fitted is None:
            raise NotFittedError("the classifier is not fitted yet; call fit(X, y) first")
        return self._fitted

    def _voters(self, Q: ArrayLike) -> _Voters:
        self._check_settings(self.index.metric)
        queries, search = self._training.features.vectors(Q), self.index.search
        distances, ids = search(queries, self.k, self.eps, recall=self.recall, threads=self.threads)
        weights = distance_weights(distances) if self.weights == "distance" else None
        return _Voters(distances, ids, self._training.codes[ids], weights)

    def _shares(self, voters: _Voters) -> Array:
        return class_shares(voters.codes, voters.weights, len(self.classes_))

    def _judge(self, voters: _Voters) -> tuple[Array, Array]:
        """Each row's winning class, and the reason to reject it."""
        winner, tied, share = Poll(voters.codes, voters.weights).outcome()
        reasons = np.zeros(len(winner), "<U10")
        # A later rule overwrites an earlier one.
        if self.min_confidence is not None:
            reasons[share < self.min_confidence] = "confidence"
        if self.reject_ties:
            reasons[tied] = "tie"
        if self.reject_distance is not None:
            reasons[voters.distances[:, 0] >= self.reject_distance] = "distance"
        return winner, reasons

    def _check_settings(self, metric: str) -> None:
        signed = find_metric(metric).name == "ip"
        check_whole("k", self.k, 1)
        check_scale(self.scale, self.metric, dtype_name(self.dtype))
        check_choice("weights", self.weights, ("uniform", "distance"))
        if signed and self.weights == "distance":
            raise InputError("weights='distance' cannot serve 'ip', whose distances are signed")
        check_between("eps", self.eps, 0)
        if self.recall is not None:
            check_between("recall", self.recall, 0, 1)
            if self.eps:
                raise InputError("give either recall or a non-zero eps, not both")
        if self.reject_distance is not None:
            check_between("reject_distance", self.reject_distance, -math.inf if signed else 0)
        if not isinstance(self.reject_ties, bool | np.bool_):
            raise InputError(f"reject_ties must be True or False, not {self.reject_ties!r}")
        if self.min_confidence is not None:
            check_between("min_confidence", self.min_confidence, 0, 1)
