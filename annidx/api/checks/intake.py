"""New items: vectors, ids and payloads, checked against an index and read a piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set, Sized
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from annidx.api.checks.columns import Column, by_field, read_columns
from annidx.api.checks.vector_fields import (
    as_created,
    is_open,
    settle_fields,
    unknown_field,
    with_fields,
)
from annidx.api.vector_field import VectorField
from annidx.engine import tables
from annidx.engine.field_types import NO_VECTORS
from annidx.engine.ids import ABSENT, last_of_each
from annidx.engine.limits import MAX_INT_ID
from annidx.engine.rows import PIECE_BYTES, Rows, objects, up_to_bytes
from annidx.engine.segment import SegmentWriter
from annidx.engine.settings import DEFAULT_FIELD, Settings
from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError, Remedy, concerning
from annidx.payloads.frames import FrameRows
from annidx.payloads.values import clean_payload
from annidx.storage.arrays import Array
from annidx.storage.codec import encode_payloads

Add: TypeAlias = Callable[[Snapshot, Iterable[Rows], int, SegmentWriter], Snapshot]


def columns_for(snapshot: Snapshot, vectors: object) -> tuple[Snapshot, dict[str, Column]]:
    """The columns of a write. As the first vectors settle the dimension, they settle the fields."""
    known = snapshot.field_tables
    named = by_field(vectors, known)
    if named and is_open(snapshot):
        columns = read_columns(vectors, named, {}, or_one=True)
        wanted = {name: VectorField(column.type) for name, column in columns.items()}
        if any(map(len, columns.values())) and wanted != {DEFAULT_FIELD: VectorField()}:
            shared, id_type = as_created(known[DEFAULT_FIELD].settings), snapshot.settings.id_type
            return with_fields(snapshot, settle_fields(wanted, shared, id_type)), columns
        if list(named) == [DEFAULT_FIELD] or not any(one.items for one in columns.values()):
            return snapshot, columns
    for name in named:
        if name not in known:
            raise _unknown(name, known, has_names=isinstance(vectors, Mapping))
    types = {name: table.settings.field_type.name for name, table in known.items()}
    return snapshot, read_columns(vectors, named, types, or_one=True)


def _unknown(name: str, known: Iterable[str], *, has_names: bool) -> InputError:
    if has_names:
        return unknown_field(name, known, "vectors")
    listed = ", ".join(map(repr, known))
    problem = f"the index has the vector fields {listed}, so vectors must be a dict of them"
    return InputError(problem, argument="vectors")


class Intake:
    """Rows for a snapshot's tables. Faults in vectors and payloads surface in `stored`."""

    def __init__(
        self, snapshot: Snapshot, columns: Mapping[str, Column], items: int, ids: Array | None
    ) -> None:
        """For one or more items. `take_items` or `take_vectors` then says what to store."""
        if not columns or any(column.rows is not None for column in columns.values()):
            snapshot = tables.split(snapshot)
        for name, column in columns.items():
            table = snapshot.field_tables[name]
            if (settings := column.settle(table.settings)) is not table.settings:
                snapshot = snapshot.with_table(replace(table, settings=settings))
        self.snapshot, self._columns = snapshot, dict[str, Column | None](columns)
        self._items, self._given_ids, self._first_id = items, ids, snapshot.next_id
        self._payloads: Iterator[bytes] | None = None
        self._kept = None if ids is None or (last := last_of_each(ids)).all() else last

    def take_items(self, payloads: object, *, replacing: bool = False) -> None:
        snapshot, ids, next_id = self.snapshot, self._given_ids, self._first_id
        self._payloads = None if payloads is None else encoded(payloads, self._items)
        if ids is None:
            next_id += self._items
            if snapshot.settings.id_type is str:
                raise InputError("this index has string ids, so ids must be given", argument="ids")
            if next_id - 1 > MAX_INT_ID:
                problem = "no integer id is left above the largest used"
                raise InputError(problem, argument="ids", remedy="give ids")
        else:
            snapshot = self._make_way(ids, replacing)
            if ids.dtype != object:
                next_id = max(next_id, int(ids.max()) + 1)
        self.snapshot = replace(snapshot, next_id=next_id)
        if snapshot.fields:
            self._columns = {**self._columns, snapshot.settings.name: None}

    def take_vectors(self, rows: Array) -> None:
        """For the items in these rows, which keep their payloads and their other fields."""
        snapshot = self.snapshot
        if not snapshot.fields:
            self._payloads = snapshot.payloads_at(rows, encoded=True)
        for name in self._columns:
            table = tables.delete_ids(snapshot.tables[name], self.ids(), for_good=False)
            self.snapshot = self.snapshot.with_table(table)

    @property
    def count(self) -> int:
        """How many rows are stored, in all the tables."""
        return sum(map(self._count, self._columns.values()))

    @property
    def vector_bytes(self) -> int:
        """At least what the stored vectors take."""
        total = 0
        for name, column in self._columns.items():
            own = self.snapshot.tables[name].settings
            if own.dim and own.dtype is not None and not own.field_type.is_ragged:
                total += self._count(column) * own.dim * own.dtype.itemsize
        return total

    def ids(self, chosen: slice | Array | None = None) -> Array:
        """Those of some of the items, or of all."""
        chosen = slice(0, self._items) if chosen is None else chosen
        if self._given_ids is not None:
            return self._given_ids[chosen]
        numbers = np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen
        return numbers + self._first_id

    def stored(self, add: Add, write: SegmentWriter) -> Snapshot:
        snapshot = self.snapshot
        for name, column in self._columns.items():
            table = snapshot.tables[name]
            pieces = self._pieces(column, table.settings)
            if count := self._count(column):
                snapshot = snapshot.with_table(add(table, pieces, count, write))
            else:
                for _ in pieces:  # An invalid vector is refused even if a later row replaces it.
                    pass
        return snapshot

    def _count(self, column: Column | None) -> int:
        if column is None or column.rows is None:
            return self._items if self._kept is None else int(self._kept.sum())
        return len(column) if self._kept is None else int(self._kept[column.rows].sum())

    def _pieces(self, column: Column | None, settings: Settings) -> Iterator[Rows]:
        total, start = self._items if column is None else len(column), 0
        while start < total:
            if column is None:
                stop = min(total, start + PIECE_BYTES // settings.row_bytes + 1)
            else:
                stop = column.piece_end(start, settings)
            payloads = None
            if settings.holds_items and self._payloads is not None:
                payloads = objects(up_to_bytes(islice(self._payloads, stop - start), PIECE_BYTES))
                stop = start + len(payloads)
            items: Any = slice(start, stop)
            if column is None:
                vectors = NO_VECTORS.of(stop - start)
            else:
                vectors = column.stored(start, stop, settings)
                items = items if column.rows is None else column.rows[items]
            rows = Rows(vectors, self.ids(items), payloads)
            yield rows if self._kept is None else rows[self._kept[items]]
            start = stop

    def _make_way(self, ids: Array, replacing: bool) -> Snapshot:
        """Refuse ids that are repeated or present, or else drop the items that they replace."""
        snapshot = self.snapshot
        if self._kept is not None and not replacing:
            repeated = ids.item(self._kept.argmin())
            first, second, *_ = (row for row, id_ in enumerate(ids) if id_ == repeated)
            raise InputError.at_row(
                f"the id {repeated!r} of ", first, " is repeated in ", second, argument="ids"
            )
        if not snapshot.count:
            return snapshot
        rows = snapshot.find(ids)
        present = rows != ABSENT
        if not present.any():
            return snapshot
        if not replacing:
            row = present.argmax()
            problem = f"the id {ids.item(row)!r} of ", row, " is already in the index"
            raise InputError.at_row(*problem, argument="ids", remedy=Remedy.UPSERT)
        return tables.delete_items(snapshot, rows[present], for_good=False)


@concerning("payloads")
def check_payloads(payloads: object, count: int, each: str = "vector") -> Iterable[object]:
    """What can be checked without reading any. `each` names what there are `count` of."""
    if hasattr(payloads, "columns"):  # Iterating over a data frame gives its column names.
        payloads = FrameRows(payloads)
    if isinstance(payloads, Mapping | Set | str | bytes) or not np.iterable(payloads):
        raise InputError(
            f"payloads must be a list with a dict or None for each {each}, "
            f"not {type(payloads).__name__}"
        )
    if isinstance(payloads, Sized) and len(payloads) != count:
        raise _miscounted(count, each, len(payloads))
    return payloads


def _miscounted(count: int, each: str, given: int | str) -> InputError:
    return InputError(f"there are {count} {each}s but {given} payloads", argument="payloads")


def encoded(payloads: object, count: int, each: str = "vector") -> Iterator[bytes]:
    return iter(encode_payloads(cleaned(payloads, count, each)))


def cleaned(payloads: object, count: int, each: str) -> Iterator[dict[str, object] | None]:
    """A clean copy of each. Ask for no more than `count`."""

    def copies(given: Iterator[object]) -> Iterator[dict[str, object] | None]:
        seen = 0
        for seen, payload in enumerate(given, 1):
            copy = clean_payload(payload, seen - 1)  # Before a generator goes on and changes it.
            # Nobody asks for more after the last, so a surplus must be noticed before it.
            if seen == count and list(islice(given, 1)):
                raise _miscounted(count, each, "more")
            yield copy
        raise _miscounted(count, each, seen)

    return copies(iter(check_payloads(payloads, count, each)))
