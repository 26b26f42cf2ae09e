"""A segment: immutable rows with their ids and payloads, and the components made from them."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from annidx.engine import packed_strings
from annidx.engine.components import (
    CALIBRATION,
    COLUMNS,
    COMPONENTS,
    KIND,
    POSTINGS,
    PUT_OFF,
    Component,
    can_calibration_wait,
    is_worth_putting_off,
)
from annidx.engine.ids import IntIds, TextIds, id_arrays
from annidx.engine.lazy import lazy
from annidx.engine.payload_table import PAYLOAD_ARRAYS, decoded_at, encoded_reader
from annidx.engine.rows import Rows, join, objects
from annidx.engine.settings import Settings
from annidx.errors import CorruptIndexError
from annidx.kinds.auto import choose_kind
from annidx.kinds.contract import Kind, Scan, build_kind, rows_for
from annidx.kinds.registry import find_kind
from annidx.payloads.columns import Columns
from annidx.storage.arrays import Array, Arrays, aligned_empty
from annidx.text.postings import Postings

SegmentWriter: TypeAlias = Callable[[dict[str, Array]], Arrays]
"""Gives a new segment's arrays their home, in memory or in a file."""


class Segment:
    """Checks each stored array when it is first needed, so that opening reads none."""

    def __init__(
        self, arrays: Arrays, kind: type[Kind], layouts: Mapping[str, int], settings: Settings
    ) -> None:
        self.arrays, self.kind, self.layouts, self.settings = arrays, kind, layouts, settings
        self.metric = settings.metric
        self.vectors = arrays.unchecked["vectors"]
        self._may_wait = CALIBRATION in self.lacking

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def has_current_kind(self) -> bool:
        return self.layouts.get(KIND) == self.kind.layout

    @property
    def lacking(self) -> list[Component]:
        """The components that are not stored in their present layout."""
        return [one for one in COMPONENTS if self.layouts.get(one.name) != one.layout]

    @property
    def due(self) -> list[Component]:
        """Those of the `lacking` that are worth making now."""
        return [one for one in self.lacking if not (one is CALIBRATION and self._waits())]

    def _waits(self) -> bool:
        self._may_wait = self._may_wait and can_calibration_wait(self)
        return self._may_wait

    def component(self, component: Component, bulk: Collection[str] = ()) -> dict[str, Array]:
        """Its arrays, in its present layout."""
        if component in self.lacking:
            return Arrays(component.make(self)).unchecked
        return self._stored(component.name, bulk)

    @lazy
    def searcher(self) -> Kind:
        if not self.has_current_kind:
            return Scan(self.vectors, {}, self.metric)
        kind = self.kind.for_metric(self.metric)
        return kind(self._kind_vectors, self._stored(KIND, kind.bulk), self.metric)

    @property
    def calibrated(self) -> Kind:
        """The searcher, ready for `search_probably`."""
        return self.searcher if self._may_wait and self._waits() else self._calibrated

    @property
    def at_gaps(self) -> Kind:
        return self.searcher if self._may_wait and self._waits() else self._at_gaps

    @lazy
    def _calibrated(self) -> Kind:
        plain = self.searcher
        if not self.has_current_kind or self.layouts.get(CALIBRATION.name) == PUT_OFF:
            return plain
        if not (more := self.component(CALIBRATION, plain.bulk)):
            return plain
        return type(plain)(self._kind_vectors, {**plain.arrays, **more}, self.metric)

    @lazy
    def _kind_vectors(self) -> Array:
        return rows_for(self.kind.for_metric(self.metric), self.vectors, self.metric)

    @lazy
    def _at_gaps(self) -> Kind:
        return self._calibrated.at_gaps()

    @lazy
    def ids(self) -> IntIds | TextIds:
        return IntIds(self.arrays) if "ids" in self.arrays.unchecked else TextIds(self.arrays)

    @lazy
    def columns(self) -> Columns:
        return Columns(self.component(COLUMNS), len(self), partial(decoded_at, self.payload_arrays))

    @lazy
    def postings(self) -> Postings:
        return Postings(self.component(POSTINGS), self.arrays.checked("id_order"))

    @property
    def text_bytes(self) -> int:
        """How much room the payloads and string ids take."""
        return sum(len(self.arrays.unchecked.get(name, ())) for name in ("payload_text", "id_text"))

    @lazy
    def payload_arrays(self) -> Arrays | None:
        """None if no row has a payload."""
        return self.arrays.only(PAYLOAD_ARRAYS) if "payload_text" in self.arrays.unchecked else None

    def take(self, rows: Array) -> Rows:
        stored = self.payload_arrays
        payloads = objects(map(encoded_reader(stored), rows.tolist())) if stored else None
        return Rows(self.vectors.take(rows, 0), self.ids.take(rows), payloads)

    def verify(self) -> None:
        self.arrays.verify()
        try:
            (self.searcher if CALIBRATION in self.lacking else self.calibrated).verify()
        except CorruptIndexError as error:
            raise CorruptIndexError(f"in {self.arrays}, {error}") from error

    def remade(
        self,
        components: Collection[Component],
        settings: Settings,
        keep: SegmentWriter,
        hurried: bool = False,
    ) -> "Segment":
        """A copy in which these components, and any that are due, are made for the settings."""
        self.arrays.verify()  # Damage must not be copied under a new checksum.
        source = Segment(self.arrays, self.kind, self.layouts, settings)
        due = [one for one in COMPONENTS if one in components or one in source.due]
        layouts = {**self.layouts, **{one.name: one.layout for one in due}}
        if hurried and CALIBRATION in due and is_worth_putting_off(source):
            due.remove(CALIBRATION)
            layouts[CALIBRATION.name] = PUT_OFF
        prefixes = tuple(f"{one.name}/" for one in due)
        arrays = {
            n: array for n, array in self.arrays.unchecked.items() if not n.startswith(prefixes)
        }
        for one in due:
            arrays |= _prefixed(one.name, one.make(source))
        return Segment(keep(arrays), self.kind, layouts, settings)

    def _stored(self, component: str, bulk: Collection[str]) -> dict[str, Array]:
        group = {}
        for name, array in self.arrays.unchecked.items():
            prefix, _, short = name.partition("/")
            if prefix == component:
                group[short] = array if short in bulk else self.arrays.checked(name)
        return group


