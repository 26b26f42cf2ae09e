"""The inverted index of a segment: for each column, the rows that hold it, with 8-bit codes.

A value, divided by its row's norm under cosine, is within half a step of `low + code · step`, where
each column has its own low and step. A *rare* column lists its rows. A *frequent* one has a code
for every row, which SIMD reads far faster than a list of a sixteenth as many.

| Array | Holds |
|---|---|
| `columns` | Those that some row holds, ascending. |
| `grids` | The low and the step of each. |
| `starts` | Where the postings of each begin. A frequent column has none. |
| `postings` | The row in the upper 24 bits, and the code in the lower 8; by column, then by row. |
| `frequent` | The frequent columns, ascending. |
| `codes` | A line for each of those, padded to whole blocks of rows. |
| `extremes` | For each of those, the largest code of each block, and then the smallest. |
| `offsets` | Under l2, at least −‖row‖² / 2 for each row, in units of `offset_unit`. |
| `offset_peaks` | The largest of each block. |
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import COSINE, L2
from annidx.kinds.ragged.rows import runs_of, starts_of
from annidx.kinds.sparse.rows import SparseRows

BLOCK, MOST_ROWS = 64, 1 << 24
AT_ONCE = 16
"""The arrays by block are padded to a multiple of this, and so many zeros end the postings."""
_FREQUENT_FROM = 1 / 16
_ENTRIES_AT_ONCE = 1 << 18


class Postings(NamedTuple):
    columns: Array
    grids: Array
    starts: Array
    postings: Array
    frequent: Array
    codes: Array
    extremes: Array
    offsets: Array
    offset_peaks: Array
    offset_unit: Array


def _by_column(rows: SparseRows) -> tuple[Array, Array, Array]:
    """The entries' positions by column and row, the distinct columns, and where each begins."""
    keys = rows.columns.astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    order, columns = keys.view(np.uint32).reshape(-1, 2).T
    is_first = np.ones(len(keys) + 1, np.bool_)
    np.not_equal(columns[1:], columns[:-1], out=is_first[1:-1])
    starts = np.flatnonzero(is_first)
    return order.copy(), columns[starts[:-1]], starts


def _coded(values: Array, starts: Array, is_frequent: Array) -> tuple[Array, Array]:
    """The grids of some columns, and their values' codes. A frequent column's grid spans zero."""
    lows, highs = (ends.reduceat(values, starts[:-1]) for ends in (np.minimum, np.maximum))
    np.minimum(lows, 0.0, out=lows, where=is_frequent)
    np.maximum(highs, 0.0, out=highs, where=is_frequent)
    grids = np.column_stack([lows, (highs - lows) / 255])
    return grids, _codes(values, grids.repeat(np.diff(starts), axis=0))


def _codes(values: Array | float, grids: Array) -> Array:
    lows, steps = grids.T
    return np.rint((values - lows) / np.where(steps, steps, 1.0)).clip(0, 255).astype(np.uint8)


def _by_block(lines: Array, reduce: np.ufunc) -> Array:
    blocks = lines.shape[-1] // BLOCK
    reduced = reduce.reduce(lines.reshape(len(lines), blocks, BLOCK), axis=2)
    return np.pad(reduced, [(0, 0), (0, -blocks % AT_ONCE)])


def _offsets(squares: Array) -> tuple[Array, Array, Array]:
    unit = 0.5 * squares.max(initial=0.0, keepdims=True)
    shares = squares * (-0.5 * (1 - 2.0**-20)) / (unit if unit[0] else 1.0)
    shares[shares > -1e-15] = 0.0  # In float32, a multiple of these could round either way.
    offsets = np.pad(shares.astype(np.float32), (0, -len(squares) % BLOCK), constant_values=-1)
    return offsets, _by_block(offsets[None], np.maximum)[0], unit


def build_postings(rows: SparseRows, metric: int) -> Postings:
    squares = np.concatenate(
        [rows[run].squares() for run in runs_of(rows.starts, _ENTRIES_AT_ONCE)]
    )
    factors = 1.0 / np.sqrt(squares) if metric == COSINE else np.ones(len(rows))
    order, columns, firsts = _by_column(rows)
    owners, counts = np.arange(len(rows), dtype=np.uint32).repeat(rows.lengths), np.diff(firsts)
    is_frequent = counts >= max(_FREQUENT_FROM * len(rows), BLOCK)
    starts, lines_before = starts_of(counts * ~is_frequent), starts_of(is_frequent)
    grids, postings = np.empty((len(columns), 2)), np.zeros(starts[-1] + AT_ONCE, np.uint32)
    lines = aligned_empty((int(lines_before[-1]), len(rows) + -len(rows) % BLOCK), np.uint8)
    for run in runs_of(firsts, _ENTRIES_AT_ONCE):
        positions = order[firsts[run.start] : firsts[run.stop]]
        own_rows, own_starts = owners.take(positions), starts_of(counts[run])
        values = rows.values.take(positions) * factors.take(own_rows)
        grids[run], codes = _coded(values, own_starts, is_frequent[run])
        is_listed = ~is_frequent[run].repeat(counts[run])
        postings[starts[run.start] : starts[run.stop]] = (own_rows << 8 | codes)[is_listed]
        for at in np.flatnonzero(is_frequent[run]):
            line, own = lines[lines_before[run.start + at]], slice(*own_starts[at : at + 2])
            line[:] = _codes(0.0, grids[run.start + at])
            line[own_rows[own]] = codes[own]
    extremes = np.stack([_by_block(lines, ends) for ends in (np.maximum, np.minimum)], axis=1)
    offsets = _offsets(squares if metric == L2 else squares[:0])
    return Postings(
        columns, grids, starts, postings, columns[is_frequent], lines, extremes, *offsets
    )
