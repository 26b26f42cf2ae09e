"""Converts any table into items.

What a column is can be told only from all of it. So a table is converted on the evidence of its
first batch while the rest is surveyed, and is read again only if the rest tells otherwise.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import isclose
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from annidx.errors import InputError
from annidx.files import exports
from annidx.files.columns import Column
from annidx.files.field_cells import filled_cells, read_cells, type_of
from annidx.files.items import FieldSpool, FileItems, PayloadSpool, ReadRequest, VectorSpool
from annidx.files.layout import Layout, Names, plain_name
from annidx.files.numbers import Notation
from annidx.files.roles import Roles
from annidx.files.table import Table, TableBatch
from annidx.files.tallies import Tally
from annidx.files.wording import Report, counted, listed

MAX_COLUMNS = 100_000
_is_total = re.compile("(grand |sub)?total[es]?|totaal|sum|summe|gesamt|合計|計").fullmatch


class Conversion(NamedTuple):
    """How to convert a table."""

    layout: Layout
    notation: Notation
    key_types: dict[str, type]
    """Of the ids and the labels."""


def read_table(table: Table, request: ReadRequest, report: Report) -> FileItems:
    survey, converter = _Survey(), None
    for position, (batch, columns) in enumerate(_batches(table, report)):
        survey.add(batch, columns, _field_columns(table, request, columns))
        try:
            if position == 0:
                converter = _Converter(table, survey.conversion(table, request), request)
            if converter:
                converter.add(batch, columns)
        except InputError:  # If the fault is real, it will come up again.
            converter = None
    if table.may_have_totals and not table.typed and (line := survey.line_of_totals()):
        table.ignored.add(line)
        table.notes.append(f"left out {table.place(line)}, which holds totals")
        return read_table(table, request, report)
    conversion = survey.conversion(table, request)
    if converter is None or converter.conversion != conversion:
        converter = _Converter(table, conversion, request)
        for batch, columns in _batches(table, report):
            converter.add(batch, columns)
    return converter.items(survey.notes)


def _batches(table: Table, report: Report) -> Iterator[tuple[TableBatch, dict[str, Column]]]:
    for batch in table.batches():
        named = zip(batch.cells.column_names, batch.cells.columns, strict=True)
        yield batch, {name: Column(cells, verbatim=table.typed) for name, cells in named}
        report(batch.share)


def _field_columns(table: Table, request: ReadRequest, columns: dict[str, Column]) -> set[Any]:
    """Those that need no survey, since they are sure to be read as vector fields."""
    names, wanted = Names(columns), exports.wanted_fields(request, table.settings).values()
    return {names.first(one.columns) for one in wanted if one.is_required or one.type != "dense"}


class _Survey:
    """What the columns hold, as far as they have been read."""

    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self.rows = 0
        self.notes: list[str] = []
        """What the last `conversion` made of the columns, and why."""
        self.last_line, self.last_columns = 0, dict[str, Column]()

    def add(self, batch: TableBatch, columns: dict[str, Column], of_fields: set[Any]) -> None:
        self.rows += len(batch.lines)
        self.last_line, self.last_columns = batch.lines[-1], columns
        for name, column in columns.items():
            tally = self.tallies.setdefault(name, Tally())
            if name in of_fields:
                tally["filled"] += len(column.cells) - column.cells.null_count
            else:
                tally.add(*column.survey())
        if len(self.tallies) > MAX_COLUMNS:
            raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns")

    def line_of_totals(self) -> int | None:
        """The last line, if it both calls itself a total and is one."""
        tallies = self.tallies.values()
        sums_up = any(t.last and isclose(t.sum, 2 * t.last, rel_tol=1e-3) for t in tallies)
        if self.rows < 3 or not sums_up:
            return None
        cells = (str(column.values[-1]) for column in self.last_columns.values())
        named = any(_is_total(plain_name(cell).strip(":")) for cell in cells)
        return self.last_line if named else None

    def conversion(self, table: Table, request: ReadRequest) -> Conversion:
        if not self.rows:
            raise InputError("it has no rows of data")
        roles = Roles(table, self.tallies, self.rows, request)
        layout = roles.layout()
        self.notes = _describe(layout, request, roles.reason) + roles.notes
        self.notes += _failed_payloads(table, layout)
        numeric = [name for name, of in layout.payload.items() if of in ("integer", "number")]
        seen = sum((self.tallies[name] for name in layout.vector + numeric), Counter[str]())
        key_types: dict[str, type] = {}
        for name in filter(None, [layout.id, layout.label]):
            quoted = table.typed and self.tallies[name]["text"]
            key_types[name] = int if self.tallies[name].only("integers") and not quoted else str
        if layout.label and self.tallies[layout.label]["booleans"] == self.rows:
            key_types[layout.label] = bool
        if layout.id and request.id_type:
            key_types[layout.id] = request.id_type
        return Conversion(layout, Notation.settle(request.reading.decimal, seen), key_types)


class _Converter:
    """Gathers the vectors, ids, labels and payloads of batch after batch."""

    def __init__(self, table: Table, conversion: Conversion, request: ReadRequest) -> None:
        self.table, self.conversion, self.request = table, conversion, request
        self.layout, self.notation, self.key_types = conversion
        self.stored_names = _stored_names(self.layout, request.like)
        self.vectors, self.payloads = VectorSpool(), PayloadSpool()
        self.wanted = exports.wanted_fields(request, table.settings)
        self.fields = {name: FieldSpool() for name in self.layout.fields}
        self.field_types = {name: self.wanted[name].type for name in self.fields}
        self.keys: dict[str, list[pa.Array]] = {name: [] for name in self.key_types}
        self.lines: list[Any] = []
        self.has_marked_ids = table.unit == "line" and not table.typed
        self.has_marked_ids &= exports.is_our_table(self.layout.columns)

    def add(self, batch: TableBatch, columns: dict[str, Column]) -> None:
        layout, notation, names = self.layout, self.notation, self.stored_names

        def read(name: str, method: Callable[..., Any], *arguments: object) -> Any:
            column = columns.get(name) or Column(pa.nulls(len(batch.lines), pa.string()))
            try:
                return method(column, *arguments)
            except InputError as error:
                line = batch.lines[error.row or 0]
                place = f"{self.table.place(line)}, column {name!r}"
                fault = self.table.failed_cells.get(name, {}).get(line)
                problem = f"{place}: {fault}" if fault else error.problem(lambda _: place)
                raise InputError(problem + self.table.remedy(line)) from None

        if layout.whole_vectors:
            pieces, narrow = read(layout.vector[0], Column.vectors, self.vectors.dim), False
        else:
            across = [read(name, Column.finite_numbers, notation) for name in layout.vector]
            pieces = [np.array(across).T] if across else []
            narrow = all(columns[name].narrow for name in layout.vector)
        for piece in pieces:
            self.vectors.add(piece.astype(np.float32) if narrow or self.table.narrow else piece)
        for name, spool in self.fields.items():
            spool.add(read(layout.fields[name], self._field, name))
        if self.fields and not (layout.vector or layout.is_export or self.table.typed):
            self._refuse_remarks(batch.lines, list(columns.values()))
        for name, of_type in self.key_types.items():
            keys = read(name, Column.keys, of_type)
            if name == "id" and of_type is str and self.has_marked_ids:
                keys = pa.array(map(exports.unmarked, columns[name].cells.to_pylist()), pa.string())
            self.keys[name].append(keys)
        self.lines.append(batch.lines if isinstance(batch.lines, range) else np.array(batch.lines))

        if "object" in layout.payload.values():
            self.payloads.add(read(next(iter(names)), Column.typed, "object", notation))
        elif names and batch.records is not None:
            self.payloads.add([{names[k]: r[k] for k in r if k in names} for r in batch.records])
        else:
            types = layout.payload
            self.payloads.add({names[n]: read(n, Column.typed, types[n], notation) for n in names})

    def _refuse_remarks(self, lines: Sequence[int], columns: list[Column]) -> None:
        """An item needs no vector, so a footnote or a stray line would pass for one."""
        if self.layout.columns[0] not in self.layout.fields.values():
            is_bare = ~np.any([filled_cells(column.cells)[1] for column in columns[1:]], axis=0)
            if is_bare.any():
                line = lines[int(is_bare.argmax())]
                problem = f"{self.table.place(line)} has only its first cell"
                raise InputError(problem + self.table.remedy(line))

    def _field(self, column: Column, name: str) -> Any:
        field_type = self.field_types[name] = self.field_types[name] or type_of(column.cells)
        return read_cells(column.cells, field_type, self.fields[name].dim or self.wanted[name].dim)

    def items(self, notes: list[str]) -> FileItems:
        layout = self.layout
        keys = {name: pa.chunked_array(parts) for name, parts in self.keys.items()}
        return FileItems(
            self.vectors.mapped(),
            ids=keys[layout.id] if layout.id else None,
            labels=keys[layout.label].to_pylist() if layout.label else None,
            payloads=self.payloads if layout.payload else None,
            layout=layout,
            notes=self.table.notes + notes,
            settings=dict(self.table.settings) if layout.is_export else {},
            place=self.table.place,
            lines=self.lines,
            named={name: spool.mapped() for name, spool in self.fields.items()},
        )


def _stored_names(layout: Layout, like: Layout | None) -> dict[str, str]:
    """The payload key of each column: the one that the index already uses, if it has one."""
    if like and not (like.named and layout.named) and len(like.columns) == len(layout.columns):
        stored = dict(zip(layout.columns, like.columns, strict=True))
        return {name: stored[name] for name in layout.payload}
    known = Names(like.payload if like else [])
    names = {name: known.find(name) or name.strip() for name in layout.payload}
    return names if len(set(names.values())) == len(names) else {name: name for name in names}


def _describe(layout: Layout, request: ReadRequest, reason: str) -> list[str]:
    parts = {
        "vector": layout.vector and f"{listed(layout.vector)} ({reason})",
        **{f"field {name}": column for name, column in layout.fields.items()},
        "id": layout.id or ("none, so ids are counted" if request.payloads else ""),
        "label": layout.label,
        "payload": listed(
            f"{name} ({of_type})" if of_type not in ("as is", "object") else name
            for name, of_type in layout.payload.items()
        ),
        "not used": listed(layout.ignored),
    }
    return [f"{part}: {columns}" for part, columns in parts.items() if columns]


def _failed_payloads(table: Table, layout: Layout) -> Iterator[str]:
    for name in layout.payload:
        if failed := {
            n: why for n, why in table.failed_cells.get(name, {}).items() if table.wants(n)
        }:
            line = min(failed)
            yield (
                f"stored null for {counted(len(failed), 'cell')} of {name!r}, "
                f"from {table.place(line)}: {failed[line]}"
            )