def flush(
    pieces: list[Rows], settings: Settings, keep: SegmentWriter, hurried: bool = False
) -> Segment:
    """Index some rows. This empties `pieces`, so that at most two copies are ever alive."""
    rows = join(pieces)
    pieces.clear()
    kind = settings.kind or choose_kind(rows.vectors, settings.metric)
    order, built = build_kind(kind, rows.vectors, settings.metric, settings.options_of(kind))
    if order is not None:
        rows = _reordered(rows, order)
    arrays = Arrays(row_arrays(rows) | _prefixed(KIND, built))
    del rows, built
    return Segment(arrays, kind, {KIND: kind.layout}, settings).remade((), settings, keep, hurried)


def store_rows(pieces: list[Rows], settings: Settings, keep: SegmentWriter) -> Segment:
    """Like `flush`, but with no component, so it is quick and compiles nothing."""
    rows = join(pieces)
    pieces.clear()
    return unindexed_segment(keep(row_arrays(rows)), settings)


def unindexed_segment(arrays: Arrays, settings: Settings) -> Segment:
    """One that is scanned until it is rebuilt, whatever else its arrays hold."""
    return Segment(arrays, settings.kind or find_kind("flat"), {}, settings)


def _prefixed(component: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{component}/{name}": array for name, array in arrays.items()}


def _reordered(rows: Rows, order: Array) -> Rows:
    vectors = aligned_empty(rows.vectors.shape, rows.vectors.dtype)
    np.take(rows.vectors, order, 0, vectors, mode="clip")  # The default mode makes a third copy.
    return Rows(vectors, rows.ids[order], None if rows.payloads is None else rows.payloads[order])


def row_arrays(rows: Rows) -> dict[str, Array]:
    arrays = {"vectors": rows.vectors, **id_arrays(rows.ids)}
    if rows.payloads is not None and any(rows.payloads):
        arrays["payload_text"], arrays["payload_starts"] = packed_strings.pack(rows.payloads)
    return arrays
