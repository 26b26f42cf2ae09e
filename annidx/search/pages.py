"""Listing items in order of id, from any id on."""

from bisect import bisect_right
from typing import Any

import numpy as np

from annidx.engine.snapshot import Part, Snapshot
from annidx.payloads.filters import Filter
from annidx.search.plan import plan_for
from annidx.storage.arrays import Array


def page_rows(snapshot: Snapshot, where: Filter | None, limit: int, after: Any) -> Array:
    """The rows of the first `limit` matches whose ids are above `after`, or of all if None."""
    # A plan is remembered, so that the pages of one filter do not each work it out again.
    matches = None if where is None else plan_for(snapshot, where, None).mask(snapshot)
    found = [
        base + _first_rows(part, part.live if matches is None else matches[base:], limit, after)
        for part, base in zip(snapshot.parts, snapshot.bases, strict=False)
    ]
    rows = np.concatenate([np.empty(0, np.int64), *found])
    return rows[np.argsort(snapshot.ids_at(rows), kind="stable")[:limit]]


def _first_rows(part: Part, eligible: Array, limit: int, after: Any) -> Array:
    order, ids = part.segment.id_order, part.segment.ids
    if after is not None:
        places = range(len(order))
        start = bisect_right(places, after, key=lambda at: ids.take(order[at : at + 1]).item())
        order = order[start:]
    if not len(eligible):
        return order[:limit]
    reach = 2 * limit
    while len(rows := order[:reach][eligible[order[:reach]]]) < limit and reach < len(order):
        reach *= 4
    return rows[:limit]
