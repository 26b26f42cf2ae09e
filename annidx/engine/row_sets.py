"""The deleted rows of a segment: a sorted list while they are few, and otherwise a mask."""

from typing import Any

import numpy as np

from annidx.engine.lazy import lazy
from annidx.kernels.scan import ALL_ROWS
from annidx.storage.arrays import Array

_LISTED_UP_TO_SHARE = 1 / 32  # From here on, a bit for each row is the smaller on disk.
_NO_ROWS = np.empty(0, np.int64)


class RowSet:
    """Some of `size` rows. It never changes."""

    def __init__(self, size: int, rows: Array | None = _NO_ROWS, others: Array = ALL_ROWS) -> None:
        """Takes the rows in ascending order, or else None and a mask of all the others."""
        self._size, self._rows = size, rows
        if rows is None:
            others.flags.writeable = False
            vars(self)["others"] = others
        self.count = size - int(np.count_nonzero(others)) if rows is None else len(rows)

    @lazy
    def others(self) -> Array:
        """A mask of the rows that are not in the set, which is empty if the set is."""
        if not self.count:
            return ALL_ROWS
        mask = np.ones(self._size, np.bool_)
        self.clear_from(mask)
        mask.flags.writeable = False
        return mask

    @property
    def rows(self) -> Array:
        return np.flatnonzero(~self.others) if self._rows is None else self._rows

    def holds(self, rows: Array) -> Array:
        """A mask of those of the rows that are in the set, which must not be empty."""
        if self._rows is None:
            return ~self.others[rows]
        return self._rows.take(self._rows.searchsorted(rows), mode="clip") == rows

    def clear_from(self, mask: Array) -> None:
        if self._rows is None:
            mask &= self.others
        else:
            mask[self._rows] = False

    def union(self, rows: Array) -> "RowSet":
        if self._rows is not None and self.count + len(rows) <= _LISTED_UP_TO_SHARE * self._size:
            joined = np.sort(np.concatenate([self._rows, rows]), kind="stable")
            return RowSet(self._size, joined[np.diff(joined, prepend=-1) != 0])
        others = np.ones(self._size, np.bool_)
        self.clear_from(others)
        others[rows] = False
        return RowSet(self._size, None, others)

    def since(self, earlier: "RowSet") -> Array:
        """The rows that an earlier set of these rows, or of the first of them, lacks."""
        if self._rows is not None:
            return np.delete(self._rows, self._rows.searchsorted(earlier.rows))
        added = ~self.others
        earlier.clear_from(added[: earlier._size])
        return np.flatnonzero(added)

    def to_record(self) -> list[Any]:
        if self._rows is None:
            return ["live", np.packbits(self.others).tobytes()]
        return ["rows", self._rows.astype("<u4").tobytes()]

    @staticmethod
    def from_record(size: int, form: str, content: bytes) -> "RowSet":
        if form == "rows":
            return RowSet(size, np.frombuffer(content, "<u4").astype(np.int64))
        bits = np.unpackbits(np.frombuffer(content, np.uint8), count=size)
        return RowSet(size, None, bits.view(np.bool_))
