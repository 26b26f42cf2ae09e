"""A segment: immutable items, and the components that hold and index them."""

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from annidx.engine.components import (
    CALIBRATION,
    COLUMNS,
    COMPONENTS,
    ITEMS,
    KIND,
    NODES,
    PAYLOADS,
    POSTINGS,
    PUT_OFF,
    RECORD_ARRAYS,
    ROWS,
    Component,
    can_calibration_wait,
)
from annidx.engine.ids import IntIds, TextIds, ids_in
from annidx.engine.ids_on_disk import IdsOnDisk
from annidx.engine.lazy import lazy
from annidx.engine.payload_table import decoded_at, encoded_reader, request_payloads
from annidx.engine.rows import Rows, objects, ragged_bytes
from annidx.engine.settings import Settings
from annidx.errors import CorruptIndexError
from annidx.kernels.checksums import Guard
from annidx.kinds.contract import Kind, rows_for
from annidx.payloads.columns import Columns
from annidx.storage.arrays import Array, Arrays, NewArrays
from annidx.storage.on_demand import on_demand
from annidx.text.postings import Postings

SegmentWriter: TypeAlias = Callable[[NewArrays], Arrays]
"""Stores some arrays together, in memory or as one file."""

_LARGE_COLUMNS = "text", "text_starts", "terms", "row_starts", "rows"


class Stored(NamedTuple):
    """One component."""

    file: Arrays | None
    """None if the component has no array. A file may hold other components too."""
    recipe: Any


