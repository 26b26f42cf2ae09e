"""JSON Lines, or one JSON value that holds all the records: objects or bare vectors."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from annidx.errors import InputError
from annidx.files.cells import from_json, to_arrow
from annidx.files.frames import frame_records, refuse_orient
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.text import TextFile

_OPENS_AN_ARRAY_OF_RECORDS = re.compile(r"\s*\[\s*[\[{]").match
# Lines of words, with nothing of what a record that lost its start would still have.
_TITLE = re.compile(r"\s*[^\s{}\[\]][^{}\[\]]*\n(?=\s*[{\[])").match
_CELLS_A_BATCH = 1 << 20


class JsonTable(Table):
    typed = True

    def __init__(self, file: TextFile, reading: ReadOptions, is_part: bool = False) -> None:
        super().__init__(reading)
        self.file = file
        self.notes += file.notes
        self.array: dict[int, Any] | None = None
        start, above = file.start(), 0
        if self.first_line == 1 and (title := _TITLE(start)):
            start, above = start[title.end() :], title[0].count("\n")
            self.notes.append(f"left out the title above line {above + 1}")
        if _OPENS_AN_ARRAY_OF_RECORDS(start) or (not is_part and self._is_one_object(start, above)):
            self.unit = "record"
            with file.open() as lines:
                while lines.count < above:
                    lines.read()
                text = b"\n" * above + b"".join(block.encode() for _, block in lines.blocks())
            try:
                whole = from_json(text)
            except ValueError as error:
                raise InputError(f"it is not valid JSON: {error}") from None
            if isinstance(whole, dict):
                whole = frame_records(whole, reading.orient, self.notes)
            else:
                refuse_orient(reading.orient)
            self.array = {n: record for n, record in enumerate(whole, 1) if self.wants(n)}
        else:
            refuse_orient(reading.orient)
            self.first_line += above

    def sibling(self, path: Path) -> Table:
        return JsonTable(TextFile(path, self.reading.encoding), self.reading, is_part=True)

    def batches(self) -> Iterator[TableBatch]:
        if self.array is not None:
            yield from self._batches(self.array, 1.0)
            return
        for run, share in self.file.filled_lines(self.wants):
            yield from self._batches({n: self._parse(text, n) for n, text in run.items()}, share)

    def _is_one_object(self, start: str, above: int) -> bool:
        """Whether it is indented, or else has only one line."""
        if not start.lstrip().startswith("{") or self.first_line > 1:
            return False
        with self.file.open() as lines:
            below = islice(iter(lines.read, ""), above, None)
            first, *others = islice(filter(str.strip, below), 2)
        return not others or first.strip() == "{"

    def _parse(self, text: str, line: int) -> Any:
        try:
            return from_json(text.encode())
        except ValueError as error:
            fault = str(error).replace("line 1 column", "character") + self.remedy(line)
            raise InputError(f"line {line} is not one JSON value: {fault}") from None

    def _batches(self, records: dict[int, Any], share: float) -> Iterator[TableBatch]:
        """Batches that stay small even if every record has keys of its own."""
        lines: list[int] = []
        rows: list[dict[str, Any]] = []
        names: dict[str, Any] = {}
        for count, (line, record) in enumerate(records.items(), 1):
            row = {"vector": record} if isinstance(record, list) else record
            if not isinstance(row, dict):
                raise InputError(f"{self.unit} {line} is neither an object nor a vector")
            if row:
                lines.append(line)
                rows.append(row)
                names |= row
            if rows and (len(rows) * len(names) > _CELLS_A_BATCH or count == len(records)):
                columns = {name: to_arrow([row.get(name) for row in rows]) for name in names}
                yield TableBatch(lines, pa.record_batch(columns), share, rows)
                lines, rows, names = [], [], {}


def looks_like_json(file: TextFile) -> bool:
    return bool(re.match(r'\s*(\{\s*"|\[\s*[-0-9\[{])', file.start()))
