"""Reciprocal rank fusion of a vector search and a text search."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count, islice
from operator import itemgetter
from sys import maxsize
from typing import Any

import numpy as np

from annidx.errors import InputError
from annidx.search.merging import group_keys, payloads_at
from annidx.search.request import Request
from annidx.search.results import Ranking, by_query

_DAMPING = 60
_LEAST_DEPTH = 100
_WEIGHT = 0.5


def hybrid(
    request: Request,
    answer: Callable[[Request], Any],
    keys: Callable[[Any], list[Hashable]] | None = None,
) -> Any:
    """The answer to a hybrid request, given what answers one by vector or by text alone.

    With groups, each search ranks `depth` groups, and it is groups that are fused. `keys` tells the
    groups of one query's items, where that is quicker than reading their payloads.
    """
    depth = request.depth or max(_LEAST_DEPTH, request.ranks.stop)
    deep = request.changed(k=depth, offset=0, weight=None, depth=None)
    near = answer(deep.changed(text=None, statistics=None))
    matching = answer(deep.changed(q=None, eps=0.0, recall=None))
    single = not isinstance(near, list) and near.ids.ndim == 1
    near, is_one_text = by_query(near), isinstance(request.text, str)
    if single != is_one_text or len(near) != len(matching := by_query(matching)):
        problem = "give one vector and one text, or a 2-D q and a list with a text for each row"
        raise InputError(problem, argument="text")
    if keys is None:
        keys = _ids if request.group_by is None else partial(group_keys, request.group_by)
    weight, rankings = _WEIGHT if request.weight is None else request.weight, []
    for both in zip(near, matching, strict=True):
        fused = fuse(keys(both[0]), keys(both[1]), weight, request.ranks.stop)[request.offset :]
        places = np.array([place for _, place in fused], np.intp)
        ids = np.concatenate([found.ids for found in both])[places]
        scores = np.array([score for score, _ in fused])
        rankings.append(Ranking(scores, ids, partial(payloads_at, both, places)))
    return rankings[0] if single else rankings


def _ids(found: Any) -> list[Hashable]:
    return found.ids.tolist()


def fuse(
    by_vector: Sequence[Hashable], by_text: Sequence[Hashable], weight: float, stop: int = maxsize
) -> list[tuple[float, int]]:
    """The scores of the best `stop` keys, each with its place in the two lists taken together.

    Of a key's two places, it gives the one that added more. Ties go to the vector search.
    """
    only_in_text, fused = dict(zip(by_text, count())), []
    # A key that one list alone holds cannot pass those before it there.
    for at, key in enumerate(by_vector):
        if key in only_in_text:
            other = only_in_text.pop(key)
            near, matching = weight / (_DAMPING + at + 1), (1 - weight) / (_DAMPING + other + 1)
            fused.append((near + matching, len(by_vector) + other if matching > near else at))
        elif at < stop:
            fused.append((weight / (_DAMPING + at + 1), at))
    for at in islice(only_in_text.values(), stop):
        fused.append(((1 - weight) / (_DAMPING + at + 1), len(by_vector) + at))
    return sorted(fused, key=itemgetter(0), reverse=True)[:stop]
