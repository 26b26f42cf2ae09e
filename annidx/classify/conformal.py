"""Split conformal prediction: sets of classes that hold the true one at a chosen rate.

Each class gets a score for a query. Calibration records the score of the true class for n rows that
were not fitted. A new row's true score is equally likely to take any rank among those, so it falls
below the ⌊error · (n + 1)⌋-th lowest with a probability of at most `error`. That holds for any
score, and a better score only makes the sets smaller.

The score is the class's share of the vote. Shares take few values, and a whole tie would have to go
into the set, so ties are broken by a smooth vote of a wider neighbourhood. Saved models hold these
scores: a change to the formula needs a new version of the model.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from annidx.classify.cautions import caution
from annidx.classify.features import Array
from annidx.classify.voting import class_shares

MOST_ROWS = 1_000_000
"""More scores would not fit in the metadata of a saved model."""

_WIDER, _FEWEST_IN_THE_WIDE_VOTE = 4, 48
_DECAY = 5.0  # The farthest neighbour in the wide vote counts e^-5 times the nearest.
_DIGITS = 7  # Shares that agree in this many are tied.


def wide_k(k: int) -> int:
    return max(_WIDER * k, _FEWEST_IN_THE_WIDE_VOTE)


def scores(shares: Array, distances: Array, codes: Array, by_class: Array | None) -> Array:
    """From the shares of the model's vote, and the `wide_k` nearest neighbours."""
    beyond = distances - distances[:, :1]
    weights = np.exp(-_DECAY * beyond / np.where(beyond[:, -1:] > 0, beyond[:, -1:], 1.0))
    if by_class is not None:
        weights = weights * (by_class / by_class.min())[codes]
    # One farthest neighbour's vote is spread over all classes, so that unanimous rows differ too.
    classes, doubt = shares.shape[1], math.exp(-_DECAY) / weights.sum(axis=1, keepdims=True)
    wide = (class_shares(codes, weights, classes) + doubt / classes) / (1 + doubt)
    return shares.round(_DIGITS) + wide * 10.0**-_DIGITS


@dataclass(frozen=True)
class Calibration:
    """It holds JSON values only."""

    scores: list[list[float]]
    """For each class, the ascending true scores of its calibration rows."""
    settings: dict[str, Any]
    """What the scores depend on. They hold only while the model still has these."""

    def cutoffs(self, error: float, per_class: bool, classes: Array) -> Array:
        """The least score with which each class enters a set."""
        share = Fraction(error).limit_denominator(10**9) or Fraction(error)
        pools = self.scores if per_class else [np.sort(np.concatenate(self.scores)).tolist()]
        ranks = [math.floor(share * (len(pool) + 1)) for pool in pools]
        if 0 in ranks:
            needed = f"error={error:g} needs at least {math.ceil(1 / share) - 1:,} calibration rows"
            if per_class:
                scarce = classes[np.equal(ranks, 0)].tolist()
                caution(f"{needed} in a class, so every set holds these classes: {scarce[:20]}")
            else:
                caution(
                    f"{needed}, but there are {len(pools[0]):,}, so every set holds every class"
                )
        pairs = zip(pools, ranks, strict=True)
        return np.array([pool[rank - 1] if rank else -math.inf for pool, rank in pairs])
