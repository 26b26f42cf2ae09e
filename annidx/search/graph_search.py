"""Searching by recall where the index has a graph: a walk, a scan of codes, or the segments' trees.

The cheapest is chosen from counted work and never from a clock, so a call always gives one answer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from annidx.engine.graph.view import GraphView
from annidx.engine.segment import Segment
from annidx.kernels.collector import Collector
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.calibration.tables import WORTHWHILE
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.graph.graph import Segments
from annidx.kinds.graph.layout import words_before_edges
from annidx.kinds.quantize.search.tree import FEWEST_IN_A_BATCH
from annidx.search.steps import Placed, RowScan, run_steps
from annidx.storage.arrays import Array

ROWS_PER_NEIGHBOUR = 16
"""With fewer eligible rows, most of those that codes found would be measured anyway."""
_THINNING = 0.8  # A walk's cost grows as this power of the nodes for each one that is eligible.
_SCANNED_WORD, _SCANNED_VALUE, _TREE_CALL = 0.45, 0.4, 20_000  # In nanoseconds.
# A segment with this share of the nodes makes a gap if it is this much less eligible than all.
_TELLING_SHARE, _THINNED = 0.02, 0.25


class _Route(NamedTuple):
    settings: Array | None
    """Those of the walk, if there is one."""
    walked: list[Placed]
    """The steps that the walk covers, for the queries that it gives up."""
    segments: Segments | None
    scanned: Array | None
    """The nodes whose codes are scanned."""
    every_row: Segments | None
    rest: list[Placed]


class GraphSearch:
    """For one plan, whose steps each have so many eligible rows."""

    def __init__(
        self, view: GraphView, steps: list[Placed], sizes: Sequence[int], at_gaps: bool
    ) -> None:
        self._view, self._steps, self._at_gaps = view, steps, at_gaps
        self._slots = {base: slot for slot, base in enumerate(view.bases)}
        self._sizes = {step[2]: size for step, size in zip(steps, sizes, strict=True)}
        self._walk, self._guide = view.graph.walk, view.tables.guide
        self._routes: dict[tuple[int, float, bool], _Route] = {}

    def run(self, queries: Array, best: Collector, recall: float) -> list[Placed]:
        """Search what the graph serves best, and return the steps that are left."""
        key = best.rows.shape[1], recall, len(queries) >= FEWEST_IN_A_BATCH
        if (route := self._routes.get(key)) is None:
            route = self._routes[key] = self._route(*key)
        settings, walked, segments, scanned, every_row, rest = route
        if settings is not None and segments:
            for query in self._walk(segments, self._guide, settings, queries, best):
                one = slice(query, query + 1)
                run_steps(walked, queries[one], best.part(one), 0.0, recall, self._at_gaps)
        if scanned is not None and every_row:
            self._view.graph.scan(every_row, scanned, queries, best)
        return rest

    def _route(self, k: int, recall: float, is_batch: bool) -> _Route:
        view, linked = self._view, [step for step in self._steps if step[2] in self._slots]
        plain = view.tables.plan(k, recall, False) if linked else None
        if plain is None:
            return _Route(None, [], None, None, None, self._steps)
        masked = [step for step in linked if isinstance(step[0], Segment)]
        scanned = [step for step in linked if isinstance(step[0], RowScan)]
        rest = [step for step in self._steps if step[2] not in self._slots]
        eligible, settings = sum(self._sizes[base] for *_, base in masked), None
        if eligible:
            at_gaps = self._has_gaps(masked, eligible)
            plan = view.tables.plan(k, recall, at_gaps)
            walk = plan.cost * (view.stored.size / eligible) ** _THINNING if plan else np.inf
            scan = eligible * _SCANNED_WORD * words_before_edges(view.graph.layers.dim)
            trees = self._cost_of_trees(masked, eligible, k, recall, is_batch)
            if WORTHWHILE * trees < min(walk, scan):
                rest, masked = masked + rest, []
            elif plan and walk < scan:
                rank = k * (view.stored.size / eligible) ** (not at_gaps)
                settings = np.append(plan.settings, view.tables.usual_scores(rank, at_gaps))
            else:
                scanned, masked = masked + scanned, []

        numbers = [
            view.numbers[self._slots[base]][rows if len(rows) else slice(None)]
            for _, rows, base in scanned
        ]
        every_row = self._segments(dict.fromkeys(view.bases, ALL_ROWS)) if scanned else None
        # The codes are fine enough for a scan if walking by them has been seen to pay.
        if every_row and not (
            plain.pays
            and sum(map(len, numbers)) > ROWS_PER_NEIGHBOUR * k
            and view.graph.can_scan(every_row)
        ):
            rest, every_row = scanned + rest, None
        segments = self._segments({base: mask for _, mask, base in masked}) if masked else None
        return _Route(
            settings,
            masked,
            segments,
            np.concatenate(numbers) if every_row else None,
            every_row,
            rest,
        )

    def _has_gaps(self, masked: list[Placed], eligible: int) -> bool:
        """Whether deletions or the filter may have emptied the region of a query."""
        view, masks = self._view, {base: mask for _, mask, base in masked}
        for part, base in zip(view.parts, view.bases, strict=True):
            if part.count >= _TELLING_SHARE * view.stored.size and not self._at_gaps:
                mask = masks.get(base)
                if (
                    mask is None
                    or self._sizes[base] / part.count < _THINNED * eligible / view.stored.size
                ):
                    return True
                if len(mask) and mask is not part.live and part.segment.searcher.has_gaps(mask):
                    return True
        return self._at_gaps

    def _cost_of_trees(
        self, masked: list[Placed], eligible: int, k: int, recall: float, is_batch: bool
    ) -> float:
        """Judged from the largest segment."""
        segment, mask, base = masked[0]
        searcher = segment.at_gaps if self._at_gaps else segment.calibrated
        if not isinstance(searcher, Cluster):
            return eligible * self._view.graph.layers.dim * _SCANNED_VALUE
        cost = searcher.likely_cost(k, recall, mask, is_batch)
        return cost * eligible / self._sizes[base] + _TREE_CALL * (len(masked) - 1) * (not is_batch)

    def _segments(self, masks: dict[int, Array]) -> Segments:
        segments, bases = [part.segment for part in self._view.parts], self._view.bases
        guards = [segment.guard.address for segment in segments]
        return Segments(
            [segment.vectors for segment in segments], bases, guards, list(map(masks.get, bases))
        )
