"""Hybrid and fused search: fusing searches of vector fields and of text, by rank or by score.

Without a `depth`, the order is settled in stages. The first 100 ranks come from the best 100 of
each search, the ranks up to 200 from the best 200, and so on by doubling. No stage depends on k or
the offset, so pages never repeat or skip an item.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from itertools import chain, filterfalse, islice
from operator import add, itemgetter, mul
from sys import maxsize
from typing import Any, TypeAlias

import numpy as np

from annidx.errors import InputError
from annidx.search.merging import group_keys, payloads_at
from annidx.search.request import DEFAULT_FUSION, Request
from annidx.search.results import Ranking, by_query
from annidx.storage.arrays import Array

_DAMPING = 60
BEST_RANK_SCORE = 1 / (_DAMPING + 1)
"""That of an item that every search ranks first."""
_FIRST_DEPTH = 100

Answer: TypeAlias = Callable[[Request], Any]
Keys: TypeAlias = Callable[[Any], list[Hashable]]
Fused: TypeAlias = list[tuple[float, int]]
"""Scores, the best first, each with a place in the searches' lists taken together."""


def hybrid(
    request: Request, answer: Answer, keys: Keys | None = None, among: Answer | None = None
) -> Any:
    """The answer to a hybrid request, given what answers one by vector or by text alone.

    With groups, each search ranks `depth` groups, and it is groups that are fused. `keys` tells the
    groups of one query's items, where that is quicker than reading their payloads. `among` stands
    in for `answer` when a request's `among` lists ids that `answer` has just given.
    """
    if keys is None:
        keys = _ids if request.group_by is None else partial(group_keys, request.group_by)
    depth, sides = request.depth or _FIRST_DEPTH, _sides(request)
    queries: list[_Query] = []
    while True:
        answers = [answer(side.changed(k=depth)) for side in sides]
        single = all(not isinstance(found, list) and found.ids.ndim == 1 for found in answers)
        by_side = _by_query_alike(answers, request)
        queries = queries or [
            _Query(
                request, among or answer, sides if single else [one.query_at(at) for one in sides]
            )
            for at in range(len(by_side[0]))
        ]
        stop = request.ranks.stop if request.depth else min(depth, request.ranks.stop)
        is_exhausted = all(len(found.ids) < depth for found in chain(*by_side))
        for query, *each in zip(queries, *by_side, strict=True):
            query.extend(each, keys, stop)
        if stop == request.ranks.stop or (is_exhausted and all(q.size < stop for q in queries)):
            rankings = [query.ranking() for query in queries]
            return rankings[0] if single else rankings
        depth *= 2


def _sides(request: Request) -> list[Request]:
    """The searches to fuse, in the order of the request's `shares`."""
    alone = request.changed(
        others=None, offset=0, weight=None, weights=None, depth=None, fusion=None
    )
    sides = [
        alone.changed(q=q, using=using, text=None, match=None, statistics=None)
        for using, q in request.queries.items()
    ]
    if request.text is not None:
        sides.append(alone.changed(q=None, using=None, eps=0.0, recall=None))
    return sides


def _by_query_alike(answers: list[Any], request: Request) -> list[list[Any]]:
    """Each search's answer to each query, unless they had different numbers of queries."""
    by_side = list(map(by_query, answers))
    # A sparse matrix of one row is one query, but passes for a batch beside other batches.
    is_either = [hasattr(q, "tocsr") and q.ndim == 2 for q in request.queries.values()] + [False]
    each = zip(answers, by_side, is_either, strict=False)
    are_single = {own[:1] == [found] for found, own, either in each if not either}
    if len(are_single) > 1 or len(set(map(len, by_side))) > 1:
        if request.others is None:
            problem = "give one vector and one text, or a 2-D q and a list with a text for each row"
            raise InputError(problem, argument="text")
        problem = "give one query for each field and the text, or batches of the same length"
        raise InputError(problem, argument="queries")
    return by_side


def _ids(found: Any) -> list[Hashable]:
    return found.ids.tolist()


class _Values:
    """The true distances or text scores of one query's candidates, worked out when needed."""

    def __init__(self, request: Request, among: Answer, absent: float) -> None:
        self._request, self._among, self._absent = request, among, absent
        self._known: dict[Hashable, float] = {}

    def learn(self, found: Any) -> None:
        values, ids = found
        self._known.update(zip(ids.tolist(), values.tolist(), strict=True))

    def of(self, ids: list[Hashable]) -> Array:
        if unknown := list(filterfalse(self._known.__contains__, ids)):
            self._known.update(dict.fromkeys(unknown, self._absent))
            unused = dict.fromkeys(("where", "exclude", "group_by", "recall"))
            request = self._request.changed(k=len(unknown), among=unknown, eps=0.0, **unused)
            self.learn(*by_query(self._among(request)))
        return np.fromiter(map(self._known.__getitem__, ids), np.float64, len(ids))


