"""Snapshots, and the changes between them, as the plain values that the catalog stores.

The fields named here are part of the on-disk format; docs/storage.md lists them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from annidx.engine.components import OF_A_FIELD
from annidx.engine.graph.stored import StoredGraph
from annidx.engine.ids import id_dtype
from annidx.engine.row_sets import RowSet
from annidx.engine.rows import Rows, objects
from annidx.engine.segment import Segment, Stored
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.metrics import METRICS
from annidx.kinds.contract import Kind
from annidx.kinds.registry import find_stored_kind, provider
from annidx.storage.arrays import Array, Arrays

Record: TypeAlias = dict[str, Any]

_FIELD = "vector"
# Beyond this, a checkpoint is the shorter way to record deletions.
_MOST_DELETIONS_IN_A_CHANGE = 2048


def to_checkpoint(snapshot: Snapshot) -> Record:
    """All of a snapshot but its `files`, to which it refers by their numbers."""
    numbers = {file: number for number, file in enumerate(snapshot.files)}
    settings, buffer, sample = snapshot.settings, snapshot.buffer, snapshot.settings.sample_queries
    return {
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
        "graphs": {_FIELD: snapshot.graph.to_record(numbers)} if snapshot.graph else {},
        "segments": [_segment_record(part, numbers) for part in snapshot.flushed],
        "tail": _change_record(
            snapshot,
            snapshot.buffer_rows,
            [buffer.deleted_rows.rows + snapshot.bases[-2]] if buffer else [],
        ),
    }


def from_checkpoint(record: Record, files: Sequence[Arrays], known: Iterable[Part]) -> Snapshot:
    """The inverse of `to_checkpoint`. Known segments are reused, with all they have prepared."""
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
    )
    reusable, flushed = {part.segment.version: part.segment for part in known}, []
    for entry in record["segments"]:
        segment = _segment(entry, files, settings)
        # What a segment lacks is made under its settings, so those must be today's.
        if (same := reusable.get(segment.version)) and same.settings.equals(settings):
            segment = same
        flushed.append(Part(segment, RowSet.from_record(len(segment), *entry["deleted"])))
    graph = (graph := record["graphs"].get(_FIELD)) and StoredGraph.from_record(graph, files)
    snapshot = Snapshot(
        settings, record["metadata"], 0, tuple(flushed), had_gaps=record["had_gaps"], graph=graph
    )
    return apply_changes(snapshot, [record["tail"]])


def to_change(old: Snapshot, new: Snapshot) -> Record | None:
    """What leads from one snapshot to the next, or None if that takes a checkpoint."""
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
    pieces = [_added_rows(change, snapshot.settings) for change in changes if change["ids"]]
    if pieces:
        snapshot = snapshot.extended(pieces)
    deleted = np.frombuffer(b"".join(change["deleted"] for change in changes), "<i8")
    return replace(snapshot.without(deleted), next_id=changes[-1]["next_id"])


def _segment_record(part: Part, numbers: dict[Arrays, int]) -> Record:
    def components(of_field: bool) -> Record:
        return {
            name: [file and numbers[file], recipe]
            for name, (file, recipe) in part.segment.stored.items()
            if (name in OF_A_FIELD) == of_field
        }

    field = {"kind": _kind_record(part.segment.kind), "components": components(True)}
    deleted = part.deleted_rows.to_record()
    return {"components": components(False), "fields": {_FIELD: field}, "deleted": deleted}


def _segment(record: Record, files: Sequence[Arrays], settings: Settings) -> Segment:
    field = record["fields"][_FIELD]
    stored = {
        name: Stored(None if number is None else files[number], recipe)
        for name, (number, recipe) in (record["components"] | field["components"]).items()
    }
    return Segment(stored, find_stored_kind(*field["kind"]), settings)


def _kind_record(kind: type[Kind]) -> list[str]:
    return [kind.name, provider(kind)]


def _change_record(snapshot: Snapshot, added: Rows | None, deleted: list[Array]) -> Record:
    return {
        "vectors": added.vectors.tobytes() if added else b"",
        "ids": added.ids.tolist() if added else [],
        "payloads": added.payloads.tolist() if added and added.payloads is not None else None,
        "deleted": b"".join(rows.astype("<i8").tobytes() for rows in deleted),
        "next_id": snapshot.next_id,
    }


def _added_rows(change: Record, settings: Settings) -> Rows:
    ids: Array = np.fromiter(change["ids"], id_dtype(settings.id_type))
    vectors = np.frombuffer(change["vectors"], settings.dtype).reshape(len(ids), -1)
    return Rows(vectors, ids, change["payloads"] and objects(change["payloads"]))
