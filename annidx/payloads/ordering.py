"""The order that a field gives to items: numbers, then times, other strings and bools.

An item with a list stands where the first of its values would. `place_of` tells where one payload
stands, and `places` the same for all the rows of a segment, from its columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from annidx.payloads import times
from annidx.payloads.columns import Columns, Group, Tag
from annidx.payloads.paths import values_at
from annidx.payloads.values import Payload

_Array: TypeAlias = NDArray[Any]
_NUMBERS, _TIMES, _STRINGS, _BOOLS = range(4)


class Order(NamedTuple):
    field: str
    descends: bool


@dataclass(frozen=True, slots=True)
class _Reversed:
    key: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return other.key < self.key


def place_of(payload: Payload | None, order: Order) -> tuple[Any, ...]:
    """A value that compares with that of any other payload as their items are ordered."""
    keys = [key for value in values_at(payload, order.field) if (key := _key(value))]
    if not keys:
        return (1,)
    return 0, _Reversed(max(keys)) if order.descends else min(keys)


def _key(value: Any) -> tuple[int, Any] | None:
    if type(value) is str:
        moment = times.moment_of(value.encode())
        return (_STRINGS, value) if moment is None else (_TIMES, moment)
    if type(value) is bool:
        return _BOOLS, value
    return (_NUMBERS, value) if type(value) in (int, float) else None


def places(columns: Columns, order: Order) -> _Array:
    """A number for each row, from 0 on, which compares with the others as `place_of` does."""
    rows, found, size = [], [], 0
    for own_rows, own in _families(columns, order.field):
        rows.append(own_rows)
        found.append(own + size)
        size += int(own.max(initial=-1)) + 1
    lowest = np.full(columns.count, size, np.int64)
    for own_rows, own in zip(rows, found, strict=True):
        np.minimum.at(lowest, own_rows, size - 1 - own if order.descends else own)
    return lowest


def _families(columns: Columns, field: str) -> Iterator[tuple[_Array, _Array]]:
    """For each family in order, a row and a place in the family for every value."""
    groups = {group.tag: group for group in columns.groups(field.encode())}
    numbers = [groups[tag] for tag in (Tag.INT, Tag.LARGE_INT, Tag.FLOAT) if tag in groups]
    if len(numbers) == 1:
        yield numbers[0].postings()
    elif numbers:
        yield _together([(*group.postings(), group.terms.tolist()) for group in numbers])
    strings: list[tuple[_Array, _Array, Any]] = []
    if group := groups.get(Tag.STRING):
        (rows, ranks), in_time = group.postings(), times.places_in_time(group)
        is_time = in_time[ranks] >= 0
        yield rows[is_time], in_time[ranks[is_time]]
        strings.append((rows[~is_time], ranks[~is_time], map(group.value, range(group.size))))
    if group := groups.get(Tag.LONG):
        yield _together([*strings, _long_strings(columns, field, group)])
    elif strings:
        yield strings[0][:2]
    if group := groups.get(Tag.BOOL):
        yield group.postings()


def _long_strings(columns: Columns, field: str, group: Group) -> tuple[_Array, _Array, Any]:
    rows = np.unique(group.postings()[0])
    texts = [columns.long_strings(field, row) for row in rows.tolist()]
    rows = rows.repeat(list(map(len, texts)))
    return rows, np.arange(len(rows)), [text.encode() for own in texts for text in own]


def _together(pieces: list[tuple[_Array, _Array, Any]]) -> tuple[_Array, _Array]:
    """From rows, ranks and the values of those ranks. Python compares any two numbers exactly."""
    listed = [list(values) for _, _, values in pieces]
    ascending = dict.fromkeys(sorted(value for values in listed for value in values))
    place = dict(zip(ascending, range(len(ascending)), strict=True)).__getitem__
    found = [
        np.fromiter(map(place, values), np.int64)[ranks]
        for (_, ranks, _), values in zip(pieces, listed, strict=True)
    ]
    return np.concatenate([rows for rows, _, _ in pieces]), np.concatenate(found)
