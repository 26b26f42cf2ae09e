"""Learning how much searching reaches each recall (after Toyama, Kudo and Imai).

Rows that were held out of the clustering act as queries. For a few values of k they are searched
with more and more probe_budget, and the share of true neighbours missed is recorded at each step. A
search then interpolates in that table.

calibration  float64 (steps, 4), the columns below, sorted by k and then by probe_budget.
"""

import math
from collections.abc import Iterator

import numpy as np

from annidx.kernels.collector import new_collector
from annidx.kernels.compiler import Array
from annidx.kernels.distances import prepare
from annidx.kernels.scan import ALL_ROWS
from annidx.trees.quantized.tree import QuantizedTree

K, MISSED, PROBE_BUDGET, TRIM = range(4)

# In a smaller segment, an exact search is about as quick as any.
_ENOUGH_ROWS, _ENOUGH_VALUES, _FEWEST_ROWS = 10_000, 750_000, 2000
_ROWS_PER_QUERY, _FEWEST_QUERIES, _MOST_QUERIES = 32, 256, 2048
_QUERY_SHARES = {1: 1.0, 10: 0.5, 100: 0.125}  # By k: more neighbours need fewer queries.
_FIRST_PROBE_BUDGET, _MOST_STEPS, _LEAST_MISSED = 0.01, 18, 0.004
_STANDARD_ERRORS = 1.5
_TRIMS = np.array([0.6, 0.5, 0.42, 0.35, 0.28, 0.2, 0.1, 0.0])
_TRIM_SHARE = 1 / 8  # Of the misses at one step, that the next may spend on trimming.


def hold_out(rows: int, dim: int, rng: np.random.Generator) -> Array:
    """A mask of the rows that will serve as queries."""
    mask = np.zeros(rows, bool)
    if rows >= max(_FEWEST_ROWS, min(_ENOUGH_ROWS, _ENOUGH_VALUES // dim)):
        count = np.clip(rows // _ROWS_PER_QUERY, _FEWEST_QUERIES, _MOST_QUERIES)
        mask[rng.choice(rows, count, replace=False)] = True
    return mask


def _nearest(tree: QuantizedTree, rows: Array, k: int, *probe: float) -> Array:
    """The distances found from each of these stored rows to its k nearest others.

    `probe` is an probe_budget and a trim. Without them the search is exact.
    """
    queries, whole = prepare(tree.metric, tree.vectors[rows]), new_collector(len(rows), k + 1)
    distances, found = whole.distances, whole.rows
    for start in range(0, len(rows), tree.batch_size):
        part = slice(start, start + tree.batch_size)
        best = whole.part(part)
        (tree.walk if probe else tree.search)(queries[part], best, ALL_ROWS, 0.0, *probe)
    distances[found == rows[:, None]] = np.inf
    return np.sort(distances, axis=1)[:, :k]


class _Trial:
    """Probes that search more each time, so a query that missed nothing need not run again."""

    def __init__(self, tree: QuantizedTree, rows: Array, wanted: Array) -> None:
        self._tree, self._rows, self._wanted = tree, rows, wanted
        self._misses = np.ones(len(rows))

    def missed(self, probe_budget: float, trim: float) -> float:
        """The share of the wanted neighbours that this probe does not find."""
        short, k = self._misses > 0, self._wanted.shape[1]
        found = _nearest(self._tree, self._rows[short], k, probe_budget, trim)
        self._misses[short] = (found > self._wanted[short, -1:]).mean(axis=1)
        return float(self._misses.mean())

    def doubt(self) -> float:
        """What to add to the last share, so that sampling noise seldom leaves the recall short."""
        error = math.sqrt(self._misses.var() / len(self._rows))
        return _STANDARD_ERRORS * error + 0.5 / self._wanted.size


def _climb(tree: QuantizedTree, rows: Array, k: int) -> Iterator[tuple[float, ...]]:
    untrimmed = _Trial(tree, rows, _nearest(tree, rows, k, 1.0, 0.0))
    trim_misses = np.array([untrimmed.missed(1.0, trim) for trim in _TRIMS])
    trial, probe_budget, missed = (
        _Trial(tree, rows, _nearest(tree, rows, k)),
        _FIRST_PROBE_BUDGET,
        1.0,
    )
    for _ in range(_MOST_STEPS):
        trim = _TRIMS[np.argmax(trim_misses <= missed * _TRIM_SHARE)]
        missed, before = trial.missed(probe_budget, trim), missed
        yield k, missed + trial.doubt(), probe_budget, trim
        if missed <= _LEAST_MISSED:
            return
        if missed > 0.9 * before and probe_budget > 1.0 and trim:
            trim_misses[trim <= _TRIMS] = 1.0  # More probe_budget does not help, so it is the trim.
        probe_budget *= 4.0 if missed > 0.3 else 2.0


def calibrate(tree: QuantizedTree, held_out: Array, rng: np.random.Generator) -> Array:
    """The table for a tree, given the mask from `hold_out` in its stored order."""
    rows = rng.permutation(np.flatnonzero(held_out))
    shares = _QUERY_SHARES.items() if len(rows) else ()
    steps = [
        step for k, share in shares for step in _climb(tree, rows[: int(share * len(rows))], k)
    ]
    return np.array(steps, np.float64).reshape(-1, 4)


def settings_for(table: Array, k: int, recall: float) -> tuple[float, float] | None:
    """The probe_budget and trim that reach this recall, or None if the table does not tell."""
    ks = np.unique(table[:, K])
    if not len(ks) or not ks[0] <= k <= ks[-1]:
        return None
    around, probe_budgets, trims = np.unique([ks[ks <= k][-1], ks[ks >= k][0]]), [], []
    for steps in (table[table[:, K] == each] for each in around):
        # A step is trusted no further than any later one.
        missed = np.maximum.accumulate(steps[::-1, MISSED])
        if 1.0 - recall < missed[0]:
            return None
        # Misses fall nearly as a power of the probe_budget.
        wanted, known = math.log(1.0 - recall), np.log(missed)
        probe_budgets.append(np.interp(wanted, known, np.log(steps[::-1, PROBE_BUDGET])))
        trims.append(np.interp(wanted, known, steps[::-1, TRIM]))
    return math.exp(np.interp(math.log(k), np.log(around), probe_budgets)), float(min(trims))
