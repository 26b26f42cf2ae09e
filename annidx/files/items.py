"""What a command asks of a file, what it gets, and where its rows wait meanwhile."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annidx.api.packed_column import PackedColumn, starts_of
from annidx.api.vector_field import DEFAULT_FIELD
from annidx.errors import InputError
from annidx.files.layout import Layout
from annidx.files.options import ReadOptions

_VALUES_A_PIECE = 1 << 21


class FieldRequest(NamedTuple):
    """One vector field to read. What is None is worked out from the file."""

    columns: list[str]
    """The names that its column or array may have, the likeliest first."""
    is_required: bool = False
    type: str | None = None
    dim: int | None = None
    metric: str | None = None


@dataclass(frozen=True)
class ReadRequest:
    reading: ReadOptions
    like: Layout | None = None
    """The layout of the index or model that the file must match."""
    dim: int | None = None
    metric: str | None = None
    id_type: type | None = None
    vectors: bool = True
    payloads: bool = False
    """Whether the rows are to be stored."""
    queries: bool = False
    labels: Literal["none", "optional", "required"] = "none"
    label_column: str | None = None
    fields: Mapping[str, FieldRequest] | None = None
    """None reads one dense vector a row. With no entry, it reads any that the file describes."""
    usual_field: str | None = DEFAULT_FIELD
    """The dense field that, without a column of its own, takes the vector that is guessed or that
    the options name. `dim` and `metric` are this one's."""


@dataclass
class FileItems:
    vectors: NDArray[Any]
    ids: Any = None
    """A list, or an array of NumPy's or Arrow's."""
    payloads: Iterable[dict[str, Any] | None] | None = None
    labels: Sequence[Any] | NDArray[Any] | None = None
    metric: str = "l2"
    layout: Layout = field(default_factory=Layout)
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    """The arguments of `annidx.build` that an export has recorded."""
    name: str = ""
    place: Callable[[int], str] = "row {}".format
    """What the user calls one of the `lines`."""
    lines: list[Sequence[int]] = field(default_factory=list)
    """Where a table's rows stand in its file, batch by batch."""
    named: dict[str, PackedColumn] = field(default_factory=dict)
    """The vectors by field. If there are any, they stand in place of `vectors`."""

    @property
    def columns(self) -> Any:
        """The argument `vectors` of a write."""
        return self.named or self.vectors

    @property
    def count(self) -> int:
        return len(next(iter(self.named.values()), self.vectors))

    def queries(self) -> dict[Any, Any]:
        """The rows of each field, or under None the `vectors`. A row that lacks one is refused."""
        for name, column in self.named.items():
            if not column.present.all():
                raise InputError.at_row(column.present.argmin(), f" has no vector in {name!r}")
        return {name: one.vectors for name, one in self.named.items()} or {None: self.vectors}

    def place_of(self, row: int) -> str:
        return self.place(next(islice(chain.from_iterable(self.lines), row, None), row))

    @contextmanager
    def rows_as_lines(self, first_row: int = 0) -> Iterator[None]:
        """Where the library's errors count rows from 0, point into the user's file instead."""
        try:
            yield
        except InputError as error:
            if error.row is None:
                raise
            problem = error.problem(lambda row: self.place_of(first_row + row))
            if self.name:
                problem = f"{self.name}: {problem}"
                is_zero = "zero vector" in problem and not self.named
                if is_zero and not self.vectors[first_row + error.row].any():
                    problem += "; --skip-zero-vectors leaves such rows out"
            raise InputError(problem, argument=error.argument, remedy=error.remedy) from None


class VectorSpool:
    """Gathers batches in a temporary file, in a type that holds them all."""

    def __init__(self, batches: Iterable[NDArray[Any]] = ()) -> None:
        self._start(np.empty((0, 0)))
        for batch in batches:
            self.add(batch)

    def _start(self, no_rows: NDArray[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._no_rows, self.count = no_rows, 0

    @property
    def dim(self) -> int:
        return self._no_rows.shape[1]

    def add(self, batch: NDArray[Any]) -> None:
        if not self.count:
            self._no_rows = batch[:0].copy()
        elif not np.can_cast(batch.dtype, self._no_rows.dtype):
            narrower = self.mapped()
            self._start(batch[:0].copy())
            for piece in np.array_split(narrower, 1 + narrower.size // _VALUES_A_PIECE):
                self._write(piece)
        self._write(batch)

    def _write(self, batch: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(batch, self._no_rows.dtype).data)
        self.count += len(batch)

    def mapped(self) -> NDArray[Any]:
        """All the rows. The file lasts as long as the array."""
        if not (self.dim and self.count):
            return self._no_rows
        self._file.flush()
        return np.memmap(self._file, self._no_rows.dtype, "r", shape=(self.count, self.dim))


class FieldSpool:
    """Gathers the batches of one vector field, and keeps only their lengths in memory."""

    def __init__(self) -> None:
        self._present, self._lengths = [np.empty(0, np.bool_)], list[NDArray[np.int64]]()
        self._spools: list[VectorSpool] = []
        self._no_rows: Any = None

    @property
    def dim(self) -> int | None:
        return None if self._no_rows is None else self._no_rows.shape[1]

    def add(self, column: PackedColumn) -> None:
        self._present.append(column.present)
        if not len(rows := column.vectors):
            return
        arrays = [rows] if column.type == "dense" else rows.arrays[1:]
        if self._no_rows is None:
            self._no_rows, self._spools = rows[:0].copy(), [VectorSpool() for _ in arrays]
        if column.type != "dense":
            self._lengths.append(rows.lengths)
        for spool, array in zip(self._spools, arrays, strict=True):
            spool.add(array if array.ndim == 2 else array[:, None])

    def mapped(self) -> PackedColumn:
        present, like = np.concatenate(self._present), self._no_rows
        if like is None:
            return PackedColumn.empty(len(present))
        arrays = [spool.mapped() for spool in self._spools]
        if not self._lengths:
            return PackedColumn(arrays[0], present)
        shaped = (
            own.reshape(-1, *one.shape[1:])
            for own, one in zip(arrays, like.arrays[1:], strict=True)
        )
        starts = starts_of(np.concatenate(self._lengths))
        return PackedColumn(type(like)(like.dim, starts, *shaped), present)


class PayloadSpool:
    """Gathers payloads in a temporary file, so that only one batch of them is in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batches = 0

    def add(self, batch: list[Any] | dict[str, Any]) -> None:
        """Payloads, or else a column for each key: a list, or an array of Arrow's."""
        pickle.dump(batch, self._file)
        self._batches += 1

    def __iter__(self) -> Iterator[dict[str, Any] | None]:
        self._file.seek(0)
        for _ in range(self._batches):
            batch = pickle.load(self._file)
            if isinstance(batch, dict):
                columns = (c if isinstance(c, list) else c.to_pylist() for c in batch.values())
                batch = map(dict, map(zip, repeat(list(batch)), zip(*columns, strict=True)))
            yield from batch
