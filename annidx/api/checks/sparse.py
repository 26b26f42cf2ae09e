"""Sparse vectors and queries as users give them: SciPy's matrices, or dicts of column to value.

SciPy is never imported. Its matrices are known by their methods, and are never changed.
"""

import math
from array import array
from collections.abc import Mapping
from itertools import chain
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any

import numpy as np

from annidx.api.checks.ragged import RaggedReader, first_invalid_value, listed_rows, to_dtype
from annidx.engine.limits import MAX_MAGNITUDE, MAX_NONZEROS, MAX_SPARSE_DIM, MIN_DIRECTED
from annidx.engine.settings import Settings
from annidx.errors import InputError
from annidx.kernels.metrics import COSINE
from annidx.kinds.ragged.rows import OneRow, Ragged, starts_of
from annidx.kinds.sparse.rows import SparseRows
from annidx.storage.arrays import Array

_PLAIN = frozenset({float, int, np.float32, np.float64})
_FORMS = "a SciPy sparse matrix, or a dict of column to value for each vector"


def is_scipy(given: object) -> bool:
    return hasattr(given, "tocsr")


def is_sparse(given: Any) -> bool:
    """Whether it looks like one or more sparse vectors."""
    if is_scipy(given) or isinstance(given, SparseRows | Mapping):
        return True
    return any(is_scipy(row) or isinstance(row, Mapping) for row in (listed_rows(given) or ())[:1])


class SparseVectors(RaggedReader):
    @classmethod
    def queries(cls, given: Any, settings: Settings) -> Ragged | OneRow:
        plain = type(given) is dict and _plain_query(given, settings.dim or MAX_SPARSE_DIM)
        return plain or super().queries(given, settings)

    def _read(self, given: Any, or_one: bool) -> None:
        self._width: int | None = None
        """That of a matrix, which must be the field's."""
        self._is_scipy = is_scipy(given)
        if isinstance(given, SparseRows):
            self._rows, self._width = given, None if given.dim == MAX_SPARSE_DIM else given.dim
        elif self._is_scipy:
            self._rows, self._width = from_scipy(given), given.shape[-1]
            self.is_one = len(self._rows) == 1
        elif isinstance(given, Mapping) and or_one:
            self.is_one = True
            self._rows = self._from_rows([given])
        elif (rows := listed_rows(given)) is not None:
            self._rows = self._from_rows(rows)
        else:
            raise InputError(f"a sparse field takes {_FORMS}, not {type(given).__name__}")
        self.starts, self.dim, self.dtype = self._rows.starts, self._rows.dim, self._rows.dtype

    def check_fit(self, dim: int | None) -> None:
        if not 0 < self.dim <= MAX_SPARSE_DIM:
            raise InputError(
                f"a matrix must have 1 to {MAX_SPARSE_DIM:,} columns, not {self.dim:,}"
            )
        if self._width and dim not in (None, self._width, MAX_SPARSE_DIM):
            raise InputError(
                f"the matrix has {self.dim} columns, but the index has dimension {dim}"
            )

    def _entry_bytes(self, settings: Settings) -> int:
        return 16

    def checked(self, start: int, stop: int, dim: int, dtype: Any, metric: int) -> SparseRows:
        rows = self._rows[start:stop]
        starts, columns, given = rows.arrays

        def fault(position: int, problem: str, remedy: str | None = None) -> InputError:
            return self._fault(start + rows.row_of(position), problem, remedy)

        if len(columns) > MAX_NONZEROS and (count := rows.lengths.max()) > MAX_NONZEROS:
            problem = f"has {count:,} non-zeros, and the limit is {MAX_NONZEROS:,}"
            raise self._fault(start + int(rows.lengths.argmax()), problem)
        if len(columns) and not 0 <= int(columns.min()) <= int(columns.max()) < dim:
            at = int(((columns < 0) | (columns >= np.int64(dim))).argmax())
            raise fault(at, _outside(columns[at], dim))
        columns, order, repeated = _ascending(starts, columns.astype(np.uint32))
        if repeated is not None:
            remedy = "sum_duplicates() adds up such values" if self._is_scipy else None
            raise fault(repeated, f"repeats the column {columns[repeated]}", remedy)
        given = given if order is None else given[order]
        values = to_dtype(given, dtype)
        if invalid := first_invalid_value(given, values):
            raise fault(invalid[0], f"holds {invalid[1]}, in column {columns[invalid[0]]}")
        if np.count_nonzero(values) < len(values):
            kept = values != 0
            starts, columns, values = starts_of(kept)[starts], columns[kept], values[kept]
        checked = SparseRows(dim, starts, columns, values)
        if metric == COSINE and not (is_directed := checked.squares() >= MIN_DIRECTED**2).all():
            row = int(is_directed.argmin())
            raise self._undirected(start + row, "is", rows[row : row + 1].values, dtype)
        return checked

    def _from_rows(self, rows: Any) -> SparseRows:
        pairs = [self._entries_of(number, row) for number, row in enumerate(rows)]
        try:  # Unlike NumPy, `array` takes no text for a number, and no fraction for a column.
            columns = array("q", list(chain.from_iterable(own for own, _ in pairs)))
            values = _floats(list(chain.from_iterable(own for _, own in pairs)))
        except (TypeError, OverflowError, ValueError) as error:
            raise self._bad_entry(pairs) or InputError(f"a value is no float64: {error}") from None
        starts = starts_of([len(own) for own, _ in pairs])
        arrays = np.frombuffer(columns, np.int64), np.frombuffer(values, np.float64)
        return SparseRows(MAX_SPARSE_DIM, starts, *arrays)

    def _entries_of(self, number: int, row: Any) -> tuple[Any, Any]:
        if is_scipy(row):
            if len(own := from_scipy(row)) != 1:
                raise self._fault(number, f"is a matrix of {len(own)} rows")
            return own.columns.tolist(), own.values.tolist()
        if not isinstance(row, Mapping):
            raise self._fault(number, f"is {brief(row)}, but a sparse field takes {_FORMS}")
        return row.keys(), row.values()

    def _bad_entry(self, pairs: list[tuple[Any, Any]]) -> InputError | None:
        for number, (columns, values) in enumerate(pairs):
            for column, value in zip(columns, values, strict=True):
                if not isinstance(column, Integral):
                    return self._fault(number, f"has the column {brief(column)}, which is no int")
                if not 0 <= int(column) < MAX_SPARSE_DIM:
                    return self._fault(number, _outside(column, MAX_SPARSE_DIM))
                try:
                    _floats([value])
                except (TypeError, OverflowError, ValueError):
                    what = "too large" if isinstance(value, Real) else "no real number"
                    problem = f"holds {brief(value)} in column {column}, which is {what}"
                    return self._fault(number, problem)
        return None


