"""Writes CSV, NumPy's archives and Parquet, into files that appear whole or not at all."""

import csv
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import annidx
from annidx.errors import needs_extra
from annidx.files import exports, permissions
from annidx.files.wording import printable, to_json
from annidx.storage import system

Row = dict[str, Any]


@contextmanager
def replacing(path: Path, sources: Sequence[Path], *, binary: bool = False) -> Iterator[IO[Any]]:
    """A draft, which takes the place of `path` if the block ends well.

    It keeps the permissions of the file that it replaces, and is no more readable than `sources`.
    """
    mode, encoding, newline = ("wb", None, None) if binary else ("w", "utf-8", "\n")
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open(mode, encoding=encoding, newline=newline) as file:
            yield file
        return
    path = path.resolve()
    draft = path.with_name(f".annidx-{secrets.token_hex(6)}.tmp")
    is_new = not path.exists()
    # Whoever opens a file keeps that access, so the draft is never readable by more than the end.
    first_mode = (
        0o666 & permissions.allowed_mode(sources, permissions.group_in(path.parent))
        if is_new
        else 0o600
    )
    opener = partial(os.open, mode=first_mode)
    try:
        with open(draft, mode, encoding=encoding, newline=newline, opener=opener) as file:
            if not is_new:
                permissions.take_over(path, draft, sources)
            yield file
            file.flush()
            system.flush(file.fileno())
        system.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_npz(file: IO[bytes], arrays: dict[str, Any]) -> None:
    import numpy as np

    arrays = {name: np.asarray(values) for name, values in arrays.items()}
    plain = {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()}
    np.savez(file, **plain)  # None holds objects now, so nothing is pickled.


def write_parquet(
    file: IO[bytes], index: "annidx.Index", batches: Iterable[Any], settings: dict[str, Any]
) -> None:
    """The items of an index. Payloads are JSON, since each may have other keys and types."""
    with needs_extra("cli"):
        import pyarrow as pa
        import pyarrow.parquet

    from annidx.api.packed_column import PackedColumn
    from annidx.files.field_cells import to_cells

    fields = index.vector_fields

    def columns(named: dict[str, PackedColumn]) -> dict[str, pa.Array]:
        if "vector_fields" not in settings:
            values = pa.array(
                named["vector"].vectors.ravel(), pa.from_numpy_dtype(index.dtype or "f4")
            )
            return {"vector": pa.FixedSizeListArray.from_arrays(values, index.dim or 1)}
        return {
            exports.column_of(name): to_cells(named[name], field.type, field.dtype or "f4")
            for name, field in fields.items()
        }

    empty = columns(dict.fromkeys(fields, PackedColumn.empty(0)))
    schema = pa.schema(
        {
            "id": pa.string() if index.id_type is str else pa.int64(),
            **{name: cells.type for name, cells in empty.items()},
            "payload": pa.json_(),
        },
        {exports.SETTINGS_KEY: json.dumps(settings)},
    )
    with pyarrow.parquet.ParquetWriter(
        file, schema, use_dictionary=False, write_page_checksum=True
    ) as writer:
        for batch in batches:
            vectors = columns(exports.packed(batch, fields)).values()
            payloads = [None if p is None else to_json(p) for p in batch.payloads]
            writer.write(pa.record_batch([batch.ids, *vectors, payloads], schema))


def with_payload(row: Row, payload: Row | None) -> Row:
    """The row, with a column for each of the payload's keys."""
    for key, value in (payload or {}).items():
        clashes = key in row or key.startswith("payload.")
        row[f"payload.{key}" if clashes else key] = value
    return row


def write_csv(
    file: IO[str], header: list[str], rows: Iterable[Iterable[Any]], delimiter: str
) -> None:
    # With its own line end `csv` quotes a cell that holds CR or LF, but shells want LF alone.
    sink = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    on_terminal = file.isatty()
    are_ids = [name == "id" and exports.is_our_table(header) for name in header]
    csv.writer(sink, delimiter=delimiter).writerows(
        map(_csv_cell, row, are_ids, repeat(on_terminal)) for row in chain([header], rows)
    )


def _csv_cell(value: object, is_id: bool, on_terminal: bool) -> object:
    if isinstance(value, bool | list | dict):
        return to_json(value)
    if not isinstance(value, str):
        return value
    text = printable(value) if on_terminal else value
    if is_id:
        return exports.marked(text)
    return f"'{text}" if exports.is_formula(text) else text
