"""Writes results and exports: to standard output, or to a file that appears whole or not at all."""

import json
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Self

import annidx
from annidx.cli.terminal import clear_progress, print_table
from annidx.errors import InputError
from annidx.files import writing
from annidx.files.wording import to_json
from annidx.files.writing import Row

_MOST_ROWS_IN_A_TABLE = 2000
_SYNONYMS = {"ndjson": "jsonl", "pq": "parquet"}
_sources: ContextVar[Sequence[Path]] = ContextVar("sources", default=())


@contextmanager
def made_from(sources: Sequence[Path]) -> Iterator[None]:
    """Keep every file that the block writes as private as these indexes and files."""
    token = _sources.set(sources)
    try:
        yield
    finally:
        _sources.reset(token)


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
        if as_json and form not in (None, "json", "jsonl"):
            raise InputError(f"give --json or --format {form}, not both")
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
                writing.write_csv(file, list(names), cells, "\t" if self.form == "tsv" else ",")

    def write_arrays(self, arrays: dict[str, Any]) -> None:
        with self.open(binary=True) as file:
            writing.write_npz(file, arrays)

    def write_parquet(
        self, index: "annidx.Index", batches: Iterable[Any], settings: dict[str, Any]
    ) -> None:
        with self.open(binary=True) as file:
            writing.write_parquet(file, index, batches, settings)

    @contextmanager
    def open(self, *, binary: bool = False) -> Iterator[IO[Any]]:
        if (path := self.path) is None:
            if sys.stdout.isatty():
                if binary:
                    raise InputError("this format is binary: name a file, or redirect the output")
                clear_progress()
            yield sys.stdout.buffer if binary else sys.stdout
            return
        with writing.replacing(path, _sources.get(), binary=binary) as file:
            yield file
