"""A table's column as the vectors of one field. An empty cell means that its item has none.

A sparse cell is an object or a map from column to value, or else has `indices` and `values`. A
multi-vector is a list of lists. In a text format, either is written as JSON or as Python prints it.
"""

import ast
import re
import sys
from contextlib import suppress
from itertools import chain, filterfalse
from reprlib import repr as brief
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annidx.api.packed_column import MAX_SPARSE_DIM, PackedColumn, SparseRows, TokenRows, starts_of
from annidx.errors import InputError
from annidx.files import lists, sparkml
from annidx.files.cells import as_object, from_json, trimmed
from annidx.files.columns import Column

_PAIR = "indices", "values"
_is_column = re.compile(r"\s*[0-9]{1,10}\s*").fullmatch
_TELLING_CELLS = 64
_LARGEST = sys.float_info.max


def type_of(cells: pa.Array) -> str | None:
    """The type of field that the cells look like, or None if they are all empty."""
    some = filled_cells(cells)[0][:_TELLING_CELLS]
    if not len(some):
        return None
    if sparkml.as_structs(some, lambda: Column(some).values) is not None:
        return "dense"
    values = list(map(_parsed, _values(some)))
    if isinstance(values[0], dict):
        return "sparse"
    # A matrix of one row or one column is a dense vector, as a model's output often wraps it.
    matrices = [cell for cell in values if type(cell) is list and len(cell) > 1]
    is_multi = any(type(cell[0]) is list and len(cell[0]) > 1 for cell in matrices)
    return "multi" if is_multi else "dense"


def read_cells(cells: pa.Array, field_type: str | None, dim: int | None) -> PackedColumn:
    """Without a `dim`, the cells settle it. An unfit cell raises an `InputError` with its row."""
    filled, present = filled_cells(cells)
    if not len(filled):
        return PackedColumn.empty(len(cells))
    try:
        if field_type == "sparse":
            return PackedColumn(_sparse(filled, dim or MAX_SPARSE_DIM), present)
        if field_type == "multi":
            return PackedColumn(_tokens(filled, dim or 0), present)
        return PackedColumn(np.concatenate([*Column(filled).vectors(dim or 0)]), present)
    except InputError as error:
        raise error.renumbered(np.flatnonzero(present).item) from None


