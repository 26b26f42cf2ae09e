"""Which items a read may return: filters, ids to take or leave, groups and offsets."""

import inspect
import warnings
from collections.abc import Iterable, Sequence, Set
from itertools import islice
from typing import Any

import numpy as np

from annidx.api.checks.arguments import check_field, check_filter, must_be
from annidx.api.checks.ids import check_ids, is_one_id
from annidx.engine.ids import ABSENT
from annidx.engine.limits import MAX_EXCLUDED, MAX_OFFSET
from annidx.engine.snapshot import Snapshot
from annidx.errors import IdNotFoundError, InputError
from annidx.payloads.filters import Filter
from annidx.search.groups import Groups
from annidx.search.plan import SearchPlan, plan_for
from annidx.search.selection import Selection
from annidx.storage.arrays import Array

_NOT_THE_IDS = (
    "the filter names 'id', a field that no payload has; "
    "to choose items by their ids, use among or exclude"
)


def _warn_the_caller(message: str) -> None:
    """Python shows a warning once for each line, so that must be the caller's and not ours."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "annidx":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def check_where(snapshot: Snapshot, where: object) -> Filter | None:
    matches = check_filter(where)
    if matches and b"id" in matches.fields() and snapshot.count and not snapshot.has_field(b"id"):
        _warn_the_caller(_NOT_THE_IDS)
    return matches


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
        raise IdNotFoundError(f"the id {wanted.item(found.argmin())!r} is not in the index")
    return rows[found]


def check_selection(
    snapshot: Snapshot,
    plan: SearchPlan,
    batch: int | None,
    k: int,
    offset: object,
    exclude: object,
    group_by: object,
) -> Selection:
    """For a batch of so many queries, or with None for one query."""
    if type(offset) is not int and isinstance(offset, int | np.integer):
        offset = offset if isinstance(offset, bool) else int(offset)
    if type(offset) is not int or not 0 <= offset <= MAX_OFFSET:
        raise must_be("offset", f"a whole number from 0 to {MAX_OFFSET:,}", offset)
    groups = None if group_by is None else Groups(snapshot, check_field("group_by", group_by))
    excluded = _excluded(exclude, snapshot.settings.id_type, batch)
    return Selection(snapshot, plan, offset, offset + min(k, plan.size + 1), excluded, groups)


def _excluded(exclude: Any, id_type: type, batch: int | None) -> Sequence[Set[Any]]:
    count, room = 1 if batch is None else batch, MAX_EXCLUDED
    if exclude is None:
        return [frozenset()] * count
    exclude = _bounded(exclude, room)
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


def check_excluded(ids: object, id_type: type, room: int | None = None) -> list[Any]:
    """One list of ids, of at most so many."""
    bounded = _bounded(ids, MAX_EXCLUDED if room is None else room)
    return check_ids(bounded, id_type, "exclude").tolist()


def _bounded(values: Any, room: int) -> Any:
    """A collection as an array or a list, unless it is too long. Anything else is unchanged."""
    if hasattr(values, "__array__"):
        values = np.asanyarray(values)
        size = len(values) if values.ndim else 0
    elif type(values) is list or _is_collection(values):
        size = len(values := list(islice(values, room + 1)))
    else:
        return values
    if size > room:
        raise InputError(f"exclude lists more than {MAX_EXCLUDED:,} ids", argument="exclude")
    return values


def _is_collection(value: object) -> bool:
    is_scalar = is_one_id(value) or isinstance(value, bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Iterable) and not is_scalar
