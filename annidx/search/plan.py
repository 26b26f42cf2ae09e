"""Which rows of each segment a search may return, and what searches them."""

from typing import NamedTuple

import numpy as np

from annidx.engine.segment import Segment
from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.collector import DISCARDED, Collector
from annidx.kernels.scan import ALL_ROWS, scan_rows
from annidx.kinds.contract import Kind
from annidx.payloads.filters import Filter
from annidx.storage.arrays import Array

# When a filter leaves no more than this share of a segment, its index is slower than a scan.
_SCAN_UP_TO_SHARE = 1 / 80
_VALUES_PER_SCAN = 1 << 28
_CACHED_FILTERS = 16


class RowScan:
    """Stands in for a kind, but takes a list of rows in place of a mask."""

    def __init__(self, segment: Segment, count: int) -> None:
        self._metric, self._vectors = segment.metric.code, segment.vectors
        self.batch_size = 1 + _VALUES_PER_SCAN // (1 + count * (segment.vectors.shape[1] + 8))

    def search(self, queries: Array, best: Collector, rows: Array, eps: float) -> bool:
        scan_rows(self._metric, self._vectors, rows, queries, best)
        return True

    search_probably = search


class Step(NamedTuple):
    searcher: Kind | RowScan
    eligible: Array
    size: int
    """How many rows are eligible."""


def step_over(segment: Segment, mask: Array) -> Step:
    count = int(np.count_nonzero(mask))
    if count <= _SCAN_UP_TO_SHARE * len(mask):
        return Step(RowScan(segment, count), mask.nonzero()[0], count)
    mask.flags.writeable = False
    return Step(segment.searcher, ALL_ROWS if count == len(mask) else mask, count)


def _step(part: Part, where: Filter | None, among: Array | None) -> Step:
    """How to search the live rows that pass both filters."""
    segment = part.segment
    if among is not None:
        listed = np.zeros(len(segment) + 1, np.bool_)
        segment.ids.mark(among, listed)
        return step_over(segment, part.mask(where) & listed[:-1])
    if where is None:
        return Step(segment.searcher, part.live, part.count)
    step = part.steps.get(where.key)
    if step is None:
        if len(part.steps) >= _CACHED_FILTERS:
            part.steps.clear()
        step = part.steps[where.key] = step_over(segment, part.mask(where))
    return step


def plan_for(snapshot: Snapshot, where: Filter | None, among: Array | None) -> "SearchPlan":
    is_whole = where is None and among is None
    if is_whole and snapshot.whole_plan:
        return snapshot.whole_plan
    plan = SearchPlan([_step(part, where, among) for part in snapshot.parts], snapshot.bases)
    if is_whole:
        vars(snapshot)["whole_plan"] = plan
    return plan


class SearchPlan:
    __slots__ = ("_steps", "size")

    def __init__(self, steps: list[Step], bases: list[int]) -> None:
        self._steps = [
            (searcher, eligible, base)
            for (searcher, eligible, size), base in zip(steps, bases, strict=False)
            if size
        ]
        self.size = sum(step.size for step in steps)
        """How many rows are eligible."""

    @property
    def batch_size(self) -> int:
        """The most queries to run at once. Ctrl-C is answered between steps."""
        return min((searcher.batch_size for searcher, _, _ in self._steps), default=1 << 16)

    def admits_any(self, rows: Array) -> bool:
        for searcher, eligible, base in reversed(self._steps):
            own = rows[rows >= base] - base
            if isinstance(searcher, RowScan):
                admitted = np.isin(own, eligible)
            else:
                own = own[own < len(searcher.vectors)]
                admitted = eligible[own] if len(eligible) else own >= 0
            if admitted.any():
                return True
        return False

    def run(self, queries: Array, best: Collector, eps: float, recall: float | None) -> None:
        """Search every part with one collector, so each starts from the threshold so far."""
        for searcher, eligible, base in self._steps:
            if base:
                best = Collector(best.distances, best.rows, best.tally, base)
            if recall is None:
                searcher.search(queries, best, eligible, eps)
            elif searcher.search_probably(queries, best, eligible, recall) is not True:
                best.tally[:, DISCARDED] = -np.inf
