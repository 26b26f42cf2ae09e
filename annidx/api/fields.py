"""Catching misspelt fields: a warning in a read, and a refusal in a write that a filter steers."""

import inspect
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from annidx.errors import InputError
from annidx.payloads.filter_parser import Where, parse_filter

_NOT_THE_IDS = "; to choose items by their ids, use among or exclude"
_TO_REACH_ALL = {"delete": "clear() does that", "update": "to do that, pass all the ids"}
_ON_PURPOSE = "if the field may be absent, say so with $exists"

unknown_fields_noted: ContextVar[list[tuple[str, str]] | None] = ContextVar("noted", default=None)
"""While this holds a list, it gets each subject and field in place of a warning."""


class UnknownFieldWarning(UserWarning):
    """An argument names a field that no payload has."""


def warn_of_unknown(subject: str, fields: Iterable[str]) -> None:
    if (noted := unknown_fields_noted.get()) is not None:
        noted += ((subject, field) for field in fields)
        return
    for field in fields:
        # Python shows a warning once for each line, so that must be the caller's and not ours.
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "annidx":
            frame, level = frame.f_back, level + 1
        message = f"{subject} names {field!r}, a field that no payload has"
        warnings.warn(message + _NOT_THE_IDS * (field == "id"), UnknownFieldWarning, level)


def check_destructive(index: Any, where: object, verb: str = "delete") -> Where:
    """Refuse a filter that cannot mean what its writer wanted, before a `delete` or an `update`.

    The index may be a set of shards. The filter that is returned passes this check in any of them.
    """
    if parse_filter(where, blank_is_no_condition=True).condition is None:
        problem = f"an empty filter, or any other that sets no condition, would {verb} everything"
        raise InputError(problem, argument="where", remedy=_TO_REACH_ALL[verb])
    parsed = parse_filter(where)
    checked = Where(parsed.condition, source=parsed.source)
    if parsed.expected and len(index):
        unknown, by_ids = index.unknown_fields(parsed), f"to {verb} items by their ids, pass ids"
        for field in parsed.expected:
            # A delete that is repeated may find its field only on the items that it has deleted.
            if field in unknown or (
                not index.count({field: {"$exists": True}}) and index.count(checked)
            ):
                raise InputError(
                    f"the filter names {field!r}, a field that no item has, so nothing is {verb}d",
                    argument="where",
                    remedy=by_ids if field == "id" else _ON_PURPOSE,
                )
    return checked
