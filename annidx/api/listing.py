"""The reads that need no query: pages of items, and the counts of a field's values."""

from annidx.api.checks.ids import check_ids
from annidx.api.checks.selection import check_where, warn_of_fields
from annidx.engine.ids import ABSENT
from annidx.engine.snapshot import Snapshot
from annidx.payloads.facets import Facets, facets
from annidx.search.options import check_field, positive
from annidx.search.pages import (
    Position,
    check_order,
    lost_place,
    ordered_rows,
    page_rows,
    position_of,
)
from annidx.storage.arrays import Array


def rows_of_page(
    snapshot: Snapshot, where: object, limit: object, after: object, order_by: object = None
) -> Array:
    most, matches = positive("limit", limit), check_where(snapshot, where)
    is_id = after is not None and not isinstance(after, Position)
    last = check_ids([after], snapshot.settings.id_type, "after") if is_id else None
    if order_by is None:
        return page_rows(snapshot, matches, most, None if last is None else last.item())
    order = check_order(order_by)
    warn_of_fields(snapshot, "order_by", [order.field])
    position = after if isinstance(after, Position) else None
    if last is not None:
        if (row := snapshot.find(last).item()) == ABSENT:
            raise lost_place(last.item())
        position = position_of(snapshot, row, order)
    return ordered_rows(snapshot, matches, most, order, position)


def facets_of(snapshot: Snapshot, field: object, where: object, limit: object) -> Facets:
    name, most = check_field("field", field), positive("limit", limit)
    matches = check_where(snapshot, where)
    warn_of_fields(snapshot, "facets", [name])
    parts = [
        (part.segment.columns, part.mask(matches) if matches or part.deleted else None)
        for part in snapshot.parts
    ]
    return facets(parts, name, most)