def filled_cells(cells: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """The cells that are not empty, and a mask of them."""
    if cells.type in (pa.string(), pa.large_string()):
        cells = trimmed(cells.cast(pa.string()))
    return cells.drop_null(), np.asarray(cells.is_valid())


def _values(cells: pa.Array) -> list[Any]:
    if isinstance(cells.type, pa.JsonType):
        return cells.storage.to_pylist()
    if pa.types.is_map(cells.type):
        return list(map(as_object, cells.to_pylist()))
    return cells.to_pylist()


def _parsed(cell: Any) -> Any:
    if isinstance(cell, str):
        with suppress(ValueError):
            return from_json(cell.encode())
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if '"' not in cell:  # JSON that failed above must not pass here.
                return _from_python(cell)
    return cell


def _from_python(text: str) -> Any:
    tree: Any = ast.parse(text.strip(), mode="eval").body
    if not isinstance(tree, ast.Dict):
        return ast.literal_eval(tree)
    keys: Any = tree.keys
    return as_object(
        zip(map(ast.literal_eval, keys), map(ast.literal_eval, tree.values), strict=True)
    )


def _unfit(row: Any, fault: str) -> InputError:
    return InputError.at_row(row, f": {fault}")


def _sparse(cells: pa.Array, dim: int) -> SparseRows:
    if pa.types.is_map(cells.type) and pa.types.is_integer(cells.type.key_type):
        entries = cells.cast(pa.list_(pa.struct([cells.type.key_field, cells.type.item_field])))
        sizes, (columns, values) = lists.lengths(entries), entries.flatten().flatten()
    elif (pair := _pair_of_lists(cells)) is not None:
        sizes, (columns, values) = lists.lengths(pair[0]), (own.flatten() for own in pair)
        if (wrong := np.flatnonzero(sizes != lists.lengths(pair[1]))).size:
            raise _unfit(wrong[0], "its indices and values differ in number")
    else:
        rows = [_entries(row, _parsed(cell)) for row, cell in enumerate(_values(cells))]
        sizes = np.array([len(own) for own, _ in rows])
        columns = pa.array(chain.from_iterable(own for own, _ in rows), pa.int64())
        values = pa.array(chain.from_iterable(own for _, own in rows), pa.float64())
    starts = starts_of(sizes)
    return SparseRows(
        dim, starts, _numbers(columns, starts).astype(np.int64), _numbers(values, starts)
    )


def _pair_of_lists(cells: pa.Array) -> list[pa.Array] | None:
    if not (pa.types.is_struct(cells.type) and set(_PAIR) <= set(cells.type.names)):
        return None
    pair = [cells.field(name) for name in _PAIR]
    of_columns, of_values = (getattr(own.type, "value_type", pa.null()) for own in pair)
    return pair if pa.types.is_integer(of_columns) and lists.is_number(of_values) else None


def _entries(row: int, cell: Any) -> tuple[list[int], list[float]]:
    if not isinstance(cell, dict):
        raise _unfit(row, f'{brief(cell)} is no sparse vector, such as {{"12": 0.5, "40": 1}}')
    if cell.keys() >= set(_PAIR):
        columns, values = (cell[name] for name in _PAIR)
        if not (type(columns) is type(values) is list and len(columns) == len(values)):
            raise _unfit(row, "its indices and values must be two lists of one length")
    else:  # Arrow gives every object the keys of all the others, with null for their values.
        columns = [key for key, value in cell.items() if value is not None]
        values = [value for _, value in cell.items() if value is not None]
    for column in filterfalse(_is_column, map(str, columns)):
        raise _unfit(row, f"its column {brief(column)} is no whole number from 0 to 2³² − 1")
    with suppress(OverflowError):
        if set(map(type, values)) <= {int, float}:
            return list(map(int, columns)), list(map(float, values))
    at = next(
        at for at, one in enumerate(values) if type(one) not in (int, float) or abs(one) > _LARGEST
    )
    raise _unfit(
        row, f"it holds {brief(values[at])} in column {columns[at]}, which is no valid number"
    )


def _numbers(values: pa.Array, starts: NDArray[np.int64]) -> NDArray[Any]:
    """The values of all the rows, of which each has those from its start on."""
    if values.null_count:
        first = np.asarray(values.is_null()).argmax()
        raise _unfit(starts.searchsorted(first, "right") - 1, "one of its numbers is missing")
    if not lists.is_number(values.type):
        raise _unfit(0, f"its values are {values.type}, which is no type of number")
    return values.to_numpy()


def _tokens(cells: pa.Array, dim: int) -> TokenRows:
    if not (_is_list(cells.type) and _is_list(cells.type.value_type)):
        matrices = [_matrix(row, _parsed(cell)) for row, cell in enumerate(_values(cells))]
        cells = pa.array(matrices, pa.large_list(pa.large_list(pa.float64())))
    starts, tokens = starts_of(lists.lengths(cells)), cells.flatten()
    if (empty := np.flatnonzero(np.diff(starts) == 0)).size:
        raise _unfit(empty[0], "it has no tokens; an item without a vector has an empty cell")
    sizes = lists.lengths(tokens)
    dim = dim or int(np.sort(sizes)[len(sizes) // 2])
    if (wrong := np.flatnonzero((sizes != dim) | (sizes == 0))).size:
        row = starts.searchsorted(wrong[0], "right") - 1
        raise _unfit(row, f"a token has {sizes[wrong[0]]} numbers, and the others have {dim}")
    return TokenRows(dim, starts, _numbers(tokens.flatten(), starts * dim).reshape(-1, dim))


def _is_list(of: pa.DataType) -> bool:
    return pa.types.is_list(of) or pa.types.is_large_list(of) or pa.types.is_fixed_size_list(of)


def _matrix(row: int, cell: Any) -> list[list[float]]:
    if type(cell) is list and all(type(token) is list for token in cell):
        with suppress(OverflowError):
            if set(map(type, chain.from_iterable(cell))) <= {int, float}:
                return [list(map(float, token)) for token in cell]
    raise _unfit(row, f"{brief(cell)} is no list of tokens, such as [[1, 2], [3, 4]]")


def to_cells(column: PackedColumn, field_type: str, dtype: Any) -> pa.Array:
    """The inverse of `read_cells`. Its Arrow type depends only on the last two arguments."""
    rows, absent, number = column.vectors, pa.array(~column.present), pa.from_numpy_dtype(dtype)

    def listed(values: pa.Array, lengths: Any) -> pa.Array:
        each = np.zeros(len(column), np.int64)
        each[column.present] = lengths
        return pa.LargeListArray.from_arrays(starts_of(each), values, mask=absent)

    def flat(values: Any) -> pa.Array:
        return pa.array(np.asarray(values, dtype).ravel(), number)

    if field_type == "dense":
        return listed(flat(rows), rows.shape[1])
    values, lengths = (rows.values, rows.lengths) if len(rows) else ((), 0)
    if field_type == "multi":
        starts = np.arange(len(values) + 1) * rows.shape[1]
        return listed(pa.LargeListArray.from_arrays(starts, flat(values)), lengths)
    columns = pa.array(rows.columns if len(rows) else [], pa.uint32())
    pair = listed(columns, lengths), listed(flat(values), lengths)
    return pa.StructArray.from_arrays(pair, _PAIR, mask=absent)
