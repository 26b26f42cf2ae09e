"""Learning how much searching reaches each recall (after Toyama, Kudo and Imai).

For a few values of k, a calibration set is searched with a larger and larger budget. A table
records each step: float64, with the columns below and then the search's own settings, of which the
first is the budget. It is sorted by k and then by budget, and a search interpolates in it.
"""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.collector import new_collector
from annidx.kinds.calibration.query_sets import CalibrationSet
from annidx.kinds.quantize.search.tree import QuantizedTree

K, MISSED, COST, BUDGET = range(4)
PROBES, AT_GAPS, EXACT_COSTS = "probes", "_at_gaps", "exact_costs"

Climb = Callable[[CalibrationSet, int], Iterator[tuple[float, ...]]]
"""Gives the rows of a table for one k."""

MOST_STEPS, _LEAST_MISSED = 24, 0.006
FAR_SHORT = 0.75
"""Steps may be long only while more than this is missed. Misses start to fall slowly, so a line
between two distant steps promises too much."""
_STANDARD_ERRORS = 2.0
WORTHWHILE = 0.7  # Of the exact cost. The rest is room for the error of both estimates.
_HOPELESS_MISSED, _HOPELESS_COST = 0.85, 0.1
_QUERIES_PER_CALL = 64


class Trial:
    """Probes that do more each time, so a query that missed nothing need not run again."""

    def __init__(
        self,
        tree: QuantizedTree,
        query_set: CalibrationSet,
        k: int,
        most: int | None = None,
        tolerance: float = 0.005,
    ) -> None:
        """`tolerance` is the recall that two standard errors of sampling noise may cost."""
        self._tolerance = tolerance
        self._tree, self._query_set, self._k = tree, query_set, k
        self.answers = query_set.answers[k][:most]
        self._misses = np.ones(len(self.answers))
        self.exact_cost = float(query_set.costs[query_set.costs[:, 0] == k, 1].item())
        self._costs = np.zeros(len(self.answers))

    def fork(self) -> "Trial":
        """A copy whose steps leave this one as it is."""
        other = copy.copy(self)
        other._misses, other._costs = self._misses.copy(), self._costs.copy()
        return other

    def search(self, asked: Array, *settings: float) -> tuple[Array, Array]:
        """The distances found for these queries of the calibration set, and their costs."""
        queries, best = self._query_set.queries[asked], new_collector(len(asked), self._k)
        best.distances[:] = np.inf

        def work(some: slice) -> None:
            self._tree.probe(queries[some], best.part(some), self._query_set.eligible, *settings)

        in_parallel(work, len(asked), _QUERIES_PER_CALL)
        return best.distances, np.asarray(self._tree.cost(best.tally.T))

    def step(self, *settings: float) -> tuple[float, tuple[float, ...]]:
        """The share of the neighbours that these settings miss, and their row of the table."""
        short = np.flatnonzero(self._misses)
        found, costs = self.search(short, *settings)
        self._misses[short] = (found > self.answers[short, None]).mean(axis=1)
        # Those that did not run again would have grown dearer much as the others did.
        self._costs *= costs.sum() / (self._costs[short].sum() or 1.0)
        self._costs[short] = costs
        count, missed = len(self._misses), float(self._misses.mean())
        noise = _STANDARD_ERRORS * math.sqrt(self._misses.var() / count)
        doubt = max(0.0, noise - self._tolerance) + 0.5 / (count * self._k)
        return missed, (self._k, missed + doubt, self._costs.mean(), *settings)

    def is_over(self, missed: float) -> bool:
        """Whether a further step would be needless, or not worthwhile."""
        share = self._costs.mean() / self.exact_cost
        is_hopeless = missed > _HOPELESS_MISSED and share > _HOPELESS_COST
        return bool(missed <= _LEAST_MISSED or share > WORTHWHILE or is_hopeless)


def tabulate(climb: Climb, query_sets: list[CalibrationSet]) -> dict[str, Array]:
    """A table for each calibration set, as the arrays that the planner looks for."""
    tables: list[Array] = []
    for query_set in query_sets:
        # What is hopeless in the ordinary calibration set is no better at a gap.
        if tables and tables[0][:, MISSED].min() > _HOPELESS_MISSED:
            tables.append(tables[0])
        else:
            tables.append(np.array([row for k in query_set.answers for row in climb(query_set, k)]))
    return dict(zip((PROBES, PROBES + AT_GAPS), tables, strict=True))


def interpolate(table: Array, k: float, recall: float) -> Array | None:
    """The cost and the settings that reach this recall, or None if the table does not tell.

    Past its largest k, those of that k.
    """
    ks = np.unique(table[:, K])
    k = min(k, ks[-1])
    around, rows = np.unique([ks[ks <= k][-1], ks[ks >= k][0]]), []
    for steps in (table[table[:, K] == each][::-1] for each in around):
        # A step is trusted no further than any later one.
        missed = np.maximum.accumulate(steps[:, MISSED])
        if 1.0 - recall < missed[0]:
            return None
        # Misses fall nearly as a power of the budget and of the cost.
        columns = [*np.log(steps[:, COST : BUDGET + 1].T), *steps[:, BUDGET + 1 :].T]
        rows.append([np.interp(math.log(1.0 - recall), np.log(missed), own) for own in columns])
    powers = [np.interp(math.log(k), np.log(around), own) for own in np.transpose(rows)[:2]]
    # The other settings are all safer when they are smaller.
    return np.append(np.exp(powers), np.min(rows, axis=0)[2:])
