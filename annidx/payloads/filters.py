"""Parses a Mongo-style filter into a tree, and evaluates it on the columns of a segment."""

import math
import operator as operators
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from annidx.errors import InputError, concerning
from annidx.payloads import times
from annidx.payloads.columns import (
    MAX_PATH_LENGTH,
    MAX_TERM_LENGTH,
    Columns,
    Group,
    Mask,
    Run,
    Tag,
    fingerprint,
    runs_of,
)
from annidx.payloads.conversion import plain

MAX_FILTER_DEPTH = 64
"""Levels of filters within filters."""
MAX_FILTER_PARTS = 10_000
"""Filters and operators, in all."""
MAX_FILTER_VALUES = 1_000_000
"""Values listed by `$in` and `$nin`, in all."""

_ORDERINGS = {"$gt": operators.gt, "$gte": operators.ge, "$lt": operators.lt, "$lte": operators.le}
_FIELD_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$exists", "$contains", "$prefix")

# Values compare only within a family. All numbers are one, named after its first tag.
_FAMILY = {tag: tag for tag in Tag} | {
    Tag.LARGE_INT: Tag.INT,
    Tag.FLOAT: Tag.INT,
    Tag.LONG: Tag.STRING,
}


class Filter(ABC):
    """A checked, immutable filter."""

    @abstractmethod
    def mask(self, columns: Columns) -> Mask:
        """A new array that tells which rows match."""

    @abstractmethod
    def fields(self) -> Iterator[bytes]:
        """The field of each condition, in UTF-8."""

    @property
    def key(self) -> Hashable:
        """Filters with equal keys match the same rows."""
        return self

    @property
    def is_empty(self) -> bool:
        """Whether it sets no condition, as `{}` and `{"$and": []}` do."""
        return self == _EVERYTHING


def parse_filter(where: object) -> Filter:
    """The filter that `where` describes, or an `InputError`. None is the empty filter."""
    if where is None:
        return _EVERYTHING
    with concerning("where"):
        return _Parser().filter(where, 1)


@dataclass(frozen=True)
class _All(Filter):
    parts: tuple[Filter, ...]

    def mask(self, columns: Columns) -> Mask:
        if not self.parts:
            return np.ones(columns.count, np.bool_)
        mask = self.parts[0].mask(columns)
        for part in self.parts[1:]:
            mask &= part.mask(columns)
        return mask

    def fields(self) -> Iterator[bytes]:
        for part in self.parts:
            yield from part.fields()


@dataclass(frozen=True)
class _Not(Filter):
    part: Filter

    def mask(self, columns: Columns) -> Mask:
        mask = self.part.mask(columns)
        return np.logical_not(mask, out=mask)

    def fields(self) -> Iterator[bytes]:
        return self.part.fields()


_EVERYTHING = _All(())
_NOTHING = _Not(_EVERYTHING)


def _all(parts: list[Filter]) -> Filter:
    if _NOTHING in parts:
        return _NOTHING
    parts = [part for part in parts if not part.is_empty]
    return parts[0] if len(parts) == 1 else _All(tuple(parts))


def _not(part: Filter) -> Filter:
    return part.part if isinstance(part, _Not) else _Not(part)


def _any(parts: list[Filter]) -> Filter:
    return _not(_all([_not(part) for part in parts]))


@dataclass(frozen=True)
class _Condition(Filter):
    """Matches the rows that hold one of some terms of a field."""

    field: bytes

    @abstractmethod
    def runs(self, group: Group) -> list[Run]:
        """The terms that match or, in a group of long strings, that may."""

    @abstractmethod
    def accepts(self, text: bytes) -> bool:
        """Whether a long string matches."""

    def fields(self) -> Iterator[bytes]:
        yield self.field

    def mask(self, columns: Columns) -> Mask:
        mask = np.zeros(columns.count, np.bool_)
        for group in columns.groups(self.field):
            runs = self.runs(group)
            if group.tag != Tag.LONG or isinstance(self, _Exists):
                group.mark(runs, mask)
            elif runs:
                doubtful, name = np.zeros_like(mask), self.field.decode()
                group.mark(runs, doubtful)
                for row in np.flatnonzero(doubtful & ~mask).tolist():
                    texts = map(str.encode, columns.long_strings(name, row))
                    mask[row] = any(map(self.accepts, texts))
        return mask


