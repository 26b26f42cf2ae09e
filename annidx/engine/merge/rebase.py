"""Applying a rebuild, which started from an old snapshot, to the newest one."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from annidx.engine.field_types import FieldType
from annidx.engine.graph.stored import StoredGraph
from annidx.engine.ids import ABSENT
from annidx.engine.rows import Rows
from annidx.engine.segment_building import under_settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.engine.write_buffer import WriteBuffer
from annidx.storage.arrays import Array


def rebased(before: Snapshot, after: Snapshot, now: Snapshot) -> Snapshot | None:
    """`now`, changed as `before` was into `after`. None if other writes have made that pointless.

    Between them, writes can only have added segments and deleted rows, or else they have replaced
    or changed the very segments that were rebuilt. So what is gone from those is deleted from the
    new ones.
    """
    old, new, current = _by_version(before), _by_version(after), _by_version(now)
    sources = [version for version in old if version not in new]
    if not now.settings.equals(before.settings) or any(one not in current for one in sources):
        return None
    if not _graph_applies(before, after, now):
        return None
    now = replace(now, graph=_graph_rebased(before.graph, after.graph, now.graph))
    gone = [_ids_deleted(old[version], current[version]) for version in sources]
    if before.buffer and not after.buffer:
        for rows in before.buffer.pieces():
            now, changed = _without_copies(now, rows)
            gone.append(changed)
    made = [part for version, part in new.items() if version not in old]
    for ids in filter(len, gone):
        made = [_without_ids(part, ids) for part in made]

    kept = [part for part in now.flushed if part.segment.version not in sources]
    if after.settings is not before.settings:
        now = replace(now, settings=after.settings)
        kept = [part.with_segment(under_settings(part.segment, after.settings)) for part in kept]
    if after.had_gaps != before.had_gaps:
        now = replace(now, had_gaps=after.had_gaps)
    # The buffer's deleted rows are dropped, since `compact` promises that no file holds them.
    buffered = list(now.buffer.pieces()) if now.buffer else []
    return now.rearranged(
        kept + made, Part(WriteBuffer(buffered, now.settings)) if buffered else None
    )


def graph_version(snapshot: Snapshot) -> Hashable:
    return snapshot.graph and snapshot.graph.version


def _graph_applies(before: Snapshot, after: Snapshot, now: Snapshot) -> bool:
    """A graph that was built in bulk replaces any other. Other changes need their own."""
    old, new, current = before.graph, after.graph, now.graph
    if new is old or not (old and new) or new.epoch != old.epoch:
        return True
    if new.version != old.version:
        return graph_version(now) == old.version
    return current is not None and current.epoch == old.epoch


def _graph_rebased(
    old: StoredGraph | None, new: StoredGraph | None, current: StoredGraph | None
) -> StoredGraph | None:
    if new is old:
        return current
    if not (old and new and current) or new.epoch != old.epoch:
        return new
    nodes = current if new.version == old.version else new
    tables = current if new.calibration is old.calibration else new
    return replace(nodes, calibration=tables.calibration, calibrated_at=tables.calibrated_at)


def _by_version(snapshot: Snapshot) -> dict[Hashable, Part]:
    return {part.segment.version: part for part in snapshot.flushed}


def _ids_deleted(was: Part, now: Part) -> Array:
    if now.count == was.count:
        return np.empty(0)
    return was.segment.ids.take(now.deleted_rows.since(was.deleted_rows))


def _without_ids(part: Part, ids: Array) -> Part:
    rows = part.find(ids)
    rows = rows[rows != ABSENT]
    return part.without(rows) if len(rows) else part


def _without_copies(snapshot: Snapshot, buffered: Rows) -> tuple[Snapshot, Array]:
    """Delete those of these rows that it still holds, and give the ids of the others.

    The write buffer may have been flushed meanwhile, so its rows are known only by their values.
    """
    for part, base in zip(snapshot.parts, snapshot.bases, strict=False):
        rows = part.find(buffered.ids)
        same = rows != ABSENT
        same[same] = _are_equal(
            part.segment.take(rows[same]), buffered[same], snapshot.settings.field_type
        )
        snapshot, buffered = snapshot.without(rows[same] + base), buffered[~same]
    return snapshot, buffered.ids


def _are_equal(some: Rows, others: Rows, field_type: FieldType) -> list[bool]:
    def values(rows: Rows, at: int) -> tuple[object, bytes]:
        vector = field_type.encode(rows.vectors[at : at + 1])
        return vector, b"" if rows.payloads is None else rows.payloads[at]

    return [values(some, at) == values(others, at) for at in range(len(some))]
