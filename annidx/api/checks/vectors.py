"""The shape and type of vectors and queries. Their values are checked as they are used."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from numbers import Number
from reprlib import repr as brief
from typing import Any

import numpy as np

from annidx.api.checks.arguments import check_dim
from annidx.api.coordinates import has_longitude_first
from annidx.engine.rows import PIECE_BYTES
from annidx.engine.settings import Settings
from annidx.engine.validity import to_stored
from annidx.errors import InputError, concerning
from annidx.kernels.metrics import HAMMING, HAVERSINE
from annidx.storage.arrays import Array

_NUMERIC = "fiub"


class Vectors:
    """A 2-D array-like. One that lives in a file is read only a slice at a time."""

    @concerning("vectors")
    def __init__(self, given: Any, *, or_one: bool = False) -> None:
        self._columns = column_names(given)
        self._source = given if is_sliceable(given) else as_numbers(given, "vectors")
        if or_one and len(self._source.shape) == 1 and self._source.shape[0]:
            self._source, self._columns = np.asarray(self._source)[None], row_labels(given)
        self._shape = tuple(self._source.shape)
        if len(self._shape) != 2 and self._shape != (0,):
            raise InputError(
                f"vectors must have a row for each item, not the shape {self._shape}",
                remedy="for one vector, pass [vector]",
            )

    def __len__(self) -> int:
        return self._shape[0]

    @concerning("vectors")
    def settle(self, settings: Settings) -> Settings:
        """The same settings, or new ones if these vectors decide some. Refuses a misfit."""
        dim, dtype = self._shape[1], self._source.dtype
        if _is_reversed(self._columns, settings):
            self._source, self._columns = _swapped(self._source, self._columns)
        _check_fit(dim, self._columns, settings, "each vector")
        if settings.dtype is None:
            narrow = dtype.kind != "b" and dtype.itemsize <= (4 if dtype.kind == "f" else 2)
            settings = replace(settings, dtype=np.dtype(np.float32 if narrow else np.float64))
        if settings.dim is None or (self._columns and not settings.columns):
            settings = replace(settings, dim=dim, columns=self._columns)
        return settings

    def whole(self) -> Array:
        return np.asarray(self._source)

    def piece_end(self, start: int, settings: Settings) -> int:
        return min(len(self), start + 1 + PIECE_BYTES // settings.row_bytes)

    @concerning("vectors")
    def stored(self, start: int, stop: int, settings: Settings) -> Array:
        """These rows in the index's dtype, or an error that names the first invalid one."""
        assert settings.dtype is not None
        rows = np.asarray(self._source[start:stop])
        if settings.metric.code == HAMMING:
            rows = _bytes(rows, start)
        return to_stored(rows, settings.metric, settings.dtype, start)


def with_gaps(given: Any) -> list[Any] | tuple[Any, ...] | Array | None:
    """The rows, if None is among them."""
    if hasattr(given, "__array__") and not (hasattr(given, "columns") or is_sliceable(given)):
        try:
            is_missing = np.asarray(given.isna()) if hasattr(given, "isna") else False
            given = np.asarray(given)  # Such as a column of a data frame.
        except (ValueError, TypeError, RuntimeError):
            return None  # The reader says why.
        if given.dtype != object or given.ndim != 1:
            return None
        given = np.where(is_missing, np.array(None), given)  # A join in pandas leaves NaN.
    elif not isinstance(given, list | tuple):
        return None
    first = next((row for row in given if row is not None), None)
    if isinstance(first, Number | np.generic | str):  # It is one vector, which lacks a value.
        return None
    return given if any(row is None for row in given) else None


def is_sliceable(given: Any) -> bool:
    """Whether it is an array of numbers whose rows can be read without reading it all."""
    return (
        isinstance(getattr(given, "dtype", None), np.dtype)
        and given.dtype.kind in _NUMERIC
        and hasattr(given, "__array__")
        and hasattr(given, "__getitem__")
        and not np.ma.isMaskedArray(given)
    )


def check_queries(given: Any, settings: Settings) -> Array:
    """One query or a batch, as an array of numbers of the index's dimension."""
    try:
        if type(given) is np.ndarray and given.dtype.kind in _NUMERIC:
            queries, columns = given, None
        else:
            queries, columns = as_numbers(given, "queries"), column_names(given)
            if queries.ndim == 1:
                columns = row_labels(given)
            if _is_reversed(columns, settings):
                queries, columns = _swapped(queries, columns)
        if not 1 <= queries.ndim <= 2:
            raise InputError(
                f"q must be one vector or a row for each, not the shape {queries.shape}"
            )
        if columns or queries.shape[-1] != settings.dim:
            _check_fit(queries.shape[-1], columns, settings, "the query")
        return _bytes(queries, 0) if settings.metric.code == HAMMING else queries
    except InputError as error:  # Unlike `concerning`, this costs a valid query nothing.
        error.argument = "q"
        raise