@dataclass(frozen=True)
class _Exists(_Condition):
    def runs(self, group: Group) -> list[Run]:
        return [(0, group.size)]

    def accepts(self, text: bytes) -> bool:
        return True


@dataclass(frozen=True)
class _Among(_Condition):
    families: tuple[tuple[Tag, frozenset[Any]], ...]

    def runs(self, group: Group) -> list[Run]:
        if not (values := dict(self.families).get(_FAMILY[group.tag])):
            return []
        if group.tag == Tag.LONG:
            long = (value.decode() for value in values if len(value) > MAX_TERM_LENGTH)
            return group.among(set(map(fingerprint, long)))
        runs = group.among(values)
        if group.tag == Tag.STRING and (moments := [*filter(None, map(times.parse_time, values))]):
            chosen = times.chosen_in(group, runs)
            for ranks in times.ranks_at(group, moments):
                chosen[ranks] = True
            return runs_of(chosen)
        return runs

    def accepts(self, text: bytes) -> bool:
        return text in dict(self.families)[Tag.STRING]


@dataclass(frozen=True)
class _Ordered(_Condition):
    operator: str
    family: Tag
    value: Any

    def runs(self, group: Group) -> list[Run]:
        if _FAMILY[group.tag] != self.family:
            return []
        if group.tag == Tag.LONG:
            return [(0, group.size)]
        edge = (group.below if self.operator in ("$lt", "$gte") else group.up_to)(self.value)
        runs = [(0, edge) if self.operator in ("$lt", "$lte") else (edge, group.size)]
        if group.tag == Tag.STRING and (time := times.parse_time(self.value)):
            chosen = times.chosen_in(group, runs)
            for ranks, leads in times.leads(group, time):
                chosen[ranks] = _ORDERINGS[self.operator](leads, 0)
            return runs_of(chosen)
        return runs

    def accepts(self, text: bytes) -> bool:
        return _ORDERINGS[self.operator](text, self.value)


@dataclass(frozen=True)
class _Prefix(_Condition):
    prefix: bytes

    def runs(self, group: Group) -> list[Run]:
        if group.tag == Tag.STRING:
            return [group.starting_with(self.prefix)]
        return [(0, group.size)] if group.tag == Tag.LONG else []

    def accepts(self, text: bytes) -> bool:
        return text.startswith(self.prefix)


@dataclass(frozen=True)
class _Contains(_Condition):
    part: bytes

    def runs(self, group: Group) -> list[Run]:
        if group.tag == Tag.STRING:
            texts = map(group.value, range(group.size))
            return runs_of(np.fromiter(map(self.accepts, texts), np.bool_))
        return [(0, group.size)] if group.tag == Tag.LONG else []

    def accepts(self, text: bytes) -> bool:
        return self.part in text


