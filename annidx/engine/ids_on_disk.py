"""The ids of a segment that does not stay in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from annidx.engine.ids import ABSENT, IntIds, TextIds, ids_in
from annidx.engine.lazy import lazy
from annidx.engine.rows import objects
from annidx.storage.arrays import Array, Arrays

# Bisecting for this share of the ids, in one call or in many, reads about as much as all of them.
_WHOLE_FROM_SHARE = 1 / 2048


class IdsOnDisk:
    """Each call reads only the pages that it needs, and asks for those of one step together."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._looked_up = arrays, 0
        self._count = len(arrays.unchecked["id_order"])

    @lazy
    def whole(self) -> IntIds | TextIds:
        return ids_in(self._arrays)

    def take(self, rows: Array) -> Array:
        arrays = self._arrays
        if "ids" in arrays.unchecked:
            return arrays.at("ids", rows)
        starts, stops = arrays.at("id_starts", np.array([rows, rows + 1]))
        arrays.check_spans("id_text", starts, stops)
        text = arrays.unchecked["id_text"].data
        return objects(
            str(text[span], "utf-8") for span in map(slice, starts.tolist(), stops.tolist())
        )

    def find(self, wanted: Array) -> Array:
        self._looked_up += len(wanted)
        if self._looked_up > _WHOLE_FROM_SHARE * self._count:
            return self.whole.find(wanted)
        low, size = np.zeros(len(wanted), np.int64), self._count
        while size > 1:
            half = size >> 1
            low += half * (self.take(self._arrays.at("id_order", low + half)) <= wanted)
            size -= half
        rows = self._arrays.at("id_order", low)
        return np.where(self.take(rows) == wanted, rows, ABSENT)

    def mark(self, wanted: Array, marks: Array) -> None:
        marks[self.find(wanted)] = True

    def find_all(self, other: Any, order: Array) -> Array:
        return self.whole.find_all(other, order)


def mixed_reader(tables: Sequence[Any], bases: list[int], dtype: type) -> Callable[[Array], Array]:
    """Like `int_reader`, for tables of any class."""

    def read(rows: Array) -> Array:
        ids: Array = np.empty(len(rows), dtype)
        owners = np.searchsorted(bases, rows, "right") - 1
        for owner in np.unique(owners).tolist():
            here = owners == owner
            ids[here] = tables[owner].take(rows[here] - bases[owner])
        return ids

    return read
