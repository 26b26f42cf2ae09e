"""CSV, TSV and their like.

Arrow parses each block in which every line is one well-formed row. Other blocks, with ragged rows,
stray quotes or cells of several lines, go through `csv`. Either way each row's line is known.
"""

import copy
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from annidx.errors import InputError
from annidx.files.cells import matches, trimmed
from annidx.files.heading import HEAD_ROWS, Row, has_header, read_heading
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.text import MAX_LINE, Lines, TextFile

_DELIMITERS = "\t;,| "  # In order of preference: the first are the least likely to be text.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_is_decimal = re.compile("-?[0-9]+,[0-9]+").fullmatch
_opens_a_vector = re.compile(r"\[[-+.0-9eE]*").fullmatch
_closes_a_vector = re.compile(r"[-+.0-9eE]*\]").fullmatch


class _Record(NamedTuple):
    line: int
    text: str
    """Its first line."""
    cells: list[str]
    unclosed: bool = False


class DelimitedTable(Table):
    def __init__(self, file: TextFile, reading: ReadOptions) -> None:
        super().__init__(reading)
        csv.field_size_limit(MAX_LINE)
        self.file = file
        stated = _DELIMITER_NAMES.get(reading.delimiter or "", reading.delimiter)
        if stated is not None and (len(stated) != 1 or not stated.isascii() or stated in '"\r\n'):
            raise InputError(f"--delimiter takes one character, tab or space, not {stated!r}")
        heads = {delimiter: self._head(delimiter) for delimiter in stated or _DELIMITERS}
        self.delimiter = stated or _choose_delimiter(heads)
        if not stated and (cut := _cut_vectors(heads[self.delimiter])):
            if any(row.cells[0][:1] != "[" or row.cells[-1][-1:] != "]" for row in cut):
                raise InputError(f"line {cut[0].line} has a vector that needs quotes around it")
            self.delimiter = ";" if self.delimiter == "\t" else "\t"  # Each line is one vector.
        self.notes += file.notes
        self.names = read_heading(self, heads[self.delimiter], reading)
        guessed = not stated and reading.header is None and not self.named
        if guessed and self.delimiter == "," and _one_column(heads[","]):
            raise InputError(
                "it may be one named column with decimal commas, or two under a title: "
                "settle it with --delimiter ';' for one, or --delimiter , for two"
            )

    def sibling(self, path: Path) -> Table:
        """A small part could not tell its own delimiter and header."""
        other = copy.copy(self)
        other.file = TextFile(path, self.reading.encoding)
        if not self.named:
            other.first_line = 1 + max(self.reading.skip_rows or 0, 0)
        elif other._above_the_data() not in (self._above_the_data(), ""):
            raise InputError(
                f"its header differs from that of {self.file.path.name}; "
                "if the parts have none, pass --no-header"
            )
        return other

    def _above_the_data(self) -> str:
        with self.file.open() as lines:
            return "".join(islice(iter(lines.read, ""), self.first_line - 1))

    def batches(self) -> Iterator[TableBatch]:
        with self.file.open() as lines:
            while lines.count + 1 < self.first_line and lines.read():
                pass
            for first, block in lines.blocks():
                numbers: Sequence[int] = range(first, lines.count + 1)
                if any(n in numbers for n in self.ignored) or not (cells := self._regular(block)):
                    numbers, cells = self._irregular(first, block, lines)
                filled = np.zeros(len(cells), bool)
                for column in cells.columns:
                    if not filled.all():
                        filled |= np.asarray(trimmed(column).is_valid())
                if not filled.all():
                    numbers, cells = np.asarray(numbers)[filled].tolist(), cells.filter(filled)
                if numbers:
                    yield TableBatch(numbers, cells, lines.share())

    def _head(self, delimiter: str) -> list[Row]:
        """The first rows, if this were the delimiter."""
        with self.file.open() as lines:
            records = (
                record
                for first, block in lines.blocks(size=0)
                for record in self._records(first, block, lines, delimiter)
            )
            head = list(islice((r for r in records if any(map(str.strip, r.cells))), HEAD_ROWS))
        # Where rows have no space after a delimiter, "Survey, 2024" is a phrase and not two names.
        spaced = f"{delimiter} "
        tight = 2 * sum(spaced in record.text for record in head) <= len(head)
        return [
            Row(line, cells, prose=text.startswith("#") or (tight and spaced in text))
            for line, text, cells, _ in head
        ]

    def _regular(self, block: str) -> pa.RecordBatch | None:
        """The block's cells, if every line is one well-formed row."""
        mark, data = f"\\x{ord(self.delimiter):02x}", block.encode()
        cell = f'"([^"\n]|"")*"| *([^" \n{mark}][^\n{mark}]*)?'
        if b'"' in data and not matches(pa.array([data]), f"^(({cell})[\n{mark}])*$")[0]:
            return None
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=self.names, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            ).to_batches()[0]
        except pa.ArrowInvalid:
            return None

    def _irregular(self, first: int, block: str, more: Lines) -> tuple[list[int], pa.RecordBatch]:
        width = len(self.names)
        numbers, rows = [], []
        for line, _, cells, unclosed in self._records(first, block, more, self.delimiter):
            if unclosed:
                raise InputError(f"line {line} opens a quote that is not closed")
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"line {line} has {len(cells)} cells, but the table has {width} columns; "
                    f"a cell that holds {self.delimiter!r} needs quotes"
                )
            numbers.append(line)
            rows.append(cells[:width] + [""] * (width - len(cells)))
        columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]
        return numbers, pa.record_batch(columns, self.names)

    def _records(self, first: int, block: str, more: Lines, delimiter: str) -> Iterator[_Record]:
        """Those that start in the block. A cell of several lines may run on into `more`."""
        pending = re.findall(".*\n", block)

        def onwards(start: int) -> Iterator[str]:
            for position in count(start):
                if position == len(pending):
                    if not (text := more.read()):
                        return
                    pending.append(text)
                yield pending[position]

        at = 0
        while at < len(pending):
            line, text = first + at, pending[at]
            reader = csv.reader(
                onwards(at), delimiter=delimiter, skipinitialspace=True, strict=True
            )
            try:
                record = _Record(line, text, next(reader))
                at += reader.line_num
            except csv.Error:
                record = _badly_quoted(line, text, delimiter)
                at += 1
            if self.wants(line):
                yield record


