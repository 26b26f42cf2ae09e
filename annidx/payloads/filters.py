"""A filter as a tree of conditions, which is evaluated on the columns of a segment."""

import operator as operators
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from annidx.payloads import times
from annidx.payloads.columns import (
    MAX_PATH_LENGTH,
    MAX_TERM_LENGTH,
    Columns,
    Group,
    Mask,
    Run,
    Tag,
    build_columns,
    fingerprint,
    runs_of,
)

ORDERINGS = {"$gt": operators.gt, "$gte": operators.ge, "$lt": operators.lt, "$lte": operators.le}
_REMEMBERED_BYTES = 32 << 20
_ELEMENTS_AT_ONCE = 4096
ELEMENT = "$"
"""The field that stands for an item of a list, in the filter of a `SomeElement`."""

# Values compare only within a family. All numbers are one, named after its first tag.
_FAMILY = {tag: tag for tag in Tag} | {
    Tag.LARGE_INT: Tag.INT,
    Tag.FLOAT: Tag.INT,
    Tag.LONG: Tag.STRING,
}


class Filter(ABC):
    """A checked, immutable filter. Equal filters match the same rows."""

    cost: ClassVar[int] = 0
    """Among the parts of an `$and`, the cheap ones narrow the rows for the dear ones."""

    @abstractmethod
    def matches(self, source: "_Source", within: Mask | None) -> Mask:
        """A new array that tells which rows match. It may be wrong for rows not `within`."""

    def mask(self, columns: Columns, within: Mask | None = None) -> Mask:
        """A new array that tells which rows match, of all or of those `within` a mask."""
        mask = self.matches(_Source(columns), within)
        if within is not None:
            mask &= within
        return mask


