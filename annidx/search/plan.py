"""Which rows of each segment a search may return, and what searches them."""

from collections.abc import Hashable

import numpy as np

from annidx.engine.graph.view import view_of
from annidx.engine.ids import ABSENT
from annidx.engine.snapshot import Part, Snapshot
from annidx.jit.decorators import brief_kernel
from annidx.jit.fallback import interpreted
from annidx.kernels.collector import Collector
from annidx.kinds.graph.graph import Trail
from annidx.payloads.filters import Filter
from annidx.search import advice
from annidx.search.filter_keys import cache_key
from annidx.search.graph_search import ROWS_PER_NEIGHBOUR, GraphSearch
from annidx.search.steps import SCAN_UP_TO_SHARE, RowScan, Step, run_steps, step_over
from annidx.storage.arrays import Array

_CACHED_FILTERS, _FEW_IDS = 16, 64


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
    if where is None and len(among) <= SCAN_UP_TO_SHARE * len(segment) + _FEW_IDS:
        rows = part.find(among)
        rows.sort()
        rows = rows[: _distinct_rows(rows)]
        return Step(RowScan(segment, len(rows)), rows, len(rows))
    listed = np.zeros(len(segment) + 1, np.bool_)
    segment.ids.mark(among, listed)
    listed = listed[:-1]
    part.deleted_rows.clear_from(listed)
    return step_over(segment, listed if where is None else part.mask(where, listed))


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
    key, plans = where and cache_key(where), snapshot.plans
    if among is None and (plan := plans.get(key)):
        return plan
    plan = SearchPlan([_step(part, where, key, among) for part in snapshot.parts], snapshot)
    if is_whole:
        plan._advises, vars(snapshot)["whole_plan"] = advice.would_gain_from_a_graph(snapshot), plan
    elif among is None:
        if len(plans) >= _CACHED_FILTERS:
            plans.clear()
        plans[key], plan._is_kept = plan, True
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
    __slots__ = (
        "_advises",
        "_at_gaps",
        "_graph_search",
        "_is_kept",
        "_sizes",
        "_steps",
        "_view",
        "size",
    )

    def __init__(self, steps: list[Step], snapshot: Snapshot) -> None:
        # A sample of queries says where they fall, whatever has been deleted.
        self._at_gaps = snapshot.settings.sample_queries is None and snapshot.has_gaps
        self._steps = [
            (source, eligible, base)
            for (source, eligible, size), base in zip(steps, snapshot.bases, strict=False)
            if size
        ]
        self._sizes = [step.size for step in steps if step.size]
        self._view = view_of(snapshot) if snapshot.graph else None
        self._graph_search: GraphSearch | None = None
        self._advises = self._is_kept = False
        self.size = sum(self._sizes)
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

    def run(
        self,
        queries: Array,
        best: Collector,
        eps: float,
        recall: float | None,
        trail: Trail | None = None,
    ) -> None:
        """Search every part with one collector, so each starts from the threshold so far."""
        steps = self._steps
        if self._advises and recall is not None and not advice.is_warming.get():
            self._advises = False
            advice.suggest_graph()
        if (
            recall is not None
            and self._view
            and self.size > best.rows.shape[1] * ROWS_PER_NEIGHBOUR
        ):
            if self._graph_search is None:
                self._graph_search = GraphSearch(
                    self._view, self._steps, self._sizes, self._at_gaps, self._is_kept
                )
            if not (steps := self._graph_search.run(queries, best, recall, trail)):
                return
        run_steps(steps, queries, best, eps, recall, self._at_gaps)
