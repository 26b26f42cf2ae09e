"""The argument `vectors`: a column for each field, with None where an item has no vector."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np

from annidx.api.checks.sparse import SparseVectors, is_sparse
from annidx.api.checks.streams import read_stream
from annidx.api.checks.tokens import TokenVectors, is_multi
from annidx.api.checks.vector_fields import check_count, check_name, in_field
from annidx.api.checks.vectors import Vectors, check_queries, with_gaps
from annidx.api.packed_column import PackedColumn, SparseRows
from annidx.api.vector_field import VectorField
from annidx.engine.field_types import DENSE, find_type
from annidx.engine.settings import DEFAULT_FIELD, Settings
from annidx.errors import InputError
from annidx.payloads.frames import FrameRows

_LOOKED_AT = 16


class Reader(Protocol):
    """Vectors of one type, as a user gives them."""

    def __len__(self) -> int: ...

    def settle(self, settings: Settings) -> Settings:
        """The same settings, or new ones if these vectors decide some. Refuses a misfit."""

    def piece_end(self, start: int, settings: Settings) -> int:
        """Where to stop reading, so that a piece is of about `PIECE_BYTES`."""

    def stored(self, start: int, stop: int, settings: Settings) -> Any:
        """These rows as they are stored, or an error that names the first invalid one."""

    def whole(self) -> Any:
        """All the rows, which may not be valid for every field."""


READERS: dict[str, Callable[..., Reader]] = {
    "dense": Vectors,
    "sparse": SparseVectors,
    "multi": TokenVectors,
}


def looks_like(given: object) -> str:
    """The type of a field that has these vectors, and that the caller has not described."""
    if hasattr(given, "to_pylist"):  # Arrow would convert it all.
        given = cast(Any, given)[:_LOOKED_AT]
    return "sparse" if is_sparse(given) else "multi" if is_multi(given) else DENSE.name


def read_queries(given: object, settings: Settings) -> Any:
    """One query or a batch, with an `ndim` of 1 or 2 as for dense ones."""
    if settings.field_type is DENSE:
        if settings.dim is None and settings.name == DEFAULT_FIELD:
            given = _as_dense(given, settings)
        return check_queries(given, settings)
    reader = SparseVectors if settings.field_type.name == "sparse" else TokenVectors
    return reader.queries(given, settings)


def _as_dense(given: object, settings: Settings) -> object:
    """An index without vectors may yet become of any type, and any query finds as little in it."""
    seen = find_type(looks_like(given))
    if seen is DENSE or settings.metric.name not in find_type("sparse").metrics:
        return given
    queries = read_queries(given, replace(settings, field_type=seen))
    return np.ones(1 if queries.ndim == 1 else (len(queries), 1))


class Column:
    """One field's vectors for some items. Its errors number the rows as the caller does."""

    def __init__(self, given: Any, field_type: str | None, name: str | None, or_one: bool) -> None:
        """`name` is for errors, and None if the caller named no field."""
        self._name, self.rows = name, None
        """Which items have a vector, or None if all do."""
        present = None
        if isinstance(given, Iterator):
            with in_field(name):
                given = read_stream(given, field_type)
        if isinstance(given, PackedColumn):
            present, given = given.present, given.vectors if len(given.vectors) else []
        elif (listed := with_gaps(given)) is not None:
            present = np.array([row is not None for row in listed])
            given = [row for row in listed if row is not None]
        if present is not None and not present.all():
            self.rows = np.flatnonzero(present)
        self.type = field_type or looks_like(given)
        with self._explained():
            if name and self.type == DENSE.name and (seen := looks_like(given)) != self.type:
                remedy = f'a field for them is a VectorField("{seen}")'
                raise InputError(
                    f"which is dense, the vectors are {seen}", argument="vectors", remedy=remedy
                )
            self._reader = READERS[self.type](given, or_one=or_one and present is None)
        self.items = len(self._reader if present is None else present)

    def __len__(self) -> int:
        """The number of vectors."""
        return len(self._reader)

    def settle(self, settings: Settings) -> Settings:
        with self._explained():
            return self._reader.settle(settings) if len(self) else settings

    def piece_end(self, start: int, settings: Settings) -> int:
        return self._reader.piece_end(start, settings)

    def stored(self, start: int, stop: int, settings: Settings) -> Any:
        with self._explained():
            return self._reader.stored(start, stop, settings)

    def packed(self) -> PackedColumn:
        if not len(self):
            return PackedColumn.empty(self.items)
        present = np.zeros(self.items, np.bool_)
        present[slice(None) if self.rows is None else self.rows] = True
        with self._explained():
            return PackedColumn(self._reader.whole(), present)

    def _explained(self) -> AbstractContextManager[None]:
        return in_field(self._name, None if self.rows is None else self.rows.__getitem__)


def by_field(vectors: Any, known: Iterable[str] = ()) -> dict[str, Any]:
    """Anything but a dict is the field "vector", or else the only one that is `known`."""
    if not _names_fields(vectors):
        names = list(known)
        return {names[0] if len(names) == 1 else DEFAULT_FIELD: vectors}
    check_count(len(vectors), "vectors")
    return {check_name(name, "vectors"): column for name, column in vectors.items()}


def read_columns(
    vectors: Any, named: Mapping[str, Any], types: Mapping[str, str], *, or_one: bool
) -> dict[str, Column]:
    """For what `by_field` has made of `vectors`. In a dict, None leaves a column out."""
    has_names = _names_fields(vectors)
    columns = {
        name: Column(given, types.get(name), name if has_names else None, or_one)
        for name, given in named.items()
        if given is not None or not has_names
    }
    first = next(iter(columns), "")
    for name, column in columns.items():
        if column.items != columns[first].items:
            raise InputError(
                f"the field {name!r} has {column.items} rows, "
                f"but {first!r} has {columns[first].items}",
                argument="vectors",
                remedy="put None where an item has no vector",
            )
    return columns


def pack(given: Any, field: VectorField | None = None) -> PackedColumn:
    """One column. Given its field, sparse rows take that field's dimension and dtype."""
    packed = Column(given, field.type if field else None, None, or_one=False).packed()
    if field and field.dim and field.dtype and isinstance(rows := packed.vectors, SparseRows):
        rows = SparseRows(field.dim, rows.starts, rows.columns, rows.values.astype(field.dtype))
        return PackedColumn(rows, packed.present)
    return packed


def pack_all(vectors: Any, declared: Mapping[str, VectorField]) -> dict[str, PackedColumn]:
    """The columns of a build."""
    types = {name: field.type for name, field in declared.items()}
    columns = read_columns(vectors, by_field(vectors), types, or_one=False)
    return {name: column.packed() for name, column in columns.items()}


def count_items(columns: Mapping[str, Column], ids: object, payloads: object) -> int:
    """Without any column, the ids or the payloads must tell."""
    for column in columns.values():
        return column.items
    if hasattr(payloads, "columns"):
        payloads = FrameRows(payloads)
    for given in ids, payloads:
        if isinstance(given, Sized) and getattr(given, "ndim", None) != 0:
            return len(given)
    problem = "vectors has no column, so ids or payloads must be a list that says how many items"
    raise InputError(f"{problem} there are", argument="vectors")


def _names_fields(vectors: object) -> bool:
    """A dict whose keys are numbers is one sparse vector, and SciPy has a matrix that is a dict."""
    if not isinstance(vectors, Mapping) or hasattr(vectors, "toarray"):
        return False
    return not isinstance(next(iter(vectors), ""), int | np.integer)
