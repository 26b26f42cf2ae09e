"""The reject rules that suit an error or a reject rate, given how some rows were classified."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from annidx.classify.cautions import caution
from annidx.classify.features import Array
from annidx.classify.settings import check_between
from annidx.classify.voting import is_unsure
from annidx.errors import InputError

_MOST_LEVELS = 256  # Of confidence. Weighted votes can have as many shares as there are rows.
# A class fares far worse than the whole if its error or its reject rate is this much higher.
_WORSE_ERROR, _WORSE_REJECT_RATE = 0.25, 0.5
_CLASSES_LISTED = 10


class ClassOutcome(NamedTuple):
    """How the rows of one true class fared."""

    rows: int
    rejected: int
    wrong: int
    """Of those that were answered."""

    @property
    def error(self) -> float:
        """The share of the answered rows that is wrong."""
        return self.wrong / max(1, self.rows - self.rejected)

    @property
    def reject_rate(self) -> float:
        return self.rejected / self.rows

    def __str__(self) -> str:
        answered = f"{self.wrong:,} of the {self.rows - self.rejected:,} answered wrong"
        return f"{self.rejected:,} of {self.rows:,} rejected, and {answered}"


class Rule(float):
    """A threshold that remembers the settings it was chosen under, so that `fit` can compare."""

    settings: Mapping[str, Any]

    @classmethod
    def under(cls, value: float, settings: Mapping[str, Any]) -> Self:
        rule = cls(value)
        rule.settings = settings
        return rule


class Thresholds(dict[str, float]):
    """`min_confidence` and `reject_distance`. `by_class` has a `ClassOutcome` for each label."""

    by_class: dict[Any, ClassOutcome]

    def __repr__(self) -> str:
        lines = (f"  {label!r}: {outcome}" for label, outcome in self.by_class.items())
        return "\n".join([super().__repr__(), *lines])


class Trial(NamedTuple):
    """For each row, how the others classified it."""

    codes: Array
    """Its true class."""
    wrong: Array
    shares: Array
    """The winner's share of the vote."""
    distances: Array
    """To its nearest neighbour."""
    rejected: Array
    """Whether it is rejected whatever the thresholds are."""


def choose_thresholds(
    trial: Trial,
    classes: Array,
    settings: Mapping[str, Any],
    error: float | None,
    reject_rate: float | None,
) -> Thresholds:
    """Warns if some class fares far worse under them than the rows do as a whole."""
    if (error is None) == (reject_rate is None):
        raise InputError("give exactly one of error or reject_rate")
    check_between(
        *(("error", error) if reject_rate is None else ("reject_rate", reject_rate)), 0, 1
    )
    candidates, lowest, count = [], 1.0, len(trial.codes)
    for confidence, distances, answered, errors in _cuts(trial):
        if error is not None:
            allowed, first, second = errors <= error, -answered, errors
        else:
            allowed, first, second = (count - answered) / count <= reject_rate, errors, -answered
        lowest = min(lowest, errors.min())
        if allowed[at := np.lexsort((second, first, ~allowed))[0]]:
            candidates.append((first[at], second[at], confidence, distances.item(at)))
    if not candidates and error is None:
        raise InputError(f"tied votes alone reject {trial.rejected.mean():.4g} of the rows")
    if not candidates:
        problem = f"no thresholds bring the error down to {error:g}"
        remedy = f"the lowest is {lowest:.4g}, and a larger k may allow less"
        raise InputError(problem, argument="error", remedy=remedy)

    *_, confidence, distance = min(candidates)
    space = {name: settings[name] for name in ("metric", "scale")}
    chosen = Thresholds(
        min_confidence=Rule.under(confidence, settings), reject_distance=Rule.under(distance, space)
    )
    rejected = trial.rejected | is_unsure(trial.shares, confidence) | (trial.distances >= distance)
    counts = (
        np.bincount(trial.codes[rows], minlength=len(classes)).tolist()
        for rows in (slice(None), rejected, trial.wrong & ~rejected)
    )
    chosen.by_class = dict(zip(classes.tolist(), map(ClassOutcome, *counts), strict=True))
    _warn_of_neglected_classes(chosen.by_class)
    return chosen


def _cuts(trial: Trial) -> Iterator[tuple[float, Array, Array, Array]]:
    """For each confidence, every cut by distance: how many rows it answers, and their error."""
    order = np.flatnonzero(~trial.rejected)
    order = order[np.argsort(trial.distances[order])]
    shares, distances, wrong = trial.shares[order], trial.distances[order], trial.wrong[order]
    levels = np.unique(shares)
    if len(levels) > _MOST_LEVELS:
        levels = np.unique(np.quantile(shares, np.linspace(0, 1, _MOST_LEVELS), method="lower"))
    for level in levels.tolist():
        confident = ~is_unsure(shares, level)
        cuts = np.append(distances[confident], np.inf)
        answered = 1 + np.flatnonzero(cuts[1:] > cuts[:-1])  # Equal distances go together.
        errors = np.cumsum(wrong[confident])[answered - 1] / answered
        yield 0.0 if confident.all() else level, cuts[answered], answered, errors


def _warn_of_neglected_classes(by_class: dict[Any, ClassOutcome]) -> None:
    whole = ClassOutcome(*map(sum, zip(*by_class.values(), strict=True)))
    neglected = [
        f"class {label!r} has {outcome}"
        for label, outcome in by_class.items()
        if outcome.error > whole.error + _WORSE_ERROR
        or outcome.reject_rate > whole.reject_rate + _WORSE_REJECT_RATE
    ]
    if neglected:
        caution(
            f"under these thresholds {whole.error:.1%} of the answers are wrong, but "
            f"{'; '.join(neglected[:_CLASSES_LISTED])}. class_weight='balanced' gives rare classes "
            "their say, and predict_set(per_class=True) bounds the error of each"
        )
