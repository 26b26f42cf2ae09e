"""The commands that make or change an index."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import annidx
from annidx.cli import options
from annidx.cli.commands import common, fields
from annidx.cli.options import flag
from annidx.cli.terminal import progress, say
from annidx.errors import InputError
from annidx.files.layout import Names
from annidx.files.options import ReadOptions
from annidx.files.wording import counted, listed

if TYPE_CHECKING:
    from annidx.files.items import FileItems


def build(
    file: options.File,
    path: options.IndexPath,
    reading: ReadOptions,
    metric: str | None = options.METRIC,
    kind: str | None = flag("auto (the default), flat, cluster, graph, bbd, ring, or a plug-in's."),
    dtype: options.DType | None = options.DTYPE,
    kind_options: str | None = flag(
        """The kind's own, as '{"leaf_size": 64}'.""", "--options", metavar="JSON"
    ),
    text_fields: list[str] | None = flag(
        "The payload fields for search --text, with any weights, as title=3,body.", metavar="NAMES"
    ),
    language: str | None = options.LANGUAGE,
    sample_queries: Path | None = flag(
        "100 or more queries like those to come, for which --recall is to hold.", metavar="FILE"
    ),
    vector_fields: list[str] | None = flag(
        "A vector field, as NAME or NAME,column=emb,type=sparse,metric=ip. It also takes dim, kind "
        "and dtype. May be repeated.",
        "--vector-field",
        metavar="FIELD",
    ),
    overwrite: bool = options.OVERWRITE,
    threads: int | None = options.THREADS,
) -> None:
    """Build an index from a file.

    The numeric columns of a table are the vector, and the others are the payload.

    \b
    Examples:
      annidx build towns.csv towns.annidx --id-column name
      annidx build towns.xlsx towns.annidx --columns lat,lon --metric haversine --degrees
      annidx build notes.parquet notes.annidx --vector-column embedding --metric cosine
      annidx build notes.jsonl notes.annidx --vector-field body --vector-field terms,metric=ip
      annidx build sift_base.fvecs sift.annidx
    """
    stated: dict[str, Any] = {"kind": kind, "dtype": dtype, "language": language}
    if kind_options is not None:
        stated["options"] = options.parse_object(kind_options, "--options", '{"seed": 1}')
    common.refuse_taken(path, overwrite)
    wanted, declared = fields.for_building(fields.parse(vector_fields))
    items = common.read(file, reading, metric=metric, payloads=True, fields=wanted)
    names, sample = Names(items.layout.payload), None
    texts = common.weighted_fields(text_fields, names)
    stated["vector_fields"] = {
        name: {"type": items.named[name].type, **own} for name, own in declared.items()
    } or None
    settings = _build_settings(items, stated | {"text_fields": texts or None})
    if language == "none":
        del settings["language"]
    if metric is None and settings["metric"] == "l2":  # The default of tokens is another.
        del settings["metric"]
    if sample_queries:
        first = next(iter(items.named.values())).vectors if items.named else items.vectors
        like = {"like": items.layout, "dim": first.shape[1], "metric": items.metric}
        asked = ReadOptions(skip_zero_vectors=reading.skip_zero_vectors)
        sample = common.read(sample_queries, asked, queries=True, **like).vectors
    with items.rows_as_lines():
        index = annidx.build(
            items.columns,
            path=path,
            ids=items.ids,
            payloads=items.payloads,
            overwrite=overwrite,
            threads=threads,
            progress=sys.stderr.isatty(),
            sample_queries=sample,
            **settings,
        )
    with index:
        for field in texts:
            common.payload_field(field, index, "--text-fields")
        say(f"Built {path}: {counted(len(index), 'item')}, {index.metric}, {index.kind}.")


def _build_settings(items: "FileItems", stated: dict[str, Any]) -> dict[str, Any]:
    """The arguments for `annidx.build`: those that were stated, and then an export's own."""
    stated = {name: value for name, value in stated.items() if value is not None}
    settings = {"metadata": items.layout.to_metadata()} | items.settings
    if settings.get("metric", items.metric) != items.metric or items.layout.degrees:
        # These may not suit another metric or unit.
        settings = {k: v for k, v in settings.items() if k not in ("kind", "options", "dtype")}
        settings["metadata"] = settings["metadata"] | items.layout.to_metadata()
    if stated.get("kind", settings.get("kind")) != settings.get("kind"):
        settings.pop("options", None)
    return settings | stated | {"metric": items.metric}


