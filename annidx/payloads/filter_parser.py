"""Checks a Mongo-style filter, and parses it into the tree of `annidx.payloads.filters`."""

import math
import reprlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from annidx.errors import InputError
from annidx.payloads.columns import MAX_PATH_LENGTH, Tag
from annidx.payloads.conversion import plain
from annidx.payloads.filters import (
    ELEMENT,
    EVERYTHING,
    NOTHING,
    ORDERINGS,
    Among,
    Contains,
    Exists,
    Filter,
    IsDict,
    Ordered,
    Prefix,
    SomeElement,
    all_of,
    any_of,
    negated,
)

MAX_FILTER_DEPTH = 64
"""Levels of filters within filters."""
MAX_FILTER_PARTS = 10_000
"""Filters and operators, in all."""
MAX_FILTER_VALUES = 1_000_000
"""Values listed by `$in` and `$nin`, in all."""

_FIELD_OPERATORS: tuple[str, ...] = (
    "$eq",
    "$ne",
    *ORDERINGS,
    "$in",
    "$nin",
    "$exists",
    "$contains",
    "$prefix",
    "$elemMatch",
)


class Where(NamedTuple):
    """A parsed filter. Every call that takes a filter takes one of these too."""

    condition: Filter | None
    """None if it matches every item."""
    fields: tuple[str, ...] = ()
    """All that it names."""
    expected: tuple[str, ...] = ()
    """Those that some item should have. `$exists` says that a field may be absent on purpose."""
    source: Any = None
    """What was parsed, for a server to parse again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Where, self[:-1]  # The source may be large, or hold what cannot be pickled.


def parse_filter(where: object, *, blank_is_no_condition: bool = False) -> Where:
    """The filter that `where` describes, or an `InputError`. None is the empty filter."""
    if isinstance(where, Where):
        return where
    parser = _Parser(blank_is_no_condition)
    try:
        condition = EVERYTHING if where is None else parser.filter(where, 1)
    except InputError as error:
        error.argument = "where"
        raise
    expected = tuple(field for field, is_optional in parser.fields.items() if not is_optional)
    return Where(
        None if condition == EVERYTHING else condition, tuple(parser.fields), expected, where
    )


def both(first: object, second: object) -> Where:
    """The filter that matches what these two do."""
    one, other = parse_filter(first), parse_filter(second)
    condition = all_of([one.condition or EVERYTHING, other.condition or EVERYTHING])
    source = {"$and": [one.source or {}, other.source or {}]}
    return Where(condition, one.fields + other.fields, one.expected + other.expected, source)


class _Parser:
    """Parses one filter, counting as it goes so that a huge or circular one is refused early."""

    def __init__(self, blank_is_no_condition: bool) -> None:
        self._parts = self._values = 0
        self._blank_is_no_condition = blank_is_no_condition
        self.fields: dict[str, bool] = {}
        """For each field so far, whether the filter asks if it exists."""
        self._list: str | None = None
        """The path of the list whose items the filter that is being parsed is about."""

    def filter(self, where: object, depth: int) -> Filter:
        if not isinstance(where, Mapping):
            raise InputError(f"a filter must be a dict, not {type(where).__name__}")
        if depth > MAX_FILTER_DEPTH:
            raise InputError(f"the filter is nested more than {MAX_FILTER_DEPTH} deep")
        self._count_part()
        return all_of([self._clause(key, value, depth) for key, value in where.items()])

    def _clause(self, key: object, value: object, depth: int) -> Filter:
        if not isinstance(key, str):
            raise InputError(f"a filter's keys must be strings, not {reprlib.repr(key)}")
        if key == "$not":
            return negated(self.filter(value, depth + 1))
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple):
                raise InputError(f"{key} takes a list of filters, not {type(value).__name__}")
            parts = [self.filter(part, depth + 1) for part in value]
            return all_of(parts) if key == "$and" else any_of(parts)
        if key.startswith("$"):
            raise InputError(
                f"unknown operator {reprlib.repr(key)} in a filter, "
                "where a field, $and, $or or $not should be"
            )
        if self._list is None:
            return self._conditions(key, key, value, depth)
        return self._conditions(f"{self._list}.{key}", f"{ELEMENT}.{key}", value, depth)

    def _conditions(self, field: str, column: str, value: object, depth: int) -> Filter:
        """`field` is the whole path. Under `$elemMatch`, its column has another name."""
        if "." in field and max(len(field), len(column)) > MAX_PATH_LENGTH:
            raise _refusal(field, f"a dotted key may have at most {MAX_PATH_LENGTH} characters")
        name = _encode(field, column)
        if not isinstance(value, Mapping):
            return self._condition(field, name, "$eq", value, depth)
        if not value:
            raise _refusal(field, "an empty dict is neither a value nor a condition")
        return all_of([self._condition(field, name, *pair, depth) for pair in value.items()])

    def _some_element(self, field: str, name: bytes, operand: object, depth: int) -> Filter:
        if not isinstance(operand, Mapping):
            raise _refusal(field, f"$elemMatch takes a filter, not {reprlib.repr(operand)}")
        if depth >= MAX_FILTER_DEPTH:
            raise InputError(f"the filter is nested more than {MAX_FILTER_DEPTH} deep")
        outer, self._list = self._list, field
        if any(key in _FIELD_OPERATORS for key in operand):
            condition, kind = self._conditions(field, ELEMENT, operand, depth + 1), EVERYTHING
        else:
            condition, kind = self.filter(operand, depth + 1), IsDict()
        self._list = outer
        if condition == EVERYTHING and self._blank_is_no_condition:
            return EVERYTHING
        return NOTHING if condition == NOTHING else SomeElement(name, all_of([kind, condition]))

    def _condition(
        self, field: str, name: bytes, operator: object, operand: object, depth: int
    ) -> Filter:
        self._count_part()
        if not isinstance(operator, str) or operator not in _FIELD_OPERATORS:
            known = ", ".join(_FIELD_OPERATORS)
            raise _refusal(field, f"unknown operator {reprlib.repr(operator)}; use one of {known}")
        self.fields[field] = self.fields.get(field, False) or operator == "$exists"
        if operator == "$elemMatch":
            return self._some_element(field, name, operand, depth)
        if operator in ORDERINGS:
            return Ordered(name, operator, *_comparable(field, operand))
        if operator in ("$contains", "$prefix"):
            if not isinstance(text := plain(operand), str):
                raise _refusal(field, f"{operator} takes a string, not {reprlib.repr(operand)}")
            if not (encoded := _encode(field, text)) and self._blank_is_no_condition:
                return EVERYTHING
            return Prefix(name, encoded) if operator == "$prefix" else Contains(name, (encoded,))
        if operator == "$exists":
            if not isinstance(operand, bool | np.bool_):
                raise _refusal(field, f"$exists takes True or False, not {reprlib.repr(operand)}")
            return Exists(name) if operand else negated(Exists(name))
        listed = self._listed(field, operator, operand) if operator.endswith("in") else [operand]
        families: dict[Tag, list[Any]] = {}
        for item in listed:
            family, value = _comparable(field, item)
            families.setdefault(family, []).append(value)
        values = tuple((tag, frozenset(families[tag])) for tag in sorted(families))
        among = Among(name, values) if values else NOTHING
        return among if operator in ("$eq", "$in") else negated(among)

    def _listed(self, field: str, operator: str, operand: object) -> Collection[object]:
        if (
            not isinstance(operand, Collection)
            or isinstance(operand, str | bytes | bytearray | Mapping)
            or getattr(operand, "ndim", 1) != 1
        ):
            raise _refusal(field, f"{operator} takes a list of values, not {reprlib.repr(operand)}")
        # The length of a range can overflow.
        self._values += len(operand[: MAX_FILTER_VALUES + 1] if type(operand) is range else operand)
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
