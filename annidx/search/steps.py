"""The eligible rows of one segment, as a mask for its kind or a list to scan."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from annidx.engine.segment import Segment
from annidx.jit.decorators import brief_kernel
from annidx.jit.fallback import interpreted
from annidx.kernels.checksums import Guard
from annidx.kernels.collector import DISCARDED, Collector
from annidx.kernels.scan import ALL_ROWS, scan_rows
from annidx.kinds.ragged.kind import RaggedKind
from annidx.storage.arrays import Array

# When a filter leaves no more than this share of a segment, its index is slower than a scan.
SCAN_UP_TO_SHARE = 1 / 80
_FEW_ROWS = 256  # And likewise with so few, in all but a tiny segment.
_VALUES_PER_SCAN = 1 << 28


@interpreted(lambda call: 2e-7 * len(call.tally))
@brief_kernel
def prove_nothing(tally: Array) -> None:
    for query in range(len(tally)):
        tally[query, DISCARDED] = -np.inf


class RowScan:
    """Stands in for a segment and its kind, but takes a list of rows in place of a mask."""

    def __init__(self, segment: Segment, count: int) -> None:
        self._segment = segment
        width = segment.vectors.size // max(1, len(segment))
        self.batch_size = 1 + _VALUES_PER_SCAN // (1 + count * (width + 8))

    @property
    def searcher(self) -> "RowScan":
        return self

    calibrated = at_gaps = searcher

    @property
    def guard(self) -> Guard:
        return self._segment.guard

    def search(self, queries: Array, best: Collector, rows: Array, eps: float) -> None:
        segment = self._segment
        if segment.settings.field_type.is_ragged:
            cast(RaggedKind, segment.searcher).search_rows(queries, best, rows)
        else:
            scan_rows(segment.metric.code, segment.vectors, rows, queries, best)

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
    if count <= max(SCAN_UP_TO_SHARE * len(mask), min(_FEW_ROWS, len(mask) // 8)):
        return Step(RowScan(segment, count), mask.nonzero()[0], count)
    mask.flags.writeable = False
    return Step(segment, ALL_ROWS if count == len(mask) else mask, count)


Placed: TypeAlias = tuple[Segment | RowScan, Array, int]
"""A step's source and eligible rows, and the number of the segment's first row."""


def run_steps(
    steps: Sequence[Placed],
    queries: Array,
    best: Collector,
    eps: float,
    recall: float | None,
    at_gaps: bool,
) -> None:
    """Search with one collector, so that each step starts from the threshold so far."""
    for source, eligible, base in steps:
        if guard := source.guard.address:
            source.guard.count(len(queries))
        if base or guard or best.base or best.guard:
            best = Collector(best.distances, best.rows, best.tally, base, guard)
        if recall is None:
            source.searcher.search(queries, best, eligible, eps)
            continue
        searcher = source.at_gaps if at_gaps else source.calibrated
        if searcher.search_probably(queries, best, eligible, recall) is not True:
            prove_nothing(best.tally)
