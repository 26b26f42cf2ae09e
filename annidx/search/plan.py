"""Which rows of each segment a search may return, and what searches them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from annidx.engine.ids import ABSENT
from annidx.engine.segment import Segment
from annidx.engine.snapshot import Part, Snapshot
from annidx.jit.decorators import brief_kernel
from annidx.jit.fallback import interpreted
from annidx.kernels.checksums import Guard
from annidx.kernels.collector import DISCARDED, Collector
from annidx.kernels.scan import ALL_ROWS, scan_rows
from annidx.payloads.filters import Filter
from annidx.search.filter_keys import cache_key
from annidx.storage.arrays import Array

# When a filter leaves no more than this share of a segment, its index is slower than a scan.
_SCAN_UP_TO_SHARE = 1 / 80
_VALUES_PER_SCAN = 1 << 28
_CACHED_FILTERS, _FEW_IDS = 16, 64


@interpreted(lambda call: 2e-7 * len(call.tally))
@brief_kernel
def _prove_nothing(tally: Array) -> None:
    for query in range(len(tally)):
        tally[query, DISCARDED] = -np.inf


class RowScan:
    """Stands in for a segment and its kind, but takes a list of rows in place of a mask."""

    def __init__(self, segment: Segment, count: int) -> None:
        self._segment = segment
        self.batch_size = 1 + _VALUES_PER_SCAN // (1 + count * (segment.vectors.shape[1] + 8))

    @property
    def searcher(self) -> "RowScan":
        return self

    calibrated = at_gaps = searcher

    @property
    def guard(self) -> Guard:
        return self._segment.guard

    def search(self, queries: Array, best: Collector, rows: Array, eps: float) -> None:
        scan_rows(self._segment.metric.code, self._segment.vectors, rows, queries, best)

    def search_probably(
        self, queries: Array, best: Collector, rows: Array, recall: float
    ) -> bool | None:
        return self._segment.calibrated.search_rows_probably(queries, best, rows, recall)


class Step(NamedTuple):
    source: Segment | RowScan
    eligible: Array
    size: int
    """How many rows are eligible."""


def step_over(segment: Segment, mask: Array) -> Step:
    count = int(np.count_nonzero(mask))
    if count <= _SCAN_UP_TO_SHARE * len(mask):
        return Step(RowScan(segment, count), mask.nonzero()[0], count)
    mask.flags.writeable = False
    return Step(segment, ALL_ROWS if count == len(mask) else mask, count)


def _step(part: Part, where: Filter | None, key: Hashable, among: Array | None) -> Step:
    """How to search the live rows that pass both filters."""
    segment = part.segment
    if among is not None:
        return _step_among(part, where, among)
    if where is None:
        return Step(segment, part.live, part.count)
    step = part.steps.get(key)
    if step is None:
        if len(part.steps) >= _CACHED_FILTERS:
            part.steps.clear()
        step = part.steps[key] = step_over(segment, part.mask(where))
    return step


def _step_among(part: Part, where: Filter | None, among: Array) -> Step:
    segment = part.segment
    if where is None and len(among) <= _SCAN_UP_TO_SHARE * len(segment) + _FEW_IDS:
        rows = part.find(among)
        rows.sort()
        rows = rows[: _distinct_rows(rows)]
        return Step(RowScan(segment, len(rows)), rows, len(rows))
    listed = np.zeros(len(segment) + 1, np.bool_)
    segment.ids.mark(among, listed)
    listed = listed[:-1]
    part.deleted_rows.clear_from(listed)
    return step_over(segment, listed if where is None else where.mask(segment.columns, listed))


@interpreted(lambda call: 3e-7 * len(call.rows))
@brief_kernel
def _distinct_rows(rows: Array) -> int:
    """Move each of these ascending rows to the front once, but not ABSENT. Returns their number."""
    count, last = 0, ABSENT
    for at in range(len(rows)):
        row = rows[count] = rows[at]
        count, last = count + (row != last), row
    return count


def plan_for(snapshot: Snapshot, where: Filter | None, among: Array | None) -> "SearchPlan":
    is_whole = where is None and among is None
    if is_whole and snapshot.whole_plan:
        return snapshot.whole_plan
    key = where and cache_key(where)
    plan = SearchPlan([_step(part, where, key, among) for part in snapshot.parts], snapshot)
    if is_whole:
        vars(snapshot)["whole_plan"] = plan
    return plan


def plan_of_rows(snapshot: Snapshot, rows: Array) -> "SearchPlan":
    """The plan that scans these live and distinct rows."""
    rows = np.sort(rows)
    ends, steps = rows.searchsorted(snapshot.bases).tolist(), []
    for part, base, start, stop in zip(
        snapshot.parts, snapshot.bases, ends, ends[1:], strict=False
    ):
        steps.append(
            Step(RowScan(part.segment, stop - start), rows[start:stop] - base, stop - start)
        )
    return SearchPlan(steps, snapshot)


class SearchPlan:
    __slots__ = ("_at_gaps", "_steps", "size")

    def __init__(self, steps: list[Step], snapshot: Snapshot) -> None:
        # A sample of queries says where they fall, whatever has been deleted.
        self._at_gaps = snapshot.settings.sample_queries is None and snapshot.has_gaps
        self._steps = [
            (source, eligible, base)
            for (source, eligible, size), base in zip(steps, snapshot.bases, strict=False)
            if size
        ]
        self.size = sum(step.size for step in steps)
        """How many rows are eligible."""

    @property
    def batch_size(self) -> int:
        """The most queries to run at once. Ctrl-C is answered between steps."""
        return min((source.searcher.batch_size for source, _, _ in self._steps), default=1 << 16)

    def by_part(self, snapshot: Snapshot) -> list[tuple[int, int, Array]]:
        """The number and base of each part with eligible rows, and a mask or a list of them."""
        return [(snapshot.bases.index(base), base, eligible) for _, eligible, base in self._steps]

    def mask(self, snapshot: Snapshot) -> Array:
        """A new array that tells which rows are eligible."""
        mask = np.zeros(snapshot.bases[-1], np.bool_)
        for source, eligible, base in self._steps:
            if isinstance(source, RowScan):
                mask[base + eligible] = True
            else:
                mask[base : base + len(source)] = eligible if len(eligible) else True
        return mask

    def without(self, rows: Array, snapshot: Snapshot) -> "SearchPlan":
        mask = self.mask(snapshot)
        mask[rows] = False
        masks = zip(snapshot.parts, np.split(mask, snapshot.bases[1:]), strict=False)
        return SearchPlan([step_over(part.segment, own) for part, own in masks], snapshot)

    def run(self, queries: Array, best: Collector, eps: float, recall: float | None) -> None:
        """Search every part with one collector, so each starts from the threshold so far."""
        for source, eligible, base in self._steps:
            if guard := source.guard.address:
                source.guard.count(len(queries))
            if base or guard:
                best = Collector(best.distances, best.rows, best.tally, base, guard)
            if recall is None:
                source.searcher.search(queries, best, eligible, eps)
                continue
            searcher = source.at_gaps if self._at_gaps else source.calibrated
            if searcher.search_probably(queries, best, eligible, recall) is not True:
                _prove_nothing(best.tally)
