"""Making new segments from new rows and from old segments, and how large they get.

These are functions from one snapshot to another. A write only stores its rows: indexing and merging
are left to `annidx.engine.merge.scheduler`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

from annidx.engine.components import RECORD
from annidx.engine.graph import upkeep
from annidx.engine.rows import Rows
from annidx.engine.segment import Segment, SegmentWriter
from annidx.engine.segment_building import finished, indexed_segment, unindexed_segment
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.building import report_finished, report_stage
from annidx.kernels.resources import usable_memory
from annidx.storage.arrays import Array, Arrays

_Make: TypeAlias = Callable[[list[Rows], Settings, SegmentWriter], Segment]

# Every search scans the write buffer, and every process holds its own copy.
BUFFER_ROWS, BUFFER_VECTOR_BYTES, BUFFER_TEXT_BYTES = 128, 256 << 10, 1 << 20
# These bound the memory of a build, and so do the shares of the memory after them.
SEGMENT_ROWS, SEGMENT_VECTOR_BYTES, SEGMENT_TEXT_BYTES = 1 << 24, 1 << 30, 256 << 20
_VECTOR_SHARE, _TEXT_SHARE, _WORKING_BYTES_PER_ROW = 1 / 8, 1 / 32, 64


def add_rows(
    snapshot: Snapshot, pieces: Iterable[Rows], count: int, write: SegmentWriter
) -> Snapshot:
    """Buffer the rows if they fit, or else store them and the buffer's, unindexed."""
    buffer = snapshot.buffer
    held, held_text = (len(buffer.segment), buffer.segment.text_bytes) if buffer else (0, 0)
    if held + count <= min(BUFFER_ROWS, BUFFER_VECTOR_BYTES // snapshot.settings.row_bytes):
        pieces = list(pieces)
        if held_text + sum(piece.text_bytes for piece in pieces) <= BUFFER_TEXT_BYTES:
            return snapshot.extended(pieces)
    return _replaced(
        snapshot, [buffer] if buffer else [], write, pieces, count, make=unindexed_segment
    )


def join_smallest(snapshot: Snapshot, unindexed: list[Part], write: SegmentWriter) -> Snapshot:
    """With the smaller half of these parts joined, and still unindexed."""
    growing = [part for part in unindexed if not is_full(part, snapshot.settings)]
    parts = sorted(growing, key=lambda part: part.count)[: len(unindexed) // 2]
    if 2 * len(growing) < len(unindexed):
        return snapshot
    had_gaps = snapshot.had_gaps or any(map(snapshot.has_lost_much, parts))
    return _replaced(replace(snapshot, had_gaps=had_gaps), parts, write, make=unindexed_segment)


def delete_rows(snapshot: Snapshot, rows: Array) -> Snapshot:
    snapshot = snapshot.without(rows)
    if snapshot.loses_a_segment():
        snapshot = replace(snapshot, had_gaps=snapshot.count > 0)
    return snapshot


def build_rows(
    snapshot: Snapshot, pieces: Iterable[Rows], count: int, write: SegmentWriter
) -> Snapshot:
    """Fill an empty snapshot, buffering none of the rows."""
    return upkeep.finished(_merged(snapshot, [], write, pieces, count), write, fresh=True)


def rebuilt(
    snapshot: Snapshot, parts: list[Part], write: SegmentWriter, in_background: bool
) -> Snapshot:
    """With these parts merged and indexed. One that only lacks a component keeps its tree.

    A merge in the background may leave the calibration to a later one.
    """
    part = parts[0]
    if len(parts) > 1 or not part.segment.has_current_kind or part.deleted > part.count:
        return _merged(snapshot, parts, write, in_background=in_background)
    segment = finished(part.segment, snapshot.settings, write)
    return snapshot.with_parts({part: part.with_segment(segment)})


def compact(snapshot: Snapshot, write: SegmentWriter) -> Snapshot:
    """With no deleted row, no write buffer, and every component as today's recipe makes it."""
    snapshot = _without_loose(snapshot, write)
    if not all(part.segment.is_finished for part in snapshot.flushed):
        snapshot = _with_finished_segments(snapshot, write)
    return upkeep.finished(snapshot, write, fresh=True)


def _without_loose(snapshot: Snapshot, write: SegmentWriter) -> Snapshot:
    """A full segment is rebuilt only if that saves one."""
    settings = snapshot.settings
    loose = [part for part in snapshot.parts if part.deleted or not is_full(part, settings)]
    if not loose:
        return snapshot
    room = -sum(part.count for part in loose) % _segment_rows(settings)
    for part in reversed(snapshot.flushed):
        if part not in loose and part.count <= room and not _is_full_of_text(part):
            loose.append(part)
            room -= part.count
    if len(loose) == 1 and not loose[0].deleted and loose[0] is not snapshot.buffer:
        return snapshot
    return _merged(snapshot, loose, write)


def convert(snapshot: Snapshot, settings: Settings, write: SegmentWriter) -> Snapshot:
    """With all the live rows in new segments, built under other settings."""
    snapshot = _merged(replace(snapshot, settings=settings), list(snapshot.parts), write)
    return upkeep.finished(snapshot, write, fresh=True)


def compact_copy(snapshot: Snapshot, write: SegmentWriter) -> Snapshot:
    """Like `compact`, but the components that need no rebuilding are written as well."""
    merged = _without_loose(snapshot, write)
    report_stage("Copying", merged.count)
    copy = _with_finished_segments(merged, write, snapshot.files)
    return upkeep.finished(copy, write, fresh=True, copying=snapshot.files)


def finish_all(snapshot: Snapshot, write: SegmentWriter) -> Snapshot:
    """With every component that the snapshot's settings call for."""
    return upkeep.finished(_with_finished_segments(snapshot, write), write, fresh=False)


def _with_finished_segments(
    snapshot: Snapshot, write: SegmentWriter, copying: Collection[Arrays] = ()
) -> Snapshot:
    if outdated := [part for part in snapshot.flushed if not part.segment.has_current_kind]:
        snapshot = _merged(snapshot, outdated, write)
    segments = {}
    for part in snapshot.flushed:
        segment = finished(part.segment, snapshot.settings, write, copying=copying)
        segments[part] = part.with_segment(segment)
        report_finished(part.count * bool(copying))
    return snapshot.with_parts(segments)


def _segment_rows(settings: Settings) -> int:
    affordable = _VECTOR_SHARE * usable_memory() / (settings.row_bytes + _WORKING_BYTES_PER_ROW)
    return int(min(SEGMENT_ROWS, SEGMENT_VECTOR_BYTES // settings.row_bytes, 1 + affordable))


def segment_text_bytes() -> int:
    return int(min(SEGMENT_TEXT_BYTES, _TEXT_SHARE * usable_memory()))


def is_full(part: Part, settings: Settings) -> bool:
    """Whether two such would not fit in one segment."""
    return 2 * part.count > _segment_rows(settings) or _is_full_of_text(part)


def _is_full_of_text(part: Part) -> bool:
    return 2 * part.segment.text_bytes > segment_text_bytes()


def _merged(
    snapshot: Snapshot,
    parts: list[Part],
    write: SegmentWriter,
    pieces: Iterable[Rows] = (),
    count: int = 0,
    *,
    in_background: bool = False,
) -> Snapshot:
    """With the live rows of these parts, and `count` new ones, in new segments."""
    snapshot = replace(snapshot, had_gaps=snapshot.has_gaps)
    return _replaced(
        snapshot,
        parts,
        write,
        pieces,
        count,
        make=partial(indexed_segment, in_background=in_background),
    )


def _replaced(
    snapshot: Snapshot,
    parts: list[Part],
    write: SegmentWriter,
    pieces: Iterable[Rows] = (),
    count: int = 0,
    *,
    make: _Make,
) -> Snapshot:
    count += sum(part.count for part in parts)
    pieces = chain(pieces, *map(_verified_pieces, parts))
    flushed = [part for part in snapshot.flushed if part not in parts]
    for segment in _flush_all(pieces, count, snapshot.settings, write, make):
        flushed.append(Part(segment))
        report_finished(len(segment))
    return snapshot.rearranged(flushed, None if snapshot.buffer in parts else snapshot.buffer)


def _verified_pieces(part: Part) -> Iterator[Rows]:
    if part.count:
        part.segment.verify_files(RECORD)
        yield from part.pieces()


def _flush_all(
    pieces: Iterable[Rows], count: int, settings: Settings, write: SegmentWriter, make: _Make
) -> Iterator[Segment]:
    """Flush `count` rows in segments of equal size, or smaller where payloads are large."""
    if not count:
        return
    segments = -(-count // _segment_rows(settings))
    size = -(-count // segments)
    waiting: list[Rows] = []
    rows = text_bytes = 0
    for piece in pieces:
        while len(piece):
            head, piece = piece[: size - rows], piece[size - rows :]
            waiting.append(head)
            rows, text_bytes = rows + len(head), text_bytes + head.text_bytes
            if rows == size or text_bytes >= segment_text_bytes():
                yield make(waiting, settings, write)
                rows = text_bytes = 0
    if waiting:
        yield make(waiting, settings, write)
