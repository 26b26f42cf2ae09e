"""Choosing the cheapest search that delivers a recall: one of some methods, or the exact one.

Costs are worked out from counted work and never timed, so the same call gives the same answer.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import BYTES, DISTANCES, Collector
from annidx.kinds.calibration.tables import AT_GAPS, EXACT_COSTS, WORTHWHILE, Method, interpolate
from annidx.kinds.quantize.search.tree import FEWEST_IN_A_BATCH, QuantizedTree

_OVERDRAFT = 0.05  # Of a batch's exact cost: what may be lost in finding that nothing is saved.
_GROWTH = 8
_RERANKED_PER_NEIGHBOUR = 8
_MISSES_AT_GAPS = (
    0.4  # Of those allowed. A real gap may be harder than the one in the calibration set.
)
# There are gaps if the leaves' eligible shares vary by this many times what chance would give, plus
# what emptying this share of the leaves would.
_UNLIKELY, _UNEVEN = 1.5, 0.01


class _Choice(NamedTuple):
    method: Method
    settings: tuple[float, ...]
    cost: float
    exact_cost: float


class Planner:
    def __init__(
        self, tree: QuantizedTree, arrays: Mapping[str, Array], methods: Mapping[str, Method]
    ) -> None:
        self._tree, self._methods, self._last_mask = tree, methods, (np.empty(0), (1.0, False))
        self._rank = functools.lru_cache(functools.partial(_rank, arrays, methods))
        self._exact_cost = functools.lru_cache(functools.partial(_exact_cost, tree, arrays))

    def search(
        self, queries: Array, best: Collector, eligible: Array, recall: float, at_gaps: bool
    ) -> bool:
        """Returns whether the search was exact."""
        share, has_gaps = self.survey(eligible) if len(eligible) else (1.0, False)
        is_batch = len(queries) >= FEWEST_IN_A_BATCH
        choices = self._rank(best.rows.shape[1], recall, share, at_gaps or has_gaps, is_batch)
        if choices and is_batch:
            self._search_batch(choices, queries, best, eligible)
        else:
            self._search_by(choices, queries, best, eligible)
        return not choices

    def likely_cost(
        self, k: int, recall: float, eligible: Array, at_gaps: bool, is_batch: bool
    ) -> float:
        """The nanoseconds that `search` is expected to take for each ordinary query."""
        share, has_gaps = self.survey(eligible) if len(eligible) else (1.0, False)
        choices = self._rank(k, recall, share, at_gaps or has_gaps, is_batch)
        return choices[0].cost if choices else self._exact_cost(k, is_batch)

    def pays(self, name: str, k: int, recall: float) -> bool:
        """Whether this method beats the exact search for one query."""
        choices = self._rank(k, recall, 1.0, False, False)
        return any(choice.method is self._methods[name] for choice in choices)

    def survey(self, eligible: Array) -> tuple[float, bool]:
        """About what share of the rows a mask admits, and whether it thins out some leaves more."""
        mask, found = self._last_mask
        if mask is not eligible:
            share, spread = self._tree.shares(eligible)
            by_chance = share * (1 - share) * len(self._tree.leaves) / len(eligible)
            has_gaps = spread > _UNLIKELY * by_chance + _UNEVEN * share * share
            # Few values, so that choices repeat.
            found = 2.0 ** (round(8 * math.log2(max(share, 1e-9))) / 8), has_gaps
            self._last_mask = eligible, found
        return found

    def _search_by(
        self, choices: list[_Choice], queries: Array, best: Collector, eligible: Array
    ) -> None:
        """By the first choice, and whatever that gives up by the next. The last resort is exact."""
        if not choices:
            self._tree.search(queries, best, eligible, 0.0)
            return
        for query in choices[0].method.search(queries, best, eligible, *choices[0].settings) or ():
            one = slice(query, query + 1)
            self._search_by(choices[1:], queries[one], best.part(one), eligible)

    def _search_batch(
        self, choices: list[_Choice], queries: Array, best: Collector, eligible: Array
    ) -> None:
        """In growing runs, until these queries turn out to cost more than they would exactly."""
        cost, exact_cost = choices[0].method.cost, choices[0].exact_cost
        done, credit = 0, _OVERDRAFT * len(queries) * exact_cost
        while done < len(queries) and credit > 0:
            some = slice(done, min(len(queries), 1 + _GROWTH * done))
            own, work = best.part(some), np.zeros(best.tally.shape[1])
            before = own.tally[:, DISTANCES:].copy()
            self._search_by(choices, queries[some], own, eligible)
            work[DISTANCES:] = (own.tally[:, DISTANCES:] - before).mean(axis=0)
            done, credit = some.stop, credit + len(before) * (exact_cost - cost(work))
        if done < len(queries):
            self._tree.search(queries[done:], best.part(slice(done, None)), eligible, 0.0)


def _measured_exact_cost(arrays: Mapping[str, Array], k: int, is_batch: bool) -> float | None:
    if EXACT_COSTS not in arrays or k > arrays[EXACT_COSTS][-1, 0]:
        return None
    ks, *costs = np.log(arrays[EXACT_COSTS].T)
    return math.exp(np.interp(math.log(k), ks, costs[is_batch]))


def _exact_cost(tree: QuantizedTree, arrays: Mapping[str, Array], k: int, is_batch: bool) -> float:
    """As calibration measured it, or else that of every coarse code and a few rows a neighbour."""
    work = np.zeros(BYTES + 1)
    work[DISTANCES] = min(len(tree.vectors), _RERANKED_PER_NEIGHBOUR * k)
    work[BYTES] = work[DISTANCES] * tree.vectors.strides[0]
    work[BYTES] += tree.codes.blocks.nbytes + tree.transform.rotation.nbytes
    return _measured_exact_cost(arrays, k, is_batch) or float(tree.exact_costs(work)[is_batch])


def _rank(
    arrays: Mapping[str, Array],
    methods: Mapping[str, Method],
    k: int,
    recall: float,
    share: float,
    at_gaps: bool,
    is_batch: bool,
) -> list[_Choice]:
    """The methods that deliver the recall for less than an exact search, cheapest first."""
    exact = _measured_exact_cost(arrays, k, is_batch)
    if exact is None:
        return []
    choices = []
    for name, method in methods.items():
        own = interpolate(arrays[name], k, recall)
        in_gap = own
        if at_gaps:
            in_gap = interpolate(arrays[name + AT_GAPS], k, 1 - (1 - recall) * _MISSES_AT_GAPS)
        if own is None or in_gap is None:
            continue
        # A filter makes a search pass more rows for each that it may keep.
        cost = max(own[0], in_gap[0]) / share**method.thinning
        if cost < WORTHWHILE * exact:
            settings = max(own[1], in_gap[1]), *np.minimum(own[2:], in_gap[2:])
            choices.append(_Choice(method, tuple(map(float, settings)), cost, exact))
    return sorted(choices, key=lambda choice: choice.cost)
