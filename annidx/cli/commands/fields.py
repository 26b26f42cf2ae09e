"""Vector fields on the command line: how they are typed, found in files, and changed."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import annidx
from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.options import flag
from annidx.cli.terminal import progress, say
from annidx.errors import InputError
from annidx.files.exports import column_of
from annidx.files.layout import Layout
from annidx.files.options import ReadOptions
from annidx.files.wording import counted, listed

if TYPE_CHECKING:
    from annidx.files.items import FieldRequest, FileItems

_SETTINGS = "type", "dim", "metric", "kind", "dtype"
_DEFAULT = "vector"


def add_vector_field(
    path: options.IndexPath,
    field: Annotated[
        str, Argument(metavar="FIELD", help="NAME, with any type, dim, metric, kind and dtype.")
    ],
) -> None:
    """Add a vector field, in which no item has a vector yet.

    \b
    Example:
      annidx add-vector-field notes.annidx terms,type=sparse,metric=ip
    """
    [(name, settings)] = parse([field], _SETTINGS, "FIELD").items()
    with common.open_index(path, writable=True) as index:
        index.add_vector_field(name, annidx.VectorField(**settings))
    say(f"Added the field {name!r} to {path}; `annidx set-vectors` fills it.")


def drop_vector_field(
    path: options.IndexPath, name: Annotated[str, Argument(metavar="NAME", help="The field.")]
) -> None:
    """Remove a vector field with all its vectors. The items stay.

    \b
    Example:
      annidx drop-vector-field notes.annidx terms
    """
    with common.open_index(path, writable=True) as index:
        index.drop_vector_field(name)
    say(f"Dropped the field {name!r} from {path}.")


def set_vectors(
    file: options.File,
    path: options.IndexPath,
    reading: ReadOptions,
    using: list[str] = flag("The field to set. May be repeated.", default=..., metavar="NAME"),
) -> None:
    """Give items the vectors of a file, by id. An empty cell removes a vector.

    Their payloads and their other fields stay.

    \b
    Example:
      annidx set-vectors embeddings.parquet notes.annidx --using large
    """
    file, path = common.file_then_folder(file, path)
    if reading.payload_columns or reading.skip_zero_vectors:
        raise InputError("set-vectors takes no --payload-columns or --skip-zero-vectors")
    with common.open_index(path, writable=True) as index:
        items = read_for(file, reading, index, using, id_type=index.id_type)
        if items.ids is None:
            raise InputError(f"{file}: name its column of ids with --id-column")
        with items.rows_as_lines(), progress("Setting"):
            index.set_vectors(common.as_list(items.ids), items.columns)
    say(f"Set {listed(using)} for {counted(items.count, 'item')}.")


def parse(
    texts: Iterable[str] | None,
    keys: Iterable[str] = ("column", *_SETTINGS),
    option: str = "--vector-field",
) -> dict[str, dict[str, Any]]:
    """Fields that are typed as NAME,KEY=VALUE,..."""
    fields: dict[str, dict[str, Any]] = {}
    for text in texts or ():
        name, *parts = map(str.strip, text.split(","))
        if name in fields:
            raise InputError(f"{option} names {name!r} twice")
        fields[name] = {}
        for part in parts:
            key, _, value = map(str.strip, part.partition("="))
            if key not in keys or key in fields[name] or not value:
                raise InputError(
                    f"{option} takes one name and then {listed(f'{key}=' for key in keys)}, "
                    f"once each, so not {part!r}"
                )
            fields[name][key] = int(value) if key == "dim" and value.isdecimal() else value
    return fields


def as_typed(name: str, field: "annidx.VectorField") -> str:
    """The inverse of `parse`, for an export's column."""
    values = {"column": column_of(name) if column_of(name) != name else None, **vars(field)}
    keys = "column", "type", "dim", "metric", "dtype"
    return ",".join([name, *(f"{key}={values[key]}" for key in keys if values[key])])


def for_building(
    typed: dict[str, dict[str, Any]],
) -> tuple[dict[str, "FieldRequest"], dict[str, Any]]:
    """What to read, and the argument `vector_fields`."""
    from annidx.files.items import FieldRequest

    wanted, declared = {}, {}
    for name, given in typed.items():
        declared[name] = own = {key: value for key, value in given.items() if key != "column"}
        # A mistake is refused now, before the file is read.
        with annidx.create(vector_fields={name: own}) as scratch:
            metric = own.get("metric") and scratch.metric
        columns = [given.get("column", name)]
        wanted[name] = FieldRequest(columns, True, own.get("type"), own.get("dim"), metric)
    return wanted, declared


def is_plain(index: "annidx.Index") -> bool:
    return "vector_fields" not in index.info()


