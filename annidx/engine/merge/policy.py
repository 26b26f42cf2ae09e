"""Which segments are rebuilt together, and when.

A segment is rebuilt once the smaller ones together outweigh it, or half of it is deleted. So a row
is rebuilt O(log n) times, and there are O(log n) segments short of full. An index that only grows
is being loaded, and merges late to load fast. One with deletions is in use, and merges early,
because every search pays for every segment.
"""

import math
from collections.abc import Iterable

from annidx.engine.builder import is_full
from annidx.engine.snapshot import Part, Snapshot

_OUTWEIGH_WHILE_LOADING = 3
_STEP_IN_USE = 4  # Each lesser segment is kept this many times larger than all below it.
# In use, new rows also join any lesser segment that is small, both outright and beside them.
_CHEAP_BYTES, _CHEAP_ROWS_PER_ROW = 4 << 20, 256
_COST_OF_TEXT = 4  # Payloads and string ids pass through Python, and vectors do not.
# Unindexed rows are scanned, so they do not wait for a merge of more than this many times as many.
_LONGEST_WAIT = 8
# Writers are slowed once there are more unindexed segments, or bytes of them, than this.
BACKLOG_SEGMENTS, BACKLOG_BYTES = 16, 16 << 20
# Or more segments than this await a merge. A stream that merging keeps up with stays below it.
BACKLOG_UNMERGED = 24
# While loading, a smaller share of that backlog costs less to scan than to index twice.
_WORTH_INDEXING = 1 / 4


def next_job(
    snapshot: Snapshot, free: list[Part], most: float, *, in_background: bool
) -> list[Part]:
    """Which of the free parts to rebuild together, with at most so many rows. None may be due.

    Unless the work is `in_background`, a caller waits for it all, and so wants the fewest steps.
    """
    new = unindexed(free)
    indexed = [part for part in free if part not in new]
    if in_background and not _is_in_use(snapshot) and scan_backlog(new) < _WORTH_INDEXING:
        new = [part for part in new if part.segment.was_indexed]
    incoming = rows_of(new)
    along = _due(snapshot, indexed, incoming, most)
    jobs = [new + along]
    if in_background:
        longest, alone = _LONGEST_WAIT * incoming, _due(snapshot, indexed, 0, most)
        near = [part for part in along if part.count <= longest or _is_cheap(part, incoming)]
        jobs = [alone if rows_of(alone) > longest else [], new + near, new]
    if not in_background or most == math.inf:  # No other job is running.
        jobs += ([part] for part in indexed if not part.segment.is_finished)
    return next((job for job in jobs if job and rows_of(job) <= most), [])


def unindexed(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if not part.segment.has_current_kind]


def rows_of(parts: Iterable[Part]) -> int:
    return sum(part.count for part in parts)


def backlog(snapshot: Snapshot, parts: list[Part]) -> float:
    """The work on these parts, as a share of what may wait without slowing the writers."""
    unmerged = len(next_job(snapshot, parts, math.inf, in_background=False)) / BACKLOG_UNMERGED
    # Steeply, since waits are measured by small merges, and it is large ones that fall behind.
    return max(scan_backlog(unindexed(parts)), unmerged**4)


def scan_backlog(new: list[Part]) -> float:
    return max(len(new) / BACKLOG_SEGMENTS, sum(map(cost, new)) / BACKLOG_BYTES)


def cost(part: Part) -> int:
    """About how much work its live rows are to rebuild, in bytes of vectors."""
    segment = part.segment
    whole = len(segment) * segment.settings.row_bytes + _COST_OF_TEXT * segment.text_bytes
    return whole * part.count // len(segment)


def _is_in_use(snapshot: Snapshot) -> bool:
    return any(part.deleted for part in snapshot.flushed)


def _is_cheap(part: Part, incoming: int) -> bool:
    return cost(part) <= _CHEAP_BYTES and part.count <= _CHEAP_ROWS_PER_ROW * incoming


def _due(snapshot: Snapshot, parts: list[Part], incoming: int, most: float) -> list[Part]:
    """Those of the parts to rebuild along with this many new rows.

    The larger ones are left out to stay within `most`, or small ones would pile up behind them.
    """
    settings, in_use = snapshot.settings, _is_in_use(snapshot)
    outweigh = 1 if in_use else _OUTWEIGH_WHILE_LOADING
    due = [part for part in parts if part.count < min(part.deleted, most)]
    growing = [part for part in parts if not (part in due or is_full(part, settings))]
    growing.sort(key=lambda part: part.count)
    smaller, outweighed = incoming + rows_of(due), 0
    for number, part in enumerate(growing, 1):
        lesser = in_use and part is not snapshot.flushed[0]
        early = lesser and (_is_cheap(part, incoming) or part.count <= _STEP_IN_USE * smaller)
        if (early or smaller >= outweigh * part.count) and smaller + part.count <= most:
            outweighed = number
        smaller += part.count
    return due + growing[:outweighed]