def _badly_quoted(line: int, text: str, delimiter: str) -> _Record:
    if delimiter == "\t":  # Much TSV has no quoting: its quotes are plain text.
        return _Record(line, text, text.split(delimiter))
    with suppress(csv.Error):  # Spark, MySQL and R may put a backslash before a quote.
        doubled = re.sub(r'\\(["\\])', lambda escape: escape[1].replace('"', '""'), text)
        reader = csv.reader([doubled], delimiter=delimiter, skipinitialspace=True, strict=True)
        return _Record(line, text, next(reader))
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return _Record(line, text, cells, unclosed=text.count('"') % 2 == 1)


def _cut_vectors(rows: list[Row]) -> list[Row]:
    """If the delimiter falls inside the brackets of most rows, those rows."""
    cut = [
        row
        for row in rows
        if any(map(_opens_a_vector, row.cells)) and any(map(_closes_a_vector, row.cells))
    ]
    return cut if 2 * len(cut) >= len(rows) else []


def _one_column(rows: list[Row]) -> bool:
    """Whether one cell of text stands over lines such as 180,5."""
    top, *below = rows
    numbers = [not row.prose and _is_decimal(",".join(row.cells)) for row in below]
    return len(top.cells) == 1 and not top.numeric and not top.prose and all(numbers or [False])


def _has_decimal_commas(row: Row) -> bool:
    return len(row.cells) > 1 and all(map(_is_decimal, row.cells))


def _choose_delimiter(heads: dict[str, list[Row]]) -> str:
    """Of those that split the rows, the one that reveals a header, and then the most digits."""
    merits = {}
    for delimiter, rows in heads.items():
        lower = rows[len(rows) // 2 :]  # Below any titles.
        digits = sum(len(row.cells[at]) for row in lower for at in row.numeric)
        splits = 2 * sum(len(row.cells) > 1 for row in lower) >= len(lower) > 0
        if splits and (digits or delimiter != " "):
            # A comma would split "1,5 2,5" too, into 1, "5 2" and 5.
            rank = 1 if delimiter != " " else 2 if all(map(_has_decimal_commas, lower)) else 0
            merits[delimiter] = (digits > 0, rank, has_header(rows), digits)
    return max(merits, key=merits.__getitem__, default=",")
