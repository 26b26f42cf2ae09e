"""JSON Lines, and a JSON array of the same records. A record is an object or a bare vector."""

import re
from collections.abc import Iterator
from typing import Any

import jiter
import pyarrow as pa

from annidx.cli.options import Reading
from annidx.cli.readers.cells import to_arrow
from annidx.cli.readers.table import Batch, Table
from annidx.cli.readers.text import TextFile
from annidx.errors import InputError

_OPENS_AN_ARRAY_OF_RECORDS = re.compile(r"\s*\[\s*[\[{]").match
# Lines of words, with nothing of what a record that lost its start would still have.
_TITLE = re.compile(r"\s*[^\s{}\[\]][^{}\[\]]*\n(?=\s*[{\[])").match
_CELLS_A_BATCH = 1 << 20


class JsonTable(Table):
    typed = True

    def __init__(self, file: TextFile, reading: Reading) -> None:
        super().__init__(reading)
        self.file = file
        self.notes += file.notes
        self.array: dict[int, Any] | None = None
        start = file.start()
        if _OPENS_AN_ARRAY_OF_RECORDS(start):
            self.unit = "record"
            with file.open() as lines:
                text = b"".join(block.encode() for _, block in lines.blocks())
            try:
                self.array = {n: r for n, r in enumerate(jiter.from_json(text), 1) if self.wants(n)}
            except ValueError as error:
                raise InputError(f"it is not valid JSON: {error}") from None
        elif self.first_line == 1 and (title := _TITLE(start)):
            self.first_line += title[0].count("\n")
            self.notes.append(f"left out the title above line {self.first_line}")

    def batches(self) -> Iterator[Batch]:
        if self.array is not None:
            yield from self._batches(self.array, 1.0)
            return
        for run, share in self.file.filled_lines(self.wants):
            yield from self._batches({n: self._parse(text, n) for n, text in run.items()}, share)

    def _parse(self, text: str, line: int) -> Any:
        try:
            return jiter.from_json(text.encode())
        except ValueError as error:
            fault = str(error).replace("line 1 column", "character") + self.remedy(line)
            raise InputError(f"line {line} is not one JSON value: {fault}") from None

    def _batches(self, records: dict[int, Any], share: float) -> Iterator[Batch]:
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
                yield Batch(lines, pa.record_batch(columns), share, rows)
                lines, rows, names = [], [], {}


def looks_like_json(file: TextFile) -> bool:
    return bool(re.match(r'\s*(\{\s*"|\[\s*[-0-9\[{])', file.start()))
