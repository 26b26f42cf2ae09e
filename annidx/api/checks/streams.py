"""Vectors that come from an iterator. They wait in a spool, so that they need not all be held."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from annidx.errors import InputError
from annidx.kernels.scratch import Spool
from annidx.storage.arrays import Array

_BYTES_PER_BATCH = 1 << 20  # Single rows are gathered up to this.


class SpooledRows:
    """An array-like of all that the iterator yields: vectors, or 2-D batches of them."""

    def __init__(self, given: Iterator[Any], as_numbers: Callable[[Any], Array]) -> None:
        self._spool, self._starts = Spool(), [0]
        self._batches: list[tuple[int, np.dtype[Any]]] = []
        self._dim: int | None = None
        held: list[Array] = []
        count = size = 0
        for piece in given:
            held.append(rows := self._checked(piece, as_numbers, count))
            count, size = count + len(rows), size + rows.nbytes
            if size >= _BYTES_PER_BATCH:
                self._store(held)
                size = 0
        self._store(held)
        self.shape: tuple[int, ...] = (0,) if self._dim is None else (count, self._dim)
        self.dtype = np.result_type(*{dtype for _, dtype in self._batches} or [np.float32])

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        found, at = np.empty((stop - start, *self.shape[1:]), self.dtype), start
        while at < stop:
            number = bisect_right(self._starts, at) - 1
            (offset, dtype), (first, end) = self._batches[number], self._starts[number:][:2]
            count, size = min(end, stop) - at, self.shape[1] * dtype.itemsize
            content = self._spool.read(offset + (at - first) * size, count * size)
            found[at - start :][:count] = np.frombuffer(content, dtype).reshape(count, -1)
            at += count
        return found

    def __array__(self, *_: object, **__: object) -> Array:
        return self[:]

    def _checked(self, piece: Any, as_numbers: Callable[[Any], Array], first: int) -> Array:
        """A copy, since a generator may fill one buffer again and again."""
        try:
            rows = np.array(as_numbers(piece if np.ndim(piece) > 1 else [piece]))
        except InputError as error:
            raise error.renumbered(lambda row: first + row) from None
        except ValueError:  # NumPy cannot count the axes of ragged lists.
            raise InputError.at_row("the batch that starts at ", first, " is ragged") from None
        if rows.ndim != 2 or not rows.shape[1]:
            wanted = "an iterator must yield vectors or 2-D batches of them, but at "
            raise InputError.at_row(wanted, first, f" it gave the shape {np.shape(piece)}")
        if self._dim not in (None, rows.shape[1]):
            problem = f" of the vectors has {rows.shape[1]} values, but "
            raise InputError.at_row(first, problem, 0, f" has {self._dim}")
        self._dim = rows.shape[1]
        return rows

    def _store(self, held: list[Array]) -> None:
        if count := sum(map(len, held)):
            rows = np.ascontiguousarray(np.concatenate(held) if len(held) > 1 else held[0])
            self._batches.append((self._spool.append(rows), rows.dtype))
            self._starts.append(self._starts[-1] + count)
        held.clear()