class _Query:
    """The ranks of one query that are settled so far."""

    def __init__(self, request: Request, among: Answer, sides: list[Request]) -> None:
        self._request, self._shares, self._fields = request, request.shares, list(request.queries)
        self._values = [
            _Values(side, among, math.nan if side.text is None else 0.0) for side in sides
        ]
        """Those of each field, and then any of the text."""
        self._answers: list[Any] = []
        self._ranked: dict[Hashable, tuple[float, int]] = {}
        """By key, a score and a place in the answers laid end to end."""

    @property
    def size(self) -> int:
        return len(self._ranked)

    def extend(self, each: list[Any], keys_of: Keys, stop: int) -> None:
        """Settle the ranks up to `stop`, from the best of each search."""
        shares, fields = self._shares, len(self._fields)
        for values, found in zip(self._values, each, strict=True):
            values.learn(found)
        # A search without weight offers no candidates.
        lists = [keys_of(found) if share else [] for found, share in zip(each, shares, strict=True)]
        offered = [found for found, own in zip(each, lists, strict=True) if own]
        if (self._request.fusion or DEFAULT_FUSION) == "rank":
            fused = fuse_ranks(lists, shares, stop)
        else:
            ids = [id_ for found in offered for id_ in found.ids.tolist()]
            true = [values.of(ids) for values in self._values]
            fused = fuse_scores(true[:fields], true[fields] if true[fields:] else None, shares)
        keys, base = list(chain(*lists)), sum(len(found.ids) for found in self._answers)
        self._answers += offered or each[:1]

        # A deeper stage can score higher, so its scores are scaled to go on from the last one.
        last, scale = next(reversed(self._ranked.values()), (math.inf,))[0], 0.0
        for score, place in fused:
            if self.size == stop:
                break
            if keys[place] not in self._ranked:
                scale = scale or (last / score if score > last else 1.0)
                self._ranked[keys[place]] = min(last, score * scale), base + place

    def ranking(self) -> Ranking:
        page = list(islice(self._ranked.values(), self._request.offset, None))
        places = np.array([place for _, place in page], np.intp)
        ids = np.concatenate([found.ids for found in self._answers])[places]
        scores, listed = np.array([score for score, _ in page]), ids.tolist()
        payloads = partial(payloads_at, self._answers, places)
        true = [values.of(listed) for values in self._values]
        named = dict(zip(self._fields, true, strict=False))
        return Ranking(
            scores,
            ids,
            payloads,
            true[0] if named else None,
            None if self._request.text is None else true[-1],
            None if self._request.others is None else named,
        )


def fuse_ranks(
    lists: Sequence[Sequence[Hashable]], shares: Sequence[float], stop: int = maxsize
) -> Fused:
    """The best `stop` keys by reciprocal rank.

    Of a key's places, it gives the one that added most. Ties go to the earlier search.
    """
    fused: dict[Hashable, tuple[float, int, float]] = {}
    base = 0
    for keys, share in zip(lists, shares, strict=True):
        for at, key in enumerate(keys):
            added = share / (_DAMPING + at + 1)
            if key in fused:
                score, place, most = fused[key]
                fused[key] = score + added, base + at if added > most else place, max(added, most)
            else:
                fused[key] = added, base + at, added
        base += len(keys)
    return [best[:2] for best in sorted(fused.values(), key=itemgetter(0), reverse=True)[:stop]]


def fuse_scores(
    distances: Sequence[Array], text_scores: Array | None, shares: Sequence[float]
) -> Fused:
    """Every place, by the weighted mean of its values, each scaled from 0 to 1.

    A distance of NaN counts as the worst. Ties go to the earlier place.
    """
    scaled = [_scaled(-own) for own in distances]
    if text_scores is not None:
        scaled.append(_scaled(text_scores) if text_scores.any() else text_scores)
    scores = reduce(add, map(mul, shares, scaled))
    order = np.argsort(-scores, kind="stable")
    return list(zip(scores[order].tolist(), order.tolist(), strict=True))


def _scaled(values: Array) -> Array:
    """The least becomes 0 and the greatest 1. If all are equal, they all become 1."""
    is_known = ~np.isnan(values)
    low = values.min(initial=math.inf, where=is_known)
    high = values.max(initial=-math.inf, where=is_known)
    return np.where(is_known, (values - low) / (high - low) if high > low else 1.0, 0.0)
