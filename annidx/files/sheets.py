"""Spreadsheet workbooks."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from annidx.errors import InputError
from annidx.files.cells import json_value, to_arrow
from annidx.files.formulas import FailedCell, failed_cells, holds_error
from annidx.files.heading import HEAD_ROWS, Row, has_header, read_heading
from annidx.files.layout import Names
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.wording import listed

_CELLS_A_BATCH = 1 << 18


class SheetTable(Table):
    unit = "row"

    def __init__(self, path: Path, reading: ReadOptions) -> None:
        super().__init__(reading)
        self._failed: dict[int, dict[int, str]] = {}
        """What is wrong with each cell whose formula gave no value, by row and column."""
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            self.sheet = self._choose_sheet(book, reading.sheet)
            if reading.sheet is None and len(book.sheet_names) > 1:
                self.notes.append(f"read the sheet {self.sheet.name!r} (--sheet names another)")
        for line, at, fault in chain(failed_cells(path, self.sheet.name), _errors(self.sheet)):
            self._failed.setdefault(line, {})[at] = fault
        self.names = read_heading(self, self._head(self.sheet), reading)
        first = self._span(self.sheet).start
        for line, faults in self._failed.items():
            for at, fault in faults.items() if self.wants(line) else ():
                self.failed_cells.setdefault(self.names[at - first], {})[line] = fault

    def batches(self) -> Iterator[TableBatch]:
        rows = self._rows(self.sheet, self._columns_with_times())
        height = self.sheet.total_height + 1
        while batch := list(islice(rows, _CELLS_A_BATCH // len(self.names))):
            lines, cells = zip(*batch, strict=True)
            columns = [to_arrow(column) for column in zip(*cells, strict=True)]
            yield TableBatch(lines, pa.record_batch(columns, self.names), lines[-1] / height)

    def _columns_with_times(self) -> set[int]:
        """In these, what the library takes for a date is a midnight."""
        timed: set[int] = set()
        for line, row in self._grid(self.sheet):
            if datetime in map(type, row) and self.wants(line):
                timed.update(at for at, cell in enumerate(row) if type(cell) is datetime)
        return timed

    def _choose_sheet(self, book: CalamineWorkbook, stated: str | None) -> CalamineSheet:
        """The first visible sheet with a table of numbers, rather than notes or a chart."""
        if stated is not None:
            positions = {str(at): name for at, name in enumerate(book.sheet_names, 1)}
            if (name := Names(book.sheet_names).find(stated) or positions.get(stated)) is None:
                raise InputError(f"it has no sheet {stated!r}, only {listed(book.sheet_names)}")
            return book.get_sheet_by_name(name, load_merged_cells=False)
        best, most = book.get_sheet_by_index(0, load_merged_cells=False), 0
        for about in book.sheets_metadata:
            if about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                head = self._head(sheet)
                numbers = sum(len(row.numeric) for row in head)
                if numbers > 1 and has_header(head):
                    return sheet
                if numbers > most:
                    best, most = sheet, numbers
        return best

    def _head(self, sheet: CalamineSheet) -> list[Row]:
        """A failed formula counts as a number here, as it most likely stands among the data."""
        rows, first = [], self._span(sheet).start
        for line, cells in islice(self._rows(sheet), HEAD_ROWS):
            texts = ["" if cell is None else str(cell) for cell in cells]
            for at in self._failed.get(line, ()):
                texts[at - first] = "0.5"
            rows.append(Row(line, texts))
        return rows

    def _span(self, sheet: CalamineSheet) -> range:
        """The columns that have a value or a failed formula."""
        columns = [at for faults in self._failed.values() for at in faults]
        columns += [corner[1] for corner in (sheet.start, sheet.end) if corner]
        return range(min(columns, default=0), max(columns, default=-1) + 1)

    def _grid(self, sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
        """Each row with its number, and with empty cells for the failed ones."""
        span, (last_row, last_column) = self._span(sheet), sheet.end or (-1, -1)
        rows = sheet.iter_rows() if sheet.start else ()
        below: Iterable[list[Any]] = repeat([], max(self._failed, default=0) - last_row - 1)
        after = [""] * min(span.stop - last_column - 1, len(span))
        for line, row in enumerate(chain(rows, below), 1):
            cells: list[Any] = [""] * (len(span) - len(row) - len(after)) + row + after
            for at in self._failed.get(line, ()):
                cells[at - span.start] = ""
            yield line, cells

    def _rows(
        self, sheet: CalamineSheet, timed: Iterable[int] = ()
    ) -> Iterator[tuple[int, list[Any]]]:
        for line, row in self._grid(sheet):
            cells = list(map(_value, row))
            for at in timed:
                if type(day := row[at]) is date:
                    cells[at] = datetime.combine(day, time()).isoformat()
            if self.wants(line) and (line in self._failed or any(c is not None for c in cells)):
                yield line, cells


def _errors(sheet: CalamineSheet) -> Iterator[FailedCell]:
    if not sheet.end:
        return
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for line, row in enumerate(rows, 1):
        if CellError in map(type, row):
            for at, cell in enumerate(row, sheet.end[1] + 1 - len(row)):
                if isinstance(cell, CellError):
                    yield line, at, holds_error(cell.value)


def _value(cell: object) -> object:
    if isinstance(cell, float):  # A sheet does not tell 7 from 7.0.
        return int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell
    return cell.strip() or None if isinstance(cell, str) else json_value(cell)