def _is_reversed(columns: list[str] | None, settings: Settings) -> bool:
    return settings.metric.code == HAVERSINE and has_longitude_first(columns)


def _swapped(pairs: Any, columns: Any) -> tuple[Array, list[str]]:
    return np.asarray(pairs)[..., ::-1], columns[::-1]


def column_names(given: object) -> list[str] | None:
    in_arrow = hasattr(type(given), "column_names")  # There, `columns` holds the values.
    columns = getattr(given, "column_names" if in_arrow else "columns", None)
    return [str(name) for name in columns] if np.iterable(columns) else None


def row_labels(given: Any) -> list[str] | None:
    """The column names, if this is one row of a data frame."""
    is_row = hasattr(given, "iloc") and given.index.inferred_type == "string"
    return list(given.index) if is_row else None


def _check_fit(dim: int, columns: list[str] | None, settings: Settings, subject: str) -> None:
    if columns and settings.columns and columns != settings.columns:
        pairs = enumerate(zip_longest(columns, settings.columns))
        at, (name, wanted) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
        raise InputError(
            f"the data frame must have the index's columns, in order: column {at} is "
            f"{name!r}, but the index has {wanted!r} there"
        )
    if dim == 0:
        raise InputError(f"{subject} is empty")
    if settings.dim is None:
        check_dim(dim, settings.metric)
    elif dim != settings.dim:
        owner = "the index" if settings.holds_items else f"the field {settings.name!r}"
        raise InputError(f"{subject} has {dim} values, but {owner} has dimension {settings.dim}")


def as_numbers(given: Any, name: str) -> Array:
    if hasattr(given, "toarray"):
        raise InputError(
            f"{name} must be dense", remedy="convert a sparse matrix with its toarray()"
        )
    if np.ma.isMaskedArray(given):
        given = np.ma.filled(given.astype(float), np.nan) if np.ma.is_masked(given) else given.data
    try:
        array = np.asarray(given)
        if array.dtype == object and array.ndim:  # Such as a column of lists, or nullable columns.
            given = array.tolist()
            array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _bad_row(given, name) or InputError(f"{name} must be numbers: {error}") from error
    if array.dtype.kind in _NUMERIC:
        return array
    if array.dtype.names:
        raise InputError(
            f"{name} must not have named fields",
            remedy="convert the records with numpy.lib.recfunctions.structured_to_unstructured",
        )
    if array.ndim == 0:
        raise InputError(f"{name} must be an array of numbers, not {type(given).__name__}")
    if fault := _bad_row(given if isinstance(given, list | tuple) else array, name):
        raise fault
    try:
        return array.astype(np.float64)  # Decimals, fractions and very large integers.
    except (OverflowError, ValueError) as error:
        raise InputError(f"{name} hold a number that does not fit a float64") from error


def _bad_row(rows: Any, name: str) -> InputError | None:
    """What is wrong with the first row that is ragged or holds something other than numbers."""
    width = None
    for number, row in enumerate(rows if isinstance(rows, list | tuple | np.ndarray) else ()):
        is_listed = np.iterable(row) and not isinstance(row, str | bytes | Mapping)
        values = list(row) if is_listed and not hasattr(row, "tocsr") else [row]
        for value in values:
            unreal = isinstance(value, complex | np.complexfloating | np.timedelta64)
            if unreal or not isinstance(value, Number | np.bool_):
                return InputError.at_row(
                    number, f" of the {name} holds {brief(value)}, which is no real number"
                )
        if width is None:
            width = len(values)
        elif len(values) != width:
            return InputError.at_row(
                number, f" of the {name} has {len(values)} values, but ", 0, f" has {width}"
            )
    return None


def _bytes(rows: Array, first_row: int) -> Array:
    if rows.dtype == np.uint8:
        return rows
    wanted = "hamming takes bits packed in uint8, as numpy.packbits gives them"
    if rows.dtype.kind not in "iu":
        raise InputError(f"{wanted}, not {rows.dtype}")
    outside = np.atleast_2d((rows < 0) | (rows > 255)).any(axis=1)
    if outside.any():
        raise InputError.at_row(
            f"{wanted}, but ", first_row + outside.argmax(), " is not within 0 to 255"
        )
    return rows.astype(np.uint8)
