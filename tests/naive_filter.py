"""The meaning of a valid filter, one clean payload at a time."""

import operator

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
        return (field in payload) == operand
    if name == "$ne":
        return not _holds(payload, field, "$eq", operand)
    if name == "$nin":
        return not _holds(payload, field, "$in", operand)
    if name == "$in":
        return any(_holds(payload, field, "$eq", item) for item in operand)
    if field not in payload:
        return False
    stored = payload[field] if isinstance(payload[field], list) else [payload[field]]
    return any(_compare(item, name, operand) for item in stored)


def _compare(item, name, operand):
    if item is None and operand is None:
        return COMPARISONS[name](0, 0)
    both_numbers = {type(item), type(operand)} <= {int, float}
    return (both_numbers or type(item) is type(operand)) and COMPARISONS[name](item, operand)
