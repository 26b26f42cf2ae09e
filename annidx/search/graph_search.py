"""Searching by recall where the index has a graph: a walk, a scan of codes, or the segments' trees.

The cheapest is chosen from counted work and never from a clock, so a call always gives one answer.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from annidx.engine.graph.view import GraphView
from annidx.engine.segment import Segment
from annidx.kernels.collector import Collector
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.graph.graph import Scanned, Segments, Trail
from annidx.kinds.graph.layout import words_before_edges
from annidx.kinds.graph.search import limited
from annidx.kinds.quantize.search.tree import FEWEST_IN_A_BATCH
from annidx.search.steps import Placed, RowScan, run_steps
from annidx.storage.arrays import Array

ROWS_PER_NEIGHBOUR = 16
"""With fewer eligible rows, most of those that codes found would be measured anyway."""
TREES_OVERRUN = 1.4  # The trees' own estimate leaves out their work on doubtful queries.
_SKETCHED_SHARE = 0.25  # Of a scan's cost, given that its sketch may be made for few queries.
_SCANNED_WORD, _SCANNED_VALUE, _TREE_CALL = 0.45, 0.4, 20_000  # In nanoseconds.
# A segment with this share of the nodes makes a gap if it is this much less eligible than all.
_TELLING_SHARE, _THINNED = 0.02, 0.25


class _Route(NamedTuple):
    settings: Array | None
    """Those of the walk, if there is one."""
    walked: list[Placed]
    """The steps that the walk covers."""
    scans_instead: bool
    """Whether a query that it gives up is better served by a scan of those than by their trees."""
    segments: Segments | None
    scanned: Scanned | None
    """The nodes whose codes are scanned."""
    every_row: Segments | None
    rest: list[Placed]


class GraphSearch:
    """For one plan, whose steps each have so many eligible rows. Later calls use a kept one too."""

    def __init__(
        self,
        view: GraphView,
        steps: list[Placed],
        sizes: Sequence[int],
        at_gaps: bool,
        is_kept: bool,
    ) -> None:
        self._view, self._steps, self._at_gaps = view, steps, at_gaps
        self._slots = {base: slot for slot, base in enumerate(view.bases)}
        self._sizes = {step[2]: size for step, size in zip(steps, sizes, strict=True)}
        self._walk, self._guide = view.graph.walk, view.tables.guide
        self._is_kept, self._scanned = is_kept, dict[tuple[int, ...], Scanned]()
        self._routes: dict[tuple[int, float, bool], _Route] = {}

    def run(
        self, queries: Array, best: Collector, recall: float, trail: Trail | None
    ) -> list[Placed]:
        """Search what the graph serves best, and return the steps that are left."""
        key = best.rows.shape[1], recall, len(queries) >= FEWEST_IN_A_BATCH
        if (route := self._routes.get(key)) is None:
            route = self._routes[key] = self._route(*key)
        settings, walked, scans_instead, segments, scanned, every_row, rest = route
        if settings is not None and segments:
            for query in self._walk(segments, self._guide, settings, queries, best, trail):
                one = slice(query, query + 1)
                if scans_instead and self._view.graph.can_scan(segments):
                    self._view.graph.scan(
                        segments, self._nodes_of(walked), queries[one], best.part(one)
                    )
                else:
                    run_steps(walked, queries[one], best.part(one), 0.0, recall, self._at_gaps)
        if scanned is not None and every_row:
            self._view.graph.scan(every_row, scanned, queries, best)
        return rest

    def _route(self, k: int, recall: float, is_batch: bool) -> _Route:
        view, linked = self._view, [step for step in self._steps if step[2] in self._slots]
        plain = view.walk_plan(k, recall) if linked else None
        if plain is None:
            return _Route(None, [], False, None, None, None, self._steps)
        masked = [step for step in linked if isinstance(step[0], Segment)]
        scanned = [step for step in linked if isinstance(step[0], RowScan)]
        rest = [step for step in self._steps if step[2] not in self._slots]
        eligible = sum(self._sizes[base] for *_, base in masked)
        settings, scans_instead = None, False
        if eligible:
            at_gaps = self._has_gaps(masked, eligible)
            # Few values, so that plans repeat.
            share = 2 ** (round(8 * math.log2(eligible / view.stored.size)) / 8)
            plan = view.walk_plan(k, recall, at_gaps, share)
            walk = plan.cost if plan else np.inf
            scan = eligible * _SCANNED_WORD * words_before_edges(view.graph.layers.dim)
            scan *= _SKETCHED_SHARE if self._is_kept else 1.0
            trees = TREES_OVERRUN * self._cost_of_trees(masked, eligible, k, recall, is_batch)
            if trees < min(walk, scan):
                rest, masked = masked + rest, []
            elif plan and walk < scan:
                scans_instead = self._is_kept and plain.pays and scan < trees
                settings = limited(plan.settings, scan / trees) if scans_instead else plan.settings
            else:
                scanned, masked = masked + scanned, []

        every_row = self._segments(dict.fromkeys(view.bases, ALL_ROWS)) if scanned else None
        # The codes are fine enough for a scan if walking by them has been seen to pay.
        if every_row and not (
            plain.pays
            and sum(self._sizes[base] for *_, base in scanned) > ROWS_PER_NEIGHBOUR * k
            and view.graph.can_scan(every_row)
        ):
            rest, every_row = scanned + rest, None
        segments = self._segments({base: mask for _, mask, base in masked}) if masked else None
        return _Route(
            settings,
            masked,
            scans_instead,
            segments,
            self._nodes_of(scanned) if every_row else None,
            every_row,
            rest,
        )

    def _nodes_of(self, steps: list[Placed]) -> Scanned:
        if (nodes := self._scanned.get(key := tuple(base for *_, base in steps))) is None:
            numbers = [
                self._view.numbers[self._slots[base]][rows if len(rows) else slice(None)]
                for _, rows, base in steps
            ]
            nodes = self._scanned[key] = Scanned(np.concatenate(numbers), again=self._is_kept)
        return nodes

    def _has_gaps(self, masked: list[Placed], eligible: int) -> bool:
        """Whether deletions or the filter may have emptied the region of a query."""
        if self._at_gaps:
            return True
        view, masks = self._view, {base: mask for _, mask, base in masked}
        thin = _THINNED * eligible / view.stored.size
        for part, base in zip(view.parts, view.bases, strict=True):
            if part.count >= _TELLING_SHARE * view.stored.size:
                if (mask := masks.get(base)) is None or self._sizes[base] / part.count < thin:
                    return True
                if len(mask) and mask is not part.live and part.segment.searcher.has_gaps(mask):
                    return True
        return False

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
