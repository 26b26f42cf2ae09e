"""Converts any table into items.

What a column is can be told only from all of it. So a table is converted on the evidence of its
first batch while the rest is surveyed, and is read again only if the rest tells otherwise.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from math import isclose
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annidx.cli.layout import Layout, Names, plain_name
from annidx.cli.readers.columns import CellError, Column, Tally, ValueColumn
from annidx.cli.readers.items import Items, Request, VectorSpool
from annidx.cli.readers.numbers import Notation
from annidx.cli.readers.payloads import PayloadSpool
from annidx.cli.readers.roles import assign_roles
from annidx.cli.readers.table import Batch, Table
from annidx.cli.terminal import Report, listed
from annidx.errors import InputError

MAX_COLUMNS = 100_000
_is_total = re.compile("(grand |sub)?total[es]?|totaal|sum|summe|gesamt|合計|計").fullmatch


class _Plan(NamedTuple):
    """How to convert a table."""

    layout: Layout
    notation: Notation
    key_types: dict[str, type]
    """Of the ids and the labels."""


def read_table(table: Table, request: Request, report: Report) -> Items:
    survey, converter = _Survey(), None
    for position, batch in enumerate(_batches(table, report)):
        survey.add(batch)
        try:
            if position == 0:
                converter = _Converter(table, survey.plan(table, request), request)
            if converter:
                converter.add(batch)
        except InputError:  # If the fault is real, it will come up again.
            converter = None
    if not table.typed and (line := survey.line_of_totals()):
        table.ignored.add(line)
        table.notes.append(f"left out {table.unit} {line}, which holds totals")
        return read_table(table, request, report)
    plan = survey.plan(table, request)
    if converter is None or converter.plan != plan:
        converter = _Converter(table, plan, request)
        for batch in _batches(table, report):
            converter.add(batch)
    return converter.items()


def _batches(table: Table, report: Report) -> Iterator[Batch]:
    for batch in table.batches():
        yield batch
        report(batch.share)


class _Survey:
    """What the columns hold, as far as they have been read."""

    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self.rows = 0
        self.last: Batch | None = None

    def add(self, batch: Batch) -> None:
        self.rows, self.last = self.rows + len(batch.lines), batch
        for name, column in batch.columns.items():
            self.tallies.setdefault(name, Tally()).add(column)
        if len(self.tallies) > MAX_COLUMNS:
            raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns")

    def line_of_totals(self) -> int | None:
        """The last line, if it both calls itself a total and is one."""
        sums_up = any(
            tally.last and isclose(tally.total, 2 * tally.last, rel_tol=1e-3)
            for tally in self.tallies.values()
        )
        if self.last is None or self.rows < 3 or not sums_up:
            return None
        cells = (str(column.values()[-1]) for column in self.last.columns.values())
        named = any(_is_total(plain_name(cell).strip(":")) for cell in cells)
        return self.last.lines[-1] if named else None

    def plan(self, table: Table, request: Request) -> _Plan:
        if not self.rows:
            raise InputError("it has no rows of data")
        layout = assign_roles(table, self.tallies, self.rows, request)
        numeric = [name for name, of in layout.payload.items() if of in ("integer", "number")]
        seen = sum((self.tallies[name].cells for name in layout.vector + numeric), Counter[str]())
        key_types: dict[str, type] = {}
        for name in filter(None, [layout.id, layout.label]):
            quoted = table.typed and self.tallies[name].cells["text"]
            key_types[name] = int if self.tallies[name].only("integers") and not quoted else str
        if layout.label and self.tallies[layout.label].only("booleans"):
            key_types[layout.label] = bool
        if layout.id and request.id_type:
            key_types[layout.id] = request.id_type
        return _Plan(layout, Notation.settle(request.reading.decimal, seen), key_types)


class _Converter:
    """Gathers the vectors, ids, labels and payloads of batch after batch."""

    def __init__(self, table: Table, plan: _Plan, request: Request) -> None:
        self.table, self.plan, self.request = table, plan, request
        self.layout, self.notation, self.key_types = plan
        self.stored_names = _stored_names(self.layout, request.like)
        self.vectors = VectorSpool()
        self.keys: dict[str, list[Any]] = {name: [] for name in self.key_types}
        self.payloads = PayloadSpool() if self.layout.payload else None
        self.lines: list[Any] = []

    def add(self, batch: Batch) -> None:
        self.vectors.add(self._vectors(batch))
        for name, of_type in self.key_types.items():
            with self._column(batch, name) as column:
                self.keys[name].append(column.keys(of_type))
        if self.payloads is not None:
            self._add_payloads(batch, self.payloads)
        self.lines.append(batch.lines if isinstance(batch.lines, range) else np.array(batch.lines))

    def items(self) -> Items:
        return Items(
            self.vectors.mapped(),
            ids=_joined(self.keys[self.layout.id]) if self.layout.id else None,
            labels=_listed(self.keys[self.layout.label]) if self.layout.label else None,
            payloads=self.payloads,
            layout=self.layout,
            notes=self.table.notes + _describe(self.layout, self.request),
            unit=self.table.unit,
            lines=self.lines,
        )

    def _vectors(self, batch: Batch) -> NDArray[Any]:
        if self.layout.whole_vectors:
            with self._column(batch, self.layout.vector[0]) as column:
                return column.vectors(self.vectors.dim)
        by_column, narrow = np.empty((len(self.layout.vector), len(batch.lines))), True
        for position, name in enumerate(self.layout.vector):
            with self._column(batch, name) as column:
                by_column[position] = column.finite_numbers(self.notation)
                narrow &= column.narrow
        return by_column.T.astype(np.float32) if narrow else by_column.T

    def _add_payloads(self, batch: Batch, spool: PayloadSpool) -> None:
        names = self.stored_names
        whole = "object" in self.layout.payload.values()
        if batch.records is not None and not whole:
            spool.add_rows(
                [{names[key]: row[key] for key in row if key in names} for row in batch.records]
            )
            return
        columns = {}
        for name, of_type in self.layout.payload.items():
            with self._column(batch, name) as column:
                columns[names[name]] = column.typed(of_type, self.notation)
        if whole:
            spool.add_rows(*columns.values())
        else:
            spool.add_columns(columns)

    @contextmanager
    def _column(self, batch: Batch, name: str) -> Iterator[Column]:
        try:
            yield batch.columns.get(name) or ValueColumn([None] * len(batch.lines))
        except CellError as error:
            line = batch.lines[error.row]
            where = f"{self.table.unit} {line}, column {name!r}"
            raise InputError(f"{where}: {error}{self.table.remedy(line)}") from None


def _joined(parts: "list[list[Any] | pa.Array]") -> "list[Any] | pa.ChunkedArray":
    """In Arrow, ids take a fraction of the memory that they would as objects."""
    if all(isinstance(part, pa.Array) for part in parts):
        return pa.chunked_array(parts)
    return _listed(parts)


def _listed(parts: "list[list[Any] | pa.Array]") -> list[Any]:
    return [*chain.from_iterable(p if isinstance(p, list) else p.to_pylist() for p in parts)]


def _stored_names(layout: Layout, like: Layout | None) -> dict[str, str]:
    """The payload key of each column: the one that the index already uses, if it has one."""
    if like and not (like.named and layout.named) and len(like.columns) == len(layout.columns):
        stored = dict(zip(layout.columns, like.columns, strict=True))
        return {name: stored[name] for name in layout.payload}
    known = Names(like.payload if like else [])
    names = {name: known.find(name) or name.strip() for name in layout.payload}
    return names if len(set(names.values())) == len(names) else {name: name for name in names}


def _describe(layout: Layout, request: Request) -> list[str]:
    parts = {
        "vector": listed(layout.vector),
        "id": layout.id or ("none, so ids are counted" if request.payloads else ""),
        "label": layout.label,
        "payload": listed(
            f"{name} ({of_type})" if of_type not in ("as is", "object") else name
            for name, of_type in layout.payload.items()
        ),
        "not used": listed(layout.ignored),
    }
    return [f"{part}: {columns}" for part, columns in parts.items() if columns]