class _Source:
    """The columns, and the long strings that one evaluation has read from payloads."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self._room = columns, _REMEMBERED_BYTES
        self._read: dict[tuple[bytes, int], list[bytes]] = {}

    def long_strings(self, field: bytes, row: int) -> list[bytes]:
        if (texts := self._read.get((field, row))) is None:
            texts = list(map(str.encode, self.columns.long_strings(field.decode(), row)))
            if self._room > 0:
                self._read[field, row], self._room = texts, self._room - sum(map(len, texts))
        return texts


@dataclass(frozen=True)
class _All(Filter):
    parts: tuple[Filter, ...]

    @property
    def cost(self) -> int:  # type: ignore[override]
        return self.parts[-1].cost if self.parts else 0

    def matches(self, source: _Source, within: Mask | None) -> Mask:
        if not self.parts:
            return np.ones(source.columns.count, np.bool_)
        mask = self.parts[0].matches(source, within)
        if within is not None:
            mask &= within
        for part in self.parts[1:]:
            mask &= part.matches(source, mask)
        return mask


@dataclass(frozen=True)
class _Not(Filter):
    part: Filter

    @property
    def cost(self) -> int:  # type: ignore[override]
        return self.part.cost

    def matches(self, source: _Source, within: Mask | None) -> Mask:
        mask = self.part.matches(source, within)
        return np.logical_not(mask, out=mask)


EVERYTHING: Filter = _All(())
NOTHING: Filter = _Not(EVERYTHING)


def all_of(given: list[Filter]) -> Filter:
    parts = dict.fromkeys(part for part in given if part != EVERYTHING)
    if NOTHING in parts or (len(parts) > 1 and any(negated(part) in parts for part in parts)):
        return NOTHING
    ordered = sorted(_with_readers_joined(parts), key=attrgetter("cost"))
    return ordered[0] if len(ordered) == 1 else _All(tuple(ordered))


def negated(part: Filter) -> Filter:
    return part.part if isinstance(part, _Not) else _Not(part)


def any_of(parts: list[Filter]) -> Filter:
    return negated(all_of([negated(part) for part in parts]))


def _with_readers_joined(parts: Iterable[Filter]) -> Iterator[Filter]:
    """An `$or` of many `$contains` or `$elemMatch` on one field then reads each value once."""
    absent: dict[bytes, list[bytes]] = {}
    unmatched: dict[bytes, list[Filter]] = {}
    for part in parts:
        if isinstance(part, _Not) and isinstance(part.part, Contains):
            absent.setdefault(part.part.field, []).extend(part.part.parts)
        elif isinstance(part, _Not) and isinstance(part.part, SomeElement):
            unmatched.setdefault(part.part.field, []).append(part.part.condition)
        else:
            yield part
    yield from (_Not(Contains(field, tuple(texts))) for field, texts in absent.items())
    yield from (_Not(SomeElement(field, any_of(each))) for field, each in unmatched.items())


@dataclass(frozen=True)
class _Condition(Filter):
    """Matches the rows that hold one of some terms of a field."""

    field: bytes

    @abstractmethod
    def runs(self, group: Group, within: Mask | None) -> list[Run]:
        """The terms that match or, in a group of long strings, that may."""

    @abstractmethod
    def accepts(self, text: bytes) -> bool:
        """Whether a long string matches."""

    def matches(self, source: _Source, within: Mask | None) -> Mask:
        mask = np.zeros(source.columns.count, np.bool_)
        for group in source.columns.groups(self.field):
            runs = self.runs(group, within)
            if group.tag != Tag.LONG or isinstance(self, Exists):
                group.mark(runs, mask)
            elif runs:
                doubtful = np.zeros_like(mask)
                group.mark(runs, doubtful)
                doubtful &= ~mask if within is None else within & ~mask
                for row in np.flatnonzero(doubtful).tolist():
                    mask[row] = any(map(self.accepts, source.long_strings(self.field, row)))
        return mask


@dataclass(frozen=True)
class Exists(_Condition):
    def runs(self, group: Group, within: Mask | None) -> list[Run]:
        return [(0, group.size)]

    def accepts(self, text: bytes) -> bool:
        return True


@dataclass(frozen=True)
class Among(_Condition):
    families: tuple[tuple[Tag, frozenset[Any]], ...]

    def runs(self, group: Group, within: Mask | None) -> list[Run]:
        if not (values := dict(self.families).get(_FAMILY[group.tag])):
            return []
        if group.tag == Tag.LONG:
            long = (value.decode() for value in values if len(value) > MAX_TERM_LENGTH)
            return group.among(set(map(fingerprint, long)))
        runs = group.among(values)
        if group.tag != Tag.STRING or not (spelt := list(filter(times.starts_with_date, values))):
            return runs
        chosen = times.chosen_in(group, runs)
        for ranks in times.ranks_at(group, filter(None, map(times.parse_time, spelt))):
            chosen[ranks] = True
        for day in filter(None, map(times.parse_day, spelt)):
            chosen[times.ranks_on(group, day)] = True
        return runs_of(chosen)

    def accepts(self, text: bytes) -> bool:
        return text in dict(self.families)[Tag.STRING]


@dataclass(frozen=True)
class Ordered(_Condition):
    operator: str
    family: Tag
    value: Any

    @property
    def cost(self) -> int:  # type: ignore[override]
        return int(self.family == Tag.STRING)

    def runs(self, group: Group, within: Mask | None) -> list[Run]:
        if _FAMILY[group.tag] != self.family:
            return []
        if group.tag == Tag.LONG:
            return [(0, group.size)]
        edge = (group.below if self.operator in ("$lt", "$gte") else group.up_to)(self.value)
        runs = [(0, edge) if self.operator in ("$lt", "$lte") else (edge, group.size)]
        if group.tag == Tag.STRING and (time := times.parse_time(self.value)):
            chosen = times.chosen_in(group, runs)
            for ranks, leads in times.leads(group, time):
                chosen[ranks] = ORDERINGS[self.operator](leads, 0)
            return runs_of(chosen)
        if group.tag == Tag.STRING and (day := times.parse_day(self.value)):
            chosen = times.chosen_in(group, runs)
            chosen[times.ranks_on(group, day)] = ORDERINGS[self.operator](0, 0)
            return runs_of(chosen)
        return runs

    def accepts(self, text: bytes) -> bool:
        return ORDERINGS[self.operator](text, self.value)


@dataclass(frozen=True)
class Prefix(_Condition):
    prefix: bytes
    cost = 1

    def runs(self, group: Group, within: Mask | None) -> list[Run]:
        if group.tag == Tag.STRING:
            return [group.starting_with(self.prefix)]
        return [(0, group.size)] if group.tag == Tag.LONG else []

    def accepts(self, text: bytes) -> bool:
        return text.startswith(self.prefix)


@dataclass(frozen=True)
class Contains(_Condition):
    parts: tuple[bytes, ...]
    """It must hold one of these."""
    cost = 2

    def runs(self, group: Group, within: Mask | None) -> list[Run]:
        if group.tag == Tag.STRING:
            chosen = group.held_by(within)
            texts = map(group.value, np.flatnonzero(chosen).tolist())
            chosen[chosen] = np.fromiter(map(self.accepts, texts), np.bool_)
            return runs_of(chosen)
        return [(0, group.size)] if group.tag == Tag.LONG else []

    def accepts(self, text: bytes) -> bool:
        return any(map(text.__contains__, self.parts))


@dataclass(frozen=True)
class IsDict(Filter):
    """Of the rows that a `SomeElement` makes, those whose element is a dict."""

    def matches(self, source: _Source, within: Mask | None) -> Mask:
        return Exists(b"dict").matches(source, within)


@dataclass(frozen=True)
class SomeElement(Filter):
    """Matches the rows in whose list one and the same item matches a whole condition.

    Columns do not tell which item of a list holds a term. So they only narrow the rows down, and
    each item of those rows' lists then becomes a row of its own, in columns made for the purpose.
    """

    field: bytes
    condition: Filter
    cost = 3

    def matches(self, source: _Source, within: Mask | None) -> Mask:
        doubtful = all_of([Exists(self.field), _implied(self.condition, self.field)])
        rows = np.flatnonzero(doubtful.mask(source.columns, within)).tolist()
        mask, field = np.zeros(source.columns.count, np.bool_), self.field.decode()
        elements = ((row, item) for row in rows for item in source.columns.values(field, row))
        while some := list(islice(elements, _ELEMENTS_AT_ONCE)):
            payloads = [
                {ELEMENT: item, "dict": None} if type(item) is dict else {ELEMENT: [item]}
                for _, item in some
            ]
            columns = Columns(build_columns(payloads), len(some), payloads.__getitem__)
            mask[np.array([row for row, _ in some])[self.condition.mask(columns)]] = True
        return mask


def _implied(condition: Filter, field: bytes) -> Filter:
    """A filter that the columns can answer, and that a row matches if some element does."""
    if isinstance(condition, _All):
        return all_of([_implied(part, field) for part in condition.parts])
    if isinstance(condition, _Not) and isinstance(condition.part, _All):
        return any_of([_implied(negated(part), field) for part in condition.part.parts])
    if isinstance(condition, _Condition | SomeElement):
        path = field + condition.field.removeprefix(ELEMENT.encode())
        if isinstance(condition, SomeElement):
            return _implied(condition.condition, path)
        if len(path) <= MAX_PATH_LENGTH:
            return replace(condition, field=path)
    return EVERYTHING
