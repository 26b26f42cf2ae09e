"""Leave-one-out evaluation: each row is classified by the others."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

import annidx
from annidx.classify.examples import read_examples
from annidx.classify.features import Array
from annidx.classify.settings import check_whole
from annidx.classify.thresholds import choose_thresholds
from annidx.classify.voting import Poll
from annidx.errors import InputError


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found. The rates are keyed by k, and are shares of all rows."""

    __module__ = "annidx"  # Pickles name it by its public home.

    error: dict[int, float]
    """Wrong answers, when tied votes are rejected."""
    reject_rate: dict[int, float]
    """Tied votes."""
    forced_error: dict[int, float]
    """Wrong answers, when a tie goes to the class with the nearest member."""
    best_k: int
    """The smallest k with the lowest `forced_error`."""
    distances: Array
    """From each row to its nearest other row, in scaled units."""
    bayes_bounds: tuple[float, float]
    """Where the lowest possible error lies, if the sample is large."""
    _codes: Array = field(repr=False)
    """The class of each row, and then of its neighbours."""

    def thresholds(
        self, k: int, *, error: float | None = None, reject_rate: float | None = None
    ) -> dict[str, float]:
        """`min_confidence` and `reject_distance`, for a `KNNClassifier` of this k.

        They reject the fewest rows while at most `error` of the answered are wrong, or err least
        while rejecting at most `reject_rate`. A rule that is not needed is 0 or infinity.
        """
        check_whole("k", k, 1)
        if k > max(self.error):
            raise InputError(
                f"k = {k} was not evaluated; call evaluate with it in ks", argument="k"
            )
        winner, _, shares = Poll(self._codes[:, 1 : k + 1]).outcome()
        wrong = winner != self._codes[:, 0]
        return choose_thresholds(shares, self.distances, wrong, error, reject_rate)


def evaluate(
    X: ArrayLike,
    y: ArrayLike,
    *,
    ks: Iterable[int] = range(1, 16),
    metric: str = "l2",
    scale: str | None = None,
    threads: int | None = None,
) -> Evaluation:
    """The leave-one-out error of a majority vote for every k in `ks`, from one search."""
    sizes = _read_ks(ks)
    _, vectors, classes, codes = read_examples(X, y, metric, scale)
    if len(vectors) < 2:
        raise InputError("leaving one row out needs at least 2 rows")
    with annidx.build(vectors, metric=metric, threads=threads) as index:
        distances, ids = index.neighbors(np.arange(len(vectors)), sizes[-1], threads=threads)

    poll = Poll(codes[ids])
    error, reject_rate, forced_error = {}, {}, {}
    for k in sizes:
        winner, tied, _ = poll.outcome(k)
        error[k] = float(np.mean((winner != codes) & ~tied))
        reject_rate[k] = float(np.mean(tied))
        forced_error[k] = float(np.mean(winner != codes))
    nearest_error = float(np.mean(codes[ids[:, 0]] != codes))
    return Evaluation(
        error,
        reject_rate,
        forced_error,
        best_k=min(sizes, key=forced_error.__getitem__),
        distances=distances[:, 0].copy(),
        bayes_bounds=_bayes_bounds(nearest_error, len(classes)),
        _codes=np.column_stack([codes, codes[ids]]),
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
