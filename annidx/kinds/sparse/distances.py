"""True distances between sparse rows, in float64, and the scan that offers them.

A distance follows from one pass over the stored row, which finds each of its columns in a table of
the query's. So its cost does not depend on the query's length. Only rows so near the query that
subtracting would lose digits are measured a second time, by their differences.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import simd
from annidx.kernels.checksums import ROWS
from annidx.kernels.collector import DAMAGED, Collector, check_part, offer, spend
from annidx.kernels.distances import SAME_DIRECTION
from annidx.kernels.metrics import COSINE, IP
from annidx.kinds.ragged.numpy_scan import scanned_until_compiled
from annidx.kinds.sparse.rows import SparseRows

Csr: TypeAlias = tuple[Array, Array, Array]
"""The `arrays` of some `SparseRows`."""

_NEAR = 2.0**-7  # A squared gap under this share of the squared norms is measured again.
_SLOTS_PER_COLUMN, _SHARED = 16, -1


class Query(NamedTuple):
    number: int
    columns: Array
    values: Array
    squares: float
    table: Array
    """By a column's hash: the only position that may hold it, or _SHARED if several may."""


@helper
def longest_row(rows: Csr) -> int:
    starts, longest = rows[0], 0
    for row in range(len(starts) - 1):
        longest = max(longest, starts[row + 1] - starts[row])
    return longest


@helper
def table_size(length: int) -> int:
    size = 64
    while size < _SLOTS_PER_COLUMN * length:
        size *= 2
    return size


@helper
def _slot(table: Array, column: int) -> int:
    return np.uint64(np.int64(column) * 0x4F1BBCDD >> 19 & len(table) - 1)  # type: ignore[return-value]


@routine
def query_at(queries: Csr, number: int, room: Array) -> Query:
    """One of a batch, with its table in `room`. It owns nothing, so use it in a helper."""
    start, stop = queries[0][number], queries[0][number + 1]
    columns, values = queries[1][start:stop], queries[2][start:stop]
    table, squares = room[: table_size(stop - start)], 0.0
    for slot in range(len(table)):
        table[slot] = 0
    for at in range(stop - start):
        slot = _slot(table, columns[at])
        is_taken = table[slot] != 0 or (at > 0 and slot == _slot(table, columns[0]))
        table[slot] = _SHARED if is_taken else at
        squares += values[at] * values[at]
    return Query(number, columns, values, squares, table)


@helper
def last_at_most(ascending: Array, value: int) -> int:
    """The position of the last element that does not exceed the value, or else 0."""
    at, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        at += half * (ascending[at + half] <= value)
        size -= half
    return at


@routine
def _squared_gap(
    columns: Array, values: Array, factor: float, own_columns: Array, own_values: Array
) -> float:
    """‖factor·row − query‖², by merging the two."""
    i, j, total = 0, 0, 0.0
    while i < len(columns) or j < len(own_columns):
        in_row = j == len(own_columns) or (i < len(columns) and columns[i] <= own_columns[j])
        in_query = i == len(columns) or (j < len(own_columns) and own_columns[j] <= columns[i])
        gap = 0.0
        if in_row:
            gap, i = np.float64(values[i]) * factor, i + 1
        if in_query:
            gap, j = gap - own_values[j], j + 1
        total += gap * gap
    return total


@helper
def _from_differences(
    metric: int, columns: Array, values: Array, squares: float, query: Query
) -> float:
    factor = 1.0 / math.sqrt(squares) if metric == COSINE else 1.0
    total = _squared_gap(columns, values, factor, query.columns, query.values)
    if metric == COSINE:
        return 0.0 if total < SAME_DIRECTION * SAME_DIRECTION else 0.5 * total
    return math.sqrt(total)


@helper
def _distance(metric: int, columns: Array, values: Array, query: Query) -> float:
    product = squares = 0.0
    for j in range(len(columns)):
        value = np.float64(values[j])
        squares += value * value
        if len(query.columns):
            at = np.int64(query.table[_slot(query.table, columns[j])])
            place = np.uint64(last_at_most(query.columns, columns[j]) if at == _SHARED else at)
            # Multiplying is quicker than a branch that goes either way.
            product += value * query.values[place] * np.int64(query.columns[place] == columns[j])
    if metric == IP:
        return 0.0 - product
    if metric == COSINE:
        gap = 1.0 - product / math.sqrt(squares)
        if gap >= _NEAR:
            return min(gap, 2.0)
    else:
        gap = squares + query.squares - 2.0 * product
        if gap >= _NEAR * (squares + query.squares):
            return math.sqrt(gap)
    return _from_differences(metric, columns, values, squares, query)


@helper
def fetch(vectors: Csr, row: int) -> None:
    """Start fetching a row that is about to be measured. Its start may be unchecked."""
    start = vectors[0][row]
    for j in range(0, min(vectors[0][row + 1] - start + 15, 256), 16):
        simd.prefetch(vectors[1], start + j)
        simd.prefetch(vectors[2], start + j)


@routine
def measure(metric: int, vectors: Csr, row: int, query: Query, best: Collector) -> None:
    """Offer one eligible row at its true distance."""
    starts, columns, values = vectors
    check_part(best, query.number, ROWS, starts, row, 2)
    if best.tally[query.number, DAMAGED]:
        return
    start, stop = starts[row], starts[row + 1]
    check_part(best, query.number, ROWS, columns, start, stop - start)
    check_part(best, query.number, ROWS, values, start, stop - start)
    offer(
        best, query.number, _distance(metric, columns[start:stop], values[start:stop], query), row
    )
    spend(best, query.number, 1, (stop - start) * (4 + values.itemsize))


def distances_in_numpy(metric: int, rows: SparseRows, one: SparseRows) -> Array:
    """From each row to one prepared query, to the same bits as the kernels."""
    places = one.columns.searchsorted(rows.columns)
    is_shared = np.append(one.columns, -1)[places] == rows.columns
    products = rows.sums(rows.values * np.append(one.values, 0.0)[places] * is_shared)
    if metric == IP:
        return 0.0 - products
    squares, query = rows.squares(), Query(0, one.columns, one.values, one.squares()[0], places)
    if metric == COSINE:
        gaps = np.fmin(1.0 - products / np.sqrt(squares), 2.0)
        is_near = gaps < _NEAR
    else:
        gaps = squares + query.squares - 2.0 * products
        is_near, gaps = gaps < _NEAR * (squares + query.squares), np.sqrt(gaps)
    for row in np.flatnonzero(is_near):
        own = rows[row : row + 1]
        gaps[row] = _from_differences(metric, own.columns, own.values, squares[row], query)
    return gaps


def seconds_in_numpy(values: Array, queries: tuple[Array, ...]) -> float:
    return 4e-8 * values.size * (len(queries[0]) - 1)


@helper
def _scan_for(
    metric: int, vectors: Csr, rows: Array, queries: Csr, number: int, room: Array, best: Collector
) -> None:
    query = query_at(queries, number, room)
    for at in range(len(rows)):
        if at + 8 < len(rows):
            simd.prefetch(vectors[0], rows[at + 8])
            fetch(vectors, rows[at + 4])
        measure(metric, vectors, rows[at], query, best)


@scanned_until_compiled(SparseRows, distances_in_numpy, seconds_in_numpy, 2.0)
@kernel
def scan(metric: int, vectors: Csr, rows: Array, queries: Csr, best: Collector) -> None:
    """Offer the listed rows to every query."""
    room = np.empty(table_size(longest_row(queries)), np.int32)
    for number in range(len(queries[0]) - 1):
        _scan_for(metric, vectors, rows, queries, number, room, best)
