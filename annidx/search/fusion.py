"""Hybrid search: fusing a vector search and a text search, by rank or by score.

Without a `depth`, the order is settled in stages. The first 100 ranks come from the best 100 of
each search, the ranks up to 200 from the best 200, and so on by doubling. No stage depends on k or
the offset, so pages never repeat or skip an item.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count, filterfalse, islice
from operator import itemgetter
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
"""That of an item that both searches rank first."""
_FIRST_DEPTH = 100
_WEIGHT = 0.5

Answer: TypeAlias = Callable[[Request], Any]
Keys: TypeAlias = Callable[[Any], list[Hashable]]
Fused: TypeAlias = list[tuple[float, int]]
"""Scores, the best first, each with a place in the two searches' lists taken together."""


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
    depth, single = request.depth or _FIRST_DEPTH, isinstance(request.text, str)
    alone = request.changed(offset=0, weight=None, depth=None, fusion=None)
    by_vector = alone.changed(text=None, match=None, statistics=None)
    by_text = alone.changed(q=None, eps=0.0, recall=None)
    queries: list[_Query] = []
    while True:
        near, matching = answer(by_vector.changed(k=depth)), answer(by_text.changed(k=depth))
        is_one_vector = not isinstance(near, list) and near.ids.ndim == 1
        near, matching = by_query(near), by_query(matching)
        if single != is_one_vector or len(near) != len(matching):
            problem = "give one vector and one text, or a 2-D q and a list with a text for each row"
            raise InputError(problem, argument="text")
        queries = queries or [
            _Query(request, among or answer, *parts) for parts in _each_query(by_vector, by_text)
        ]
        stop = request.ranks.stop if request.depth else min(depth, request.ranks.stop)
        is_exhausted = all(len(found.ids) < depth for found in (*near, *matching))
        for query, *both in zip(queries, near, matching, strict=True):
            query.extend(both, keys, stop)
        if stop == request.ranks.stop or (is_exhausted and all(q.size < stop for q in queries)):
            rankings = [query.ranking() for query in queries]
            return rankings[0] if single else rankings
        depth *= 2


def _each_query(by_vector: Request, by_text: Request) -> list[tuple[Request, Request]]:
    if isinstance(by_text.text, str):
        return [(by_vector, by_text)]
    return [
        (by_vector.changed(q=by_vector.q[at : at + 1]), by_text.changed(text=text))
        for at, text in enumerate(by_text.text)
    ]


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

    def __init__(self, request: Request, among: Answer, by_vector: Request, by_text: Request):
        self._request = request
        self._distances = _Values(by_vector, among, math.nan)
        self._text_scores = _Values(by_text, among, 0.0)
        self._answers: list[Any] = []
        self._ranked: dict[Hashable, tuple[float, int]] = {}
        """By key, a score and a place in the answers laid end to end."""

    @property
    def size(self) -> int:
        return len(self._ranked)

    def extend(self, both: list[Any], keys_of: Keys, stop: int) -> None:
        """Settle the ranks up to `stop`, from the best of the two searches."""
        (near, matching), request = both, self._request
        weight = _WEIGHT if request.weight is None else request.weight
        self._distances.learn(near)
        self._text_scores.learn(matching)
        # A search without weight offers no candidates.
        first, second = keys_of(near) if weight > 0 else [], keys_of(matching) if weight < 1 else []
        offered = [near] * bool(first) + [matching] * bool(second)
        if (request.fusion or DEFAULT_FUSION) == "rank":
            fused = fuse_ranks(first, second, weight, stop)
        else:
            ids = [id_ for found in offered for id_ in found.ids.tolist()]
            fused = fuse_scores(self._distances.of(ids), self._text_scores.of(ids), weight)
        keys, base = first + second, sum(len(found.ids) for found in self._answers)
        self._answers += offered or [near]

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
        return Ranking(
            scores, ids, payloads, self._distances.of(listed), self._text_scores.of(listed)
        )


def fuse_ranks(
    by_vector: Sequence[Hashable], by_text: Sequence[Hashable], weight: float, stop: int = maxsize
) -> Fused:
    """The best `stop` keys by reciprocal rank.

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


def fuse_scores(distances: Array, text_scores: Array, weight: float) -> Fused:
    """Every place, by the weighted mean of its two values, each scaled from 0 to 1.

    A distance of NaN counts as the worst. Ties go to the earlier place.
    """
    matching = _scaled(text_scores) if text_scores.any() else text_scores
    scores = weight * _scaled(-distances) + (1 - weight) * matching
    order = np.argsort(-scores, kind="stable")
    return list(zip(scores[order].tolist(), order.tolist(), strict=True))


def _scaled(values: Array) -> Array:
    """The least becomes 0 and the greatest 1. If all are equal, they all become 1."""
    is_known = ~np.isnan(values)
    low = values.min(initial=math.inf, where=is_known)
    high = values.max(initial=-math.inf, where=is_known)
    return np.where(is_known, (values - low) / (high - low) if high > low else 1.0, 0.0)
