"""Searching without an index: the true distance to every row that is asked for."""

import numpy as np

from annidx.jit.decorators import Array, kernel, lean_kernel
from annidx.kernels.collector import Collector, is_eligible, measure, request_rows
from annidx.kernels.distances import fetch_row
from annidx.kernels.numpy_scan import scanned_until_compiled

# Rows are taken a tile at a time, so that a batch reads each from memory once.
_TILE_BYTES = 1 << 17
_TILES_AHEAD, _ROWS_AHEAD = 8, 64  # Are asked of the disk.

ALL_ROWS = np.empty(0, np.bool_)
"""The mask that admits every row."""
ALL_ROWS.flags.writeable = False


@scanned_until_compiled(2.0)
@lean_kernel
def scan(metric: int, vectors: Array, eligible: Array, queries: Array, best: Collector) -> None:
    """Offer every eligible row to every query."""
    tile = 1 + _TILE_BYTES // vectors.strides[0]
    request_rows(best, vectors, 0, _TILES_AHEAD * tile)
    for start in range(0, len(vectors), tile):
        request_rows(best, vectors, start + _TILES_AHEAD * tile, tile)
        for query in range(len(queries)):
            for row in range(start, min(start + tile, len(vectors))):
                if is_eligible(eligible, row):
                    measure(metric, vectors, row, queries, query, best)


@scanned_until_compiled(2.0)
@kernel
def scan_rows(metric: int, vectors: Array, rows: Array, queries: Array, best: Collector) -> None:
    """Offer the listed rows, which are valid and distinct, to every query."""
    tile = 1 + _TILE_BYTES // vectors.strides[0]
    for start in range(0, len(rows), tile):
        first = start + _ROWS_AHEAD * (start > 0)
        for at in range(first, min(start + tile + _ROWS_AHEAD, len(rows)) if best.guard else 0):
            request_rows(best, vectors, rows[at], 1)
        for query in range(len(queries)):
            for at in range(start, min(start + tile, len(rows))):
                if query == 0 and at + 2 < len(rows):
                    fetch_row(vectors, rows[at + 2])
                measure(metric, vectors, rows[at], queries, query, best)
