"""The reject rules that suit an error or a reject rate, given how some rows were classified."""

import numpy as np

from annidx.classify.features import Array
from annidx.classify.settings import check_between
from annidx.errors import InputError


def choose_thresholds(
    shares: Array, distances: Array, wrong: Array, error: float | None, reject_rate: float | None
) -> dict[str, float]:
    """From each row's winning share, nearest distance, and whether its answer was wrong."""
    if (error is None) == (reject_rate is None):
        raise InputError("give exactly one of error or reject_rate")
    order = np.argsort(distances)
    rows = shares[order], distances[order], wrong[order]
    rules = [_rules_at(share, *rows) for share in np.unique(shares)]
    confidence, distance, answered, errors = map(np.concatenate, zip(*rules, strict=True))
    if error is not None:
        check_between("error", error, 0, 1)
        allowed, first, second = errors <= error, -answered, errors
        if not allowed.any():
            problem = f"no thresholds bring the error down to {error:g}"
            remedy = f"the lowest is {errors.min():.4g}, and a larger k may allow less"
            raise InputError(problem, argument="error", remedy=remedy)
    else:
        check_between("reject_rate", reject_rate, 0, 1)
        allowed = (len(shares) - answered) / len(shares) <= reject_rate
        first, second = errors, -answered
    best = np.lexsort((second, first, ~allowed))[0]
    return {"min_confidence": confidence.item(best), "reject_distance": distance.item(best)}


def _rules_at(least: float, shares: Array, distances: Array, wrong: Array) -> tuple[Array, ...]:
    """Every cut by distance of the rows with at least that share, which are sorted by distance.

    Gives each cut's two thresholds, how many rows it answers, and the share of those that is wrong.
    """
    confident = shares >= least
    distances = np.append(distances[confident], np.inf)
    answered = 1 + np.flatnonzero(distances[1:] > distances[:-1])  # Equal distances go together.
    errors = np.cumsum(wrong[confident])[answered - 1] / answered
    confidence = np.full(len(answered), 0.0 if confident.all() else least)
    return confidence, distances[answered], answered, errors
