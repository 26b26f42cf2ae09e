"""Which items a read may return: filters, ids to take or leave, groups and offsets."""

from collections.abc import Iterable, Sequence, Set
from typing import Any

import numpy as np

from annidx.api.checks.ids import check_ids, is_one_id
from annidx.api.fields import warn_of_unknown
from annidx.engine.ids import ABSENT
from annidx.engine.limits import MAX_EXCLUDED
from annidx.engine.snapshot import Snapshot
from annidx.errors import IdNotFoundError, InputError
from annidx.payloads.filter_parser import parse_filter
from annidx.payloads.filters import Filter
from annidx.search.batch import check_result_size
from annidx.search.groups import Groups
from annidx.search.options import bounded
from annidx.search.plan import SearchPlan, plan_for
from annidx.search.request import Request
from annidx.search.selection import Selection
from annidx.storage.arrays import Array


def warn_of_fields(snapshot: Snapshot, subject: str, fields: Iterable[str]) -> None:
    if unknown := snapshot.count and snapshot.unknown_fields(fields):
        warn_of_unknown(subject, unknown)


def check_where(snapshot: Snapshot, where: object) -> Filter | None:
    parsed = parse_filter(where)
    warn_of_fields(snapshot, "the filter", parsed.expected)
    return parsed.condition


def check_plan(snapshot: Snapshot, where: object, among: object) -> SearchPlan:
    matches = None if where is None else check_where(snapshot, where)
    listed = None if among is None else check_ids(among, snapshot.settings.id_type, "among")
    return plan_for(snapshot, matches, listed)


def rows_of(snapshot: Snapshot, ids: object, missing: str) -> Array:
    if missing not in ("raise", "skip"):
        raise InputError(f"missing must be 'raise' or 'skip', not {missing!r}")
    wanted = check_ids(ids, snapshot.settings.id_type)
    rows = snapshot.find(wanted)
    found = rows != ABSENT
    if missing == "raise" and not found.all():
        first, fault = wanted[~found][:1], "is not in the index"
        if snapshot.items.find(first).item() != ABSENT:
            fault = f"has no vector in the field {snapshot.settings.name!r}"
        raise IdNotFoundError(f"the id {first.item()!r} {fault}")
    return rows[found]


def check_selection(
    snapshot: Snapshot, plan: SearchPlan, batch: int | None, request: Request
) -> Selection:
    """For a batch of so many queries, or with None for one query."""
    k, groups = min(request.k, plan.size + 1), None
    check_result_size((batch or 1) * min(k, max(1, plan.size - request.offset)))
    if request.group_by is not None:
        groups = Groups(snapshot, request.group_by)
    excluded = _excluded(request.exclude, snapshot.settings.id_type, batch)
    return Selection(snapshot, plan, request.offset, request.offset + k, excluded, groups)


def _excluded(exclude: Any, id_type: type, batch: int | None) -> Sequence[Set[Any]]:
    count, room = 1 if batch is None else batch, MAX_EXCLUDED
    if exclude is None:
        return [frozenset()] * count
    if hasattr(exclude, "__array__"):
        exclude = np.asanyarray(exclude)
    elif _is_collection(exclude):
        exclude = list(exclude)
    if batch is None or not (
        _is_collection(exclude) and len(exclude) and _is_collection(exclude[0])
    ):
        return [set(check_excluded(exclude, id_type))] * count
    if len(exclude) != count:
        problem = f"there are {count} queries but {len(exclude)} lists in exclude"
        raise InputError(problem, argument="exclude")
    excluded = []
    for given in exclude:
        room -= len(ids := check_excluded(given, id_type, room))
        excluded.append(set(ids))
    return excluded


def check_excluded(ids: object, id_type: type, room: int = MAX_EXCLUDED) -> list[Any]:
    """One list of ids, of at most so many."""
    try:
        listed = bounded("exclude", ids, room)
    except InputError:
        raise InputError(
            f"exclude lists more than {MAX_EXCLUDED:,} ids", argument="exclude"
        ) from None
    return check_ids(listed, id_type, "exclude").tolist()


def _is_collection(value: object) -> bool:
    is_scalar = is_one_id(value) or isinstance(value, bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Iterable) and not is_scalar