def add(
    file: options.File,
    path: options.IndexPath,
    reading: ReadOptions,
    upsert: bool = flag("Replace the items whose ids are present.", "--upsert", default=False),
    vector_fields: list[str] | None = flag(
        "A field's column, as NAME,column=emb. May be repeated.", "--vector-field", metavar="FIELD"
    ),
) -> None:
    """Add the rows of a file to an index: all of them, or none.

    Columns are matched by name to those that the index was built from.

    \b
    Examples:
      annidx add more.csv towns.annidx
      annidx add corrections.csv towns.annidx --upsert
    """
    file, path = common.file_then_folder(file, path)
    with common.open_index(path, writable=True) as index:
        needs = fields.needs_for_adding(index, vector_fields)
        items = common.read(file, reading, payloads=True, id_type=index.id_type, **needs)
        with items.rows_as_lines(), progress("Adding"):
            if not upsert:
                index.add(items.columns, ids=items.ids, payloads=items.payloads)
            elif items.ids is not None:
                index.upsert(items.columns, ids=items.ids, payloads=items.payloads)
            else:
                raise InputError("--upsert needs ids: name their column with --id-column")
        say(f"Wrote {counted(items.count, 'item')}; {path} now holds {len(index):,}.")


def delete(
    path: options.IndexPath,
    reading: ReadOptions,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="The ids.")] = None,
    more_ids: list[str] | None = flag("An id. May be repeated.", "--id", metavar="ID"),
    ids_file: Path | None = flag("A .txt file of one id a line, or a table.", metavar="FILE"),
    where: str | None = options.WHERE,
) -> None:
    """Delete items, by id or by filter.

    \b
    Examples:
      annidx delete towns.annidx Kyoto Osaka
      annidx delete towns.annidx --where '{"population": {"$lt": 1000}}'
    """
    typed = [*(ids or []), *(more_ids or [])]
    options.exactly_one({"ids": typed, "--ids-file": ids_file, "--where": where})
    if ids_file is None:
        common.refuse_unused(reading, "--ids-file")
    elif reading.vector_column or reading.vector_columns or reading.payload_columns:
        raise InputError("delete reads only ids, so it takes no vector or payload columns")
    with common.open_index(path, writable=True) as index:
        if where is not None:
            gone = index.delete(where=common.parse_destructive_where(where, index))
        else:
            wanted = common.typed_ids(typed, index)
            if ids_file is not None:
                wanted = _ids_in(ids_file, reading, index)
            gone = index.delete(wanted)
            if absent := len(set(wanted)) - gone:
                say(f"Found no item for {counted(absent, 'id')}.")
        say(f"Deleted {counted(gone, 'item')}; {path} now holds {len(index):,}.")


def update(
    path: options.IndexPath,
    reading: ReadOptions,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="The ids.")] = None,
    where: str | None = options.WHERE,
    change: str | None = flag("""The keys to set, as '{"seen": true}'.""", "--set", metavar="JSON"),
    file: Path | None = flag("A table of ids, and the keys to set on each.", metavar="FILE"),
    replace: bool = flag("Drop the payloads' other keys.", "--replace", default=False),
) -> None:
    """Change the payloads of items, by id, by filter or from a file. Their vectors stay.

    \b
    Examples:
      annidx update towns.annidx Kyoto Osaka --set '{"visited": true}'
      annidx update towns.annidx --file mayors.csv
    """
    options.exactly_one({"ids": ids, "--where": where, "--file": file})
    options.exactly_one({"--set": change, "--file": file})
    if file is None:
        common.refuse_unused(reading, "--file")
    with common.open_index(path, writable=True) as index, index.transaction():
        if file:
            items = _with_ids(file, reading, index, payloads=True)
            if items.payloads is None:
                raise InputError(f"{file} has no column to set")
            with items.rows_as_lines():
                count = index.update(common.as_list(items.ids), items.payloads, replace=replace)
        else:
            given = options.parse_object(change or "", "--set", '{"seen": true}')
            names = Names(common.layout_of(index).payload)
            payload = {names.find(key) or key: value for key, value in given.items()}
            if where is None:
                wanted = common.typed_ids(ids or [], index)
                count = index.update(wanted, [payload] * len(wanted), replace=replace)
            else:
                matches = common.parse_destructive_where(where, index)
                count = index.update(payloads=payload, where=matches, replace=replace)
    say(f"Updated {counted(count, 'item')}.")


