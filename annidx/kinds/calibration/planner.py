"""Choosing the cheaper search that delivers a recall: a probe of some leaves, or the exact one.

Costs are worked out from counted work and never timed, so the same call gives the same answer.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import BYTES, DISTANCES, Collector
from annidx.kinds.calibration.tables import AT_GAPS, EXACT_COSTS, PROBES, WORTHWHILE, interpolate
from annidx.kinds.quantize.search.tree import FEWEST_IN_A_BATCH, QuantizedTree

_OVERDRAFT = 0.05  # Of a batch's exact cost: what may be lost in finding that nothing is saved.
_GROWTH = 8
_RERANKED_PER_NEIGHBOUR = 8
_MISSES_AT_GAPS = 0.4  # Of those allowed. A real gap may be harder than the calibration's.
# There are gaps if the leaves' eligible shares vary by this many times what chance would give, plus
# what emptying this share of the leaves would.
_UNLIKELY, _UNEVEN = 1.5, 0.01


class _Probe(NamedTuple):
    settings: tuple[float, ...]
    cost: float
    exact_cost: float


class Planner:
    def __init__(self, tree: QuantizedTree, arrays: Mapping[str, Array]) -> None:
        self._tree, self._last_mask = tree, (np.empty(0), (1.0, False))
        self._probe = functools.lru_cache(functools.partial(_probe, arrays))
        self._exact_cost = functools.lru_cache(functools.partial(_exact_cost, tree, arrays))

    def search(
        self, queries: Array, best: Collector, eligible: Array, recall: float, at_gaps: bool
    ) -> bool:
        """Returns whether the search was exact."""
        is_batch = len(queries) >= FEWEST_IN_A_BATCH
        probe = self._choose(best.rows.shape[1], recall, eligible, at_gaps, is_batch)
        if probe is None:
            self._tree.search(queries, best, eligible, 0.0)
        elif is_batch:
            self._search_batch(probe, queries, best, eligible)
        else:
            self._tree.probe(queries, best, eligible, *probe.settings)
        return probe is None

    def likely_cost(
        self, k: int, recall: float, eligible: Array, at_gaps: bool, is_batch: bool
    ) -> float:
        """The nanoseconds that `search` is expected to take for each ordinary query."""
        probe = self._choose(k, recall, eligible, at_gaps, is_batch)
        return probe.cost if probe else self._exact_cost(k, is_batch)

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

    def _choose(
        self, k: int, recall: float, eligible: Array, at_gaps: bool, is_batch: bool
    ) -> _Probe | None:
        share, has_gaps = self.survey(eligible) if len(eligible) else (1.0, False)
        return self._probe(k, recall, share, at_gaps or has_gaps, is_batch)

    def _search_batch(
        self, probe: _Probe, queries: Array, best: Collector, eligible: Array
    ) -> None:
        """In growing runs, until these queries turn out to cost more than they would exactly."""
        cost, exact_cost = self._tree.cost, probe.exact_cost
        done, credit = 0, _OVERDRAFT * len(queries) * exact_cost
        while done < len(queries) and credit > 0:
            some = slice(done, min(len(queries), 1 + _GROWTH * done))
            own, work = best.part(some), np.zeros(best.tally.shape[1])
            before = own.tally[:, DISTANCES:].copy()
            self._tree.probe(queries[some], own, eligible, *probe.settings)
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


def _probe(
    arrays: Mapping[str, Array], k: int, recall: float, share: float, at_gaps: bool, is_batch: bool
) -> _Probe | None:
    """The one that delivers the recall, if it costs less than an exact search."""
    exact = _measured_exact_cost(arrays, k, is_batch)
    if exact is None:
        return None
    own = in_gap = interpolate(arrays[PROBES], k, recall)
    if at_gaps:
        in_gap = interpolate(arrays[PROBES + AT_GAPS], k, 1 - (1 - recall) * _MISSES_AT_GAPS)
    if own is None or in_gap is None:
        return None
    # A filter makes a search pass more rows for each that it may keep.
    cost = max(own[0], in_gap[0]) / math.sqrt(share)
    settings = max(own[1], in_gap[1]), *np.minimum(own[2:], in_gap[2:])
    return _Probe(tuple(map(float, settings)), cost, exact) if cost < WORTHWHILE * exact else None
