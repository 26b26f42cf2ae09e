"""Changing the payloads of stored items.

Where a write changes much of a segment, only the segment's payloads and the components made from
them are written again. That costs as much for a few items as for all, so a few are deleted and
added again instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from annidx.engine import builder
from annidx.engine.components import PAYLOADS
from annidx.engine.payload_table import encoded_reader
from annidx.engine.rows import PIECE_BYTES, Rows, objects, up_to_bytes
from annidx.engine.segment import SegmentWriter
from annidx.engine.segment_building import with_payloads
from annidx.engine.snapshot import Part, Snapshot
from annidx.storage.arrays import Array

_IN_PLACE_FROM_SHARE = 1 / 4


def update_payloads(
    snapshot: Snapshot,
    rows: Array,
    payloads: Iterator[bytes],
    write: SegmentWriter,
    is_free: Callable[[Part], bool],
) -> Snapshot:
    """With an encoded payload for each of these distinct, live rows.

    `is_free` tells whether no merge is rebuilding a part, which would then have to start again.
    """
    held = objects(up_to_bytes(payloads, builder.segment_text_bytes()))
    moves, changed = np.ones(len(rows), np.bool_), {}
    for number, here, own in snapshot.spread(rows[: len(held)]):
        part, segment = snapshot.parts[number], snapshot.parts[number].segment
        is_much = len(own) > max(builder.BUFFER_ROWS, _IN_PLACE_FROM_SHARE * len(segment))
        if (
            is_much
            and segment.has_current_kind
            and not segment.files[0].is_outdated
            and is_free(part)
        ):
            segment.check_vectors(own)  # As when items move, a damaged one cannot be updated.
            segment.verify_files([PAYLOADS])
            every = objects(
                map(encoded_reader(segment.payload_arrays, whole=True), range(len(segment)))
            )
            every[own], moves[: len(held)][here] = held[here], False
            changed[part] = part.with_segment(with_payloads(segment, every, write))
    moved = rows[moves]
    # Parts keep their places, and so rows their numbers, until the moved rows are deleted.
    updated = replace(
        snapshot, flushed=tuple(changed.get(part, part) for part in snapshot.flushed)
    ).without(moved)
    if changed:
        updated = updated.rearranged(list(updated.flushed), updated.buffer)
    if not len(moved):
        return updated
    pieces = _pieces(snapshot, moved, chain(held[moves[: len(held)]], payloads))
    return builder.add_rows(updated, pieces, len(moved), write)


def _pieces(snapshot: Snapshot, rows: Array, payloads: Iterator[bytes]) -> Iterator[Rows]:
    most, start = 1 + PIECE_BYTES // snapshot.settings.row_bytes, 0
    while start < len(rows):
        own = objects(up_to_bytes(islice(payloads, most), PIECE_BYTES))
        some = rows[start : (start := start + len(own))]
        yield Rows(snapshot.vectors_at(some), snapshot.ids_at(some), own)
