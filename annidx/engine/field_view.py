"""A field's table as a search sees it: its own rows, with the payloads of their items.

A filter is evaluated on the items, and its mask is carried over to the field's rows. Which rows of
two segments have the same ids is worked out when a filter first needs it, and lasts as long as both
do. It holds whatever is deleted, since only live rows of either count.
"""

import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from annidx.engine.ids import ABSENT
from annidx.engine.lazy import lazy
from annidx.engine.segment import Segment
from annidx.engine.snapshot import Part, Snapshot
from annidx.payloads.filters import Filter
from annidx.storage.arrays import Array, Arrays

# From this share of a segment's items on, a row for every item takes little more room than a list.
_TABLE_FROM_SHARE = 1 / 4


class _Shared(NamedTuple):
    """The ids that a segment of items has in common with one of a field."""

    item_rows: Array | None
    """None stands for all of them."""
    field_rows: Array
    """For each of those, the row with the same id, or ABSENT."""


_shared: "weakref.WeakKeyDictionary[Arrays, weakref.WeakKeyDictionary[Arrays, _Shared]]"
_shared = weakref.WeakKeyDictionary()


def field_view(snapshot: Snapshot, name: str | None) -> Snapshot:
    """For one of a snapshot's `fields`, or with None for the first."""
    table = next(iter(snapshot.fields.values())) if name is None else snapshot.fields[name]
    views = snapshot.views
    if (view := views.get(table.settings.name)) is None:
        # A copy, so that no cycle keeps the files mapped, and no result the other fields.
        others = list(views.values())  # Another thread may add one at any moment.
        items = others[0].items if others else replace(snapshot, fields={})
        parts = [_FieldPart(part, items.parts) for part in table.parts]
        buffer = parts.pop() if table.buffer else None
        view = _FieldView(
            table.settings, {}, 0, tuple(parts), buffer, table.had_gaps, table.graph, owner=items
        )
    views[name] = views[table.settings.name] = view
    return view


@dataclass(frozen=True, eq=False, kw_only=True)
class _FieldView(Snapshot):
    owner: Snapshot

    @property
    def items(self) -> Snapshot:
        return self.owner

    def item_rows(self, rows: Array) -> Array:
        return self.owner.find(self.ids_at(rows))

    def own_rows(self, item_rows: Array) -> Array:
        rows = self.find(self.owner.ids_at(item_rows))
        return rows[rows != ABSENT]

    def unknown_fields(self, fields: Iterable[str]) -> list[str]:
        return self.owner.unknown_fields(fields)

    @lazy
    def payloads_at(self) -> Callable[..., Any]:
        ids_at, items = self.ids_at, self.owner

        def payloads_at(rows: Array, *, encoded: bool = False) -> Any:
            item_rows = items.find(ids_at(rows.ravel())).reshape(rows.shape)
            return items.payloads_at(item_rows, encoded=encoded)

        return payloads_at


class _FieldPart(Part):
    def __init__(self, part: Part, items: tuple[Part, ...]) -> None:
        super().__init__(part.segment, part.deleted_rows)
        self._part, self._items = part, items

    @lazy
    def steps(self) -> dict[Hashable, Any]:
        """They outlast any write that leaves this part and the parts of its items alone."""
        key, known = tuple(weakref.ref(items) for items, _ in self._holders), self._part.steps
        if (steps := known.get(key)) is None:
            known.clear()
            steps = known[key] = {}
        return steps

    def mask(self, where: Filter | None = None, within: Array | None = None) -> Array:
        if where is None:
            return super().mask()
        marks = np.zeros(len(self.segment) + 1, np.bool_)  # The last takes the ABSENT rows.
        for items, (item_rows, field_rows) in self._holders:
            matches = items.mask(where)
            chosen = np.flatnonzero(matches if item_rows is None else matches[item_rows])
            marks[field_rows[chosen]] = True
        mask = marks[:-1]
        self.deleted_rows.clear_from(mask)
        if within is not None:
            mask &= within
        return mask

    @lazy
    def _holders(self) -> list[tuple[Part, _Shared]]:
        """The parts that have some of its ids."""
        known = _shared.setdefault(self.segment.id_file, weakref.WeakKeyDictionary())
        holders = []
        for items in self._items:
            if (shared := known.get(file := items.segment.id_file)) is None:
                shared = known[file] = _find_shared(items.segment, self.segment)
            if len(shared.field_rows):
                holders.append((items, shared))
        return holders


def _find_shared(items: Segment, field: Segment) -> _Shared:
    if items.id_file is field.id_file:
        return _Shared(None, np.arange(len(field), dtype=np.int32))
    if len(field) <= len(items):
        field_rows, item_rows = _rows_in_both(field, items)
    else:
        item_rows, field_rows = _rows_in_both(items, field)
    if len(item_rows) < _TABLE_FROM_SHARE * len(items):
        return _Shared(item_rows.astype(np.int32), field_rows.astype(np.int32))
    table = np.full(len(items), ABSENT, np.int32)
    table[item_rows] = field_rows
    return _Shared(None, table)


def _rows_in_both(smaller: Segment, larger: Segment) -> tuple[Array, Array]:
    order, ids = smaller.id_order, smaller.ids
    rows = larger.ids.find_all(ids, order)  # type: ignore[arg-type]
    found = rows != ABSENT
    return order[found], rows[found]
