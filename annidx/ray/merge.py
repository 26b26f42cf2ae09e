"""Puts the items that the shards hold in one order."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

import annidx
from annidx.payloads.conversion import plain
from annidx.payloads.ordering import Order, place_of


def in_order(found: Sequence[annidx.Items], ids: Any, missing: str) -> annidx.Items:
    """The items that the shards found, in the order of `ids`."""
    held = np.concatenate([items.ids for items in found])
    positions = {id_: position for position, id_ in enumerate(held.tolist())}
    order = []
    for id_ in np.array(list(map(plain, ids)), held.dtype).tolist():
        if id_ in positions:
            order.append(positions[id_])
        elif missing == "raise":
            raise annidx.IdNotFoundError(f"the id {id_!r} is in no shard")
    named = {
        name: _column([items.named_vectors[name] for items in found], order)
        for name in found[0].named_vectors
        # Shards gain and lose a field one at a time.
        if all(name in items.named_vectors for items in found)
    }
    return annidx.Items.of(held[order], named, _pick([items.payloads for items in found], order))


def _column(columns: list[Any], order: list[int]) -> Any:
    """An array, unless one of these items has no vector."""
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate([column for column in columns if len(column)] or columns[:1])[order]
    rows = _pick(columns, order)
    if not rows or any(row is None for row in rows):
        return rows
    return np.stack(rows) if getattr(rows[0], "ndim", 0) == 1 else np.fromiter(rows, object)


def first_page(pages: Sequence[annidx.Items], limit: int, order: Order | None) -> annidx.Items:
    positions = sorted(
        (place_of(payload, order) if order else (), id_)
        for page in pages
        for id_, payload in zip(page.ids.tolist(), page.payloads, strict=True)
    )
    return in_order(pages, [id_ for _, id_ in positions[:limit]], "raise")


def _pick(lists: Sequence[Sequence[Any]], positions: list[int]) -> list[Any]:
    joined = list(chain.from_iterable(lists))
    return [joined[position] for position in positions]
