"""The commands that look at an index, or at data, without changing it."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument

import annidx
from annidx.cli import options, plots
from annidx.cli.commands import common
from annidx.cli.commands import fields as vector_fields
from annidx.cli.options import flag
from annidx.cli.output import Destination
from annidx.cli.terminal import finite_or_none, print_facts, progress, say
from annidx.errors import InputError
from annidx.files import exports
from annidx.files.layout import Layout
from annidx.files.options import ReadOptions, flag_of
from annidx.files.wording import Report, counted, listed
from annidx.files.writing import with_payload

if TYPE_CHECKING:
    from annidx.files.items import FileItems

_MODEL_SETTINGS = ("k", "scale", "weights", "reject_distance", "reject_ties", "min_confidence")


def export(
    path: options.IndexPath,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A .parquet, .npz, .jsonl or .csv; else standard output."),
    ] = None,
    output: Path | None = flag("The same as FILE.", "--output", "-o", metavar="FILE"),
    form: Literal["parquet", "npz", "jsonl", "csv"] | None = options.FORMAT,
    where: str | None = options.WHERE,
    overwrite: bool = options.OVERWRITE,
) -> None:
    """Write out the ids, vectors and payloads of an index.

    `annidx build` makes the same items again. Parquet and .npz also keep the index's settings.

    \b
    Examples:
      annidx export towns.annidx towns.parquet
      annidx export towns.annidx --where '{"country": "JP"}' > japan.jsonl
    """
    if file and output:
        raise InputError("give FILE or --output, not both")
    destination = Destination.choose(
        file or output, form, formats=("parquet", "npz", "jsonl", "csv")
    )
    if destination.path:
        common.refuse_taken(destination.path, overwrite)
    elif overwrite:
        raise InputError("--overwrite needs a file to write")
    with annidx.open(path) as live, live.snapshot() as index:
        if destination.form == "csv" and list(index.vector_fields) != ["vector"]:
            raise InputError(
                "CSV has no place for named fields: export as Parquet, .npz or JSON Lines"
            )
        wanted = common.parse_where(where, index)
        count = index.count(wanted)
        settings = exports.settings_of(index, is_model=common.is_model(index))
        with progress("Exporting") as report:
            batches = _reported(index.items(wanted), count, report)
            records = (
                exports.as_record(
                    id, {n: own[at] for n, own in batch.named_vectors.items()}, payload
                )
                for batch in batches
                for at, (id, payload) in enumerate(
                    zip(batch.ids.tolist(), batch.payloads, strict=True)
                )
            )
            if destination.form == "parquet":
                destination.write_parquet(index, batches, settings)
            elif destination.form == "npz":
                from annidx.files.archives import write_archive

                with destination.open(binary=True) as archive:
                    write_archive(archive, index, batches, settings)
            elif destination.form == "csv":
                destination.write_rows(exports.COLUMNS, map(_fit_for_csv, records))
            else:
                destination.write_records(records)
        say(f"Exported {counted(count, 'item')}.")
        if destination.form not in ("parquet", "npz"):
            say(f"To build the same index from them, pass {_as_flags(settings, index)}.")


def page(
    path: options.IndexPath,
    where: str | None = options.WHERE,
    limit: int = flag("How many items.", default=100, min=1),
    after: str | None = flag("The last id of the page before.", metavar="ID"),
    order_by: str | None = flag(
        "Order by this field; -NAME goes from the highest.", metavar="NAME"
    ),
    fields: list[str] | None = options.FIELDS,
    omit_fields: list[str] | None = options.OMIT_FIELDS,
    as_json: bool = options.JSON,
) -> None:
    """List the ids and payloads of some items, in order of id or of a field.

    \b
    Examples:
      annidx page towns.annidx --where '{"country": "JP"}' --limit 3 --after Kyoto
      annidx page towns.annidx --order-by -country
    """
    with annidx.open(path) as index:
        last, *others = [None] if after is None else common.typed_ids([after], index)
        if others:
            raise InputError("--after takes one id")
        if order_by is not None:
            field = common.payload_field(order_by.removeprefix("-"), index, "--order-by")
            order_by = "-" * order_by.startswith("-") + field
        wanted = common.parse_where(where, index)
        items = index.page(wanted, limit=limit, after=last, order_by=order_by)
        pick = common.field_picker(fields, omit_fields, index)
    found = zip(items.ids.tolist(), map(pick, items.payloads), strict=True)
    destination = Destination.choose(None, None, as_json)
    if as_json:
        destination.write_records({"id": id, "payload": payload} for id, payload in found)
    else:
        destination.write_rows(["id"], (with_payload({"id": id}, payload) for id, payload in found))


def facets(
    path: options.IndexPath,
    field: Annotated[str, Argument(metavar="FIELD", help="A key of the payloads, or a path.")],
    where: str | None = options.WHERE,
    limit: int = flag("How many values.", default=20, min=1),
    as_json: bool = options.JSON,
) -> None:
    """Count the items that have each value of a field, the most frequent first.

    \b
    Example:
      annidx facets towns.annidx country --limit 5
    """
    with annidx.open(path) as index:
        name = common.payload_field(field, index, "FIELD")
        found = index.facets(name, common.parse_where(where, index), limit=limit)
    rows = ({"value": value, "count": count} for value, count in found)
    destination = Destination.choose(None, None, as_json)
    if as_json:
        destination.write_records(rows)
    else:
        destination.write_rows(["value", "count"], rows)


def count(path: options.IndexPath, where: str | None = options.WHERE) -> None:
    """Print how many items there are, or how many match a filter.

    \b
    Example:
      annidx count towns.annidx --where '{"country": "JP"}'
    """
    with annidx.open(path) as index:
        print(index.count(common.parse_where(where, index)))


def info(path: options.IndexPath, as_json: bool = options.JSON) -> None:
    """Describe an index or a model.

    \b
    Example:
      annidx info towns.annidx --json
    """
    with annidx.open(path) as index:
        facts, layout = index.info(), common.layout_of(index)
        if common.is_model(index):
            model = annidx.KNNClassifier.load(path)
            layout = Layout.from_metadata(model.metadata) or layout
            facts |= {name: getattr(model, name) for name in _MODEL_SETTINGS}
            if model.reject_distance is not None:
                facts["reject_distance"] = finite_or_none(model.reject_distance)
            facts["classes"] = model.classes_.tolist()
    columns = {
        "vector_columns": layout.vector,
        "degrees": layout.degrees,
        "id_column": layout.id,
        "label_column": layout.label,
        "payload_columns": list(layout.payload),
    }
    facts |= {name: value for name, value in columns.items() if value}
    if not as_json:
        for name, own in facts.pop("vector_fields", {}).items():
            described = (own[key] for key in ("type", "dim", "metric", "kind", "dtype") if own[key])
            facts[f"field {name}"] = [counted(own["count"], "vector"), *described]
        facts["text_fields"] = _with_weights(facts["text_fields"])
        facts = {name: value for name, value in facts.items() if value not in (None, {}, [])}
        facts |= {name: listed(map(str, v)) for name, v in facts.items() if isinstance(v, list)}
    print_facts(facts, as_json)


def verify(path: options.IndexPath) -> None:
    """Check every checksum and tree of an index. The status is 1 if it is damaged.

    \b
    Example:
      annidx verify towns.annidx
    """
    with annidx.open(path) as index:
        index.verify(progress=sys.stderr.isatty())
        say(f"{path} is sound: {counted(len(index), 'item')}.")


def warm(path: options.IndexPath) -> None:
    """Compile and cache the kernels that searching and changing an index will need.

    \b
    Example:
      annidx warm towns.annidx
    """
    with annidx.open(path) as index, progress("Compiling"):
        annidx.warm(index)
    say(f"The kernels for {path} are ready.")


def diagnose(
    file: Annotated[Path, Argument(metavar="FILE", help="A file of vectors, or an index.")],
    reading: ReadOptions,
    metric: str | None = options.METRIC,
    using: str | None = options.USING,
    plot: Path | None = options.PLOT,
    as_json: bool = options.JSON,
) -> None:
    """Say how hard data is to search, and which kind suits it.

    A low intrinsic dimension, and a high contrast (the mean distance over the nearest), make
    searches quick.

    \b
    Example:
      annidx diagnose vectors.npy --metric cosine --plot distances.png
    """
    picture = plots.plot_file(plot)
    if stored := common.is_index(file):
        common.refuse_unused(reading, "a file, and not an index")
    elif using is not None:
        raise InputError("--using can be used only with an index")
    items = _stored(file, metric, using) if stored else common.read(file, reading, metric=metric)
    with items.rows_as_lines(), progress("Diagnosing"):
        found = annidx.diagnose(items.vectors, metric=items.metric)
    if picture:
        plots.plot_diagnosis(picture, found)
    rows, dim = items.vectors.shape
    facts = {"count": rows, "dim": dim, "metric": items.metric}
    facts |= {name: finite_or_none(getattr(found, name)) for name in ("intrinsic_dim", "contrast")}
    print_facts(facts | {"kind": found.kind}, as_json)


def _fit_for_csv(record: dict[str, Any]) -> dict[str, Any]:
    if "\r" in str(record["id"]):
        raise InputError(
            f"the id {record['id']!r} has a carriage return, which would not come back from CSV: "
            "export as Parquet or JSON Lines"
        )
    return record


def _as_flags(settings: dict[str, Any], index: "annidx.Index") -> str:
    """The options of `build` for those of an index's settings that decide its answers."""
    values = settings | {"text_fields": ",".join(_with_weights(settings["text_fields"]))}
    names, flags = ["metric", "dtype", "text_fields", "language"], []
    if "vector_fields" in settings:
        typed = (vector_fields.as_typed(name, one) for name, one in index.vector_fields.items())
        names, flags = names[2:], [f"--vector-field {shlex.quote(one)}" for one in typed]
    flags += [f"{flag_of(n)} {shlex.quote(values[n])}" for n in names if values.get(n)]
    return " ".join(flags)


def _with_weights(fields: list[str] | dict[str, float]) -> list[str]:
    """Text fields as the commands take them."""
    return fields if isinstance(fields, list) else [f"{n}={w}" for n, w in fields.items()]


def _reported(batches: Iterator[Any], count: int, report: Report) -> Iterator[Any]:
    done = 0
    for batch in batches:
        yield batch
        report((done := done + len(batch.ids)) / count)


def _stored(path: Path, metric: str | None, using: str | None) -> "FileItems":
    from annidx.files.items import FieldSpool, FileItems

    with annidx.open(path) as live, live.snapshot() as index:
        name, spool = next(iter(index.vector_fields)) if using is None else using, FieldSpool()
        if (field := vector_fields.field_of(index, name)).type != "dense":
            raise InputError(f"diagnose takes dense vectors, but {name!r} is a {field.type} field")
        for batch in index.items():
            spool.add(exports.packed(batch, {name: field})[name])
        if not len(vectors := spool.mapped().vectors):
            raise InputError(f"{path} is empty")
        return FileItems(vectors, metric=metric or str(field.metric))
