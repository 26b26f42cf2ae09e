"""Leave-one-out evaluation: each row is classified by the others."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from annidx.classify.cautions import caution
from annidx.classify.examples import read_examples, read_groups
from annidx.classify.features import Array
from annidx.classify.neighbors import Neighbors
from annidx.classify.settings import check_threads, check_vote, check_whole
from annidx.classify.thresholds import Thresholds, Trial, choose_thresholds
from annidx.classify.voting import Poll, class_weights, vote_weights
from annidx.errors import InputError
from annidx.payloads.frames import to_frame

_RATES = "error", "reject_rate", "forced_error"
_MANY_COPIES = 0.1


class HeldOut:
    """The vote on each of some rows, by the rows outside its group."""

    def __init__(
        self,
        neighbors: Neighbors,
        classes: Array,
        codes: Array,
        groups: Array | None,
        settings: Mapping[str, Any],
        threads: int | None,
    ) -> None:
        """`settings` are a model's `k`, `metric`, `scale`, `weights` and `class_weight`."""
        if len(codes) < 2:
            raise InputError("leaving one row out needs at least 2 rows")
        by_class = class_weights(settings["class_weight"], classes, np.bincount(codes))
        found = neighbors.nearest_others(neighbors.ids, settings["k"], groups, threads=threads)
        self.classes, self.codes, self._settings = classes, codes, settings
        self.distances, voters = found.distances[:, 0].copy(), codes[found.ids]
        self.nearest_error = float(np.mean(voters[:, 0] != codes))
        self.poll = Poll(
            voters, vote_weights(found.distances, voters, settings["weights"], by_class)
        )
        copies = np.count_nonzero(self.distances == 0) * (neighbors.metric != "ip")
        if groups is None and copies > _MANY_COPIES * len(codes):
            caution(
                f"{copies:,} of the {len(codes):,} rows have an identical copy, which votes on "
                "them, so the errors will look too low if the copies are repeats of one case; "
                "give such rows one value in groups to leave them out together"
            )

    def thresholds(
        self, k: int, error: float | None, reject_rate: float | None, reject_ties: bool = False
    ) -> Thresholds:
        winner, tied, shares = self.poll.outcome(k)
        trial = Trial(self.codes, winner != self.codes, shares, self.distances, tied & reject_ties)
        settings = {**self._settings, "k": k}
        return choose_thresholds(trial, self.classes, settings, error, reject_rate)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found. The rates are keyed by k, and are shares of all the rows.

    The rates that end in `_by_class` are keyed by k and then by true label, and are shares of that
    class's rows.

    Examples:
        The example of each method starts from this evaluation.

        >>> found = annidx.evaluate([[0], [1], [2], [7], [8], [9]], list("aaabbb"), ks=[1, 3])
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    error: dict[int, float]
    """Wrong answers, when tied votes are rejected. So it can be below the Bayes error."""
    reject_rate: dict[int, float]
    """Tied votes."""
    forced_error: dict[int, float]
    """Wrong answers, when a tie goes to the class with the nearest member."""
    error_by_class: dict[int, dict[Any, float]]
    """`error` for each class."""
    reject_rate_by_class: dict[int, dict[Any, float]]
    """`reject_rate` for each class."""
    forced_error_by_class: dict[int, dict[Any, float]]
    """`forced_error` for each class."""
    best_k: int
    """The smallest k with the lowest `forced_error`."""
    distances: Array
    """Each row's distance to its nearest other row, in scaled units."""
    bayes_bounds: tuple[float, float]
    """Where the lowest error of any classifier lies, by Cover and Hart's bound on large sets."""
    classes: Array
    """The distinct labels, sorted."""
    _held_out: HeldOut = field(repr=False)

    def thresholds(
        self, k: int, *, error: float | None = None, reject_rate: float | None = None
    ) -> Thresholds:
        """Choose the reject rules that meet a target, by trying every pair of them.

        Give exactly one of `error` and `reject_rate`.

        Args:
            k: The model's k, which may be any up to the largest that was evaluated.
            error: Reject the fewest rows while at most this share of the answered is wrong. If no
                rules do that, an `InputError` gives the lowest error that there is.
            reject_rate: Err least on the answered rows while rejecting at most this share of all.

        Returns:
            A dict of `min_confidence` and `reject_distance`, for `KNNClassifier`. A rule that is
                not needed is 0 or infinity. The dict's `by_class[label]` has that class's `rows`,
                `rejected`, `wrong`, `error` and `reject_rate`.

        Examples:
            >>> rules = found.thresholds(3, error=0.05)
            >>> model = annidx.KNNClassifier(3, **rules)
            >>> rules.by_class["a"].rejected
            0
        """
        self._check_evaluated(k)
        return self._held_out.thresholds(k, error, reject_rate)

    def confusion(self, k: int) -> Array:
        """Count the rows by their true class and the class that they were given, with ties broken.

        Args:
            k: Any k up to the largest that was evaluated.

        Returns:
            A row for each true class and a column for each given one, in the order of `classes`.

        Examples:
            >>> found.confusion(3).tolist()
            [[3, 0], [0, 3]]
        """
        self._check_evaluated(k)
        size, given = len(self.classes), self._held_out.poll.outcome(k).winner
        cells = self._held_out.codes * size + given
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each k.

        Returns:
            The column `k`, the three rates, and then those of each class, named as in `error(cat)`.

        Examples:
            >>> list(found.to_frame())[:5]
            ['k', 'error', 'reject_rate', 'forced_error', 'error(a)']
        """
        columns: dict[str, Any] = {"k": list(self.error)}
        columns |= {name: list(getattr(self, name).values()) for name in _RATES}
        for name in _RATES:
            by_k = getattr(self, f"{name}_by_class").values()
            for label in self.classes.tolist():
                columns[f"{name}({label})"] = [rates[label] for rates in by_k]
        return to_frame(columns)

    def _check_evaluated(self, k: int) -> None:
        check_whole("k", k, 1)
        if k > max(self.error):
            problem = f"k = {k} was not evaluated; call evaluate with it in ks"
            raise InputError(problem, argument="k")


def evaluate(
    X: ArrayLike,
    y: ArrayLike,
    *,
    ks: Iterable[int] = range(1, 16),
    metric: str = "l2",
    scale: str | None = None,
    weights: str = "uniform",
    class_weight: str | Mapping[Any, float] | None = None,
    groups: ArrayLike | None = None,
    threads: int | None = None,
) -> Evaluation:
    """Classify each row by all the others, for every k in `ks`, from one search.

    Args:
        X: The rows.
        y: A label for each row.
        ks: The numbers of neighbours to try.
        metric: As in `KNNClassifier`.
        scale: As in `KNNClassifier`.
        weights: As in `KNNClassifier`.
        class_weight: As in `KNNClassifier`.
        groups: A value for each row. Rows that share one, such as a patient's visits, are left out
            together. Without it, there is a warning if over a tenth of the rows have an identical
            copy.
        threads: The most threads to use.

    Returns:
        The errors for each k, in all and by class.

    Examples:
        >>> found = annidx.evaluate([[0], [1], [2], [7], [8], [9]], list("aaabbb"), ks=[1, 5])
        >>> found.best_k, found.forced_error
        (1, {1: 0.0, 5: 1.0})
    """
    sizes = _read_ks(ks)
    check_vote(weights, class_weight, metric)
    check_threads(threads)
    _, vectors, classes, codes = read_examples(X, y, metric, scale)
    group_codes = read_groups(groups, len(codes))
    neighbors = Neighbors(vectors, metric, threads=threads)
    settings = {"k": sizes[-1], "metric": neighbors.metric, "scale": scale}
    settings |= {"weights": weights, "class_weight": class_weight}
    held_out = HeldOut(neighbors, classes, codes, group_codes, settings, threads)

    rates: dict[str, Any] = {name + end: {} for name in _RATES for end in ("", "_by_class")}
    labels, counts = classes.tolist(), np.bincount(codes)
    for k in sizes:
        winner, tied, _ = held_out.poll.outcome(k)
        wrong = winner != codes
        for name, rows in zip(_RATES, (wrong & ~tied, tied, wrong), strict=True):
            rates[name][k] = float(rows.mean())
            shares = (np.bincount(codes, rows) / counts).tolist()
            rates[f"{name}_by_class"][k] = dict(zip(labels, shares, strict=True))
    return Evaluation(
        **rates,
        best_k=min(sizes, key=rates["forced_error"].__getitem__),
        distances=held_out.distances,
        bayes_bounds=_bayes_bounds(held_out.nearest_error, len(classes)),
        classes=classes,
        _held_out=held_out,
    )


def _read_ks(ks: Iterable[int]) -> list[int]:
    sizes = list(ks) if isinstance(ks, Iterable) else []
    if not sizes:
        raise InputError(f"ks must hold at least one k, such as [1, 3, 5], not {ks!r}")
    for k in sizes:
        check_whole("each of ks", k, 1)
    return sorted({int(k) for k in sizes})


def _bayes_bounds(nearest_error: float, class_count: int) -> tuple[float, float]:
    """Cover and Hart's e* ≤ e ≤ e*(2 − e*/chance), solved for the Bayes error e*."""
    if class_count == 1:
        return 0.0, 0.0
    chance = (class_count - 1) / class_count
    return chance * (1 - math.sqrt(max(0.0, 1 - nearest_error / chance))), nearest_error
