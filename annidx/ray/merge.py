"""Makes one answer out of the shards' answers."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

import annidx
from annidx.payloads.conversion import plain


def nearest(results: Sequence[annidx.Result], k: int | None) -> annidx.Result:
    """The k nearest of all, for one query or a batch. Ties go to the earlier shard.

    The largest of the shards' certificates holds for the whole. If a shard has j of the true i
    nearest, its own first j answers are within its factor of the farthest of those, and so of the
    true i-th. Together the shards thus offer i answers within the largest factor.
    """
    distances = np.hstack([result.distances for result in results])
    order = np.argsort(distances, kind="stable")[..., :k]
    ids = np.hstack([result.ids for result in results])
    eps = np.max([result.eps for result in results], axis=0)

    def payloads() -> list[Any]:
        offered = [result.payloads for result in results]
        if order.ndim == 1:
            return _pick(offered, order.tolist())
        return list(map(_pick, zip(*offered, strict=True), order.tolist()))

    distances, ids = (np.take_along_axis(found, order, -1) for found in (distances, ids))
    return annidx.Result(distances, ids, float(eps) if order.ndim == 1 else eps, payloads)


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
    vectors = np.concatenate([items.vectors for items in found])
    payloads = _pick([items.payloads for items in found], order)
    return annidx.Items(held[order], vectors[order], payloads)


def first_page(pages: Sequence[annidx.Items], limit: int) -> annidx.Items:
    return in_order(pages, np.sort(np.concatenate([page.ids for page in pages]))[:limit], "raise")


def _pick(lists: Sequence[Sequence[Any]], positions: list[int]) -> list[Any]:
    joined = list(chain.from_iterable(lists))
    return [joined[position] for position in positions]
