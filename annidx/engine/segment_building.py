"""Making a segment from rows, or from another segment whose other components it keeps."""

from collections.abc import Collection, Mapping

import numpy as np

from annidx.engine import packed_strings
from annidx.engine.components import (
    CALIBRATION,
    COLUMNS,
    ITEMS,
    KIND,
    NODES,
    OF_A_FIELD,
    PAYLOADS,
    POSTINGS,
    PUT_OFF,
    RECORD_LAYOUT,
    ROWS,
    Component,
    is_worth_putting_off,
)
from annidx.engine.ids import id_arrays
from annidx.engine.rows import Rows, join
from annidx.engine.segment import Segment, SegmentWriter, Stored
from annidx.engine.settings import Settings
from annidx.kinds.contract import build_kind
from annidx.storage.arrays import Array, Arrays


def indexed_segment(
    pieces: list[Rows], settings: Settings, write: SegmentWriter, in_background: bool = False
) -> Segment:
    """Index some rows. This empties `pieces`, so that at most two copies are ever alive."""
    rows = join(pieces, settings.field_type)
    pieces.clear()
    kind = settings.kind or settings.field_type.choose_kind(rows.vectors, settings.metric)
    order, built = build_kind(kind, rows.vectors, settings.metric, settings.options_of(kind))
    if order is not None:
        rows = rows.chosen(order, settings.field_type.take(rows.vectors, order))
    stored = {
        name: Stored(write(arrays), RECORD_LAYOUT)
        for name, arrays in _record(rows, settings).items()
    }
    stored[KIND] = _store(KIND, built, kind.layout, write)
    stored |= _node_keys(rows, write)
    del rows, built
    return finished(Segment(stored, kind, settings), settings, write, in_background)


def unindexed_segment(pieces: list[Rows], settings: Settings, write: SegmentWriter) -> Segment:
    """Only store some rows, which is quick and compiles nothing."""
    rows = join(pieces, settings.field_type)
    pieces.clear()
    stored = record_in_one_file(rows, settings, write) | _node_keys(rows, write)
    return Segment(stored, settings.first_kind, settings)


def record_in_one_file(rows: Rows, settings: Settings, write: SegmentWriter) -> dict[str, Stored]:
    """A merge soon replaces such a segment, so a write need not wait for three files to sync."""
    record = _record(rows, settings)
    file = write({name: array for arrays in record.values() for name, array in arrays.items()})
    return dict.fromkeys(record, Stored(file, RECORD_LAYOUT))


def finished(
    segment: Segment,
    settings: Settings,
    write: SegmentWriter,
    in_background: bool = False,
    copying: Collection[Arrays] = (),
) -> Segment:
    """With every component that is due under these settings. Only new files are written.

    Files of an earlier format are copied, as are those in `copying`. A merge in the background may
    leave the calibration of a small segment to a later one.
    """
    segment = Segment(segment.stored, segment.kind, settings)
    stored, due = dict(segment.stored), segment.due
    for one in segment.lacking:
        stored.pop(one.name, None)
    if in_background and CALIBRATION in due and is_worth_putting_off(segment):
        due.remove(CALIBRATION)
        stored[CALIBRATION.name] = Stored(None, PUT_OFF)
    moving = [
        name for name, (file, _) in stored.items() if file and (file.is_outdated or file in copying)
    ]
    segment.verify_files(moving)
    for name in moving:
        arrays = segment.arrays_of(name)
        stored[name] = stored[name]._replace(file=write(arrays) if arrays else None)
    return _with_made(Segment(stored, segment.kind, settings), due, write)


def with_payloads(segment: Segment, payloads: Array, write: SegmentWriter) -> Segment:
    """With an encoded payload for each item. The vectors and their index stay as they are."""
    replaced = PAYLOADS, COLUMNS.name, POSTINGS.name
    stored = {name: one for name, one in segment.stored.items() if name not in replaced}
    if any(payloads):
        stored[PAYLOADS] = Stored(write(_payload_arrays(payloads)), RECORD_LAYOUT)
    return _with_made(Segment(stored, segment.kind, segment.settings), [COLUMNS, POSTINGS], write)


def under_settings(segment: Segment, settings: Settings) -> Segment:
    """The same files, less the index of a kind that the settings no longer ask for."""
    if settings.kind is segment.settings.kind:
        return Segment(segment.stored, segment.kind, settings)
    kept = {
        name: one for name, one in segment.stored.items() if name == ROWS or name not in OF_A_FIELD
    }
    return Segment(kept, settings.first_kind, settings)


def _with_made(segment: Segment, components: list[Component], write: SegmentWriter) -> Segment:
    for one in components:
        if (recipe := one.recipe(segment)) is not None:
            made = _store(one.name, one.make(segment), recipe, write)
            segment = Segment({**segment.stored, one.name: made}, segment.kind, segment.settings)
    return segment


def _store(name: str, arrays: Mapping[str, Array], recipe: object, write: SegmentWriter) -> Stored:
    named = {f"{name}/{short}": array for short, array in arrays.items()}
    return Stored(write(named) if named else None, recipe)


def _node_keys(rows: Rows, write: SegmentWriter) -> dict[str, Stored]:
    """The rows stay in the graph if all of them have their nodes in the same one."""
    if rows.keys is None or (epoch := int(rows.keys.min()) >> 32) != rows.keys.max() >> 32:
        return {}
    return {NODES: _store(NODES, {"keys": rows.keys.astype(np.uint32)}, [epoch, None], write)}


def _record(rows: Rows, settings: Settings) -> dict[str, dict[str, Array]]:
    record = {ITEMS: id_arrays(rows.ids)}
    if vectors := settings.field_type.to_arrays(rows.vectors):
        record[ROWS] = vectors
    if rows.payloads is not None and any(rows.payloads):
        record[PAYLOADS] = _payload_arrays(rows.payloads)
    return record


def _payload_arrays(payloads: Collection[bytes]) -> dict[str, Array]:
    text, starts = packed_strings.pack(payloads)
    return {"payload_text": text, "payload_starts": starts}
