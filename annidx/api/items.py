"""Reading whole items, whose vectors may lie in the tables of several fields."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from annidx.engine.ids import ABSENT
from annidx.engine.rows import PIECE_BYTES
from annidx.engine.snapshot import Snapshot
from annidx.payloads.filters import Filter
from annidx.search.results import Items
from annidx.storage.arrays import Array
from annidx.storage.codec import decode_payloads

_ITEMS_PER_BATCH = 4096


def items_at(snapshot: Snapshot, rows: Array) -> Items:
    named = {name: column_at(snapshot, name, rows) for name in snapshot.field_tables}
    return Items.of(snapshot.ids_at(rows), named, snapshot.payloads_at(rows))


def column_at(snapshot: Snapshot, name: str, rows: Array) -> Any:
    """The vectors that the items in these rows have in one field."""
    if snapshot.fields:
        return _column_of(snapshot.fields[name], snapshot.ids_at(rows))
    return snapshot.settings.field_type.to_user(snapshot.vectors_at(rows))


def batches(snapshot: Snapshot, where: Filter | None) -> Iterator[Items]:
    """All the items that match."""
    most = min(_ITEMS_PER_BATCH, 1 + PIECE_BYTES // (1 + field_bytes(snapshot)))
    settings = snapshot.settings
    for part in snapshot.parts:
        for rows in part.pieces(where, most):
            named = {name: _column_of(table, rows.ids) for name, table in snapshot.fields.items()}
            yield Items.of(
                rows.ids,
                named or {settings.name: settings.field_type.to_user(rows.vectors)},
                [None] * len(rows) if rows.payloads is None else decode_payloads(rows.payloads),
            )


def field_bytes(snapshot: Snapshot) -> int:
    """The mean size of a row in each of the `fields`, added up."""
    return sum(map(mean_row_bytes, snapshot.fields.values()))


def mean_row_bytes(table: Snapshot) -> int:
    return sum(part.segment.vectors.nbytes for part in table.parts) // max(1, table.bases[-1])


def _column_of(table: Snapshot, ids: Array) -> Any:
    rows = table.find(ids)
    has_vector = rows != ABSENT
    vectors = table.settings.field_type.to_user(table.vectors_at(rows[has_vector]))
    if has_vector.all():
        return vectors
    column: list[Any] = [None] * len(ids)
    for at, vector in zip(np.flatnonzero(has_vector).tolist(), vectors, strict=True):
        column[at] = vector
    return column