class _Parser:
    """Parses one filter, counting as it goes so that a huge or circular one is refused early."""

    def __init__(self) -> None:
        self._parts = self._values = 0

    def filter(self, where: object, depth: int) -> Filter:
        if not isinstance(where, Mapping):
            raise InputError(f"a filter must be a dict, not {type(where).__name__}")
        if depth > MAX_FILTER_DEPTH:
            raise InputError(f"the filter is nested more than {MAX_FILTER_DEPTH} deep")
        self._count_part()
        return _all([self._clause(key, value, depth) for key, value in where.items()])

    def _clause(self, key: object, value: object, depth: int) -> Filter:
        if not isinstance(key, str):
            raise InputError(f"a filter's keys must be strings, not {reprlib.repr(key)}")
        if key == "$not":
            return _not(self.filter(value, depth + 1))
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple):
                raise InputError(f"{key} takes a list of filters, not {type(value).__name__}")
            parts = [self.filter(part, depth + 1) for part in value]
            return _all(parts) if key == "$and" else _any(parts)
        if key.startswith("$"):
            raise InputError(
                f"unknown operator {reprlib.repr(key)} in a filter, "
                "where a field, $and, $or or $not should be"
            )
        if "." in key and len(key) > MAX_PATH_LENGTH:
            raise _refusal(key, f"a dotted key may have at most {MAX_PATH_LENGTH} characters")
        if not isinstance(value, Mapping):
            return self._condition(key, "$eq", value)
        if not value:
            raise _refusal(key, "an empty dict is neither a value nor a condition")
        return _all([self._condition(key, *pair) for pair in value.items()])

    def _condition(self, field: str, operator: object, operand: object) -> Filter:
        self._count_part()
        name = _encode(field, field)
        if not isinstance(operator, str) or operator not in _FIELD_OPERATORS:
            known = ", ".join(_FIELD_OPERATORS)
            raise _refusal(field, f"unknown operator {reprlib.repr(operator)}; use one of {known}")
        if operator in _ORDERINGS:
            return _Ordered(name, operator, *_comparable(field, operand))
        if operator in ("$contains", "$prefix"):
            if not isinstance(text := plain(operand), str):
                raise _refusal(field, f"{operator} takes a string, not {reprlib.repr(operand)}")
            return (_Prefix if operator == "$prefix" else _Contains)(name, _encode(field, text))
        if operator == "$exists":
            if not isinstance(operand, bool | np.bool_):
                raise _refusal(field, f"$exists takes True or False, not {reprlib.repr(operand)}")
            return _Exists(name) if operand else _Not(_Exists(name))
        listed = self._listed(field, operator, operand) if operator.endswith("in") else [operand]
        families: dict[Tag, list[Any]] = {}
        for item in listed:
            family, value = _comparable(field, item)
            families.setdefault(family, []).append(value)
        among = _Among(name, tuple((tag, frozenset(families[tag])) for tag in sorted(families)))
        return among if operator in ("$eq", "$in") else _Not(among)

    def _listed(self, field: str, operator: str, operand: object) -> Collection[object]:
        if (
            not isinstance(operand, Collection)
            or isinstance(operand, str | bytes | bytearray | Mapping)
            or getattr(operand, "ndim", 1) != 1
        ):
            raise _refusal(field, f"{operator} takes a list of values, not {reprlib.repr(operand)}")
        self._values += len(operand)
        if self._values > MAX_FILTER_VALUES:
            raise InputError(f"the filter lists more than {MAX_FILTER_VALUES:,} values")
        return operand

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_FILTER_PARTS:
            raise InputError(
                f"the filter has more than {MAX_FILTER_PARTS:,} parts; $in takes many values as one"
            )


def _comparable(field: str, operand: object) -> tuple[Tag, Any]:
    """An operand's family, and its value in the form that a `Group` compares."""
    value = plain(operand)
    if isinstance(value, str):
        return Tag.STRING, _encode(field, value)
    if value is None:
        return Tag.NULL, 0
    if isinstance(value, bool):
        return Tag.BOOL, value
    if isinstance(value, float) and math.isnan(value):
        raise _refusal(field, "NaN equals nothing; a payload's NaN is stored as None")
    if isinstance(value, int | float):
        return Tag.INT, value
    hint = "; to match any of several, use $in" if isinstance(value, list | tuple | set) else ""
    raise _refusal(
        field,
        f"a value must be a string, number, bool, date or None, not {type(value).__name__}{hint}",
    )


def _encode(field: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise _refusal(field, "the text is not valid Unicode") from None


def _refusal(field: str, problem: str) -> InputError:
    return InputError(f"in the filter on {reprlib.repr(field)}: {problem}")
