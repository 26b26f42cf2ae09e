"""The k-nearest-neighbour classifier, which may answer "I don't know", or with a set of classes."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import annidx
from annidx.classify import conformal, settings
from annidx.classify.decision import Decision
from annidx.classify.estimator import Classifier, not_fitted
from annidx.classify.evaluation import HeldOut
from annidx.classify.examples import read_examples, read_groups
from annidx.classify.features import Array
from annidx.classify.labels import (
    check_not_a_class,
    codes_of,
    join_labels,
    read_labels,
    with_reject_label,
)
from annidx.classify.misfits import warn_of_fitted_rows, warn_of_misfit_rules
from annidx.classify.neighbors import Found
from annidx.classify.thresholds import Thresholds
from annidx.classify.training import ChosenRules, TrainingSet
from annidx.classify.voting import Poll, class_shares, class_weights, is_unsure, vote_weights
from annidx.errors import InputError
from annidx.kernels.metrics import find_metric

_VOTE = "k", "weights", "class_weight"
_CHOICE = *_VOTE, "reject_ties", "max_error", "max_reject"
_SCORES = *_VOTE, "eps", "recall"
_SCORED_AT_ONCE = 1 << 16


class _Voters(NamedTuple):
    distances: Array
    ids: Array
    codes: Array
    weights: Array | None


@dataclass(eq=False)
class KNNClassifier(Classifier):
    """Gives a row the class that most of its k nearest training rows have.

    It follows scikit-learn's estimator protocol, so it goes into pipelines and grid searches. The
    settings are plain attributes, which are checked when they are used. A change to `metric`,
    `kind`, `dtype`, `options` or `scale` takes effect at the next `fit`, and a change to any other
    at once. Under `max_error` or `max_reject`, a change to the target or the vote needs a new
    `fit`.

    Args:
        k: How many neighbours vote. If there are fewer rows, all of them do.
        metric: As in `annidx.build`.
        kind: As in `annidx.build`.
        dtype: As in `annidx.build`. Rows are rounded to it after they are scaled.
        eps: As in `Index.search`.
        recall: As in `Index.search`.
        weights: "uniform", or "distance" for votes of 1/d, where neighbours at 0 take the whole
            vote. "distance" is refused under `ip`.
        class_weight: Multiplies each neighbour's vote. "balanced" gives every class the same total
            weight. A dict gives positive weights by label, and 1 to the rest.
        scale: None, "minmax" or "standard".
        reject_distance: Reject a row whose nearest neighbour is this far or farther, in scaled
            units.
        reject_ties: Reject a row whose top vote is shared by two or more classes.
        min_confidence: Reject a row whose top share of the vote is below this.
        max_error: Let `fit` choose the two thresholds, as `Evaluation.thresholds(error=)` does.
        max_reject: The same, as `Evaluation.thresholds(reject_rate=)` does.
        reject_label: What `predict` gives for a rejected row. It has the type of the classes, and
            is none of them. Two boolean classes leave no such value, so use `decide` with those.
        options: As in `annidx.build`.
        threads: As in `Index.search`. It is not saved with the model.

    Examples:
        The example of each method starts from this model.

        >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["high"] * 3
        >>> model = annidx.KNNClassifier(k=3, reject_distance=5, reject_label="?").fit(X, y)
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
    class_weight: str | Mapping[Any, float] | None = None
    scale: str | None = None
    reject_distance: float | None = None
    reject_ties: bool = False
    min_confidence: float | None = None
    max_error: float | None = None
    max_reject: float | None = None
    reject_label: Any = None
    options: dict[str, Any] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        self._metadata: dict[str, Any] = {}
        self._fitted: TrainingSet | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        """A dict for your own JSON values, which are saved with the model."""
        return self._metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        self._metadata = metadata

    @property
    def classes_(self) -> Array:
        """The distinct labels, sorted."""
        return self._training.classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns in a row."""
        return self._training.features.dim

    @property
    def feature_names_in_(self) -> Array:
        """The names of the training table's columns. Without any, there is no such attribute."""
        columns = self._training.features.columns
        if columns is None or columns == list(map(str, range(len(columns)))):
            raise AttributeError("the model was fitted without feature names")
        return np.array(columns, object)

    @property
    def thresholds_(self) -> Thresholds:
        """The rules that `fit` chose for `max_error` or `max_reject`, with their `by_class`."""
        if (chosen := self._training.chosen) is None:
            raise AttributeError("the model was fitted without max_error or max_reject")
        return chosen.thresholds

    @property
    def index(self) -> "annidx.Index":
        """A read-only index of the scaled rows. Ids are row numbers, and payloads have `label`."""
        return self._training.neighbors.build().snapshot()

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        among: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn some rows and their labels, in place of any that were learnt before.

        Args:
            X: The training rows.
            y: A label for each row.
            among: The numbers of the only rows that vote, such as `edit` or `condense` returns.
                They keep their row numbers, and the scaling is still that of all the rows. It is
                refused with `max_error` and `max_reject`.
            groups: As in `evaluate`. It serves only `max_error` and `max_reject`.

        Returns:
            The model.

        Examples:
            >>> model.fit(X, y, among=[0, 1, 2]).predict([[6]]).tolist()
            ['low']
        """
        self._check_settings(self.metric)
        if self._has_target and among is not None:
            raise InputError(
                "max_error and max_reject cannot be met with among: rows that were picked by "
                "their labels hide their own errors",
                remedy="calibrate on other rows, and use predict_set",
            )
        if groups is not None and not self._has_target:
            raise InputError("groups serves only max_error and max_reject", argument="groups")
        examples = read_examples(X, y, self.metric, self.scale)
        check_not_a_class(self.reject_label, examples.classes)
        own = {name: getattr(self, name) for name in ("metric", "kind", "options", "threads")}
        training = TrainingSet.build(examples, among, dtype=self.dtype, **own)
        class_weights(self.class_weight, examples.classes, np.bincount(examples.codes))
        vote = {name: getattr(self, name) for name in (*_VOTE, "scale")}
        vote["metric"] = training.neighbors.metric
        if self._has_target:
            rows = training.neighbors, training.classes, training.codes
            held_out = HeldOut(*rows, read_groups(groups, len(training.codes)), vote, self.threads)
            chosen = held_out.thresholds(self.k, self.max_error, self.max_reject, self.reject_ties)
            training.chosen = ChosenRules(chosen, self._recorded(_CHOICE))
        else:
            rules = self.min_confidence, self.reject_distance
            warn_of_misfit_rules(*rules, vote, training.neighbors, self.threads)
        self._fitted = training
        return self

    def add(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn more rows, under the scaling and the reject rules that `fit` set.

        Args:
            X: The new rows.
            y: A label for each. New classes are allowed.

        Returns:
            The model.

        Examples:
            >>> model.add([[4], [5]], ["middle", "middle"]).classes_.tolist()
            ['high', 'low', 'middle']
        """
        vectors = self._training.features.vectors(X)
        classes_and_labels = join_labels(self.classes_, read_labels(y, len(vectors)))
        check_not_a_class(self.reject_label, classes_and_labels)
        self._training.add(vectors, classes_and_labels)
        return self

    def predict(self, Q: ArrayLike) -> Array:
        """Classify rows.

        Args:
            Q: The rows.

        Returns:
            The class of each row, or `reject_label` where a rule rejects it.

        Examples:
            >>> model.predict([[3], [50]]).tolist()
            ['low', '?']
        """
        answers = self.classes_
        if self.reject_ties or self._thresholds() != (None, None):
            answers = with_reject_label(answers, self.reject_label)
        winner, reasons = self._judge(self._voters(Q))
        return answers[np.where(reasons == "", winner, -1)]

    def predict_proba(self, Q: ArrayLike) -> Array:
        """Give each class's share of the vote.

        The winner of a tie is raised in the last bit, so that `argmax` agrees with `predict`.

        Args:
            Q: The rows.

        Returns:
            An array with a row for each query and a column for each of `classes_`.

        Examples:
            >>> model.predict_proba([[4.2]]).round(2).tolist()
            [[0.33, 0.67]]
        """
        voters = self._voters(Q)
        shares, winner = self._shares(voters), Poll(voters.codes, voters.weights).outcome().winner
        rows = np.flatnonzero(shares.argmax(axis=1) != winner)
        shares[rows, winner[rows]] = np.nextafter(shares[rows].max(axis=1), 1)
        return shares

    def decide(self, Q: ArrayLike) -> Decision:
        """Classify rows, and show the grounds for each answer. This needs no `reject_label`.

        Args:
            Q: The rows.

        Returns:
            Each row's best guess, whether and why it is rejected, and the neighbours behind it.

        Examples:
            >>> decision = model.decide([[50]])
            >>> decision.labels.tolist(), decision.reasons.tolist(), decision.ids.tolist()
            (['high'], ['distance'], [[5, 4, 3]])
        """
        voters, classes = self._voters(Q), self.classes_
        winner, reasons = self._judge(voters)
        grounds = self._shares(voters), voters.distances, voters.ids
        return Decision(classes[winner], reasons != "", reasons, *grounds, classes)

    def score(self, Q: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the model's accuracy. A rejection counts as wrong.

        Args:
            Q: The rows.
            y: The true label of each row.
            sample_weight: How much each row counts.

        Returns:
            The share of the rows that get their true label.

        Examples:
            >>> model.score([[3], [50]], ["low", "high"])
            0.5
        """
        winner, reasons = self._judge(self._voters(Q))
        if len(winner) == 0:
            raise InputError("a score needs at least one row")
        labels = join_labels(self.classes_, read_labels(y, len(winner)))
        right = (labels[winner] == labels[len(self.classes_) :]) & (reasons == "")
        if sample_weight is not None and np.shape(sample_weight) != right.shape:
            raise InputError(f"sample_weight must have a number for each of {len(right)} rows")
        return float(np.average(right, weights=sample_weight))  # type: ignore[arg-type]

    def calibrate(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Prepare `predict_set`. The calibration replaces any other, and is saved with the model.

        Calibrate again after `fit` or `add`, or a change to `k`, `weights`, `class_weight`, `eps`
        or `recall`. Until then, `predict_set` refuses.

        Args:
            X: Up to 1,000,000 rows that were not fitted, and are like those to come. There is a
                warning if they seem to have been fitted.
            y: The true label of each row, which must be one of `classes_`.

        Returns:
            The model.

        Examples:
            >>> model = model.calibrate([[0.5], [3], [6], [8.5]], ["low", "low", "high", "high"])
        """
        training = self._training
        vectors = training.features.vectors(X)
        if not 0 < len(vectors) <= conformal.MOST_ROWS:
            limit = f"from 1 to {conformal.MOST_ROWS:,} rows"
            raise InputError(f"calibrate takes {limit}, not {len(vectors):,}", argument="X")
        codes = codes_of(training.classes, read_labels(y, len(vectors)))
        scores, nearest = self._scores(vectors)
        warn_of_fitted_rows(nearest, training.neighbors, self.threads)
        true_scores = scores[np.arange(len(codes)), codes]
        stops = np.bincount(codes, minlength=len(training.classes)).cumsum()
        by_class = np.split(true_scores[np.lexsort((true_scores, codes))], stops[:-1])
        made_for = self._recorded(_SCORES) | {"rows": len(training.codes)}
        training.calibration = conformal.Calibration([row.tolist() for row in by_class], made_for)
        return self

    def predict_set(self, Q: ArrayLike, error: float = 0.05, *, per_class: bool = False) -> Array:
        """Give each row the classes that cannot be ruled out, by split conformal prediction.

        If a row is drawn as the calibration rows were, its set holds its true class with a
        probability of at least 1 − `error`. The reject rules play no part.

        Args:
            Q: The rows.
            error: The share of the sets that may lack the true class, above 0 and below 1.
            per_class: Whether to keep that error within every class.

        Returns:
            A boolean array with a row for each query and a column for each of `classes_`.

        Examples:
            >>> model = model.calibrate([[0.5], [3], [6], [8.5]], ["low", "low", "high", "high"])
            >>> model.predict_set([[1]], error=0.25).tolist()
            [[False, True]]
        """
        training = self._training
        settings.check_between("error", error, 0, 1)
        if error in (0, 1):
            raise InputError(f"error must be above 0 and below 1, not {error!r}")
        settings.check_flag("per_class", per_class)
        if (calibration := training.calibration) is None:
            raise not_fitted(
                "predict_set needs calibrate(X, y) first, on rows that were not fitted"
            )
        now = self._recorded(_SCORES) | {"rows": len(training.codes)}
        _check_unchanged(calibration.settings, now, "calibrate")
        scores, _ = self._scores(training.features.vectors(Q))
        return scores >= calibration.cutoffs(float(error), per_class, training.classes)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Store the model and its `metadata` as an index. This is atomic, and uses no pickle.

        Args:
            path: The folder to store it in.
            overwrite: Whether to replace a model that is there.

        Examples:
            >>> model.save("levels.model")
        """
        self._check_settings(self._training.neighbors.metric)
        stored = self.get_params() | {"dtype": settings.dtype_name(self.dtype)}
        del stored["threads"]  # Their number suits a machine, not a model.
        self._training.save(path, stored, self.metadata, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved model. It searches the files in place, and never changes them.

        The first `add` or `save` copies the model to memory. What it saves is no more readable than
        those files.

        Args:
            path: The model's folder.

        Returns:
            The model.

        Examples:
            >>> model.save("levels.model")
            >>> annidx.KNNClassifier.load("levels.model").predict([[8]]).tolist()
            ['high']
        """
        training, stored, metadata = TrainingSet.load(path)
        model = cls(**stored)
        model._fitted, model.metadata = training, metadata
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    @property
    def _training(self) -> TrainingSet:
        if self._fitted is None:
            raise not_fitted("the classifier is not fitted yet; call fit(X, y) first")
        return self._fitted

    @property
    def _has_target(self) -> bool:
        return self.max_error is not None or self.max_reject is not None

    def _recorded(self, names: tuple[str, ...]) -> dict[str, Any]:
        """These settings, in a form that is still equal to itself once saved and loaded."""
        values = {name: getattr(self, name) for name in names}
        if isinstance(self.class_weight, Mapping):
            values["class_weight"] = sorted(map(list, self.class_weight.items()), key=_label_text)
        return values

    def _thresholds(self) -> tuple[float | None, float | None]:
        """The `min_confidence` and `reject_distance` in force."""
        if not self._has_target:
            return self.min_confidence, self.reject_distance
        chosen, now = self._training.chosen, self._recorded(_CHOICE)
        unset = now | {"max_error": None, "max_reject": None}
        _check_unchanged(chosen.settings if chosen else unset, now, "fit")
        return self.thresholds_["min_confidence"], self.thresholds_["reject_distance"]

    def _nearest(self, vectors: Array, k: int) -> Found:
        neighbors = self._training.neighbors
        return neighbors.nearest(vectors, k, self.eps, recall=self.recall, threads=self.threads)

    def _class_weights(self) -> Array | None:
        return class_weights(self.class_weight, self.classes_, self._training.counts)

    def _voters(self, Q: ArrayLike) -> _Voters:
        self._check_settings(self._training.neighbors.metric)
        return self._weighed(*self._nearest(self._training.features.vectors(Q), self.k))

    def _weighed(self, distances: Array, ids: Array) -> _Voters:
        codes = self._training.codes[ids]
        weights = vote_weights(distances, codes, self.weights, self._class_weights())
        return _Voters(distances, ids, codes, weights)

    def _shares(self, voters: _Voters) -> Array:
        return class_shares(voters.codes, voters.weights, len(self.classes_))

    def _scores(self, vectors: Array) -> tuple[Array, Array]:
        """Each class's conformal score for each row, and the row's nearest distance."""
        self._check_settings(self._training.neighbors.metric)
        scores, nearest = np.empty((len(vectors), len(self.classes_))), np.empty(len(vectors))
        for start in range(0, len(vectors), _SCORED_AT_ONCE):
            some = slice(start, start + _SCORED_AT_ONCE)
            try:
                distances, ids = self._nearest(vectors[some], conformal.wide_k(self.k))
            except InputError as error:
                raise error.renumbered(start.__add__) from None
            shares = self._shares(self._weighed(distances[:, : self.k], ids[:, : self.k]))
            codes = self._training.codes[ids]
            scores[some] = conformal.scores(shares, distances, codes, self._class_weights())
            nearest[some] = distances[:, 0]
        return scores, nearest

    def _judge(self, voters: _Voters) -> tuple[Array, Array]:
        """Each row's winning class, and the reason to reject it."""
        min_confidence, reject_distance = self._thresholds()
        winner, tied, share = Poll(voters.codes, voters.weights).outcome()
        reasons = np.zeros(len(winner), "<U10")
        # A later rule overwrites an earlier one.
        if min_confidence is not None:
            reasons[is_unsure(share, min_confidence)] = "confidence"
        if self.reject_ties:
            reasons[tied] = "tie"
        if reject_distance is not None:
            reasons[voters.distances[:, 0] >= reject_distance] = "distance"
        return winner, reasons

    def _check_settings(self, metric: str) -> None:
        lowest = -math.inf if find_metric(metric).name == "ip" else 0
        settings.check_whole("k", self.k, 1)
        settings.check_scale(self.scale, self.metric, settings.dtype_name(self.dtype))
        settings.check_vote(self.weights, self.class_weight, metric)
        settings.check_accuracy(self.eps, self.recall)
        settings.check_threads(self.threads)
        settings.check_flag("reject_ties", self.reject_ties)
        if self.reject_distance is not None:
            settings.check_between("reject_distance", self.reject_distance, lowest)
        for name in "min_confidence", "max_error", "max_reject":
            if getattr(self, name) is not None:
                settings.check_between(name, getattr(self, name), 0, 1)
        if self.max_error is not None and self.max_reject is not None:
            raise InputError("give either max_error or max_reject, not both")
        if self._has_target and (self.min_confidence, self.reject_distance) != (None, None):
            raise InputError(
                "max_error and max_reject choose min_confidence and reject_distance, so give "
                "either a target or the thresholds"
            )


def _label_text(pair: list[Any]) -> str:
    return str(pair[0])


def _check_unchanged(then: Mapping[str, Any], now: Mapping[str, Any], call: str) -> None:
    for name, value in now.items():
        if then[name] != value:
            change = f"{name} has changed from {then[name]!r} to {value!r}"
            problem = "rows have been added" if name == "rows" else change
            raise InputError(f"{problem} since {call} was called", remedy=f"{call} again")
