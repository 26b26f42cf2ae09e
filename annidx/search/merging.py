"""One answer from the answers that disjoint sets of items, such as shards, give to one request.

The largest of the sets' certificates holds for the whole. If a set has j of the true i nearest, its
own first j answers are within its factor of the farthest of those, and so of the true i-th.
Together the sets thus offer i answers within the largest factor.
"""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annidx.payloads.paths import group_of
from annidx.search.request import Request
from annidx.search.results import Ranking, Result, as_batch, by_query


def for_each_set(request: Request) -> Request:
    """What to ask each set. Any one may hold all the wanted ranks, and all those before them."""
    return request.changed(k=request.ranks.stop, offset=0, progress=False)


def merged(answers: Sequence[Any], request: Request) -> Any:
    """The answer to a request by vector or by text, from the sets' answers to `for_each_set`."""
    is_ragged = any(isinstance(answer, list) for answer in answers)
    if is_ragged or (request.group_by is not None and answers[0].ids.ndim == 2):
        each = [merged(own, request) for own in zip(*map(by_query, answers), strict=True)]
        return as_batch(each) if request.text is None and request.radius is None else each
    values, ids = map(np.hstack, zip(*answers, strict=True))
    # Each order depends on no k, so pages never overlap: text ties go by id, and others by set.
    is_ranking = isinstance(answers[0], Ranking)
    order = np.lexsort((ids, -values)) if is_ranking else np.argsort(values, kind="stable")
    if request.group_by is not None:
        keys = [key for answer in answers for key in group_keys(request.group_by, answer)]
        firsts: dict[Hashable, int] = {}
        for place in order.tolist():
            firsts.setdefault(keys[place], place)
        order = np.array(list(firsts.values()), np.intp)
    order = order[..., request.ranks]
    values, ids = (np.take_along_axis(found, order, -1) for found in (values, ids))
    if is_ranking:
        return Ranking(values, ids, lambda: payloads_at(answers, order))
    eps = np.max([answer.eps for answer in answers], axis=0)
    eps = float(eps) if order.ndim == 1 else eps
    return Result(values, ids, eps, lambda: payloads_at(answers, order))


def group_keys(field: str, answer: Result | Ranking) -> list[Hashable]:
    """For each item that one query found, a key that is equal for the items of one group."""
    groups = (group_of(payload, field) for payload in answer.payloads)
    items = zip(groups, answer.ids.tolist(), strict=True)
    return [(None, id_) if group is None else group for group, id_ in items]


def payloads_at(answers: Sequence[Any], places: NDArray[np.intp]) -> list[Any]:
    """The payloads at these places of the answers, when those are laid end to end."""

    def picked(lists: Sequence[list[Any]], own: list[int]) -> list[Any]:
        return list(map(list(chain.from_iterable(lists)).__getitem__, own))

    offered = [answer.payloads for answer in answers]
    if places.ndim == 1:
        return picked(offered, places.tolist())
    return list(map(picked, zip(*offered, strict=True), places.tolist()))
