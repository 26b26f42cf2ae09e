"""The vote of each query's neighbours.

Every array here has a row for each query and a column for each neighbour, nearest first. Classes
go by their codes, 0, 1, 2...
"""

from typing import Any, NamedTuple

import numpy as np

from annidx.classify.features import Array
from annidx.errors import InputError

# Sums of weights that agree this closely differ only by rounding.
TIE = 1e-12


class Outcome(NamedTuple):
    winner: Array
    """Of the classes with the top vote, the one with the nearest member."""
    tied: Array
    share: Array


class Poll:
    """Counts votes in memory that does not grow with the number of classes."""

    def __init__(self, codes: Array, weights: Array | None = None) -> None:
        self._codes, self._weights = codes, weights
        # A class collects its votes in the column of its nearest member.
        query_and_class = np.arange(len(codes))[:, None] * (codes.max(initial=0) + 1) + codes
        _, first, group = np.unique(query_and_class, return_index=True, return_inverse=True)
        self._columns = first[group].reshape(codes.shape) % codes.shape[1]

    def outcome(self, k: int | None = None) -> Outcome:
        """The vote of the nearest k, or of all."""
        columns = self._columns[:, :k]
        weights = None if self._weights is None else self._weights[:, :k]
        votes = _tally(columns, weights, columns.shape[1])
        top = votes.max(axis=1)
        leading = votes >= top[:, None] * (1 - TIE)
        winner = self._codes[np.arange(len(votes)), leading.argmax(axis=1)]
        return Outcome(winner, leading.sum(axis=1) > 1, top / votes.sum(axis=1))


def class_shares(codes: Array, weights: Array | None, class_count: int) -> Array:
    """Each class's share of each query's vote."""
    votes = _tally(codes, weights, class_count)
    return votes / votes.sum(axis=1, keepdims=True)


def class_weights(class_weight: Any, classes: Array, counts: Array) -> Array | None:
    """Each class's weight, given how many rows it has."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        return counts.sum() / (len(classes) * counts)
    labels = classes.tolist()
    # As in scikit-learn, a spare weight is let pass, since a fold may lack one of the classes.
    if (unknown := class_weight.keys() - set(labels)) and set(labels) - class_weight.keys():
        problem = f"class_weight names {unknown.pop()!r}, but the classes are {labels[:20]}"
        raise InputError(problem, argument="class_weight")
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)


def vote_weights(
    distances: Array, codes: Array, weights: str, by_class: Array | None
) -> Array | None:
    """What each neighbour's vote counts for, or None if all count alike."""
    by_distance = _distance_weights(distances) if weights == "distance" else None
    if by_class is None:
        return by_distance
    return by_class[codes] if by_distance is None else by_class[codes] * by_distance


def is_unsure(shares: Array, min_confidence: float) -> Array:
    return shares < min_confidence - TIE


def _distance_weights(distances: Array) -> Array:
    """In proportion to 1/d, without overflow. Neighbours at 0 take the whole vote."""
    return np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)


def _tally(bins: Array, weights: Array | None, width: int) -> Array:
    cells = np.arange(len(bins))[:, None] * width + bins
    totals = np.bincount(
        cells.ravel(), None if weights is None else weights.ravel(), len(bins) * width
    )
    return totals.reshape(len(bins), width)
