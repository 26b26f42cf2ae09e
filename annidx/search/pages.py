"""Listing items in order of id, or of a field and then of id, from any item on."""

import heapq
from bisect import bisect_right
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from annidx.engine.segment import Segment
from annidx.engine.snapshot import Snapshot
from annidx.errors import IdNotFoundError
from annidx.payloads.filters import Filter
from annidx.payloads.ordering import Order, place_of, places
from annidx.search.options import check_field
from annidx.search.plan import plan_for
from annidx.storage.arrays import Array

_CACHED_ORDERS = 4
_sorted_rows: WeakKeyDictionary[Segment, dict[Order, Array]] = WeakKeyDictionary()


class Position(NamedTuple):
    """Where an item stands in an order. As `after`, it serves an index that lacks the item."""

    place: tuple[Any, ...]
    id: Any


def check_order(order_by: object) -> Order:
    descends = isinstance(order_by, str) and order_by.startswith("-")
    field = order_by[1:] if isinstance(order_by, str) and descends else order_by
    return Order(check_field("order_by", field), descends)


def lost_place(after: Any) -> IdNotFoundError:
    problem = f"the id {after!r} is not in the index, so its place under order_by is not known"
    return IdNotFoundError(problem, argument="after", remedy="go on after an id that still is")


def page_rows(snapshot: Snapshot, where: Filter | None, limit: int, after: Any) -> Array:
    """The rows of the first `limit` matches whose ids are above `after`, or of all if None."""

    def id_of(row: int) -> Any:
        return snapshot.ids_at(np.array([row])).item()

    found = _first_of_each(snapshot, where, limit, lambda segment: segment.id_order, id_of, after)
    rows = np.concatenate([np.empty(0, np.int64), *found])
    return rows[np.argsort(snapshot.ids_at(rows), kind="stable")[:limit]]


def ordered_rows(
    snapshot: Snapshot, where: Filter | None, limit: int, order: Order, after: Position | None
) -> Array:
    """The rows of the first `limit` matches that stand after a position, or of all if None."""

    def position(row: int) -> Position:
        return position_of(snapshot, row, order)

    found = _first_of_each(snapshot, where, limit, lambda own: _sorted(own, order), position, after)
    merged = heapq.merge(*(rows.tolist() for rows in found), key=position)
    return np.fromiter(islice(merged, min(limit, snapshot.count)), np.int64)


def position_of(snapshot: Snapshot, row: int, order: Order) -> Position:
    rows = np.array([row])
    return Position(place_of(snapshot.payloads_at(rows)[0], order), snapshot.ids_at(rows).item())


def _first_of_each(
    snapshot: Snapshot,
    where: Filter | None,
    limit: int,
    sorted_rows: Callable[[Segment], Array],
    key: Callable[[int], Any],
    after: Any,
) -> list[Array]:
    """The first eligible rows of each part whose keys are above `after`."""
    # A plan is remembered, so that the pages of one filter do not each work it out again.
    matches = None if where is None else plan_for(snapshot, where, None).mask(snapshot)

    def start(order: Array, base: int) -> int:
        if after is None:
            return 0
        return bisect_right(order.data, after, key=lambda row: key(base + row))

    found = []
    for part, base in zip(snapshot.parts, snapshot.bases, strict=False):
        order = sorted_rows(part.segment)
        eligible = part.live if matches is None else matches[base : base + len(part.segment)]
        found.append(base + _first_rows(order[start(order, base) :], eligible, limit))
    return found


def _first_rows(order: Array, eligible: Array, limit: int) -> Array:
    if not len(eligible):
        return order[:limit].astype(np.int64)
    found, lacking, start = [np.empty(0, np.int64)], limit, 0
    while lacking > 0 and start < len(order):
        some = order[start : (start := 2 * (start + limit))]
        found.append(some[eligible.take(some)])
        lacking -= len(found[-1])
    return np.concatenate(found, dtype=np.int64)[:limit]


def _sorted(segment: Segment, order: Order) -> Array:
    known = _sorted_rows.setdefault(segment, {})
    if (rows := known.get(order)) is None:
        if len(known) >= _CACHED_ORDERS:
            known.clear()
        by_id = segment.id_order
        # Sorting one number that holds both keys is several times faster than a stable sort.
        keys = np.sort(places(segment.columns, order)[by_id] * len(by_id) + np.arange(len(by_id)))
        rows = known[order] = by_id[keys % len(by_id)].astype(np.min_scalar_type(len(segment)))
    return rows
