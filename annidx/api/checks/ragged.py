"""What the readers of sparse vectors and of tokens share. They read queries too."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from annidx.engine.limits import MAX_MAGNITUDE, MIN_DIRECTED
from annidx.engine.rows import PIECE_BYTES
from annidx.engine.settings import Settings
from annidx.errors import InputError, concerning
from annidx.kernels.metrics import IP
from annidx.kinds.ragged.rows import OneRow, Ragged
from annidx.storage.arrays import Array


class RaggedReader(ABC):
    starts: Array
    dim: int
    dtype: np.dtype
    """Those of the rows as they were given."""
    is_one = False
    """Whether one vector was given, and not a list of them."""

    def __init__(self, given: Any, *, or_one: bool = False, argument: str = "vectors") -> None:
        self._argument = argument
        try:
            self._read(given, or_one)
        except InputError as error:  # Unlike `concerning`, this costs a valid query nothing.
            error.argument = argument
            raise

    @classmethod
    def queries(cls, given: Any, settings: Settings) -> Ragged | OneRow:
        """One valid query or a batch, in float64."""
        reader = cls(given, or_one=True, argument="q")
        if reader.dim != settings.dim and len(reader):
            with concerning("q"):
                reader.check_fit(settings.dim)
        dim = settings.dim or reader.dim
        rows = reader.checked(0, len(reader), dim, np.float64, settings.metric.code)
        return OneRow(rows) if reader.is_one else rows

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def stored_dtype(self) -> np.dtype:
        """That of a field which is not told otherwise."""
        is_narrow = self.dtype.kind != "b" and np.can_cast(self.dtype, np.float32)
        return np.dtype(np.float32 if is_narrow else np.float64)

    @concerning("vectors")
    def settle(self, settings: Settings) -> Settings:
        """The same settings, or new ones if these vectors decide some. Refuses a misfit."""
        self.check_fit(settings.dim)
        if settings.dtype is None:
            settings = replace(settings, dtype=self.stored_dtype)
        return replace(settings, dim=self.dim) if settings.dim is None else settings

    def piece_end(self, start: int, settings: Settings) -> int:
        enough = self.starts[start] + 1 + PIECE_BYTES // self._entry_bytes(settings)
        return min(int(self.starts.searchsorted(enough)), len(self), start + PIECE_BYTES // 16)

    def whole(self) -> Ragged:
        return self.checked(0, len(self), self.dim, self.stored_dtype, IP)

    def stored(self, start: int, stop: int, settings: Settings) -> Ragged:
        """These rows as they are stored, or an error that names an invalid one."""
        assert settings.dim is not None
        return self.checked(start, stop, settings.dim, settings.dtype, settings.metric.code)

    @abstractmethod
    def checked(self, start: int, stop: int, dim: int, dtype: Any, metric: int) -> Ragged:
        """These rows in a dtype, if they are valid in that dimension and under that metric."""

    @abstractmethod
    def check_fit(self, dim: int | None) -> None:
        """Refuse rows that a field of this dimension, or of none yet, cannot take."""

    @abstractmethod
    def _read(self, given: Any, or_one: bool) -> None: ...

    @abstractmethod
    def _entry_bytes(self, settings: Settings) -> int: ...

    def _fault(self, row: int, problem: str, remedy: str | None = None) -> InputError:
        if self._argument != "q":
            return InputError.at_row(row, f" {problem}", argument=self._argument, remedy=remedy)
        if self.is_one:
            return InputError(f"the query {problem}", argument="q", remedy=remedy)
        return InputError.at_row(row, f" of the queries {problem}", argument="q", remedy=remedy)

    def _undirected(self, row: int, subject: str, given: Array, dtype: Any) -> InputError:
        what = "a zero vector"
        if to_dtype(given, dtype).any():
            what = f"a vector shorter than {MIN_DIRECTED:g}"
        elif given.any():
            what += f" once it is rounded to {np.dtype(dtype)}"
        return self._fault(row, f"{subject} {what}, which has no direction under cosine")


def listed_rows(given: Any) -> Sequence[Any] | None:
    """The rows of a list, or of an array of objects such as a column of a data frame."""
    if isinstance(given, list | tuple):
        return given
    if hasattr(given, "to_pylist") and not hasattr(given, "columns"):  # A column of Arrow's.
        given = np.asarray(given)
    if getattr(given, "ndim", None) == 1 and getattr(given.dtype, "kind", None) == "O":
        return list(given)
    return None


def to_dtype(given: Array, dtype: Any) -> Array:
    if given.dtype == dtype or np.can_cast(given.dtype, dtype):
        return given.astype(dtype, "C", copy=False)
    with np.errstate(all="ignore"):
        return given.astype(dtype, "C")


def first_invalid_value(given: Array, converted: Array) -> tuple[int, str] | None:
    """Its position in the flat array, and what it is."""
    if not converted.size or float(abs(converted).max()) <= MAX_MAGNITUDE:
        return None
    at = int((abs(converted.ravel()) <= np.float64(MAX_MAGNITUDE)).argmin())
    if np.isnan(value := given.flat[at]):
        return at, "NaN"
    if np.isinf(value):
        return at, "an infinity"
    if abs(value) > np.float64(MAX_MAGNITUDE):
        return at, f"a value beyond ±{MAX_MAGNITUDE:g}"
    return at, f"a value too large for the index's {converted.dtype}"