class Segment:
    """Checks each stored byte when it is first needed, so that opening reads none.

    Its items are numbered in the order of its rows, which its kind chose.
    """

    def __init__(self, stored: Mapping[str, Stored], kind: type[Kind], settings: Settings) -> None:
        self.stored, self.kind, self.settings, self.metric = stored, kind, settings, settings.metric
        self._type, self._items = settings.field_type, self._file(ITEMS)
        self._rows = self._file(ROWS) if ROWS in stored else self._items
        self.vectors = self._type.from_arrays(self._rows.unchecked, settings.dim)
        """Unchecked. Read them through `vectors_at`, or in a kernel that has the `guard`."""
        self.payload_arrays = (
            self._file(PAYLOADS).only(RECORD_ARRAYS[PAYLOADS]) if PAYLOADS in stored else None
        )
        """None if no item has a payload."""
        self.has_current_kind = KIND in stored and stored[KIND].recipe == kind.layout
        self._may_wait = True

    def __len__(self) -> int:
        return len(self.vectors)

    # What is stored

    @property
    def identity(self) -> Hashable:
        """The same for as long as its items keep their numbers, whatever components change."""
        return self._items.identity

    @lazy
    def version(self) -> Hashable:
        """Changes with any component."""
        return frozenset(
            (name, one.file and one.file.identity, repr(one.recipe))
            for name, one in self.stored.items()
        )

    @lazy
    def files(self) -> list[Arrays]:
        return list(dict.fromkeys(one.file for one in self.stored.values() if one.file))

    @property
    def was_indexed(self) -> bool:
        return KIND in self.stored

    @lazy
    def lacking(self) -> list[Component]:
        """The components that are not stored as today's recipe would make them."""
        return [one for one in COMPONENTS if self._recipe(one) != one.recipe(self)]

    @property
    def due(self) -> list[Component]:
        """Those of the `lacking` that are worth making now."""
        return [one for one in self.lacking if not (one is CALIBRATION and self._waits())]

    @property
    def is_finished(self) -> bool:
        """Whether a merge has nothing to add to it or to copy into today's format."""
        # The graph serves a small segment's searches by recall, so its tree stays uncalibrated.
        is_served = NODES in self.stored and self._recipe(CALIBRATION) == PUT_OFF
        due = [one for one in self.due if not (one is CALIBRATION and is_served)]
        return self.has_current_kind and not (self._items.is_outdated or due)

    def arrays_of(self, component: str) -> dict[str, Array]:
        """Its arrays by their stored names, unchecked."""
        file = self.stored[component].file if component in self.stored else None
        own = self._type.arrays if component == ROWS else RECORD_ARRAYS.get(component, ())
        return {
            name: array
            for name, array in (file.unchecked.items() if file else ())
            if name in own or name.startswith(f"{component}/")
        }

    def verify_files(self, components: Collection[str] | None = None) -> None:
        """Read these components again, so that no damage is copied under a new checksum."""
        names = self.stored if components is None else components
        for file in dict.fromkeys(self.stored[name].file for name in names if name in self.stored):
            if file:
                file.verify()

    def verify(self) -> None:
        self.verify_files()
        try:
            (self.searcher if CALIBRATION in self.lacking else self.calibrated).verify()
        except CorruptIndexError as error:
            raise CorruptIndexError(f"in {self._rows}, {error}") from error

    # Items

    @lazy
    def ids(self) -> IntIds | TextIds | IdsOnDisk:
        return ids_in(self._items) if self._items.is_resident else IdsOnDisk(self._items)

    @property
    def id_file(self) -> Arrays:
        """Segments that share this have the same ids in the same rows."""
        return self._items

    @property
    def id_order(self) -> Array:
        return self._items.checked("id_order")

    @lazy
    def columns(self) -> Columns:
        payload_at = partial(decoded_at, encoded_reader(self.payload_arrays))
        return Columns(self._component(COLUMNS, _LARGE_COLUMNS), len(self), payload_at)

    @lazy
    def postings(self) -> Postings:
        return Postings(self._component(POSTINGS, ["lists"]), self.id_order)

    @lazy
    def text_bytes(self) -> int:
        """How much room the payloads and string ids take, and see `ragged_bytes`."""
        payloads = self.payload_arrays.unchecked["payload_text"] if self.payload_arrays else ()
        ids = self._items.unchecked.get("id_text", ())
        return len(payloads) + len(ids) + ragged_bytes(self.vectors)

    def check_vectors(self, rows: Array) -> None:
        self._type.check_rows(self._rows, rows)

    def vectors_at(self, rows: Array) -> Any:
        self.check_vectors(rows)
        return self.vectors[rows] if self._type.is_ragged else self.vectors.take(rows, 0)

    def take(self, rows: Array) -> Rows:
        stored = self.payload_arrays
        read = stored and encoded_reader(stored, whole=4 * len(rows) > len(self))
        if stored and not stored.is_resident:
            request_payloads(stored, rows)
        payloads = objects(map(read, rows.tolist())) if read else None
        keys = None
        if NODES in self.stored:
            keys = self.node_keys(rows).astype(np.int64) | self.stored[NODES].recipe[0] << 32
        return Rows(self.vectors_at(rows), self.ids.take(rows), payloads, keys)

    def node_keys(self, rows: Array | None = None) -> Array:
        """Those of these rows or of all, if the segment has joined a graph."""
        file, (_, first) = self.stored[NODES]
        if file is None:
            return first + (np.arange(len(self)) if rows is None else rows)
        return file.checked("nodes/keys")[slice(None) if rows is None else rows]

    # Searching

    @lazy
    def guard(self) -> Guard:
        """For the kernels of `searcher` and `calibrated`, and for a scan of some rows."""
        if self._rows.blocks is None:
            self._check_all_rows()
        codes = self.stored[KIND].file if self.has_current_kind else None
        return Guard(self._rows.blocks, codes.blocks if codes else None)

    @lazy
    def searcher(self) -> Kind:
        if not self.has_current_kind:
            return self._type.scan(self.vectors, {}, self.metric)
        kind = self.kind.for_metric(self.metric)
        if "vectors" not in kind.lazily_checked:
            self._check_all_rows()
        arrays = self._read(KIND, kind.lazily_checked)
        return kind(rows_for(kind, self.vectors, self.metric), arrays, self.metric)

    def checked_searcher(self) -> Kind:
        """For making a component, which reads anywhere and with no guard."""
        self._check_all_rows()
        if self.has_current_kind:
            self._read(KIND)
        return self.searcher

    @property
    def calibrated(self) -> Kind:
        """The searcher, ready for `search_probably`."""
        return self.searcher if self._may_wait and self._waits() else self._calibrated

    @property
    def at_gaps(self) -> Kind:
        return self.searcher if self._may_wait and self._waits() else self._at_gaps

    @lazy
    def _calibrated(self) -> Kind:
        if not self.has_current_kind or self._recipe(CALIBRATION) == PUT_OFF:
            return self.searcher
        plain, tables = self.searcher, self._component(CALIBRATION)
        return (
            type(plain)(plain.vectors, {**plain.arrays, **tables}, self.metric) if tables else plain
        )

    @lazy
    def _at_gaps(self) -> Kind:
        return self._calibrated.at_gaps()

    def _waits(self) -> bool:
        self._may_wait = (
            self._may_wait and CALIBRATION in self.lacking and can_calibration_wait(self)
        )
        return self._may_wait

    # Reading components

    def _check_all_rows(self) -> None:
        for name in self._type.arrays:
            self._rows.checked(name)

    def _file(self, component: str) -> Arrays:
        file = self.stored[component].file
        assert file is not None
        return file

    def _recipe(self, component: Component) -> Any:
        return self.stored[component.name].recipe if component.name in self.stored else None

    def _component(self, component: Component, large: Collection[str] = ()) -> dict[str, Array]:
        """Its arrays, as today's recipe makes them. The `large` ones may be read on demand."""
        if component in self.lacking:
            return Arrays(component.make(self)).unchecked
        arrays = self._read(component.name, large)
        for name in arrays.keys() & large:
            arrays[name] = on_demand(self._file(component.name), f"{component.name}/{name}")
        return arrays

    def _read(self, component: str, lazily_checked: Collection[str] = ()) -> dict[str, Array]:
        arrays = {}
        for name, array in self.arrays_of(component).items():
            short, file = name.partition("/")[2], self._file(component)
            arrays[short] = array if file.blocks and short in lazily_checked else file.checked(name)
        return arrays
