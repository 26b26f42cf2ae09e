"""The ids of a segment: from rows to ids, and back by bisecting the rows in order of id."""

from collections.abc import Callable
from functools import partial

import numpy as np

from annidx.engine import packed_strings
from annidx.engine.lazy import lazy
from annidx.engine.rows import objects
from annidx.jit.decorators import Array, brief_kernel, helper, kernel
from annidx.jit.fallback import interpreted
from annidx.storage.arrays import Arrays

ABSENT = -1

# Looking up this share of a segment's ids pays for a table, if it has so few slots for each id.
_TABLE_FROM_SHARE, _TABLE_SLOTS_PER_ID = 1 / 256, 8
_TABLES_PER_CALL = 3


def id_dtype(id_type: type) -> type:
    return np.int64 if id_type is int else object


def last_of_each(ids: Array) -> Array:
    """A mask that leaves out every id that comes again later."""
    last = np.ones(len(ids), np.bool_)
    if ids.dtype == object:
        if len(set(ids)) < len(ids):
            last[:] = False
            last[list(dict(zip(ids, range(len(ids)), strict=True)).values())] = True
    elif not (ids[:-1] < ids[1:]).all():
        order = np.argsort(ids, kind="stable")
        last[order[:-1]] = ids[order[:-1]] != ids[order[1:]]
    return last


def id_arrays(ids: Array) -> dict[str, Array]:
    if ids.dtype != object:
        return {"ids": ids, "id_order": np.argsort(ids)}
    encoded = [name.encode() for name in ids]
    text, starts = packed_strings.pack(encoded)
    order = np.array(sorted(range(len(encoded)), key=encoded.__getitem__), np.int64)
    return {"id_text": text, "id_starts": starts, "id_order": order}


class IntIds:
    def __init__(self, arrays: Arrays) -> None:
        self.values, self._arrays = arrays.checked("ids"), arrays
        self.take = self.values.__getitem__
        """The ids of some rows."""
        self._looked_up = 0

    def find(self, wanted: Array) -> Array:
        """The row of each id, or ABSENT."""
        rows = np.empty(len(wanted), np.int64)
        if self._pays_for_table(wanted):
            _look_up(self._table, *self._span, wanted, rows)
        else:
            _bisect_ints(self.values, self._arrays.checked("id_order"), wanted, rows)
        return rows

    def mark(self, wanted: Array, marks: Array) -> None:
        """Set the mark of each id's row. One more mark, at the end, takes the ABSENT ones."""
        if self._pays_for_table(wanted):
            _mark(self._table, *self._span, wanted, marks)
        else:
            marks[self.find(wanted)] = True

    def find_all(self, other: "IntIds", order: Array) -> Array:
        """`find` for the ids in these rows of another segment, which are in order of id."""
        return self.find(other.take(order))

    def _pays_for_table(self, wanted: Array) -> bool:
        (lowest, highest), count = self._span, len(self.values)
        dense = highest - lowest < _TABLE_SLOTS_PER_ID * count
        self._looked_up += len(wanted)
        return dense and self._looked_up >= _TABLE_FROM_SHARE * count

    @lazy
    def _span(self) -> tuple[int, int]:
        order = self._arrays.checked("id_order")
        return int(self.values[order[0]]), int(self.values[order[-1]])

    @lazy
    def _table(self) -> Array:
        """The row of each id from the lowest to the highest."""
        order = self._arrays.checked("id_order")
        slots = self.values[order] - self.values[order[0]]
        table = np.full(slots[-1] + 1, ABSENT, np.int32)
        table[slots] = order
        return table


class TextIds:
    def __init__(self, arrays: Arrays) -> None:
        self._text, self._starts = arrays.checked("id_text"), arrays.checked("id_starts")
        self._arrays, self.read = arrays, packed_strings.reader(self._text, self._starts)

    @property
    def whole(self) -> "TextIds":
        return self

    def take(self, rows: Array) -> Array:
        return _decoded(self.read, rows)

    def find(self, wanted: Array) -> Array:
        rows = np.empty(len(wanted), np.int64)
        order = self._arrays.checked("id_order")
        text, starts = packed_strings.pack([name.encode() for name in wanted])
        _bisect_texts(self._text, self._starts, order, text, starts, rows)
        return rows

    def mark(self, wanted: Array, marks: Array) -> None:
        marks[self.find(wanted)] = True

    def find_all(self, other: "TextIds", order: Array) -> Array:
        rows, own_order = np.empty(len(order), np.int64), self._arrays.checked("id_order")
        text, starts = other.whole._text, other.whole._starts
        _join_texts(self._text, self._starts, own_order, text, starts, order, rows)
        return rows


