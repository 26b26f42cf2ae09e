"""JSON Lines, and a JSON array of the same records. A record is an object or a bare vector."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import jiter

from annidx.cli.options import Reading
from annidx.cli.readers.columns import Column, ValueColumn
from annidx.cli.readers.table import Batch, Table
from annidx.cli.readers.text import TextFile
from annidx.errors import InputError

_OPENS_AN_ARRAY_OF_RECORDS = re.compile(rb"\s*\[\s*[\[{]").match
# Lines of words, with nothing of what a record that lost its start would still have.
_TITLE = re.compile(rb"\s*[^\s{}\[\]][^{}\[\]]*\n(?=\s*[{\[])").match
_CELLS_A_BATCH = 1 << 20


class JsonTable(Table):
    typed = True

    def __init__(self, file: TextFile, reading: Reading) -> None:
        super().__init__(reading)
        self.file = file
        self.notes += file.notes
        self.array: list[Any] | None = None
        with file.open() as lines:
            start = lines.read(1000)
            if _OPENS_AN_ARRAY_OF_RECORDS(start):
                self.array = _parse_array(start + b"".join(block for _, block in lines.blocks()))
                self.unit = "record"
            elif self.first_line == 1 and (title := _TITLE(start)):
                self.first_line += title[0].count(b"\n")
                self.notes.append(f"left out the title above line {self.first_line}")

    def batches(self) -> Iterator[Batch]:
        if self.array is not None:
            records = [item for item in enumerate(self.array, 1) if self.wants(item[0])]
            yield from self._batches(records, 1.0)
            return
        with self.file.open() as lines:
            for first, block in lines.blocks():
                records = [
                    (line, self._parse(text, line))
                    for line, text in enumerate(block.split(b"\n"), first)
                    if text.strip() and self.wants(line)
                ]
                yield from self._batches(records, lines.share())

    def _parse(self, text: bytes, line: int) -> Any:
        try:
            return jiter.from_json(text)
        except ValueError as error:
            fault = str(error).replace("line 1 column", "character") + self.remedy(line)
            raise InputError(f"line {line} is not one JSON value: {fault}") from None

    def _batches(self, records: Sequence[tuple[int, Any]], share: float) -> Iterator[Batch]:
        """Batches that stay small even if every record has keys of its own."""
        lines: list[int] = []
        rows: list[dict[str, Any]] = []
        names: dict[str, Any] = {}
        for line, record in records:
            row = {"vector": record} if isinstance(record, list) else record
            if not isinstance(row, dict):
                raise InputError(f"{self.unit} {line} is neither an object nor a vector")
            if row:
                lines.append(line)
                rows.append(row)
                names |= row
            if rows and (len(rows) * len(names) > _CELLS_A_BATCH or line == records[-1][0]):
                columns: dict[str, Column] = {
                    name: ValueColumn([row.get(name) for row in rows]) for name in names
                }
                yield Batch(lines, columns, share, rows)
                lines, rows, names = [], [], {}


def _parse_array(text: bytes) -> Any:
    try:
        return jiter.from_json(text)
    except ValueError as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def looks_like_json(file: TextFile) -> bool:
    with file.open() as lines:
        return bool(re.match(rb'\s*(\{\s*"|\[\s*[-0-9\[{])', lines.read(1000)))
