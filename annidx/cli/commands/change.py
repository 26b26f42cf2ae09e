"""The commands that make or change an index."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

import annidx
from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.options import Reading, flag
from annidx.cli.terminal import counted, progress, say
from annidx.errors import InputError


def build(
    file: options.File,
    path: options.IndexPath,
    reading: Reading,
    metric: str | None = options.METRIC,
    kind: str = options.KIND,
    dtype: Literal["float32", "float64"] | None = flag(
        "The stored precision; by default, that of the file."
    ),
    kind_options: str | None = flag(
        """The kind's own, as '{"leaf_size": 64}'.""", "--options", metavar="JSON"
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
      annidx build sift_base.fvecs sift.annidx
    """
    settings = kind_options and options.parse_object(kind_options, "--options", '{"seed": 1}')
    common.refuse_taken(path, overwrite)
    items = common.read(file, reading, metric=metric, payloads=True)
    with items.rows_as_lines():
        index = annidx.build(
            items.vectors,
            path=path,
            kind=kind,
            metric=items.metric,
            ids=items.ids,
            payloads=items.payloads,
            dtype=dtype,
            options=settings or None,
            metadata=items.layout.to_metadata(),
            overwrite=overwrite,
            threads=threads,
            progress=sys.stderr.isatty(),
        )
    with index:
        say(f"Built {path}: {counted(len(index), 'item')}, {index.metric}, {index.kind}.")


def add(
    file: options.File,
    path: options.IndexPath,
    reading: Reading,
    upsert: bool = flag("Replace the items whose ids are present.", "--upsert", default=False),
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
        items = common.read(
            file, reading, payloads=True, id_type=index.id_type, **common.matching(index)
        )
        with items.rows_as_lines(), progress("Adding"):
            if not upsert:
                index.add(items.vectors, ids=items.ids, payloads=items.payloads)
            elif items.ids is not None:
                index.upsert(items.vectors, ids=items.ids, payloads=items.payloads)
            else:
                raise InputError("--upsert needs ids: name their column with --id-column")
        say(f"Wrote {counted(len(items.vectors), 'item')}; {path} now holds {len(index):,}.")


def delete(
    path: options.IndexPath,
    reading: Reading,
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
    with common.open_index(path, writable=True) as index:
        if where is not None:
            gone = index.delete(where=common.parse_where(where, index))
        else:
            wanted = common.typed_ids(typed, index)
            if ids_file is not None:
                wanted = _ids_in(ids_file, reading, index)
            gone = index.delete(wanted)
            if absent := len(set(wanted)) - gone:
                say(f"Found no item for {counted(absent, 'id')}.")
        say(f"Deleted {counted(gone, 'item')}; {path} now holds {len(index):,}.")


def compact(path: options.IndexPath) -> None:
    """Merge segments, and reclaim the space of deleted items.

    \b
    Example:
      annidx compact towns.annidx
    """
    with annidx.open(path, writable=True) as index:
        before = index.info()["bytes"]
        with progress("Compacting"):
            index.compact()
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
    with annidx.open(path) as index, progress("Copying"):
        index.save(destination, overwrite=overwrite)
    with annidx.open(destination) as copy:
        say(f"Copied {counted(len(copy), 'item')} from {path} to {destination}.")


def _ids_in(file: Path, reading: Reading, index: "annidx.Index") -> list[Any]:
    is_plain = str(file) == "-" or file.suffix.lower() == ".txt"
    if is_plain and set(reading.given()) <= {"encoding"}:
        from annidx.cli.readers import read_lines

        return common.typed_ids(read_lines(file, reading.encoding), index)
    like = common.layout_of(index)
    items = common.read(file, reading, like=like, id_type=index.id_type, vectors=False)
    if items.ids is None:
        raise InputError(f"{file}: name its column of ids with --id-column")
    return common.as_list(items.ids)
