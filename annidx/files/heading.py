"""Finds the header and the first row of data among the first rows of a sheet or a CSV file.

The columns that hold numbers further down are the guide. The header is the fullest row above the
data that has no number in them, and whatever stands above it is a title.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise, takewhile
from math import isclose

from annidx.errors import InputError
from annidx.files import numbers
from annidx.files.layout import Names, plain_name
from annidx.files.options import ReadOptions
from annidx.files.table import Table
from annidx.files.wording import counted

HEAD_ROWS = 100
_YEARS = range(1900, 2100)
_TOO_LONG_FOR_CHANCE = 8
"""So many numbers of a row of data are in order once in 20,000 files."""
_FAR = 10
"""A row is unlike the others if it is this many times their range away."""
UNNAMED = "column{}"


class Row:
    """A row that is not empty. `prose` says that it reads like a sentence or a comment."""

    def __init__(self, line: int, cells: Sequence[str], prose: bool = False) -> None:
        self.line, self.prose = line, prose
        self.cells = [cell.strip() for cell in cells]
        self.filled = {at for at, cell in enumerate(self.cells) if cell}

    @cached_property
    def numeric(self) -> set[int]:
        cells = self.cells
        return {
            at for at in self.filled if numbers.is_number(cells[at]) or numbers.is_vector(cells[at])
        }

    def values(self, columns: Sequence[int]) -> list[float]:
        """The numbers in these columns, or none unless all are simply written."""
        cells = [self.cells[at].replace(",", ".") for at in columns if at in self.filled]
        simple = len(cells) == len(columns) and all(map(numbers.is_plain_number, cells))
        return list(map(float, cells)) if simple else []

    def holds(self, name: str | None) -> bool:
        return bool(name and Names(self.cells).find(name))


def read_heading(table: Table, rows: Sequence[Row], reading: ReadOptions) -> list[str]:
    """The columns' names. Sets whether the table is `named`, and its `first_line` of data."""
    header = reading.header
    if not rows:
        raise InputError("it is empty")
    body = _Body(rows)
    id_name = None if (reading.id_column or "").isdecimal() else reading.id_column
    top = body.header(id_name or "id") if header is not False else None
    if top is None and header is not False:
        top = next((row for row in rows if body.is_spanned_by(row)), rows[0])
        if named := next((row for row in [top, *body.words] if row.holds(id_name)), None):
            top = named
        elif not header and not (
            body.is_numbered_by(top, table.unit) or body.is_graded_by(top, table.unit)
        ):
            top = None
    start = top or next(
        (row for row in rows if row.numeric & body.numeric or body.is_spanned_by(row)), rows[0]
    )
    if titles := rows.index(start):
        table.notes.append(f"left out {counted(titles, table.unit)} above the table")
    table.named, table.first_line = top is not None, top.line + 1 if top else start.line
    if top is None:
        table.notes.append("found no header")
        return _names([""] * body.width)
    cells = [top.cells[0].removeprefix("# "), *top.cells[1:]]
    if cells[0] == "#" and len(cells) > body.width:  # A comment's mark, split off by a space.
        del cells[0]
    names = _names(cells)
    table.spellings = dict(zip(names, cells, strict=True))
    return names


def has_header(rows: Sequence[Row]) -> bool:
    """Whether a row of names stands over numbers."""
    body = _Body(rows)
    return bool(body.numeric) and body.header() is not None


