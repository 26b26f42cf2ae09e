"""Rows of different lengths, which can be indexed and joined like those of a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self, overload

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.memory import aligned_empty


def starts_of(lengths: Any) -> Array:
    """Where each of some runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def runs_of(starts: Array, size: int) -> Iterator[slice]:
    """Consecutive rows with about so many entries in all, or one row that has more."""
    cuts = starts.searchsorted(np.arange(size, starts[-1], size))
    return (slice(*ends) for ends in pairwise(np.unique([0, *cuts, len(starts) - 1]).tolist()))


def _read_only(array: Array) -> Array:
    """Kernels are compiled anew for arrays that can be written."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


class Ragged(ABC):
    """Row i is the entries from `starts[i]` to `starts[i + 1]` of each further array.

    Making one reads no array, since a stored one may not have been checked yet.
    """

    __slots__ = ("arrays", "dim")
    ndim = 2
    names: ClassVar[tuple[str, ...]]
    """Those under which the `arrays` are stored."""

    def __init__(self, dim: int, *arrays: Array) -> None:
        self.dim, self.arrays = dim, tuple(map(_read_only, arrays))
        """The arrays as kernels take them: int64 starts from 0, and the values last."""

    @property
    def starts(self) -> Array:
        return self.arrays[0]

    @property
    def values(self) -> Array:
        return self.arrays[-1]

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dim

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def size(self) -> int:
        """How many values are stored."""
        return self.values.size

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def __len__(self) -> int:
        return len(self.arrays[0]) - 1

    @overload
    def __getitem__(self, chosen: int) -> "OneRow": ...

    @overload
    def __getitem__(self, chosen: slice | Array) -> Self: ...

    def __getitem__(self, chosen: int | slice | Array) -> "Self | OneRow":
        """One row, or some by a slice, their numbers or a mask."""
        if isinstance(chosen, int):
            return OneRow(self[np.array([chosen])])
        starts, *entries = self.arrays
        if isinstance(chosen, slice):
            rows = range(len(self))[chosen]
            if rows == range(len(self)):
                return self
            if rows.step == 1:
                starts = starts[rows.start : rows.start + len(rows) + 1]
                span = slice(starts[0], starts[-1])
                return type(self)(self.dim, starts - starts[0], *(own[span] for own in entries))
            chosen = np.array(rows, np.int64)
        starts, positions = self.positions(chosen)
        return type(self)(self.dim, starts, *(own.take(positions, 0) for own in entries))

    def positions(self, rows: Array) -> tuple[Array, Array]:
        """The starts that these rows would have alone, and the positions of their entries here."""
        firsts = self.starts[:-1][rows]
        lengths = self.starts[1:][rows] - firsts
        starts = starts_of(lengths)
        return starts, np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])

    def row_of(self, position: int) -> int:
        """The row that holds an entry."""
        return int(self.starts.searchsorted(position, "right")) - 1

    def copy(self) -> Self:
        return self.join([self])

    def with_values(self, values: Array) -> Self:
        return type(self)(self.dim, *self.arrays[:-1], values)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """One or more pieces as a copy that nobody else can change."""
        starts, entries = starts_of(np.concatenate([piece.lengths for piece in pieces])), []
        for parts in zip(*(piece.arrays[1:] for piece in pieces), strict=True):
            joined = aligned_empty((int(starts[-1]), *parts[0].shape[1:]), parts[0].dtype)
            entries.append(np.concatenate(parts, out=joined))
        return cls(pieces[0].dim, starts, *entries)

    def to_arrays(self) -> dict[str, Array]:
        return dict(zip(self.names, self.arrays, strict=True))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], dim: int) -> Self:
        return cls(dim, *(arrays[name] for name in cls.names))

    @abstractmethod
    def tolist(self) -> list[Any]:
        """A copy of each row, in the form that users give."""

    @abstractmethod
    def prepared(self, metric: int) -> Self:
        """Valid rows as queries for kernels: in float64, and of length 1 under cosine."""


class OneRow:
    """A single query, which is to `Ragged` as a vector is to a matrix."""

    __slots__ = ("rows",)
    ndim = 1

    def __init__(self, rows: Ragged) -> None:
        self.rows = rows

    def __getitem__(self, new_axis: None) -> Ragged:
        return self.rows
