"""Snapshots, and the changes between them, as the plain values that the catalog stores.

The fields named here are part of the on-disk format; docs/internals/storage.md lists them.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from annidx.engine.components import OF_A_FIELD
from annidx.engine.field_types import DENSE, NoIndex, find_type
from annidx.engine.graph.stored import StoredGraph
from annidx.engine.ids import id_dtype
from annidx.engine.receipts import added_since, with_receipts
from annidx.engine.row_sets import RowSet
from annidx.engine.rows import Rows, objects
from annidx.engine.segment import Segment, Stored
from annidx.engine.settings import DEFAULT_FIELD, Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.metrics import METRICS
from annidx.kinds.contract import Kind
from annidx.kinds.registry import find_stored_kind, provider
from annidx.storage.arrays import Array, Arrays

Record: TypeAlias = dict[str, Any]

# Beyond this, a checkpoint is the shorter way to record deletions.
_MOST_DELETIONS_IN_A_CHANGE = 2048


def to_checkpoint(snapshot: Snapshot) -> Record:
    """All of a snapshot but its `files`, to which it refers by their numbers."""
    numbers = {file: number for number, file in enumerate(snapshot.files)}
    fields = [_table_record(table, numbers) for table in snapshot.fields.values()]
    record = _table_record(snapshot, numbers) | {"vector_fields": fields}
    return record | {"receipts": snapshot.receipts} if snapshot.receipts else record


def _table_record(snapshot: Snapshot, numbers: dict[Arrays, int]) -> Record:
    settings, buffer, sample = snapshot.settings, snapshot.buffer, snapshot.settings.sample_queries
    return {
        "name": settings.name,
        "type": settings.field_type.name,
        "metric": settings.metric.name,
        "kind": settings.kind and _kind_record(settings.kind),
        "options": dict(settings.options),
        "id_type": settings.id_type.__name__,
        "dim": settings.dim,
        "dtype": None if settings.dtype is None else settings.dtype.str,
        "columns": settings.columns,
        "sample_queries": None if sample is None else [sample.dtype.str, sample.tobytes()],
        "text_fields": dict(settings.text_fields),
        "language": settings.language,
        "had_gaps": snapshot.had_gaps,
        "metadata": snapshot.metadata,
        "created": settings.created,
        "graphs": {settings.name: snapshot.graph.to_record(numbers)} if snapshot.graph else {},
        "segments": [_segment_record(part, numbers) for part in snapshot.flushed],
        "tail": _change_record(
            snapshot,
            snapshot.buffer_rows,
            [buffer.deleted_rows.rows + snapshot.bases[-2]] if buffer else [],
        ),
    }


def from_checkpoint(record: Record, files: Sequence[Arrays], known: Iterable[Part]) -> Snapshot:
    """The inverse of `to_checkpoint`. Known segments are reused, with all they have prepared."""
    reusable = {part.segment.version: part.segment for part in known}
    tables = [_table(own, files, reusable, False) for own in record.get("vector_fields", ())]
    fields = {table.settings.name: table for table in tables}
    return replace(
        _table(record, files, reusable, True), fields=fields, receipts=record.get("receipts", {})
    )


def _table(
    record: Record, files: Sequence[Arrays], reusable: Mapping[Hashable, Segment], holds_items: bool
) -> Snapshot:
    sample = record["sample_queries"]
    settings = Settings(
        metric=METRICS[record["metric"]],
        kind=record["kind"] and find_stored_kind(*record["kind"]),
        options=record["options"],
        id_type=int if record["id_type"] == "int" else str,
        dim=record["dim"],
        dtype=record["dtype"] and np.dtype(record["dtype"]),
        columns=record["columns"],
        sample_queries=sample and np.frombuffer(sample[1], sample[0]).reshape(-1, record["dim"]),
        text_fields=record["text_fields"],
        language=record["language"],
        created=record["created"],
        name=record.get("name", DEFAULT_FIELD),
        field_type=find_type(record.get("type", DENSE.name)),
        holds_items=holds_items,
    )
    # With one object for equal settings, most of the comparisons below are by identity.
    known = (segment.settings for segment in reusable.values())
    settings, flushed = next(filter(settings.equals, known), settings), []
    for entry in record["segments"]:
        segment = _segment(entry, files, settings)
        # What a segment lacks is made under its settings, so those must be today's.
        if (same := reusable.get(segment.version)) and same.settings.equals(settings):
            segment = same
        flushed.append(Part(segment, RowSet.from_record(len(segment), *entry["deleted"])))
    graph = (graph := record["graphs"].get(settings.name)) and StoredGraph.from_record(graph, files)
    snapshot = Snapshot(
        settings, record["metadata"], 0, tuple(flushed), had_gaps=record["had_gaps"], graph=graph
    )
    return apply_changes(snapshot, [record["tail"]])


def to_change(old: Snapshot, new: Snapshot) -> Record | None:
    """What leads from one snapshot to the next, or None if that takes a checkpoint."""
    if list(new.fields) != list(old.fields) or (change := _table_change(old, new)) is None:
        return None
    fields = {
        name: _table_change(old.fields[name], table)
        for name, table in new.fields.items()
        if table is not old.fields[name]
    }
    if None in fields.values():
        return None
    if receipts := added_since(old.receipts, new.receipts):
        change["receipts"] = receipts
    return change | {"vector_fields": fields} if fields else change


def _table_change(old: Snapshot, new: Snapshot) -> Record | None:
    if (
        new.numbering is not old.numbering
        or new.metadata is not old.metadata
        or new.settings is not old.settings
        or new.had_gaps != old.had_gaps
        or new.graph is not old.graph
    ):
        return None
    deleted = []
    for number, part in enumerate(new.parts):
        before = old.parts[number] if number < len(old.parts) else None
        if part is not before and part.deleted:
            gone = (
                part.deleted_rows.since(before.deleted_rows) if before else part.deleted_rows.rows
            )
            deleted.append(gone + new.bases[number])
    if sum(map(len, deleted)) > _MOST_DELETIONS_IN_A_CHANGE:
        return None
    rows = new.buffer_rows
    return _change_record(new, rows and rows[len(old.buffer_rows or ()) :], deleted)


def apply_changes(snapshot: Snapshot, changes: Sequence[Record]) -> Snapshot:
    """Rows keep their numbers between checkpoints, so many changes can be applied as one."""
    if not changes:
        return snapshot
    for name, table in snapshot.fields.items():
        own = [
            one["vector_fields"][name] for one in changes if name in one.get("vector_fields", ())
        ]
        snapshot = snapshot.with_table(apply_changes(table, own))
    pieces = [_added_rows(change, snapshot.settings) for change in changes if change["ids"]]
    if pieces:
        snapshot = snapshot.extended(pieces)
    deleted = np.frombuffer(b"".join(change["deleted"] for change in changes), "<i8")
    receipts = with_receipts(snapshot.receipts, (one.get("receipts", {}) for one in changes))
    return replace(snapshot.without(deleted), next_id=changes[-1]["next_id"], receipts=receipts)


def _segment_record(part: Part, numbers: dict[Arrays, int]) -> Record:
    def components(of_field: bool) -> Record:
        return {
            name: [file and numbers[file], recipe]
            for name, (file, recipe) in part.segment.stored.items()
            if (name in OF_A_FIELD) == of_field
        }

    kind, name = part.segment.kind, part.segment.settings.name
    field = {
        "kind": None if kind is NoIndex else _kind_record(kind),
        "components": components(True),
    }
    deleted = part.deleted_rows.to_record()
    return {"components": components(False), "fields": {name: field}, "deleted": deleted}


def _segment(record: Record, files: Sequence[Arrays], settings: Settings) -> Segment:
    field = record["fields"][settings.name]
    stored = {
        name: Stored(None if number is None else files[number], recipe)
        for name, (number, recipe) in (record["components"] | field["components"]).items()
    }
    return Segment(stored, find_stored_kind(*field["kind"]) if field["kind"] else NoIndex, settings)


def _kind_record(kind: type[Kind]) -> list[str]:
    return [kind.name, provider(kind)]


def _change_record(snapshot: Snapshot, added: Rows | None, deleted: list[Array]) -> Record:
    return {
        "vectors": snapshot.settings.field_type.encode(added.vectors) if added else b"",
        "ids": added.ids.tolist() if added else [],
        "payloads": added.payloads.tolist() if added and added.payloads is not None else None,
        "deleted": b"".join(rows.astype("<i8").tobytes() for rows in deleted),
        "next_id": snapshot.next_id,
    }


def _added_rows(change: Record, settings: Settings) -> Rows:
    ids: Array = np.fromiter(change["ids"], id_dtype(settings.id_type))
    vectors = settings.field_type.decode(change["vectors"], len(ids), settings.dim, settings.dtype)
    return Rows(vectors, ids, change["payloads"] and objects(change["payloads"]))