def _plain_query(given: dict[Any, Any], dim: int) -> OneRow | None:
    """One that is clearly valid. Checking it in NumPy would take as long as a quick search."""
    if not (len(given) <= MAX_NONZEROS and _PLAIN.issuperset(map(type, given.values()))):
        return None
    try:
        columns = sorted(given)
        values = list(map(given.__getitem__, columns))
        if not (2 * MIN_DIRECTED < math.hypot(*values) < MAX_MAGNITUDE and columns[-1] < dim):
            return None
        own = np.frombuffer(bytes(array("I", columns)), np.uint32)
    except (TypeError, OverflowError):
        return None
    starts = np.frombuffer(bytes(array("q", (0, len(own)))), np.int64)
    return OneRow(SparseRows(dim, starts, own, np.frombuffer(bytes(array("d", values)))))


def _floats(values: list[Any]) -> "array[float]":
    if any(issubclass(own, np.complexfloating) for own in set(map(type, values))):
        raise TypeError("NumPy would drop the imaginary part")
    return array("d", values)


def _outside(column: Any, dim: int) -> str:
    return f"has the column {brief(int(column))}, but columns go from 0 to {dim - 1}"


def from_scipy(matrix: Any) -> SparseRows:
    """Its entries as they are: in any order within a row, and with any repeats."""
    if len(matrix.shape) > 2 or matrix.dtype.kind not in "fiub":
        shape = f"{matrix.dtype} of the shape {matrix.shape}"
        raise InputError(f"a sparse matrix must have rows of real numbers, not {shape}")
    if len(matrix.shape) == 1:
        own = matrix.tocoo()
        return SparseRows(matrix.shape[0], starts_of([len(own.data)]), own.col, own.data)
    if matrix.format == "coo":  # Its own conversion would add up repeats.
        order, lengths = matrix.row.argsort(), np.bincount(matrix.row, minlength=matrix.shape[0])
        return SparseRows(
            matrix.shape[1], starts_of(lengths), matrix.col[order], matrix.data[order]
        )
    own = matrix.tocsr()
    starts = own.indptr.astype(np.int64)
    count = min(len(own.indices), len(own.data))
    if starts[0] or starts[-1] > count or (len(starts) > 2 and (starts[1:] < starts[:-1]).any()):
        raise InputError("the sparse matrix is malformed: its indptr must rise from 0 to its size")
    return SparseRows(matrix.shape[1], starts, own.indices[: starts[-1]], own.data[: starts[-1]])


def _ascending(starts: Array, columns: Array) -> tuple[Array, Array | None, int | None]:
    """The columns sorted within each row, any order that this took, and any repeat's position."""
    keys = columns
    if len(starts) > 2:
        keys = np.arange(len(starts) - 1, dtype=np.int64).repeat(np.diff(starts)) << 32 | columns
    if not np.count_nonzero(keys[1:] <= keys[:-1]):
        return columns, None, None
    order = keys.argsort()
    keys = keys[order]
    repeats = (keys[1:] == keys[:-1]).nonzero()[0]
    return columns[order], order, int(repeats[0]) if len(repeats) else None
