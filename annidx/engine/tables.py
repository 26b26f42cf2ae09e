"""Changes to an index that concern all its tables: that of the items, and one for each field.

A live row of a field belongs to the live item with its id, and each commit keeps that true. Apart
from that the tables are independent: each has its own segments, write buffer, merges and graph.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from annidx.engine import builder
from annidx.engine.components import ITEMS, KIND, OF_A_FIELD
from annidx.engine.field_types import NO_VECTORS, NoIndex
from annidx.engine.field_view import field_view
from annidx.engine.graph import upkeep
from annidx.engine.ids import ABSENT
from annidx.engine.rows import Rows
from annidx.engine.segment import Segment, Stored
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Snapshot
from annidx.engine.write_buffer import WriteBuffer
from annidx.errors import require
from annidx.kernels.building import report_finished, report_stage
from annidx.kernels.metrics import METRICS
from annidx.payloads.filters import EVERYTHING
from annidx.storage.arrays import Array

DROPPED = "dropped_fields"
"""The key of `Settings.created` that lists them."""


def split(snapshot: Snapshot) -> Snapshot:
    """With the items and their vectors in tables of their own.

    Nothing is copied: the two segments that each one becomes share the file of its ids.
    """
    if snapshot.fields:
        return snapshot
    of_items, of_field = _item_settings(snapshot.settings), _field_settings(snapshot.settings)
    items, vectors = [], []
    for part in snapshot.flushed:
        segment, stored = part.segment, part.segment.stored
        own = {name: one for name, one in stored.items() if name not in OF_A_FIELD}
        if segment.was_indexed:
            own[KIND] = Stored(None, NoIndex.layout)
        items.append(part.with_segment(Segment(own, NoIndex, of_items)))
        own = {name: one for name, one in stored.items() if name in (ITEMS, *OF_A_FIELD)}
        vectors.append(part.with_segment(Segment(own, segment.kind, of_field)))
    item_buffer = vector_buffer = None
    if snapshot.buffer and (rows := snapshot.buffer_rows):
        only_items = Rows(NO_VECTORS.of(len(rows)), rows.ids, rows.payloads)
        item_buffer = snapshot.buffer.with_segment(WriteBuffer([only_items], of_items))
        only_vectors = Rows(rows.vectors, rows.ids, None)
        vector_buffer = snapshot.buffer.with_segment(WriteBuffer([only_vectors], of_field))
    field = Snapshot(
        of_field, {}, 0, tuple(vectors), vector_buffer, snapshot.had_gaps, snapshot.graph
    )
    return Snapshot(
        of_items,
        snapshot.metadata,
        snapshot.next_id,
        tuple(items),
        item_buffer,
        fields={of_field.name: field},
        receipts=snapshot.receipts,
    )


def with_field(snapshot: Snapshot, settings: Settings) -> Snapshot:
    """With one more field, in which no item has a vector."""
    return split(snapshot).with_table(Snapshot(_field_settings(settings), {}))


def without_field(snapshot: Snapshot, name: str) -> Snapshot:
    """For an index that has other fields too."""
    created = snapshot.settings.created
    dropped = sorted({*created.get(DROPPED, ()), name})
    settings = replace(snapshot.settings, created={**created, DROPPED: dropped})
    fields = {own: table for own, table in snapshot.fields.items() if own != name}
    return replace(snapshot, settings=settings, fields=fields)


def delete_items(snapshot: Snapshot, rows: Array, *, for_good: bool = True) -> Snapshot:
    """Without the items in these live rows. If they are to be replaced, they leave no gap."""
    if snapshot.fields:
        ids = snapshot.ids_at(rows)
        for table in snapshot.fields.values():
            snapshot = snapshot.with_table(delete_ids(table, ids, for_good=for_good))
    return builder.delete_rows(snapshot, rows) if for_good else snapshot.without(rows)


def delete_ids(table: Snapshot, ids: Array, *, for_good: bool) -> Snapshot:
    """Without the rows that it has for these ids."""
    rows = table.find(ids)
    rows = rows[rows != ABSENT]
    return delete_items(table, rows, for_good=for_good) if len(rows) else table


def cleared(snapshot: Snapshot) -> Snapshot:
    return each_table(
        snapshot, lambda table: replace(table, had_gaps=False, graph=None).rearranged([], None)
    )


def each_table(snapshot: Snapshot, change: Callable[[Snapshot], Snapshot]) -> Snapshot:
    fields = {name: change(table) for name, table in snapshot.fields.items()}
    return replace(change(snapshot), fields=fields)


def verify(snapshot: Snapshot) -> None:
    """Raise `CorruptIndexError` unless every table is sound, and every vector has its item."""
    for table in snapshot.tables.values():
        report_stage("Verifying", table.bases[-1])
        for part in table.parts:
            part.segment.verify()
            report_finished(len(part.segment))
        upkeep.verify(table)
    for name in snapshot.fields:
        with_items = [part.mask(EVERYTHING).sum() for part in field_view(snapshot, name).parts]
        count = snapshot.fields[name].count
        require(sum(with_items) == count, f"each vector of the field {name!r} has an item")


def _item_settings(settings: Settings) -> Settings:
    return Settings(
        METRICS["l2"],
        None,
        {},
        settings.id_type,
        0,
        np.dtype(np.uint8),
        text_fields=settings.text_fields,
        language=settings.language,
        created=settings.created,
        name="",
        field_type=NO_VECTORS,
    )


def _field_settings(settings: Settings) -> Settings:
    return replace(settings, text_fields={}, language=None, holds_items=False)