def ids_in(arrays: Arrays) -> IntIds | TextIds:
    return IntIds(arrays) if "ids" in arrays.unchecked else TextIds(arrays)


def int_reader(tables: list[IntIds], bases: list[int]) -> Callable[[Array], Array]:
    """A function from rows to ids, over segments whose first rows have these numbers."""
    # A kernel is compiled for one length of tuple, so the last is filled with repeats, which
    # lie past every row.
    padded = [table.values for table in tables + tables[-1:] * (-len(tables) % _TABLES_PER_CALL)]
    groups = [
        (tuple(padded[at : at + _TABLES_PER_CALL]), bases[at])
        for at in range(0, len(tables), _TABLES_PER_CALL)
    ]

    def read(rows: Array) -> Array:
        ids = rows.copy()
        for group, base in groups:
            _fill(group, base, rows, ids)
        return ids

    return read


def text_reader(tables: list[TextIds], bases: list[int]) -> Callable[[Array], Array]:
    """Like `int_reader`, for strings."""
    return partial(_decoded, packed_strings.chained([table.read for table in tables], bases))


def _decoded(read: packed_strings.Reader, rows: Array) -> Array:
    return objects(map(bytes.decode, map(read, rows.tolist())))


@interpreted(lambda call: 2e-6 * len(call.rows))
@brief_kernel
def _fill(tables: tuple[Array, ...], base: int, rows: Array, ids: Array) -> None:
    """Write the ids of those rows that lie in these consecutive segments."""
    for table in tables:
        for at in range(len(rows)):
            if 0 <= rows[at] - base < len(table):
                ids[at] = table[rows[at] - base]
        base += len(table)


@interpreted(lambda call: 1e-6 * len(call.wanted))
@kernel
def _look_up(table: Array, lowest: int, highest: int, wanted: Array, rows: Array) -> None:
    for at in range(len(wanted)):
        rows[at] = table[wanted[at] - lowest] if lowest <= wanted[at] <= highest else ABSENT


@interpreted(lambda call: 1e-6 * len(call.wanted))
@kernel
def _mark(table: Array, lowest: int, highest: int, wanted: Array, marks: Array) -> None:
    for at in range(len(wanted)):
        if lowest <= wanted[at] <= highest:
            marks[table[wanted[at] - lowest]] = True


@interpreted(lambda call: 2e-5 * len(call.wanted))
@kernel
def _bisect_ints(ids: Array, order: Array, wanted: Array, rows: Array) -> None:
    for at in range(len(wanted)):
        low, size = 0, len(order)
        while size > 1:
            half = size >> 1
            low += half * (ids[order[low + half]] <= wanted[at])
            size -= half
        rows[at] = order[low] if ids[order[low]] == wanted[at] else ABSENT


@helper
def _compare(a: Array, b: Array) -> int:
    """Negative, zero or positive as `a` sorts before, with or after `b`."""
    for at in range(min(len(a), len(b))):
        if a[at] != b[at]:
            return -1 if a[at] < b[at] else 1
    return len(a) - len(b)


@interpreted(lambda call: 8e-5 * len(call.rows))
@kernel
def _bisect_texts(
    text: Array, starts: Array, order: Array, wanted: Array, wanted_starts: Array, rows: Array
) -> None:
    for at in range(len(rows)):
        name = wanted[wanted_starts[at] : wanted_starts[at + 1]]
        low, high, rows[at] = 0, len(order), ABSENT
        while low < high:
            middle = (low + high) >> 1
            row = order[middle]
            side = _compare(text[starts[row] : starts[row + 1]], name)
            if side == 0:
                rows[at] = row
                break
            low, high = (middle + 1, high) if side < 0 else (low, middle)


@interpreted(lambda call: 3e-5 * len(call.rows))
@kernel
def _join_texts(
    text: Array,
    starts: Array,
    order: Array,
    wanted: Array,
    wanted_starts: Array,
    wanted_order: Array,
    rows: Array,
) -> None:
    """Each search gallops on from where the last one ended, and then bisects its last step."""
    low = 0
    for at in range(len(rows)):
        name = wanted[wanted_starts[wanted_order[at]] : wanted_starts[wanted_order[at] + 1]]
        high, step, rows[at] = len(order), 1, ABSENT
        while low < high:
            middle = min(low + step - 1, (low + high) >> 1)
            row = order[middle]
            side = _compare(text[starts[row] : starts[row + 1]], name)
            if side == 0:
                rows[at], low = row, middle + 1
                break
            if side < 0:
                low, step = middle + 1, min(2 * step, len(order))
            else:
                high = middle
