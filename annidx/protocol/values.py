"""What a message can hold beside Python's own values and arrays.

Some stand in for the objects of other libraries. Each has the members by which an index knows such
an object, so a call means the same, and is refused in the same words, as where it was made.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

to_json = json.JSONEncoder(separators=(",", ":")).encode
to_short_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
"""For text that is known to be valid Unicode."""


@dataclass(frozen=True, slots=True)
class Json:
    """A value that JSON can hold as it is, such as a filter. It arrives as that value."""

    text: bytes

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(to_json(value).encode())


@dataclass(frozen=True, slots=True)
class PayloadRuns:
    """Short JSON arrays of so many payloads in all. They arrive as `UnparsedPayloads`."""

    count: int
    runs: list[bytes]


@dataclass(frozen=True, slots=True)
class UnparsedPayloads:
    """Iterating parses a run at a time."""

    count: int
    runs: Iterable[list[Any]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.runs)


class EncodedItems(NamedTuple):
    """It arrives as `Items`."""

    ids: NDArray[Any]
    named_vectors: dict[str, Any]
    payloads: Iterable[bytes]


@dataclass(frozen=True, slots=True)
class Frame:
    """A data frame of numbers."""

    columns: list[str]
    values: NDArray[Any]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Frame":
        return Frame(self.columns, self.values[rows])


class _Labels(list[str]):
    inferred_type = "string"


class FrameRow(Frame):
    """One of its rows, as pandas gives it."""

    iloc = None

    @property
    def index(self) -> _Labels:
        return _Labels(self.columns)


@dataclass(frozen=True, slots=True)
class Matrix:
    """A sparse matrix of SciPy's, in compressed rows."""

    width: int
    indptr: NDArray[Any]
    indices: NDArray[Any]
    data: NDArray[Any]
    format, ndim, toarray = "csr", 2, None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def tocsr(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice) -> "Matrix":
        start, stop, _ = rows.indices(len(self))
        starts = self.indptr[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        return Matrix(self.width, starts - starts[0], self.indices[entries], self.data[entries])


class Unusable:
    """A value that no call takes. It keeps only what an error would say of it."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __repr__(self) -> str:
        return self._spelling


@lru_cache(maxsize=64)
def unusable_type(name: str) -> type[Unusable]:
    return type(name, (Unusable,), {})


def unusable(value: object) -> Unusable:
    return unusable_type(type(value).__name__)(repr(value)[:200])