def needs_for_adding(index: "annidx.Index", typed: Iterable[str] | None) -> dict[str, Any]:
    """The fields of a `ReadRequest` for a file that may have any of the index's vector fields."""
    stated = {name: own.get("column", name) for name, own in parse(typed, ["column"]).items()}
    if is_plain(index) and not stated:
        return common.matching(index)
    # A column that has been a payload stays one, even once a field has the same name.
    like = common.layout_of(index)
    names = [one for one in index.vector_fields if one in like.fields or one not in like.payload]
    return _needs(index, dict.fromkeys([*names, *stated]), stated, _own_usual(index))


def read_for(
    file: Path, reading: ReadOptions, index: "annidx.Index", using: list[str], **needs: Any
) -> "FileItems":
    """The vectors of just these fields, or with none of the first."""
    if is_plain(index) and not using:
        return common.read(file, reading, **common.matching(index), **needs)
    first, *others = names = using or list(index.vector_fields)[:1]
    usual, stated = None if others or field_of(index, first).type != "dense" else first, {}
    if not (usual or others) and (column := reading.vector_column or reading.dataset):
        stated, reading = {first: column}, replace(reading, vector_column=None, dataset=None)
    items = common.read(file, reading, **_needs(index, names, stated, usual), **needs)
    if absent := [name for name in names if name not in items.named]:
        raise InputError(f"{items.name}: it has no column for the field {absent[0]!r}")
    return items


def typed_queries(
    texts: list[str], reading: ReadOptions, index: "annidx.Index", using: list[str]
) -> "FileItems":
    """The vectors of --vector: any number for one field, or one for each of several."""
    import numpy as np

    from annidx.api.packed_column import PackedColumn
    from annidx.files.items import FileItems

    if is_plain(index) and not using:
        return common.typed_queries(texts, reading, **common.matching(index))
    names, named = using or list(index.vector_fields)[:1], {}
    if len(names) > 1 and len(texts) != len(names):
        raise InputError(f"give one --vector for each of the {len(names)} fields of --using")
    for at, name in enumerate(names):
        own, field = texts if len(names) == 1 else texts[at : at + 1], field_of(index, name)
        if field.type == "dense":
            like, metric = _layout_for(index, name), str(field.metric)
            like = replace(like, degrees=like.degrees and metric == "haversine")
            asked = reading if metric == "haversine" or len(names) == 1 else ReadOptions()
            named[name] = PackedColumn.whole(
                common.typed_queries(own, asked, like, field.dim, metric).vectors
            )
        else:
            common.refuse_unused(reading, "a file", but=["degrees"] * (len(names) > 1))
            named[name] = _typed_ragged(own, field)
    return FileItems(np.empty((0, 0)), named=named, place=lambda row: f"--vector {row + 1}")


def field_of(index: "annidx.Index", name: str) -> "annidx.VectorField":
    if name not in (fields := index.vector_fields):
        raise InputError(f"the index has no vector field {name!r}; it has {listed(fields)}")
    return fields[name]


def _typed_ragged(texts: list[str], field: "annidx.VectorField") -> Any:
    import pyarrow as pa

    from annidx.files.field_cells import read_cells

    try:
        return read_cells(pa.array(texts, pa.string()), field.type, field.dim)
    except InputError as error:
        raise InputError(error.problem(lambda _: "--vector")) from None


def _own_usual(index: "annidx.Index") -> str | None:
    """The field that a vector without a name belongs to."""
    fields = index.vector_fields
    name = next(iter(fields)) if len(fields) == 1 else _DEFAULT
    return name if name in fields and fields[name].type == "dense" else None


def _layout_for(index: "annidx.Index", usual: str | None) -> Layout:
    """The index's own, as it applies to a file whose usual vector is for this field."""
    like = common.layout_of(index)
    if usual == _DEFAULT or (usual and not index.metadata and usual == _own_usual(index)):
        return like
    ignored = [*like.ignored, *like.vector] if usual is None else like.ignored
    return replace(like, vector=[], whole_vectors=False, ignored=ignored)


def _needs(
    index: "annidx.Index", names: Iterable[str], stated: dict[str, str], usual: str | None
) -> dict[str, Any]:
    from annidx.files.items import FieldRequest

    like, wanted = _layout_for(index, usual), {}
    for name in names:
        field = field_of(index, name)
        known = [like.fields.get(name, column_of(name)), column_of(name)]
        columns = [stated[name]] if name in stated else known
        wanted[name] = FieldRequest(columns, name in stated, field.type, field.dim, field.metric)
    own = None if usual is None else field_of(index, usual)
    needs = {"like": like, "fields": wanted, "usual_field": usual}
    return needs | {"dim": own and own.dim, "metric": own and own.metric}