def index_text(
    path: options.IndexPath,
    text_fields: Annotated[
        list[str] | None, Argument(metavar="[FIELD]...", help="Each is NAME or NAME=WEIGHT.")
    ] = None,
    language: str | None = flag(
        "The stemmer, such as english, or none. By default it stays as it is.", metavar="NAME"
    ),
    remove: bool | None = flag("Remove the text search.", "--remove"),
) -> None:
    """Set the payload fields that search --text looks in.

    \b
    Example:
      annidx index-text notes.annidx title=3 body --language english
    """
    options.exactly_one({"fields": text_fields, "--remove": remove})
    if remove and language is not None:
        raise InputError("give --language or --remove, not both")
    with common.open_index(path, writable=True) as index:
        named = common.weighted_fields(text_fields, Names(common.layout_of(index).payload))
        for field in named:
            common.payload_field(field, index, "FIELD")
        with progress("Indexing"):
            index.index_text(named, {None: ..., "none": None}.get(language, language))
    say(f"The text of {path} is {listed(named) if named else 'no longer indexed'}.")


def calibrate(
    path: options.IndexPath,
    reading: ReadOptions,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="100 or more queries.")] = None,
    remove: bool | None = flag("Calibrate for queries like the items again.", "--remove"),
    using: str | None = options.USING,
) -> None:
    """Make --recall hold for queries like those of a file, if they are unlike the items.

    \b
    Example:
      annidx calibrate passages.annidx questions.npy
    """
    options.exactly_one({"a file": file, "--remove": remove})
    if file:
        file, path = common.file_then_folder(file, path)
    else:
        common.refuse_unused(reading, "a file")
    with common.open_index(path, writable=True) as index:
        names = [] if using is None else [using]
        items = fields.read_for(file, reading, index, names, queries=True) if file else None
        with items.rows_as_lines() if items else nullcontext(), progress("Calibrating"):
            [queries] = items.queries().values() if items else [None]
            index.calibrate(queries, using=using)
    say(f"Calibrated {path} for queries like {file or 'its items'}.")


def compact(
    path: options.IndexPath,
    kind: str | None = flag("Rebuild it as this kind, such as graph."),
    using: str | None = flag("The vector field for --kind; by default, the first.", metavar="NAME"),
    threads: int | None = options.THREADS,
) -> None:
    """Merge segments, and reclaim the space of deleted items.

    \b
    Example:
      annidx compact towns.annidx
    """
    with annidx.open(path, writable=True) as index:
        before = index.info()["bytes"]
        with progress("Compacting"):
            index.compact(kind=kind, using=using, threads=threads)
        say(f"Compacted {path} from {before:,} to {index.info()['bytes']:,} bytes.")


def backup(
    path: options.IndexPath,
    destination: Annotated[Path, Argument(metavar="DEST", help="The folder for the copy.")],
    overwrite: bool = options.OVERWRITE,
) -> None:
    """Store a compact copy of an index as it is now, even while others write to it.

    \b
    Example:
      annidx backup towns.annidx backups/towns.annidx
    """
    with annidx.open(path) as index:
        index.save(destination, overwrite=overwrite, progress=sys.stderr.isatty())
    with annidx.open(destination) as copy:
        say(f"Copied {counted(len(copy), 'item')} from {path} to {destination}.")


def _ids_in(file: Path, reading: ReadOptions, index: "annidx.Index") -> list[Any]:
    is_plain = str(file) == "-" or file.suffix.lower() == ".txt"
    if is_plain and set(reading.given()) <= {"encoding"}:
        from annidx.files.reading import read_lines

        return common.typed_ids(read_lines(file, reading.encoding), index)
    return common.as_list(_with_ids(file, reading, index, payloads=False).ids)


def _with_ids(
    file: Path, reading: ReadOptions, index: "annidx.Index", payloads: bool
) -> "FileItems":
    """A table's rows without their vectors."""
    if reading.degrees or reading.skip_zero_vectors:
        raise InputError("no vectors are read, so --degrees and --skip-zero-vectors do not apply")
    like, of_type = common.layout_of(index), index.id_type
    items = common.read(file, reading, like=like, id_type=of_type, vectors=False, payloads=payloads)
    if items.ids is None:
        raise InputError(f"{file}: name its column of ids with --id-column")
    return items
