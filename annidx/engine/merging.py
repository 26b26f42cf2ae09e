"""When the write buffer is flushed, which segments merge, and how large they get.

A segment is rebuilt once the smaller ones together outweigh it, or half of it is deleted. So a row
is rebuilt O(log n) times, and there are O(log n) segments short of full. An index that only grows
is being loaded, and merges late to load fast. One with deletions is in use, and merges early,
because every search pays for every segment.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from annidx.engine.components import Component
from annidx.engine.rows import Rows
from annidx.engine.segment import Keep, Segment, flush
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.building import report_finished
from annidx.storage.arrays import Array

# Every search scans the write buffer, and every process holds its own copy.
BUFFER_ROWS, BUFFER_VECTOR_BYTES, BUFFER_TEXT_BYTES = 128, 256 << 10, 1 << 20
# These bound the memory of a build.
SEGMENT_ROWS, SEGMENT_VECTOR_BYTES, SEGMENT_TEXT_BYTES = 1 << 24, 1 << 30, 256 << 20
_OUTWEIGH_WHILE_LOADING = 3
_STEP_IN_USE = 4  # Each lesser segment is kept this many times larger than all below it.
# In use, new rows also join any lesser segment that is small, both outright and beside them.
_CHEAP_BYTES, _CHEAP_ROWS_PER_ROW = 4 << 20, 256
_COST_OF_TEXT = 4  # Payloads and string ids pass through Python, and vectors do not.


def add_rows(snapshot: Snapshot, pieces: Iterable[Rows], count: int, keep: Keep) -> Snapshot:
    """Buffer the rows if they fit, or else flush them with the buffer and all that is due."""
    buffer = snapshot.buffer
    held, held_text = (len(buffer.segment), buffer.segment.text_bytes) if buffer else (0, 0)
    if held + count <= min(BUFFER_ROWS, BUFFER_VECTOR_BYTES // snapshot.settings.row_bytes):
        pieces = list(pieces)
        if held_text + sum(piece.text_bytes for piece in pieces) <= BUFFER_TEXT_BYTES:
            return _shed_deleted(snapshot.extended(pieces), keep)
    due = _due(snapshot, count + (buffer.count if buffer else 0))
    return _merged(snapshot, [*due, buffer] if buffer else due, keep, pieces, count)


def delete_rows(snapshot: Snapshot, rows: Array, keep: Keep) -> Snapshot:
    snapshot = snapshot.without(rows)
    if snapshot.loses_a_segment():
        snapshot = replace(snapshot, had_gaps=snapshot.count > 0)
    return _shed_deleted(snapshot, keep)


def build_rows(snapshot: Snapshot, pieces: Iterable[Rows], count: int, keep: Keep) -> Snapshot:
    """Fill an empty snapshot, buffering none of the rows."""
    return _merged(snapshot, [], keep, pieces, count)


def compact(snapshot: Snapshot, keep: Keep) -> Snapshot:
    """With no deleted row and no write buffer. A full segment is rebuilt only if that saves one."""
    settings = snapshot.settings
    loose = [part for part in snapshot.parts if part.deleted or not _is_full(part, settings)]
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


def convert(snapshot: Snapshot, settings: Settings, keep: Keep) -> Snapshot:
    """With all the live rows in new segments, built under other settings."""
    return _merged(replace(snapshot, settings=settings), list(snapshot.parts), keep)


def compact_copy(snapshot: Snapshot, keep: Keep) -> Snapshot:
    """Like `compact`, but the segments that need no rebuilding go to `keep` as well."""
    compacted, copies = compact(snapshot, keep), []
    for part in compacted.flushed:
        segment = part.segment
        if part in snapshot.flushed:
            segment = segment.remade((), snapshot.settings, keep)
        copies.append(Part(segment))
    return compacted.rearranged(copies, None)


def upgrade(snapshot: Snapshot, keep: Keep) -> Snapshot:
    """With every component in its present layout."""
    if any(part.segment.lacking or not part.segment.has_current_kind for part in snapshot.flushed):
        return remake(snapshot, (), keep)
    return snapshot


def remake(snapshot: Snapshot, components: Collection[Component], keep: Keep) -> Snapshot:
    """With these components of every segment made again, and any that it lacks."""
    if outdated := [part for part in snapshot.flushed if not part.segment.has_current_kind]:
        snapshot = _merged(snapshot, outdated, keep)
    parts = [
        Part(part.segment.remade(components, snapshot.settings, keep), part.live)
        if components or part.segment.lacking
        else part
        for part in snapshot.flushed
    ]
    return snapshot.rearranged(parts, snapshot.buffer)


def _segment_rows(settings: Settings) -> int:
    return min(SEGMENT_ROWS, SEGMENT_VECTOR_BYTES // settings.row_bytes)


def _is_full(part: Part, settings: Settings) -> bool:
    """Whether two such would not fit in one segment."""
    return 2 * part.count > _segment_rows(settings) or _is_full_of_text(part)


def _is_full_of_text(part: Part) -> bool:
    return 2 * part.segment.text_bytes > SEGMENT_TEXT_BYTES


def _is_wasteful(part: Part) -> bool:
    return part.deleted > part.count


def _is_cheap(part: Part, incoming: int) -> bool:
    segment = part.segment
    cost = segment.vectors.nbytes + _COST_OF_TEXT * segment.text_bytes
    return cost <= _CHEAP_BYTES and part.count <= _CHEAP_ROWS_PER_ROW * incoming


def _due(snapshot: Snapshot, incoming: int) -> list[Part]:
    """The segments to rebuild along with this many new rows."""
    settings, in_use = snapshot.settings, any(part.deleted for part in snapshot.flushed)
    outweigh = 1 if in_use else _OUTWEIGH_WHILE_LOADING
    due = [part for part in snapshot.flushed if _is_wasteful(part)]
    growing = [part for part in snapshot.flushed if not (part in due or _is_full(part, settings))]
    growing.sort(key=lambda part: part.count)
    smaller, outweighed = incoming + sum(part.count for part in due), 0
    for number, part in enumerate(growing, 1):
        lesser = in_use and part is not snapshot.flushed[0]
        early = lesser and (_is_cheap(part, incoming) or part.count <= _STEP_IN_USE * smaller)
        if early or smaller >= outweigh * part.count:
            outweighed = number
        smaller += part.count
    return due + growing[:outweighed]


def _shed_deleted(snapshot: Snapshot, keep: Keep) -> Snapshot:
    if any(map(_is_wasteful, snapshot.flushed)):
        return _merged(snapshot, _due(snapshot, 0), keep)
    return snapshot


def _merged(
    snapshot: Snapshot, parts: list[Part], keep: Keep, pieces: Iterable[Rows] = (), count: int = 0
) -> Snapshot:
    """With the live rows of these parts, and `count` new ones, in new segments."""
    snapshot = replace(snapshot, had_gaps=snapshot.has_gaps)
    count += sum(part.count for part in parts)
    pieces = chain(pieces, *map(_verified_pieces, parts))
    flushed = [part for part in snapshot.flushed if part not in parts]
    for segment in _flush_all(pieces, count, snapshot.settings, keep):
        flushed.append(Part(segment))
        report_finished(len(segment))
    return snapshot.rearranged(flushed, None if snapshot.buffer in parts else snapshot.buffer)


def _verified_pieces(part: Part) -> Iterator[Rows]:
    if part.count:
        part.segment.arrays.verify()  # Damage must not be copied under a new checksum.
        yield from part.pieces()


def _flush_all(
    pieces: Iterable[Rows], count: int, settings: Settings, keep: Keep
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
                yield flush(waiting, settings, keep)
                rows = text_bytes = 0
    if waiting:
        yield flush(waiting, settings, keep)
