"""A column that comes from an iterator. It waits in spools, so that it need not all be held.

An iterator yields vectors, None for an item without one, or batches of those. A 2-D array is a
batch of dense vectors, unless the field is known to hold tokens.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby, islice
from reprlib import repr as brief
from typing import Any

import numpy as np

from annidx.api.checks.sparse import SparseVectors, is_scipy, is_sparse
from annidx.api.checks.tokens import TokenVectors, is_multi
from annidx.api.checks.vectors import as_numbers, column_names, with_gaps
from annidx.api.packed_column import MAX_SPARSE_DIM, PackedColumn, SparseRows, TokenRows, starts_of
from annidx.errors import InputError, concerning
from annidx.kernels.scratch import Spool, scratch_array
from annidx.storage.arrays import Array

_BYTES_PER_BATCH = 1 << 20  # Single rows are gathered up to this.
_DICTS_PER_BATCH = 256


@concerning("vectors")
def read_stream(given: Iterator[Any], field_type: str | None) -> PackedColumn:
    """Without a `field_type`, the first vectors tell it."""
    present, stream = bytearray(), None
    for piece in _with_dicts_batched(given):
        first, mask = len(present), None
        if (listed := [None] if piece is None else with_gaps(piece)) is not None:
            mask = bytes(row is not None for row in listed)
            piece = [row for row in listed if row is not None]
            present += mask
            if not piece:
                continue
        if stream is None:
            seen = "sparse" if is_sparse(piece) else "multi" if is_multi(piece) else "dense"
            stream = _STREAMS[field_type or seen]()
        try:
            count = stream.add(piece, or_one=mask is None)
        except InputError as error:
            raise error.renumbered(partial(_item_of, first, mask)) from None
        if mask is None:
            present += b"\1" * count
    if stream is None:
        return PackedColumn.empty(len(present))
    return PackedColumn(stream.rows(), np.frombuffer(present, np.bool_))


def _item_of(first: int, mask: bytes | None, row: int) -> int:
    return first + (row if mask is None else [at for at, has in enumerate(mask) if has][row])


def _with_dicts_batched(given: Iterator[Any]) -> Iterator[Any]:
    """Checking one sparse vector takes as long as checking dozens."""
    for are_dicts, run in groupby(
        given, lambda one: isinstance(one, Mapping) and not is_scipy(one)
    ):
        if not are_dicts:
            yield from run
            continue
        while batch := list(map(dict, islice(run, _DICTS_PER_BATCH))):
            yield batch


class SpooledRows:
    """An array-like of the rows that are appended, in a dtype that holds them all."""

    columns: list[str] | None = None
    """Their names, as a data frame has them."""

    def __init__(self) -> None:
        self._spool, self._starts = Spool(), [0]
        self._batches: list[tuple[int, np.dtype[Any]]] = []
        self._held, self._held_bytes, self._dtypes = list[Array](), 0, set[np.dtype[Any]]()
        self.shape: tuple[int, ...] = (0,)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*self._dtypes or [np.float32])

    def append(self, rows: Array) -> None:
        self._held.append(np.array(rows))  # A generator may fill one buffer again and again.
        self._dtypes.add(rows.dtype)
        self._held_bytes += rows.nbytes
        self.shape = (len(self) + len(rows), *rows.shape[1:])
        if self._held_bytes >= _BYTES_PER_BATCH:
            self._store()

    def whole(self) -> Array:
        """A true array, which is a map of a file if it is large."""
        found, step = scratch_array(self.shape, self.dtype), 1 + _BYTES_PER_BATCH // self._width
        for start in range(0, len(self), step):
            found[start : start + step] = self[start : start + step]
        self._spool.close()
        return found

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        self._store()
        start, stop, _ = rows.indices(len(self))
        found, at = np.empty((stop - start, *self.shape[1:]), self.dtype), start
        while at < stop:
            number = bisect_right(self._starts, at) - 1
            (offset, dtype), (first, end) = self._batches[number], self._starts[number : number + 2]
            count, size = min(end, stop) - at, self._width * dtype.itemsize
            content = self._spool.read(offset + (at - first) * size, count * size)
            found[at - start :][:count].reshape(-1)[:] = np.frombuffer(content, dtype)
            at += count
        return found

    def __array__(self, *_: object, **__: object) -> Array:
        return self[:]

    @property
    def _width(self) -> int:
        return math.prod(self.shape[1:])

    def _store(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if count := sum(map(len, held)):
            rows = np.ascontiguousarray(np.concatenate(held) if len(held) > 1 else held[0])
            self._batches.append((self._spool.append(rows), rows.dtype))
            self._starts.append(self._starts[-1] + count)


class _DenseStream:
    def __init__(self) -> None:
        self._rows = SpooledRows()

    def add(self, piece: Any, *, or_one: bool) -> int:
        """Returns how many vectors it has. An error counts its rows from 0."""
        known = self._rows.columns
        if (columns := column_names(piece)) and columns != (known or columns):
            problem = f" has the columns {brief(columns)}, but the first has {brief(known)}"
            raise InputError.at_row("the data frame that starts at ", 0, problem)
        self._rows.columns = known or columns
        try:
            is_one = or_one and np.ndim(piece) < 2
        except ValueError:  # NumPy cannot count the axes of ragged lists.
            raise InputError.at_row("the batch that starts at ", 0, " is ragged") from None
        rows = as_numbers([piece] if is_one else piece, "vectors")
        if rows.ndim != 2 or not rows.shape[1]:
            wanted = "an iterator must yield vectors or 2-D batches of them, but at "
            raise InputError.at_row(wanted, 0, f" it gave the shape {np.shape(piece)}")
        if self._rows.shape[1:] not in ((), rows.shape[1:]):
            problem = f" has {rows.shape[1]} values, but the first has {self._rows.shape[1]}"
            raise InputError.at_row(0, f" of the vectors{problem}")
        self._rows.append(rows)
        return len(rows)

    def rows(self) -> SpooledRows:
        return self._rows


class _SparseStream:
    def __init__(self) -> None:
        self._lengths, self._columns, self._values = SpooledRows(), SpooledRows(), SpooledRows()
        self._dims: set[int] = set()

    def add(self, piece: Any, *, or_one: bool) -> int:
        rows: Any = SparseVectors(piece, or_one=or_one).whole()
        if rows.dim != MAX_SPARSE_DIM and (others := self._dims - {rows.dim, MAX_SPARSE_DIM}):
            problem = f" has {rows.dim} columns, but the first has {others.pop()}"
            raise InputError.at_row("the matrix that starts at ", 0, problem)
        self._dims.add(rows.dim)
        self._lengths.append(rows.lengths)
        self._columns.append(rows.columns)
        self._values.append(rows.values)
        return len(rows)

    def rows(self) -> SparseRows:
        starts = starts_of(self._lengths[:])
        return SparseRows(max(self._dims), starts, self._columns.whole(), self._values.whole())


class _TokenStream:
    def __init__(self) -> None:
        self._lengths, self._tokens = SpooledRows(), SpooledRows()

    def add(self, piece: Any, *, or_one: bool) -> int:
        if isinstance(piece, list | tuple) and not piece:  # It must not pass for a batch of none.
            raise InputError.at_row(0, " has no tokens", remedy="give None for such an item")
        if count := len(reader := TokenVectors(piece, or_one=or_one)):
            reader.check_fit(self._tokens.shape[1] if len(self._tokens) else None)
            rows = reader.whole()
            self._lengths.append(rows.lengths)
            self._tokens.append(rows.values)
        return count

    def rows(self) -> Any:
        if not len(self._tokens):
            return []
        return TokenRows(self._tokens.shape[1], starts_of(self._lengths[:]), self._tokens.whole())


_STREAMS: dict[str, type[_DenseStream | _SparseStream | _TokenStream]] = {
    "dense": _DenseStream,
    "sparse": _SparseStream,
    "multi": _TokenStream,
}
