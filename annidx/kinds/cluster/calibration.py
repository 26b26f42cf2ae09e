"""Learning how much searching reaches each recall (after Toyama, Kudo and Imai).

Rows that were held out of the clustering act as queries. For a few values of k they are searched
with more and more effort, and the share of true neighbours missed is recorded at each step. A
search then interpolates in that table.

calibration  float64 (steps, 4), the columns below, sorted by k and then by effort.
"""

import math
from collections.abc import Iterator

import numpy as np

from annidx.kernels.best import new_best
from annidx.kernels.compiler import Array
from annidx.kernels.distances import prepare
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.coded.tree import CodedTree

K, MISSED, EFFORT, TAIL_COSINE = range(4)

_FEWEST_ROWS = 10_000  # An exact search of fewer is about as quick as any.
_ROWS_PER_QUERY, _MOST_QUERIES = 32, 2048
_QUERY_SHARES = {1: 1.0, 10: 0.5, 100: 0.125}  # By k: more neighbours need fewer queries.
_FIRST_EFFORT, _MOST_STEPS, _LEAST_MISSED = 0.01, 18, 0.004
_STANDARD_ERRORS = 1.5
_COSINES = np.array([0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0])
_TAIL_SHARE = 1 / 16  # Of the misses at one step, that the next may spend on assuming tails differ.


def hold_out(rows: int, rng: np.random.Generator) -> Array:
    """A mask of the rows that will serve as queries."""
    mask = np.zeros(rows, bool)
    if rows >= _FEWEST_ROWS:
        mask[rng.choice(rows, min(_MOST_QUERIES, rows // _ROWS_PER_QUERY), replace=False)] = True
    return mask


class _Trial:
    """Stored rows as queries, each left out of its own answer."""

    def __init__(self, tree: CodedTree, rows: Array, k: int) -> None:
        self._tree, self._rows, self._k = tree, rows, k
        self._queries = prepare(tree.metric, tree.vectors[rows])
        self._last = self._distances(-1.0, 1.0)[:, -1:]

    def _distances(self, effort: float, tail_cosine: float) -> Array:
        distances, found, tally, _ = new_best(len(self._rows), self._k + 1)
        for start in range(0, len(self._rows), self._tree.batch_size):
            part = slice(start, start + self._tree.batch_size)
            best = distances[part], found[part], tally[part], 0
            self._tree.search(self._queries[part], best, ALL_ROWS, 0.0, effort, tail_cosine)
        distances[found == self._rows[:, None]] = np.inf
        return np.sort(distances, axis=1)[:, : self._k]

    def misses(self, effort: float, tail_cosine: float) -> Array:
        """For each query, the share of its neighbours that this search does not find."""
        return (self._distances(effort, tail_cosine) > self._last).mean(axis=1)


def _climb(trial: _Trial, k: int, tail_misses: Array) -> Iterator[tuple[float, ...]]:
    effort, missed = _FIRST_EFFORT, 1.0
    for _ in range(_MOST_STEPS):
        cosine = _COSINES[np.argmax(tail_misses <= missed * _TAIL_SHARE)] if missed > 0.01 else 1.0
        misses = trial.misses(effort, cosine)
        missed = float(misses.mean())
        # So that sampling noise seldom leaves the recall short.
        doubt = _STANDARD_ERRORS * math.sqrt(misses.var() / len(misses)) + 0.5 / (k * len(misses))
        yield k, missed + doubt, effort, cosine
        if missed <= _LEAST_MISSED:
            return
        effort *= 4.0 if missed > 0.3 else 2.0


def calibrate(tree: CodedTree, held_out: Array, rng: np.random.Generator) -> Array:
    """The table for a tree, given the mask from `hold_out` in its stored order."""
    rows = rng.permutation(np.flatnonzero(held_out))
    if not len(rows):
        return np.empty((0, 4))
    trials = {
        k: _Trial(tree, rows[: int(share * len(rows))], k) for k, share in _QUERY_SHARES.items()
    }
    tail_misses = np.array([trials[10].misses(1.0, cosine).mean() for cosine in _COSINES])
    tail_misses -= tail_misses[-1]
    return np.array([step for k, trial in trials.items() for step in _climb(trial, k, tail_misses)])


def settings_for(table: Array, k: int, recall: float) -> tuple[float, float] | None:
    """The effort and tail cosine that reach this recall, or None if the table does not tell."""
    ks = np.unique(table[:, K])
    if not len(ks) or not ks[0] <= k <= ks[-1]:
        return None
    around, efforts, cosines = np.unique([ks[ks <= k][-1], ks[ks >= k][0]]), [], []
    for steps in (table[table[:, K] == each] for each in around):
        # A step is trusted no further than any later one.
        missed = np.maximum.accumulate(steps[::-1, MISSED])
        if 1.0 - recall < missed[0]:
            return None
        # Misses fall nearly as a power of the effort.
        wanted, known = math.log(1.0 - recall), np.log(missed)
        efforts.append(np.interp(wanted, known, np.log(steps[::-1, EFFORT])))
        cosines.append(np.interp(wanted, known, steps[::-1, TAIL_COSINE]))
    return math.exp(np.interp(math.log(k), np.log(around), efforts)), float(max(cosines))
