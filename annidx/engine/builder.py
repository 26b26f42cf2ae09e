"""Making new segments from new rows and from old segments, and how large they get.

These are functions from one snapshot to another. A write only stores its rows: indexing and merging
are left to `annidx.engine.merge.scheduler`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

from annidx.engine.components import Component
from annidx.engine.rows import Rows
from annidx.engine.segment import Segment, SegmentWriter, flush, store_rows
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.building import report_finished
from annidx.storage.arrays import Array

_Make: TypeAlias = Callable[[list[Rows], Settings, SegmentWriter], Segment]

# Every search scans the write buffer, and every process holds its own copy.
BUFFER_ROWS, BUFFER_VECTOR_BYTES, BUFFER_TEXT_BYTES = 128, 256 << 10, 1 << 20
# These bound the memory of a build.
SEGMENT_ROWS, SEGMENT_VECTOR_BYTES, SEGMENT_TEXT_BYTES = 1 << 24, 1 << 30, 256 << 20


def add_rows(
    snapshot: Snapshot, pieces: Iterable[Rows], count: int, keep: SegmentWriter
) -> Snapshot:
    """Buffer the rows if they fit, or else store them and the buffer's, unindexed."""
    buffer = snapshot.buffer
    held, held_text = (len(buffer.segment), buffer.segment.text_bytes) if buffer else (0, 0)
    if held + count <= min(BUFFER_ROWS, BUFFER_VECTOR_BYTES // snapshot.settings.row_bytes):
        pieces = list(pieces)
        if held_text + sum(piece.text_bytes for piece in pieces) <= BUFFER_TEXT_BYTES:
            return snapshot.extended(pieces)
    return _replaced(snapshot, [buffer] if buffer else [], keep, pieces, count, make=store_rows)


def join_smallest(snapshot: Snapshot, unindexed: list[Part], keep: SegmentWriter) -> Snapshot:
    """With the smaller half of these parts joined, and still unindexed."""
    growing = [part for part in unindexed if not is_full(part, snapshot.settings)]
    parts = sorted(growing, key=lambda part: part.count)[: len(unindexed) // 2]
    if 2 * len(growing) < len(unindexed):
        return snapshot
    had_gaps = snapshot.had_gaps or any(map(snapshot.has_lost_much, parts))
    return _replaced(replace(snapshot, had_gaps=had_gaps), parts, keep, make=store_rows)


def delete_rows(snapshot: Snapshot, rows: Array) -> Snapshot:
    snapshot = snapshot.without(rows)
    if snapshot.loses_a_segment():
        snapshot = replace(snapshot, had_gaps=snapshot.count > 0)
    return snapshot


def build_rows(
    snapshot: Snapshot, pieces: Iterable[Rows], count: int, keep: SegmentWriter
) -> Snapshot:
    """Fill an empty snapshot, buffering none of the rows."""
    return _merged(snapshot, [], keep, pieces, count)


def rebuilt(snapshot: Snapshot, parts: list[Part], keep: SegmentWriter, hurried: bool) -> Snapshot:
    """With these parts merged and indexed. One that only lacks a component keeps its tree.

    A hurried merge may leave the calibration to a later job.
    """
    part, segment = parts[0], parts[0].segment
    if len(parts) > 1 or not segment.has_current_kind or part.deleted > part.count:
        return _merged(snapshot, parts, keep, hurried=hurried)
    remade = Part(segment.remade((), snapshot.settings, keep), part.live)
    flushed = [remade if each is part else each for each in snapshot.flushed]
    return snapshot.rearranged(flushed, snapshot.buffer)


def compact(snapshot: Snapshot, keep: SegmentWriter) -> Snapshot:
    """With no deleted row, no write buffer, and every component in its present layout."""
    snapshot = _without_loose(snapshot, keep)
    if any(part.segment.due or not part.segment.has_current_kind for part in snapshot.flushed):
        return remake(snapshot, (), keep)
    return snapshot


def _without_loose(snapshot: Snapshot, keep: SegmentWriter) -> Snapshot:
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
    return _merged(snapshot, loose, keep)


def convert(snapshot: Snapshot, settings: Settings, keep: SegmentWriter) -> Snapshot:
    """With all the live rows in new segments, built under other settings."""
    return _merged(replace(snapshot, settings=settings), list(snapshot.parts), keep)


def compact_copy(snapshot: Snapshot, keep: SegmentWriter) -> Snapshot:
    """Like `compact`, but the segments that need no rebuilding go to `keep` as well."""
    compacted, copies = compact(snapshot, keep), []
    for part in compacted.flushed:
        segment = part.segment
        if part in snapshot.flushed:
            segment = segment.remade((), snapshot.settings, keep)
        copies.append(Part(segment))
    return compacted.rearranged(copies, None)


def remake(snapshot: Snapshot, components: Collection[Component], keep: SegmentWriter) -> Snapshot:
    """With these components of every segment made again, and any that it lacks."""
    if outdated := [part for part in snapshot.flushed if not part.segment.has_current_kind]:
        snapshot = _merged(snapshot, outdated, keep)
    parts = [
        Part(part.segment.remade(components, snapshot.settings, keep), part.live)
        if components or part.segment.due
        else part
        for part in snapshot.flushed
    ]
    return snapshot.rearranged(parts, snapshot.buffer)


def _segment_rows(settings: Settings) -> int:
    return min(SEGMENT_ROWS, SEGMENT_VECTOR_BYTES // settings.row_bytes)


def is_full(part: Part, settings: Settings) -> bool:
    """Whether two such would not fit in one segment."""
    return 2 * part.count > _segment_rows(settings) or _is_full_of_text(part)


def _is_full_of_text(part: Part) -> bool:
    return 2 * part.segment.text_bytes > SEGMENT_TEXT_BYTES


def _merged(
    snapshot: Snapshot,
    parts: list[Part],
    keep: SegmentWriter,
    pieces: Iterable[Rows] = (),
    count: int = 0,
    *,
    hurried: bool = False,
) -> Snapshot:
    """With the live rows of these parts, and `count` new ones, in new segments."""
    snapshot = replace(snapshot, had_gaps=snapshot.has_gaps)
    return _replaced(snapshot, parts, keep, pieces, count, make=partial(flush, hurried=hurried))


def _replaced(
    snapshot: Snapshot,
    parts: list[Part],
    keep: SegmentWriter,
    pieces: Iterable[Rows] = (),
    count: int = 0,
    *,
    make: _Make,
) -> Snapshot:
    count += sum(part.count for part in parts)
    pieces = chain(pieces, *map(_verified_pieces, parts))
    flushed = [part for part in snapshot.flushed if part not in parts]
    for segment in _flush_all(pieces, count, snapshot.settings, keep, make):
        flushed.append(Part(segment))
        report_finished(len(segment))
    return snapshot.rearranged(flushed, None if snapshot.buffer in parts else snapshot.buffer)


def _verified_pieces(part: Part) -> Iterator[Rows]:
    if part.count:
        part.segment.arrays.verify()  # Damage must not be copied under a new checksum.
        yield from part.pieces()


def _flush_all(
    pieces: Iterable[Rows], count: int, settings: Settings, keep: SegmentWriter, make: _Make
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
            if rows == size or text_bytes >= SEGMENT_TEXT_BYTES:
                yield make(waiting, settings, keep)
                rows = text_bytes = 0
    if waiting:
        yield make(waiting, settings, keep)
