"""Writes results and exports: to standard output, or to a file that appears whole or not at all."""

import csv
import json
import re
import secrets
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, Self

import annidx
from annidx.cli.terminal import clear_progress, print_table, printable, to_json
from annidx.errors import InputError, needs_extra
from annidx.storage import system

Row = dict[str, Any]

_MOST_ROWS_IN_A_TABLE = 2000
_SYNONYMS = {"ndjson": "jsonl", "pq": "parquet"}
_is_formula = re.compile(r"(?![-+][0-9.]+$)(\s*[-+=@]|[\t\r])").match


@dataclass(frozen=True)
class Destination:
    path: Path | None
    """None is standard output."""
    form: str | None
    """None is a table that gives way to CSV if it is long."""

    @classmethod
    def choose(
        cls,
        path: Path | None,
        form: str | None = None,
        as_json: bool = False,
        *,
        source: Path | None = None,
        formats: Sequence[str] = ("csv", "tsv", "json", "jsonl", "npz"),
    ) -> Self:
        """Settle the format, and refuse before the work what would fail after it."""
        if path is None or str(path) == "-":
            for_a_program = source is not None and not sys.stdout.isatty()
            return cls(None, form or ("jsonl" if as_json else "csv" if for_a_program else None))
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path} must be a file in a folder that exists")
        if source and source.exists() and path.exists() and path.samefile(source):
            raise InputError(f"{path} is the input, so it cannot be the output")
        suffix = path.suffix.lower().removeprefix(".")
        suffix = _SYNONYMS.get(suffix, suffix)
        if as_json and suffix != "json":
            suffix = "jsonl"
        if not form and suffix not in formats:
            raise InputError(f"the name {path} must end in one of .{', .'.join(formats)}")
        return cls(path, form or suffix)

    def write_records(self, records: Iterable[Row], batch: bool = True) -> None:
        """One object a line. A batch in a .json file is an array of them."""
        texts = map(to_json, records)
        first = list(islice(texts, 1))  # Most failures come now, before anything is written.
        with self.open() as file:
            if batch and self.form == "json":
                file.writelines(chain(["["], first, (f",\n {text}" for text in texts), ["]\n"]))
            else:
                file.writelines(f"{text}\n" for text in chain(first, texts))

    def write_rows(self, header: list[str], rows: Iterable[Row]) -> None:
        """CSV, TSV or a table, with a column after those of `header` for every other key."""
        names, count = dict.fromkeys(header), 0
        with tempfile.TemporaryFile() as spool:  # The last row may bring a new key.
            for row in rows:
                names.update(dict.fromkeys(row))
                spool.write(json.dumps(row).encode() + b"\n")
                count += 1
            spool.seek(0)
            cells = (list(map(json.loads(line).get, names)) for line in spool)
            with self.open() as file:
                if self.form == "table" or (self.form is None and count <= _MOST_ROWS_IN_A_TABLE):
                    print_table(list(names), list(cells), file)
                    return
                _write_csv(file, chain([names], cells), "\t" if self.form == "tsv" else ",")

    def write_arrays(self, arrays: dict[str, Any]) -> None:
        import numpy as np

        arrays = {name: np.asarray(values) for name, values in arrays.items()}
        plain = {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()}
        with self.open(binary=True) as file:
            np.savez(file, allow_pickle=False, **plain)

    def write_parquet(self, index: "annidx.Index", batches: Iterable[Any]) -> None:
        """The items of an index. Payloads are JSON, since each may have other keys and types."""
        with needs_extra("cli"):
            import pyarrow as pa
            import pyarrow.parquet

        dim = index.dim or 1
        schema = pa.schema(
            {
                "id": pa.string() if index.id_type is str else pa.int64(),
                "vector": pa.list_(pa.from_numpy_dtype(index.dtype or "float32"), dim),
                "payload": pa.json_(),
            }
        )
        with (
            self.open(binary=True) as file,
            pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False) as writer,
        ):
            for batch in batches:
                vectors = pa.FixedSizeListArray.from_arrays(batch.vectors.ravel(), dim)
                payloads = [None if p is None else to_json(p) for p in batch.payloads]
                writer.write(pa.record_batch([batch.ids, vectors, payloads], schema))

    @contextmanager
    def open(self, *, binary: bool = False) -> Iterator[IO[Any]]:
        if (path := self.path) is None:
            if sys.stdout.isatty():
                if binary:
                    raise InputError("this format is binary: name a file, or redirect the output")
                clear_progress()
            yield sys.stdout.buffer if binary else sys.stdout
            return
        mode, encoding, newline = ("wb", None, None) if binary else ("w", "utf-8", "\n")
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open(mode, encoding=encoding, newline=newline) as file:
                yield file
            return
        path = path.resolve()
        draft = path.with_name(f".annidx-{secrets.token_hex(6)}.tmp")
        try:
            with draft.open(mode, encoding=encoding, newline=newline) as file:
                yield file
                file.flush()
                system.flush(file.fileno())
            system.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def with_payload(row: Row, payload: Row | None) -> Row:
    """The row, with a column for each of the payload's keys."""
    for key, value in (payload or {}).items():
        clashes = key in row or key.startswith("payload.")
        row[f"payload.{key}" if clashes else key] = value
    return row


def _write_csv(file: IO[str], rows: Iterable[Iterable[Any]], delimiter: str) -> None:
    # With its own line end `csv` quotes a cell that holds CR or LF, but shells want LF alone.
    sink = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    on_terminal = file.isatty()
    csv.writer(sink, delimiter=delimiter).writerows(
        [_csv_cell(cell, on_terminal) for cell in row] for row in rows
    )


def _csv_cell(value: object, on_terminal: bool) -> object:
    if isinstance(value, bool | list | dict):
        return to_json(value)
    if not isinstance(value, str):
        return value
    text = printable(value) if on_terminal else value
    return f"'{text}" if _is_formula(text) else text
