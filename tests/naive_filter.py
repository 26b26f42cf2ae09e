"""The meaning of a valid filter, one clean payload at a time."""

import operator
import re
from datetime import datetime

COMPARISONS = {
    "$eq": operator.eq,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def matches(where, payload):
    return all(_clause(key, value, payload or {}) for key, value in (where or {}).items())


def _clause(key, value, payload):
    if key == "$and":
        return all(matches(part, payload) for part in value)
    if key == "$or":
        return any(matches(part, payload) for part in value)
    if key == "$not":
        return not matches(value, payload)
    conditions = value if isinstance(value, dict) else {"$eq": value}
    return all(_holds(payload, key, name, operand) for name, operand in conditions.items())


def _holds(payload, field, name, operand):
    if name == "$exists":
        return any(path == field for path, _ in fields_of(payload)) == operand
    if name == "$ne":
        return not _holds(payload, field, "$eq", operand)
    if name == "$nin":
        return not _holds(payload, field, "$in", operand)
    if name == "$in":
        return any(_holds(payload, field, "$eq", item) for item in operand)
    stored = [item for path, value in fields_of(payload) if path == field for item in spread(value)]
    if name == "$elemMatch":
        if any(key.startswith("$") and key not in ("$and", "$or", "$not") for key in operand):
            return any(matches({"x": operand}, {"x": [item]}) for item in stored)
        return any(isinstance(item, dict) and matches(operand, item) for item in stored)
    return any(_compare(item, name, operand) for item in stored)


def spread(value):
    return value if isinstance(value, list) else [value]


def fields_of(payload):
    """Every dotted path, with its value."""
    for key, value in payload.items():
        yield key, value
        for item in spread(value):
            if isinstance(item, dict):
                yield from ((f"{key}.{path}", inner) for path, inner in fields_of(item))


def _is_time(value, pattern):
    return isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d" + pattern, value)


def _compare(item, name, operand):
    if name == "$contains":
        return isinstance(item, str) and operand in item
    if name == "$prefix":
        return isinstance(item, str) and item.startswith(operand)
    if _is_time(operand, r"[T ]\d.*") and _is_time(item, r"([T ]\d.*)?"):
        item, operand = map(datetime.fromisoformat, (item, operand))
        if not (item.tzinfo and operand.tzinfo):
            item, operand = item.replace(tzinfo=None), operand.replace(tzinfo=None)
    elif _is_time(operand, "") and _is_time(item, r"[T ]\d.*"):
        item = item[:10]  # A date alone means its whole day.
    if item is None and operand is None:
        return COMPARISONS[name](0, 0)
    both_numbers = {type(item), type(operand)} <= {int, float}
    return (both_numbers or type(item) is type(operand)) and COMPARISONS[name](item, operand)