class _Body:
    """What the rows of data look like."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        data = [row for row in rows if row.numeric] or rows
        data = data[len(data) // 2 :]
        counts = Counter(at for row in data for at in row.numeric)
        self.numeric = {at for at, count in counts.items() if 2 * count >= len(data)}
        self.words = [row for row in rows if not row.numeric & self.numeric]
        self.width = statistics.mode(len(row.cells) for row in data)
        self.filled = statistics.median_high(len(row.filled) for row in data)

    def is_spanned_by(self, row: Row) -> bool:
        """Whether the row is wide enough to belong to the table. A title is not."""
        filled = row.filled | {0}  # Row labels often have no name.
        covered = len(filled & self.numeric)
        return 2 * len(filled) > self.filled and (
            2 * covered > len(self.numeric) or not self.numeric
        )

    def header(self, id_name: str | None = None) -> Row | None:
        above = list(takewhile(self._may_be_a_title, self.rows))
        after_gap = {row for last, row in pairwise(above) if row.line > last.line + 1}
        words = [row for row in above if row in self.words]
        # Too few names are still no title, and are better refused than passed over.
        too_few = [row for row in words[-1:] if len(row.filled) > 1 and not row.prose]
        return max(
            list(filter(self.is_spanned_by, words)) or too_few,
            key=lambda row: (
                min(len(row.filled), self.width),
                row.holds(id_name),
                not row.prose,
                row in after_gap,
            ),
            default=None,
        )

    def is_numbered_by(self, top: Row, unit: str) -> bool:
        """Whether the row is a header of whole numbers, such as pandas's 0, 1, 2 or years."""
        below = [row for row in self.rows if row.line > top.line]
        run = self._run(top)
        if not run or not below:
            return False
        corner = not top.cells[0] and bool(below[0].cells[0])  # Empty, above the row labels.
        if self._run(below[0]):
            return corner and run[0] == 0
        if corner:
            return True
        cells = (row.cells[at] for row in below for at in row.numeric & self.numeric)
        whole = sum(cell.lstrip("-").isdigit() for cell in cells)
        shortest = 2 if run[0] in _YEARS or top.holds("id") else 3 if run[:2] == [0, 1] else 5
        if len(run) >= shortest:
            if 2 * whole < len(below) * len(run):
                return True
        elif run != [0, 1] or whole:  # Too short to suspect, unless it is so unlike the rest.
            return False
        raise _in_doubt(f"{unit} {top.line} counts from {run[0]} to {run[-1]}")

    def is_graded_by(self, top: Row, unit: str) -> bool:
        """Whether the row is a scale, such as of wavelengths, and so unlike the rows below it."""
        columns = sorted(self.numeric & top.numeric)
        scale = top.values(columns)
        if len(scale) < 3 or not (direction := _direction(scale)):
            return False
        below = [row for row in self.rows if row.line > top.line]
        if not (rows := list(filter(None, (row.values(columns) for row in below)))):
            return False
        values = list(chain(*rows))
        gap = max(min(scale) - max(values), min(values) - max(scale))
        # Whole numbers over whole numbers are as likely an outlier.
        apart = gap > _FAR * (max(values) - min(values)) and any(v % 1 for v in scale + values)
        by_design = len(scale) >= _TOO_LONG_FOR_CHANCE or _is_even(scale)
        alone = direction not in map(_direction, rows)
        corner = not top.cells[0] and bool(below[0].cells[0])
        if (apart and by_design and alone) or (
            (apart or by_design) and (corner or top.holds("id"))
        ):
            return True
        if apart or (by_design and alone):
            raise _in_doubt(f"{unit} {top.line} runs in order from {scale[0]:g} to {scale[-1]:g}")
        return False

    def _may_be_a_title(self, row: Row) -> bool:
        """A title may be as wide as the table, and end in a year."""
        few_numbers = 2 * len(row.numeric & self.numeric) <= len(self.numeric)
        return few_numbers or len(row.filled) < self.filled or (row.prose and row is self.rows[0])

    def _run(self, row: Row) -> list[int] | None:
        """The rising years, or evenly rising whole numbers, that fill the row's numeric columns."""
        cells = [row.cells[at] for at in sorted(self.numeric & row.filled)]
        run = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 5]
        steps = {after - before for before, after in pairwise(run)}
        if not run or cells != list(map(str, run)) or min(steps, default=1) < 1:
            return None
        return run if len(steps) < 2 or (run[0] in _YEARS and run[-1] in _YEARS) else None


def _direction(values: Sequence[float]) -> int:
    """1 if they rise throughout, -1 if they fall, and otherwise 0."""
    signs = {(after > before) - (after < before) for before, after in pairwise(values)}
    return signs.pop() if len(signs) == 1 else 0


def _is_even(values: Sequence[float]) -> bool:
    steps = [after - before for before, after in pairwise(values)]
    return len(values) >= 5 and isclose(min(steps), max(steps), rel_tol=0.02)


def _in_doubt(reason: str) -> InputError:
    return InputError(
        f"{reason}, so it may be a header or data: settle it with --header or --no-header"
    )


def _names(cells: Sequence[str]) -> list[str]:
    """Distinct names that do not depend on letter case or spacing."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = plain_name(cell) or UNNAMED.format(position)
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)
