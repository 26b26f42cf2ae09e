"""Spreadsheet workbooks."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from annidx.errors import InputError
from annidx.files.cells import json_value, to_arrow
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
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            self.sheet = self._choose_sheet(book, reading.sheet)
            if reading.sheet is None and len(book.sheet_names) > 1:
                self.notes.append(f"read the sheet {self.sheet.name!r} (--sheet names another)")
        self.names = read_heading(self, self._head(self.sheet), reading)

    def batches(self) -> Iterator[TableBatch]:
        rows = self._rows(self.sheet, self._columns_with_times())
        height = self.sheet.total_height + 1
        while batch := list(islice(rows, _CELLS_A_BATCH // len(self.names))):
            lines, cells = zip(*batch, strict=True)
            columns = [to_arrow(column) for column in zip(*cells, strict=True)]
            yield TableBatch(lines, pa.record_batch(columns, self.names), lines[-1] / height)

    def _columns_with_times(self) -> set[int]:
        """In these, what the library takes for a date is a midnight."""
        if self.sheet.start is None:
            return set()
        timed: set[int] = set()
        for line, row in enumerate(self.sheet.iter_rows(), 1):
            if datetime in map(type, row) and self.wants(line):
                timed.update(at for at, cell in enumerate(row) if type(cell) is datetime)
        return timed

    def _choose_sheet(self, book: CalamineWorkbook, stated: str | None) -> CalamineSheet:
        """The first visible sheet with a table of numbers, rather than notes or a chart."""
        if stated is not None:
            positions = {str(at): name for at, name in enumerate(book.sheet_names, 1)}
            if (name := Names(book.sheet_names).find(stated) or positions.get(stated)) is None:
                raise InputError(f"it has no sheet {stated!r}, only {listed(book.sheet_names)}")
            return book.get_sheet_by_name(name)
        best, most = book.get_sheet_by_index(0), 0
        for about in book.sheets_metadata:
            if about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name)
                head = self._head(sheet)
                numbers = sum(len(row.numeric) for row in head)
                if numbers > 1 and has_header(head):
                    return sheet
                if numbers > most:
                    best, most = sheet, numbers
        return best

    def _head(self, sheet: CalamineSheet) -> list[Row]:
        return [
            Row(line, ["" if cell is None else str(cell) for cell in cells])
            for line, cells in islice(self._rows(sheet), HEAD_ROWS)
        ]

    def _rows(
        self, sheet: CalamineSheet, timed: Iterable[int] = ()
    ) -> Iterator[tuple[int, list[Any]]]:
        if sheet.start is None:
            return
        for line, row in enumerate(sheet.iter_rows(), 1):
            cells = list(map(_value, row))
            for at in timed:
                if type(day := row[at]) is date:
                    cells[at] = datetime.combine(day, time()).isoformat()
            if self.wants(line) and any(cell is not None for cell in cells):
                yield line, cells


def _value(cell: object) -> object:
    if isinstance(cell, float):  # A sheet does not tell 7 from 7.0.
        return int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell
    return cell.strip() or None if isinstance(cell, str) else json_value(cell)
