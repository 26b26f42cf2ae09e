"""An index at one moment: segments and a write buffer, each less its deleted rows.

Nothing in a snapshot ever changes; a write makes a new one that shares most of it. Its rows are
numbered through the segments, largest first, and then through the write buffer.

That makes one *table*, which is all that an index needs while it has one vector field and every
item has a vector. Otherwise the snapshot's own table holds only the items, and its `fields` have a
table of ids and vectors each. `annidx.engine.tables` changes them together.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, ClassVar, NoReturn

import numpy as np

from annidx.engine.graph.stored import StoredGraph
from annidx.engine.ids import ABSENT, id_dtype, int_reader, text_reader
from annidx.engine.ids_on_disk import IdsOnDisk, mixed_reader
from annidx.engine.lazy import lazy
from annidx.engine.payload_table import PayloadTable
from annidx.engine.row_sets import RowSet
from annidx.engine.rows import PIECE_BYTES, Rows
from annidx.engine.segment import Segment
from annidx.engine.settings import Settings
from annidx.engine.write_buffer import WriteBuffer
from annidx.errors import InputError
from annidx.kernels.scan import ALL_ROWS
from annidx.payloads.filters import Filter
from annidx.payloads.values import Payload
from annidx.storage.arrays import Array, Arrays

_TELLING_SHARE = 0.01  # Of the rows. The queries that miss fewer hardly move the mean recall.


class Part:
    """A segment, less its deleted rows."""

    def __init__(self, segment: Segment, deleted_rows: RowSet | None = None) -> None:
        self.segment, self.deleted_rows = segment, deleted_rows or RowSet(len(segment))
        self.deleted = self.deleted_rows.count
        self.count = len(segment) - self.deleted

    @lazy
    def steps(self) -> dict[Hashable, Any]:
        """What `annidx.search.plan` has worked out for recent filters."""
        return {}

    @property
    def identity(self) -> Hashable:
        return self.segment.identity

    @property
    def live(self) -> Array:
        """A mask for kernels, which is made when a search needs it. Empty if no row is deleted."""
        return self.deleted_rows.others

    def mask(self, where: Filter | None = None, within: Array | None = None) -> Array:
        """A new array that tells which rows are live and match, of all or of those `within`."""
        mask = (
            np.ones(len(self.segment), np.bool_)
            if where is None
            else where.mask(self.segment.columns, within)
        )
        self.deleted_rows.clear_from(mask)
        return mask

    def without(self, rows: Array) -> "Part":
        return Part(self.segment, self.deleted_rows.union(rows))

    def with_segment(self, segment: Segment) -> "Part":
        """For a segment of the same items."""
        return Part(segment, self.deleted_rows)

    def find(self, ids: Array) -> Array:
        """The live row of each id, or ABSENT."""
        rows = self.segment.ids.find(ids)
        if self.deleted:
            rows[self.deleted_rows.holds(rows)] = ABSENT
        return rows

    def pieces(self, where: Filter | None = None, at_most: int | None = None) -> Iterator[Rows]:
        """The live rows that match, in order of id, at most so many at a time."""
        segment, order = self.segment, self.segment.id_order
        rows = order[self.mask(where)[order]]
        row_bytes = (segment.vectors.nbytes + segment.text_bytes) // len(segment)
        size = min(at_most or len(segment), 1 + PIECE_BYTES // max(1, row_bytes))
        for start in range(0, len(rows), size):
            yield segment.take(rows[start : start + size])


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: Settings
    metadata: Payload
    next_id: int = 0
    flushed: tuple[Part, ...] = ()
    buffer: Part | None = None
    had_gaps: bool = False
    """Whether `has_gaps` was true before the deleted rows were reclaimed."""
    graph: StoredGraph | None = None
    fields: Mapping[str, "Snapshot"] = field(default_factory=dict)
    """The table of each vector field, unless this one holds the vectors."""
    receipts: Mapping[str, list[Any]] = field(default_factory=dict)
    """Those of `annidx.engine.receipts`."""
    numbering: object = field(default_factory=object)
    """Snapshots that share this give the same number to the same row."""
    whole_plan: ClassVar[Any] = None
    """`annidx.search.plan` leaves the plan of a search without filters here."""
    graph_view: ClassVar[Any] = None
    """And `annidx.engine.graph.view` leaves its own here."""

    @property
    def tables(self) -> dict[str, "Snapshot"]:
        """This one and those of its fields, by the names in their settings."""
        return {self.settings.name: self, **self.fields}

    @property
    def field_tables(self) -> Mapping[str, "Snapshot"]:
        """The table that holds each field's vectors."""
        return self.fields or {self.settings.name: self}

    def with_table(self, table: "Snapshot") -> "Snapshot":
        """With this in place of the table of the same name, or as the last field's."""
        if (name := table.settings.name) == self.settings.name:
            return table
        if self.fields.get(name) is table:
            return self
        return replace(self, fields={**self.fields, name: table})

    @lazy
    def views(self) -> dict[str | None, "Snapshot"]:
        """Those of `annidx.engine.field_view`, by field."""
        return {}

    @property
    def items(self) -> "Snapshot":
        """The table that has the payloads of these rows."""
        return self

    def item_rows(self, rows: Array) -> Array:
        """The rows of `items` that these live rows belong to."""
        return rows

    def own_rows(self, item_rows: Array) -> Array:
        """The inverse of `item_rows`, for live items. It leaves out any that has no row here."""
        return item_rows

    @lazy
    def parts(self) -> tuple[Part, ...]:
        return (*self.flushed, self.buffer) if self.buffer else self.flushed

    @lazy
    def bases(self) -> list[int]:
        """The number of each part's first row, and then that of the next row to be added."""
        return list(accumulate((len(part.segment) for part in self.parts), initial=0))

    @lazy
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @lazy
    def files(self) -> list[Arrays]:
        """Those of the flushed segments and of the graph, in every table."""
        files = [file for part in self.flushed for file in part.segment.files]
        files += self.graph.files if self.graph else []
        files += [file for table in self.fields.values() for file in table.files]
        return list(dict.fromkeys(files))

    @lazy
    def has_gaps(self) -> bool:
        """Whether deletions have emptied regions into which queries may still fall."""
        return self.had_gaps or any(
            # Without an index there is no telling, so the answer is the safe one.
            not part.segment.has_current_kind or part.segment.searcher.has_gaps(part.live)
            for part in filter(self.has_lost_much, self.flushed)
        )

    def has_lost_much(self, part: Part) -> bool:
        return part.deleted > _TELLING_SHARE * self.count

    def loses_a_segment(self) -> bool:
        """Whether one is all but deleted. It may have been the only one to cover some region."""
        fewest = _TELLING_SHARE * self.count
        return any(part.deleted > max(10 * part.count, fewest) for part in self.flushed)

    @property
    def kind_name(self) -> str:
        if self.settings.kind:
            return self.settings.kind.name
        return (self.flushed[0].segment.kind if self.flushed else self.settings.first_kind).name

    @property
    def buffer_rows(self) -> Rows | None:
        """Deleted ones included."""
        if self.buffer is None:
            return None
        assert isinstance(self.buffer.segment, WriteBuffer)
        return self.buffer.segment.rows

    @lazy
    def workspaces(self) -> dict[int, Any]:
        """Idle working arrays of `annidx.search.single`, by k."""
        return {}

    @lazy
    def plans(self) -> dict[Hashable, Any]:
        """Those of `annidx.search.plan` for recent filters."""
        return {}

    def find(self, ids: Array) -> Array:
        """The live row of each id, or ABSENT."""
        if len(self.parts) == 1:
            return self.parts[0].find(ids)
        found = np.full(len(ids), ABSENT, np.int64)
        for part, base in zip(self.parts, self.bases, strict=False):
            rows = part.find(ids)
            np.add(rows, base, out=found, where=rows != ABSENT)
        return found

    def matching(self, where: Filter | None) -> Array:
        """The live rows that match."""
        masks = [part.mask(where) for part in self.parts]
        return np.flatnonzero(np.concatenate([ALL_ROWS, *masks]))

    def unknown_fields(self, fields: Iterable[str]) -> list[str]:
        """Those that no payload has, counting deleted rows that are not yet reclaimed."""
        return [
            field
            for field in fields
            if not any(part.segment.columns.groups(field.encode()) for part in self.parts)
        ]

    @lazy
    def ids_at(self) -> Callable[[Array], Array]:
        """Gives the ids of some rows."""
        tables: list[Any] = [part.segment.ids for part in self.parts]
        if len(tables) == 1:
            return tables[0].take
        if any(isinstance(table, IdsOnDisk) for table in tables):
            return mixed_reader(tables, self.bases, id_dtype(self.settings.id_type))
        return (int_reader if self.settings.id_type is int else text_reader)(tables, self.bases)

    def vectors_at(self, rows: Array) -> Any:
        parts, settings = self.parts, self.settings
        pieces = ((here, parts[at].segment.vectors_at(own)) for at, here, own in self.spread(rows))
        return settings.field_type.gather(pieces, len(rows), settings.dim, settings.dtype)

    @lazy
    def payloads_at(self) -> Callable[..., Any]:
        """Gives the payloads of some rows, and does not keep the snapshot alive."""
        return PayloadTable([part.segment.payload_arrays for part in self.parts], self.bases).at

    def without(self, rows: Array) -> "Snapshot":
        """With these rows deleted. All rows keep their numbers."""
        parts = list(self.parts)
        for number, _, own in self.spread(rows):
            parts[number] = parts[number].without(own)
        buffer = parts.pop() if self.buffer else None
        return replace(self, flushed=tuple(parts), buffer=buffer)

    def extended(self, pieces: list[Rows]) -> "Snapshot":
        """With these rows added to the write buffer. All rows keep their numbers."""
        old = self.buffer_rows
        buffer = WriteBuffer([old, *pieces] if old else pieces, self.settings)
        deleted = RowSet(len(buffer), self.buffer.deleted_rows.rows) if self.buffer else None
        return replace(self, buffer=Part(buffer, deleted))

    def with_parts(self, changed: Mapping[Part, Part]) -> "Snapshot":
        """With other components for some segments."""
        return self.rearranged([changed.get(part, part) for part in self.flushed], self.buffer)

    def rearranged(self, flushed: list[Part], buffer: Part | None) -> "Snapshot":
        """With other parts, and so with new row numbers."""
        by_size = tuple(sorted(flushed, key=lambda part: -part.count))
        return replace(self, flushed=by_size, buffer=buffer, numbering=object())

    def verify(self) -> None:
        for part in self.parts:
            part.segment.verify()

    def explain_shortfall(self) -> NoReturn:
        """For a search that met damage, or found too few rows."""
        self.verify()
        raise InputError(
            f"the search of kind {self.kind_name!r} left out rows while it had fewer than k; "
            "only search_probably may do that"
        )

    def spread(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each part that has some of the rows: its number, which they are, and their own."""
        owners = np.searchsorted(self.bases, rows, "right") - 1
        for number in np.flatnonzero(np.bincount(owners)).tolist():
            here = owners == number
            yield number, here, rows[here] - self.bases[number]
