"""LlamaIndex's metadata filters as an index's filters.

An index's filter sees the items of a list one by one, so it cannot tell "a" from ["a"]. Some of
LlamaIndex's operators can. Each of those becomes two filters: the nodes that surely match, and the
nodes that may. Only the nodes between the two are read, and LlamaIndex's own test decides on them.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

import annidx
from annidx.errors import InputError

Filters = MetadataFilters | MetadataFilter | None
Where = dict[str, Any]

_SAME_MEANING = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "text_match": "$contains",
}


class Translation(NamedTuple):
    """The matches are the nodes under `sure`, and those of the doubtful ones that passed."""

    sure: Where
    possible: Where
    passed: set[str]
    failed: set[str]


def translate(index: "annidx.Index", filters: Filters) -> Translation:
    """The index must not change meanwhile, so give a snapshot or hold a transaction."""
    sure, possible = _bounds(filters)
    if filters is None or sure == possible:
        return Translation(sure, possible, set(), set())
    between = {"$and": [possible, {"$not": sure}]}
    doubtful = set(ids_under(index, between))
    passed = _passing(index, filters, between, doubtful) if doubtful else set()
    return Translation(sure, possible, passed, doubtful - passed)


def keys_of(filters: Filters) -> Iterator[str]:
    if isinstance(filters, MetadataFilter):
        yield filters.key
    elif filters is not None:
        for part in filters.filters:
            yield from keys_of(part)


def ids_under(index: "annidx.Index", where: Where) -> Iterator[str]:
    return (id_ for items in index.items(where) for id_ in items.ids)


def _bounds(filters: Filters) -> tuple[Where, Where]:
    """Filters for the nodes that surely match, and for those that may."""
    if isinstance(filters, MetadataFilter):
        return _bounds_of_one(filters)
    if filters is None or not filters.filters:
        return {}, {}
    sure, possible = zip(*map(_bounds, filters.filters), strict=True)
    if filters.condition == "not":
        return {"$not": {"$or": possible}}, {"$not": {"$or": sure}}
    joined = "$or" if filters.condition == "or" else "$and"
    return {joined: sure}, {joined: possible}


def _bounds_of_one(condition: MetadataFilter) -> tuple[Where, Where]:
    key, operator, value = condition.key, condition.operator.value, condition.value
    if operator in _SAME_MEANING:
        exact = {key: {_SAME_MEANING[operator]: value}}
        return exact, exact
    if operator in ("contains", "any", "all"):
        values = [value] if operator == "contains" else _listed(value)
        sure = [{key: {"$eq": each}} for each in values]
        possible = [{key: {"$contains" if type(each) is str else "$eq": each}} for each in values]
        if operator == "all":
            return {"$and": sure}, {"$and": possible}
        strings = [each for each in possible if "$contains" in each[key]]
        listed = {key: {"$in": values}}
        return listed, {"$or": [listed, *strings]} if strings else listed
    if operator == "text_match_insensitive":
        exact = {key: {"$contains": value}}
        return exact, {key: {"$gt": ""}} if value else exact
    if operator == "is_empty":
        any_value = {"$gt": ""}, {"$gte": -math.inf}, {"$gte": False}
        return {key: {"$exists": False}}, {"$not": {"$or": [{key: each} for each in any_value]}}
    raise InputError(f"the filter on {key!r} has the unsupported operator {operator}")


def _passing(
    index: "annidx.Index", filters: MetadataFilters | MetadataFilter, between: Where, ids: set[str]
) -> set[str]:
    """The matches among the nodes under `between`, which have these ids."""
    if isinstance(filters, MetadataFilter):
        sure, possible = _bounds_of_one(filters)
        passed = set(ids_under(index, {"$and": [between, sure]}))
        for items in index.items({"$and": [between, possible, {"$not": sure}]}):
            nodes = zip(items.ids, items.payloads, strict=True)
            passed.update(id_ for id_, payload in nodes if _holds(filters, payload))
        return passed
    parts = [_passing(index, part, between, ids) for part in filters.filters]
    if not parts or filters.condition not in ("or", "not"):
        return ids.intersection(*parts)
    return ids.difference(*parts) if filters.condition == "not" else set.union(*parts)


def _holds(condition: MetadataFilter, payload: Any) -> bool:
    if condition.operator in ("any", "all"):
        condition = condition.model_copy(update={"value": _listed(condition.value)})
    test = build_metadata_filter_fn(lambda _: payload, MetadataFilters(filters=[condition]))
    with suppress(TypeError):  # Values of different types never match.
        return test("")
    return False


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
