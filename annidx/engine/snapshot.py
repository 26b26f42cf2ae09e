"""An index at one moment: sealed segments and a tail, each with a mask of its live rows.

Nothing in a snapshot ever changes; a write makes a new one that shares most of it. Its rows are
numbered through the segments, largest first, and then through the tail.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from annidx.engine.ids import ABSENT, int_reader, text_reader
from annidx.engine.lazy import lazy
from annidx.engine.payload_table import PayloadTable
from annidx.engine.plan import Plan, Step, step_over
from annidx.engine.rows import PIECE_BYTES, Rows
from annidx.engine.segment import Segment, Tail
from annidx.engine.settings import Settings
from annidx.errors import CorruptIndexError
from annidx.kernels.scan import ALL_ROWS
from annidx.payloads.filters import Filter
from annidx.payloads.values import Payload
from annidx.storage.arrays import Array

_CACHED_FILTERS = 16


class Part:
    """A segment, less its deleted rows."""

    def __init__(self, segment: Segment, live: Array = ALL_ROWS) -> None:
        live.flags.writeable = False
        self.segment = segment
        self.live = live
        """Empty until a row is deleted."""
        self.count = int(np.count_nonzero(live)) if len(live) else len(segment)
        self._steps: dict[Hashable, Step] = {}

    @property
    def deleted(self) -> int:
        return len(self.segment) - self.count

    def mask(self, where: Filter | None = None) -> Array:
        """A new array that tells which rows are live and match."""
        if where is None:
            return self.live.copy() if self.deleted else np.ones(self.count, np.bool_)
        mask = where.mask(self.segment.columns)
        if self.deleted:
            mask &= self.live
        return mask

    def without(self, rows: Array) -> "Part":
        live = self.mask()
        live[rows] = False
        return Part(self.segment, live)

    def find(self, ids: Array) -> Array:
        """The live row of each id, or ABSENT."""
        rows = self.segment.ids.find(ids)
        return np.where(self.live[rows], rows, ABSENT) if self.deleted else rows

    def step(self, where: Filter | None, among: Array | None) -> Step:
        """How to search the live rows that pass both filters."""
        if among is not None:
            listed = np.zeros(len(self.segment) + 1, np.bool_)
            self.segment.ids.mark(among, listed)
            return step_over(self.segment, self.mask(where) & listed[:-1])
        if where is None:
            return Step(self.segment.searcher, self.live, self.count)
        step = self._steps.get(where.key)
        if step is None:
            if len(self._steps) >= _CACHED_FILTERS:
                self._steps.clear()
            step = self._steps[where.key] = step_over(self.segment, self.mask(where))
        return step

    def pieces(self, where: Filter | None = None, at_most: int | None = None) -> Iterator[Rows]:
        """The live rows that match, in order of id, at most so many at a time."""
        segment, order = self.segment, self.segment.arrays.checked("id_order")
        rows = order[self.mask(where)[order]]
        row_bytes = (segment.vectors.nbytes + segment.text_bytes) // len(segment)
        size = min(at_most or len(segment), 1 + PIECE_BYTES // row_bytes)
        for start in range(0, len(rows), size):
            yield segment.take(rows[start : start + size])


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: Settings
    metadata: Payload
    next_id: int = 0
    sealed: tuple[Part, ...] = ()
    tail: Part | None = None
    numbering: object = field(default_factory=object)
    """Snapshots that share this give the same number to the same row."""

    @lazy
    def parts(self) -> tuple[Part, ...]:
        return (*self.sealed, self.tail) if self.tail else self.sealed

    @lazy
    def bases(self) -> list[int]:
        """The number of each part's first row, and then that of the next row to be added."""
        return list(accumulate((len(part.segment) for part in self.parts), initial=0))

    @lazy
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def kind_name(self) -> str:
        if self.settings.kind:
            return self.settings.kind.name
        return self.sealed[0].segment.kind.name if self.sealed else "flat"

    @property
    def tail_rows(self) -> Rows | None:
        """Deleted ones included."""
        if self.tail is None:
            return None
        assert isinstance(self.tail.segment, Tail)
        return self.tail.segment.rows

    @lazy
    def whole_plan(self) -> Plan:
        return self.plan(None, None)

    @lazy
    def workspaces(self) -> dict[int, Any]:
        """Idle working arrays of `engine.single`, by k."""
        return {}

    def plan(self, where: Filter | None, among: Array | None) -> Plan:
        return Plan([part.step(where, among) for part in self.parts], self.bases)

    def find(self, ids: Array) -> Array:
        """The live row of each id, or ABSENT."""
        found = np.full(len(ids), ABSENT, np.int64)
        for part, base in zip(self.parts, self.bases, strict=False):
            rows = part.find(ids)
            np.add(rows, base, out=found, where=rows != ABSENT)
        return found

    def matching(self, where: Filter) -> Array:
        """The live rows that match."""
        masks = [part.mask(where) for part in self.parts]
        return np.flatnonzero(np.concatenate([ALL_ROWS, *masks]))

    @lazy
    def ids_at(self) -> Callable[[Array], Array]:
        """Gives the ids of some rows."""
        tables: list[Any] = [part.segment.ids for part in self.parts]
        if len(tables) == 1:
            return tables[0].take
        return (int_reader if self.settings.id_type is int else text_reader)(tables, self.bases)

    def vectors_at(self, rows: Array) -> Array:
        vectors = np.empty((len(rows), self.settings.dim or 0), self.settings.dtype)
        for number, here, own in self._spread(rows):
            vectors[here] = self.parts[number].segment.vectors[own]
        return vectors

    @lazy
    def payloads_at(self) -> Callable[[Array], list[Any]]:
        """Gives the payloads of some rows, and does not keep the snapshot alive."""
        return PayloadTable([part.segment.payload_arrays for part in self.parts], self.bases).at

    def without(self, rows: Array) -> "Snapshot":
        """With these rows deleted. All rows keep their numbers."""
        parts = list(self.parts)
        for number, _, own in self._spread(rows):
            parts[number] = parts[number].without(own)
        tail = parts.pop() if self.tail else None
        return replace(self, sealed=tuple(parts), tail=tail)

    def extended(self, pieces: list[Rows]) -> "Snapshot":
        """With these rows added to the tail. All rows keep their numbers."""
        old = self.tail_rows
        tail = Tail([old, *pieces] if old else pieces, self.settings.metric)
        live = ALL_ROWS
        if self.tail and self.tail.deleted:
            live = np.append(self.tail.live, np.ones(sum(map(len, pieces)), np.bool_))
        return replace(self, tail=Part(tail, live))

    def rearranged(self, sealed: list[Part], tail: Part | None) -> "Snapshot":
        """With other parts, and so with new row numbers."""
        by_size = tuple(sorted(sealed, key=lambda part: -part.count))
        return replace(self, sealed=by_size, tail=tail, numbering=object())

    def verify(self) -> None:
        for part in self.parts:
            part.segment.verify()

    def explain_shortfall(self) -> NoReturn:
        """For a search that found too few rows: a damaged vector can be NaN, and so never near."""
        self.verify()
        raise CorruptIndexError("a kind found fewer rows than its segment holds")

    def _spread(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each part that has some of the rows: its number, which they are, and their own."""
        owners = np.searchsorted(self.bases, rows, "right") - 1
        for number in np.flatnonzero(np.bincount(owners)).tolist():
            here = owners == number
            yield number, here, rows[here] - self.bases[number]
