"""A Ray Dataset as the input of a build. The driver sees only its schema and blocks' sizes."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
from numpy.typing import NDArray
from ray.data.dataset import MaterializedDataset

import annidx
from annidx.api.checks.columns import pack
from annidx.api.packed_column import PackedColumn
from annidx.api.vector_field import DEFAULT_FIELD
from annidx.errors import InputError
from annidx.files import lists
from annidx.files.column_names import names_a_vector
from annidx.files.coordinates import latitude_first
from annidx.files.field_cells import read_cells, type_of
from annidx.files.times import times_as_text
from annidx.ray.cluster import gather
from annidx.ray.rows import Rows, Shape, Source


class Roles(NamedTuple):
    """What each column becomes."""

    vector: list[str]
    id: str | None
    payload: list[str]
    fields: dict[str, str]
    """The column of each vector field, in place of `vector`."""


def read_dataset(
    dataset: "ray.data.Dataset",
    vector_columns: str | Sequence[str] | Mapping[str, str] | None,
    id_column: str | None,
    payload_columns: str | Sequence[str] | None,
    metric: str | None,
    declared: Mapping[str, "annidx.VectorField"],
) -> Source:
    # Ray deals files out to its tasks by size, even when it is told to preserve their order.
    if id_column is None and not isinstance(dataset, MaterializedDataset):
        raise InputError(
            "Ray promises no order for this dataset's rows, so their numbers cannot be their ids",
            argument="id_column",
            remedy="name a column of ids, or pass dataset.materialize() to number the rows in the "
            "order that it has, which may not be that of the files",
        )
    tables: Sequence[Any] = dataset.to_arrow_refs()
    surveys = gather([_survey.remote(table) for table in tables])
    filled = [(table, *survey) for table, survey in zip(tables, surveys, strict=True) if survey[0]]
    if not filled:
        raise InputError("the dataset has no rows")
    tables, sizes, schemas = zip(*filled, strict=True)

    # A later block may have columns that the first lacks.
    fields = {field.name: field for schema in schemas for field in schema}
    whole = pa.schema((fields | {field.name: field for field in schemas[0]}).values())
    if isinstance(vector_columns, Mapping) or (vector_columns is None and declared):
        named = dict(vector_columns or {name: name for name in declared})
        roles = _roles(whole, [], id_column, _names(payload_columns), named)
    else:
        roles = _roles(whole, _names(vector_columns), id_column, _names(payload_columns), {})
    if metric == "haversine" and roles.vector:
        ordered = latitude_first(roles.vector, {}, stated=vector_columns is not None)
        roles = roles._replace(vector=ordered)
    if missing := [
        name for name in (*roles.vector, id_column) if name in fields.keys() - schemas[0].names
    ]:
        raise InputError.at_row(0, f" has no value in column {missing[0]!r}")
    starts = list(accumulate(sizes[:-1], initial=0))
    shapes = {
        name: _field_shape(tables, starts, column, declared.get(name))
        for name, column in roles.fields.items()
    }
    if roles.vector:
        is_whole = _is_list(schemas[0].field(roles.vector[0]).type)
        [shape] = gather([_vector_shape.remote(tables[0], roles)])
        shapes[DEFAULT_FIELD] = shape._replace(columns=None if is_whole else roles.vector)
    blocks = [
        _rows.remote(table, start, roles, schemas[0], shapes)
        for table, start in zip(tables, starts, strict=True)
    ]
    return Source(blocks, shapes, bool(roles.fields))


def _field_shape(
    tables: Sequence[Any], starts: list[int], column: str, field: "annidx.VectorField | None"
) -> Shape:
    """That of the first block in which the column is not empty."""
    for table, start in zip(tables, starts, strict=True):
        [shape] = gather([_shape_in.remote(table, start, column, field)])
        if shape.dim:
            break
    return shape


def _names(columns: str | Sequence[str] | None) -> list[str] | None:
    if columns is None:
        return None
    return [columns] if isinstance(columns, str) else list(columns)


def _roles(
    schema: pa.Schema,
    vector: list[str] | None,
    id_column: str | None,
    payload: list[str] | None,
    fields: dict[str, str],
) -> Roles:
    for name in (*(vector or ()), *fields.values(), id_column, *(payload or ())):
        if name is not None and name not in schema.names:
            raise InputError(f"the dataset has no column {name!r}; it has {schema.names}")
    if vector is None:
        taken = {id_column, *(payload or ())}
        vector = _guess_vector([field for field in schema if field.name not in taken])
    types = [schema.field(name).type for name in vector]
    if not fields and not (
        types and (all(map(lists.is_number, types)) or (len(types) == 1 and _is_list(types[0])))
    ):
        raise InputError(
            "vector_columns must be one column of lists of numbers, or columns of numbers, "
            f"not {dict(zip(vector, map(str, types), strict=True))}"
        )
    if payload is None:
        payload = [
            name for name in schema.names if name not in {*vector, *fields.values(), id_column}
        ]
    return Roles(vector, id_column, payload, fields)


def _guess_vector(fields: list[pa.Field]) -> list[str]:
    names = [field.name for field in fields]
    listed = [field for field in fields if _is_list(field.type)]
    floats = [field for field in fields if pa.types.is_floating(field.type)]
    if len(listed) == 1:
        name, of_integers = listed[0].name, pa.types.is_integer(lists.element_type(listed[0].type))
        # Beside a column that is named as the vector, or measurements, it may be tags or tokens.
        in_doubt = any(map(names_a_vector, names)) or (of_integers and len(floats) > 1)
        if names_a_vector(name) or not in_doubt:
            return [name]
    # A column of integers might be an id or a label, so it is never taken unasked.
    if fields and floats == fields:
        return names
    raise InputError(f"cannot tell which of {names} make the vector; name them in vector_columns")


def _is_list(type_: pa.DataType) -> bool:
    element = lists.element_type(type_)
    return element is not None and lists.is_number(element)


@ray.remote
def _survey(table: pa.Table) -> tuple[int, pa.Schema]:
    return table.num_rows, table.schema


@ray.remote
def _vector_shape(table: pa.Table, roles: Roles) -> Shape:
    return Shape.of(PackedColumn.whole(_vectors(table.slice(0, 1), 0, roles.vector, None)))


@ray.remote
def _shape_in(
    table: pa.Table, start: int, column: str, field: "annidx.VectorField | None"
) -> Shape:
    return Shape.of(_field(table, start, column, field and field.type, field and field.dim))


def _field(table: pa.Table, start: int, name: str, field_type: Any, dim: Any) -> PackedColumn:
    if name not in table.schema.names:
        return PackedColumn.empty(table.num_rows)
    cells = table[name].combine_chunks()
    try:
        if isinstance(cells, pa.ExtensionArray) and not isinstance(cells, pa.JsonArray):
            field = field_type and annidx.VectorField(field_type, dim=dim)
            return pack(cells.to_numpy(zero_copy_only=False), field)  # Tensors, or Python objects.
        return read_cells(cells, field_type or type_of(cells), dim)
    except InputError as error:
        own = error.renumbered(lambda row: start + row)
        raise InputError(f"in column {name!r}, {own}", argument="vectors") from None


@ray.remote
def _rows(
    table: pa.Table, start: int, roles: Roles, first: pa.Schema, shapes: dict[str, Shape]
) -> Rows:
    for name in filter(None, (*roles.vector, roles.id)):
        found = table.schema.field(name).type if name in table.schema.names else "missing"
        if found != first.field(name).type:
            raise InputError.at_row(
                f"column {name!r} is {first.field(name).type} at ", 0, f", but {found} at ", start
            )
    numbers = np.arange(start, start + table.num_rows)
    vectors = {
        name: _field(table, start, column, shapes[name].type, shapes[name].dim or None)
        for name, column in roles.fields.items()
    }
    if roles.vector:
        matrix = _vectors(table, start, roles.vector, shapes[DEFAULT_FIELD].dim)
        vectors[DEFAULT_FIELD] = PackedColumn.whole(matrix)
    ids = numbers if roles.id is None else _ids(table, start, roles.id)
    return Rows(
        numbers, vectors, ids, _payloads(table, start, roles.payload) if roles.payload else None
    )


def _cells(table: pa.Table, start: int, name: str) -> pa.Array:
    """A column that must have no empty cell, in its plain type."""
    cells = table[name].combine_chunks()
    if cells.null_count:
        row = start + _first(cells.is_null())
        raise InputError.at_row(row, f" has no value in column {name!r}")
    if isinstance(cells, pa.DictionaryArray):
        return cells.dictionary_decode()
    return getattr(cells, "storage", cells)


def _first(flags: pa.Array) -> int:
    return pc.index(flags, True).as_py()


def _vectors(table: pa.Table, start: int, names: list[str], dim: int | None) -> NDArray[Any]:
    columns = [_cells(table, start, name) for name in names]
    if not _is_list(columns[0].type):
        return np.column_stack([column.to_numpy() for column in columns])
    try:
        cells = lists.unnested(columns[0])
    except InputError as error:
        raise error.renumbered(lambda row: start + row) from None
    lengths, values = lists.lengths(cells), cells.flatten()
    dim = dim or max(1, int(lengths[0]))
    if (lengths != dim).any():
        row = int(np.argmax(lengths != dim))
        raise InputError.at_row(
            start + row, f" has {lengths[row]} values in {names[0]!r}, not {dim}"
        )
    if values.null_count:
        row = start + _first(values.is_null()) // dim
        raise InputError.at_row(row, f" lacks a value in column {names[0]!r}")
    return values.to_numpy().reshape(-1, dim)


def _ids(table: pa.Table, start: int, name: str) -> NDArray[Any]:
    cells = _cells(table, start, name)
    is_text = cells.type in (pa.string(), pa.large_string(), pa.string_view())
    if not (is_text or pa.types.is_integer(cells.type)):
        raise InputError(f"ids are integers or strings, but column {name!r} is {cells.type}")
    return cells.to_numpy(zero_copy_only=False)


def _payloads(table: pa.Table, start: int, names: list[str]) -> list[dict[str, Any]]:
    """Times and durations become text here, as they do from a file. The index converts the rest."""
    present = [name for name in names if name in table.schema.names]
    try:
        cells = {name: times_as_text(table[name].combine_chunks()) for name in present}
    except InputError as error:
        raise error.renumbered(lambda row: start + row) from None
    return pa.table(cells).to_pylist() if cells else [{}] * table.num_rows
