"""The groups that a field makes of a snapshot's rows."""

from bisect import bisect_right
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np

from annidx.engine.segment import Segment
from annidx.engine.snapshot import Snapshot
from annidx.payloads.grouping import Grouping
from annidx.search.results import Ranking, Result
from annidx.storage.arrays import Array

_CACHED_FIELDS = 4
_groupings: WeakKeyDictionary[Segment, dict[str, Grouping]] = WeakKeyDictionary()


class Groups:
    def __init__(self, snapshot: Snapshot, field: str) -> None:
        self._snapshot, self._bases = snapshot, snapshot.items.bases
        self._by_part = [_grouping(part.segment, field) for part in snapshot.items.parts]

    def key(self, row: int) -> Hashable:
        """Equal for the items' rows of one group. A row that is alone has a key of its own."""
        part = bisect_right(self._bases, row) - 1
        key = self._by_part[part].key(row - self._bases[part])
        return (None, row) if key is None else key

    def keys(self, found: Result | Ranking) -> list[Hashable]:
        """Those of an answer that has the items' rows in place of ids."""
        return list(map(self.key, found.ids.tolist()))

    def around(self, rows: Array) -> Array:
        """The snapshot's own rows that share a value with one of these."""
        keys = set(map(self.key, self._snapshot.item_rows(rows).tolist()))
        members = np.concatenate([part.members(keys) for part in self._by_part])
        # A deleted row's id may now be that of an item in another group.
        members &= np.concatenate([part.mask() for part in self._snapshot.items.parts])
        return self._snapshot.own_rows(np.flatnonzero(members))


def _grouping(segment: Segment, field: str) -> Grouping:
    known = _groupings.setdefault(segment, {})
    if (grouping := known.get(field)) is None:
        if len(known) >= _CACHED_FIELDS:
            known.clear()
        grouping = known[field] = Grouping(segment.columns, field)
    return grouping
