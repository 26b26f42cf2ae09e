"""What every tabular format provides: named columns, a batch of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from annidx.files.options import ReadOptions, parse_numbers


class TableBatch(NamedTuple):
    """One or more rows."""

    lines: Sequence[int]
    """Where each row is in the file, counting from 1."""
    cells: pa.RecordBatch
    """In the file's order. A column that none of these rows has may be missing."""
    share: float
    """How much of the file has been read."""
    records: Sequence[dict[str, Any]] | None = None
    """The rows themselves, in a format where a key that is absent differs from a null."""


class Table(ABC):
    """A table that can be read more than once."""

    unit = "line"
    """What the file's own users call a row."""
    named = True
    """Whether the file names its columns."""
    typed = False
    """Whether the file tells text from numbers, so that payloads are kept as they are."""
    narrow = False
    """Whether the format itself makes the vectors float32."""
    may_have_totals = True
    """Whether, if it is not typed, its last row may sum up the others."""
    id_column: str | None = None
    """The column that the format itself makes the id."""

    def __init__(self, reading: ReadOptions) -> None:
        self.reading = reading
        self.notes: list[str] = []
        """What was guessed or left out, for the user to check."""
        self.spellings: dict[str, str] = {}
        """The header's own spelling of each column's name, where the name is simplified."""
        self.failed_cells: dict[str, dict[int, str]] = {}
        """What is wrong with a spreadsheet's cells that have no value, by column and row."""
        self.partition_columns: list[str] = []
        """The columns that come from the names of folders."""
        self.settings: dict[str, Any] = {}
        """The arguments of `annidx.build` that an export has recorded."""
        self.first_line = 1 + max(reading.skip_rows or 0, 0)
        lines = reading.ignore_lines
        self.ignored = set(parse_numbers(lines, "--ignore-lines") if lines else [])

    def wants(self, line: int) -> bool:
        return line >= self.first_line and line not in self.ignored

    def place(self, line: int) -> str:
        return f"{self.unit} {line}"

    def sibling(self, path: Path) -> "Table":
        """Another part of the same table. Only the formats that a folder may hold have any."""
        raise NotImplementedError

    def remedy(self, line: int) -> str:
        """The end of a message about a bad line."""
        leave_out = f"--ignore-lines {line} leaves it out"
        if self.typed or line != self.first_line:
            return f" ({leave_out})"
        if self.named:  # What was taken for the header may be a title.
            return f" ({leave_out}; if it is the header, pass --skip-rows {line - 1})"
        return " (--header takes it as the header)"

    @abstractmethod
    def batches(self) -> Iterator[TableBatch]:
        """Every row that is wanted and not empty."""
