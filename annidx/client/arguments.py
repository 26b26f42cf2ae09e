"""A caller's arguments in the forms that a message can hold.

Whatever is wrong with one stays wrong in the same way, so that the index can say what it is.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from annidx.api.packed_column import MAX_SPARSE_DIM
from annidx.api.sending import (
    as_numbers,
    by_field,
    check_ids,
    column_names,
    from_scipy,
    in_field,
    is_scipy,
    is_sliceable,
    read_stream,
    row_labels,
    with_gaps,
)
from annidx.errors import InputError, concerning
from annidx.payloads.conversion import plain
from annidx.payloads.filter_parser import parse_filter
from annidx.protocol.messages import as_array
from annidx.protocol.values import Frame, FrameRow, Json, Matrix, unusable
from annidx.search.options import bounded

_MOST_DEPTH = 4


def as_columns(vectors: Any, fields: Iterable[str], types: Mapping[str, str]) -> Any:
    """The vectors of a write. What an iterator's arrays are depends on the type of its field."""
    named = by_field(vectors, fields)
    has_names, columns = all(column is not vectors for column in named.values()), {}
    for name, column in named.items():
        if isinstance(column, Iterator):
            with in_field(name if has_names else None):
                columns[name] = _read_whole(column, types.get(name))
        else:
            columns[name] = column if (listed := with_gaps(column)) is None else list(listed)
    return as_vectors(columns if has_names else columns.popitem()[1], "vectors")


def _read_whole(given: Iterator[Any], field_type: str | None) -> Any:
    rows = (column := read_stream(given, field_type)).vectors
    if column.present.all() and column.type == "dense":
        return rows
    if column.present.all() and column.type == "sparse" and rows.dim != MAX_SPARSE_DIM:
        return Matrix(rows.dim, *rows.arrays)
    listed = iter(np.asarray(rows) if column.type == "dense" else rows.tolist())
    return [next(listed) if has_vector else None for has_vector in column.present]


def as_vectors(given: Any, argument: str, depth: int = 0) -> Any:
    """One vector or many, of any type, or a dict of those by field."""
    if given is None or (type(given) is np.ndarray and given.dtype.kind in "fiub"):
        return given
    noun = "vectors" if argument == "vectors" else "queries"
    with concerning(argument):
        if is_scipy(given):
            sparse = from_scipy(given)
            return Matrix(sparse.dim, *sparse.arrays)
        if (names := column_names(given)) is not None:
            return Frame(names, as_numbers(given, noun))
        if (names := row_labels(given)) is not None:
            with suppress(InputError):
                if (row := as_numbers(given, noun)).ndim == 1:
                    return FrameRow(names, row)
    if isinstance(given, Decimal | int | float | np.number):
        return float(given) if isinstance(given, Decimal) else given
    if depth > _MOST_DEPTH:
        return unusable(given)
    if isinstance(given, Mapping):
        return _as_mapping(given, argument, depth + 1)
    if is_sliceable(given):  # It may be larger than memory, so a write reads it in parts.
        return given if argument == "vectors" else np.asarray(given)
    rows = given
    if not isinstance(given, list | tuple):
        rows = np.asarray(given).tolist() if _is_of_objects(given) else None
    if rows is None or (len(rows) and not any(row is None or _is_sparse(row) for row in rows)):
        with suppress(InputError):
            return as_numbers(given, noun)
    if isinstance(rows, list | tuple):
        return [as_vectors(row, argument, depth + 1) for row in rows]
    return given if isinstance(given, str | np.ndarray) else unusable(given)


def _as_mapping(given: Mapping[Any, Any], argument: str, depth: int) -> dict[Any, Any]:
    if all(isinstance(value, int | float | np.number) for value in given.values()):
        return {_whole(key): plain(value) for key, value in given.items()}
    return {key: as_vectors(value, argument, depth) for key, value in given.items()}


def _whole(key: Any) -> Any:
    return int(key) if isinstance(key, np.integer) else key


def _is_of_objects(given: Any) -> bool:
    with suppress(ValueError, TypeError, RuntimeError):
        array = np.asarray(given) if hasattr(given, "__array__") else None
        return array is not None and array.dtype == object and array.ndim > 0
    return False


def _is_sparse(row: Any) -> bool:
    return type(row) not in (float, list) and (isinstance(row, Mapping) or is_scipy(row))


def as_listed(given: Any, argument: str, depth: int = 0) -> Any:
    """An id or a text, a collection of them, or a collection of such collections."""
    if isinstance(given, UUID):
        return str(given)
    if isinstance(given, str | bytes | bytearray) or not isinstance(given, Iterable) or depth > 1:
        return given
    given = bounded(argument, given)
    if hasattr(given, "__array__"):
        if np.ma.is_masked(given):
            check_ids(given.ravel(), None, argument)  # It names the row.
        if (array := np.asarray(given)).dtype.kind in "fiub" or not array.ndim:
            return array
        given = list(array) if array.dtype.kind in "mM" else array.tolist()
    values = list(given)
    if not set(map(type, values)) <= {int, str}:
        values = [as_listed(value, argument, depth + 1) for value in values]
    return as_array(values)


def as_filter(where: Any) -> Json | None:
    parsed = parse_filter(where)
    return None if parsed.source is None else Json.of(_as_json(parsed.source))


def _as_json(value: Any) -> Any:
    """For a valid filter."""
    if isinstance(value, Mapping):
        return {plain(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str):
        return list(map(_as_json, value))
    return plain(value)


def size_of(value: Any) -> int:
    """About how many bytes it takes in a message."""
    match value:
        case str():
            return 4 + len(value) * (1 if value.isascii() else 6)
        case list():
            return sum(map(size_of, value))
        case dict():
            is_sparse = not isinstance(next(iter(value), ""), str)
            return 16 * len(value) if is_sparse else sum(map(size_of, value.values()))
        case Frame():
            return size_of(value.values)
        case Matrix():
            return value.indptr.nbytes + value.indices.nbytes + value.data.nbytes
    if is_sliceable(value):
        return 50 + int(np.prod(value.shape)) * value.dtype.itemsize
    return 8
