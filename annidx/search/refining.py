"""`max_distance` and `diversity`, on top of whatever answers requests without them.

Everything here is done through further requests, so it holds for any metric and for shards.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from annidx.engine.limits import MAX_DIVERSE_DEPTH
from annidx.errors import InputError
from annidx.kernels.metrics import IP, find_metric
from annidx.search.fusion import hybrid
from annidx.search.request import Request
from annidx.search.results import Ranking, Result, as_batch, by_query, unread_rows
from annidx.storage.arrays import Array

Answer: TypeAlias = Callable[[Request], Any]

_CANDIDATES_PER_ITEM = 4
_BY_RADIUS_FROM_K = 128  # Below this, cutting the nearest k short is the quicker way.
_ALL_PAIRS_UP_TO = 64  # So few candidates are measured in one call, and more as they are picked.
_SPARE_FACTOR = 4


def refined(request: Request, answer: Answer, metric: str) -> Any:
    """The answer to a request that `is_refined`."""
    reach = request.max_distance
    if reach is not None and reach < 0 and find_metric(metric).code != IP:
        problem = f"max_distance must not be negative under {metric}, but is {reach:g}"
        raise InputError(problem, argument="max_distance")
    plain = request.changed(max_distance=None, diversity=None)
    if not request.diversity:
        return _within(plain, answer, reach)

    depth = request.depth or _CANDIDATES_PER_ITEM * request.k
    if depth > MAX_DIVERSE_DEPTH:
        problem = f"diversity takes at most {MAX_DIVERSE_DEPTH:,} candidates, not {depth:,}"
        raise InputError(problem, argument="depth", remedy="give a smaller depth")
    # Later ranks come from the next `depth` candidates, so pages never repeat or skip an item.
    first, stop = request.offset // depth * depth, math.ceil(request.ranks.stop / depth) * depth
    found = _within(plain.changed(offset=first, k=stop - first), answer, reach)
    ranks = range(request.offset - first, request.ranks.stop - first)
    varied = [_varied(one, request, answer, depth, ranks) for one in by_query(found)]
    if isinstance(found, list):
        return varied
    return (
        varied[0] if found.ids.ndim == 1 else as_batch(varied, min(request.k, found.ids.shape[1]))
    )


def _within(request: Request, answer: Answer, reach: float | None) -> Any:
    if reach is None:
        return answer(request if request.is_hybrid else request.changed(depth=None))
    if request.is_hybrid:
        return hybrid(request, partial(_offered, request, answer, reach), among=answer)
    request = request.changed(depth=None)
    is_plain = not (request.eps or request.recall or request.passes_over_items)
    if is_plain and request.ids is None and request.k >= _BY_RADIUS_FROM_K:
        return answer(request.changed(radius=reach))
    found = answer(request)
    cut = [_at(one, np.flatnonzero(one.distances <= reach)) for one in by_query(found)]
    return cut if isinstance(found, list) or found.ids.ndim == 2 else cut[0]


def _offered(whole: Request, answer: Answer, reach: float, request: Request) -> Any:
    """What one side of a hybrid search would find if only the items in reach were eligible."""
    if request.text is None and request.using == whole.using:
        return _within(request, answer, reach)
    found = answer(request.changed(k=_SPARE_FACTOR * request.k))
    single = not isinstance(found, list) and found.ids.ndim == 1
    if not _is_alike(whole, found, single, answer):
        return found  # The fusion refuses it.
    offers, exclusions = [], _for_each(request.exclude, len(by_query(found)), single)
    for at, (one, exclude) in enumerate(zip(by_query(found), exclusions, strict=True)):
        around = _exact(whole) if single else _exact(whole).query_at(at)
        [near] = by_query(answer(around.changed(among=one.ids, k=len(one.ids) or 1)))
        in_reach = set(near.ids[near.distances <= reach].tolist())
        kept = np.flatnonzero([id_ in in_reach for id_ in one.ids.tolist()])
        is_all = len(one.ids) < _SPARE_FACTOR * request.k
        # A group whose best item is too far may have another that is not.
        if len(kept) == len(one.ids) or (
            request.group_by is None and (is_all or len(kept) >= request.k)
        ):
            offers.append(_at(one, kept[: request.k]))
            continue
        eligible = {"where": whole.where, "among": whole.among}
        [near] = by_query(answer(around.changed(k=None, radius=reach, **eligible)))
        own = request if single else request.query_at(at).changed(exclude=exclude)
        offers += by_query(answer(own.changed(where=None, among=near.ids)))
    return offers[0] if single else offers


def _is_alike(whole: Request, found: Any, single: bool, answer: Answer) -> bool:
    """Whether the first field has the same queries as this answer. A search of no item tells."""
    none = answer(_exact(whole).changed(among=[], k=1))
    is_one = not isinstance(none, list) and none.ids.ndim == 1
    return is_one == single and len(by_query(none)) == len(by_query(found))


def _for_each(exclude: Any, count: int, single: bool) -> list[Any]:
    first = None if exclude is None or single else next(iter(exclude), None)
    return list(exclude) if np.iterable(first) and not isinstance(first, str) else [exclude] * count


def _exact(request: Request) -> Request:
    """An exact search of the same vectors, with none of the request's other options."""
    unused = "text match fusion weight depth statistics recall where among exclude group_by"
    unused += " max_distance diversity others weights"
    return request.changed(eps=0.0, offset=0, progress=False, **dict.fromkeys(unused.split()))


def _varied(found: Any, request: Request, answer: Answer, depth: int, ranks: range) -> Any:
    order = []
    for start in range(0, len(found.ids), depth):
        some = slice(start, start + depth)
        costs = _as_distances(found, some) if isinstance(found, Ranking) else found.distances[some]
        gaps = _Gaps(_exact(request), answer, found.ids[some], ~np.isnan(found.distances[some]))
        picks = _picks(costs, gaps.row, request.diversity, ranks.stop - start)
        order += [start + pick for pick in picks]
    return _at(found, np.array(order[ranks.start :], np.intp))


def _picks(costs: Array, gaps_from: Callable[[int], Array], weight: float, most: int) -> list[int]:
    """Maximal marginal relevance: the best, then each time the best less what it repeats."""
    picks, nearest = [0], np.full(len(costs), np.nan)
    while len(picks) < min(most, len(costs)):
        nearest = np.fmin(nearest, gaps_from(picks[-1]))
        # An item without a vector repeats nothing.
        gaps = np.nan_to_num(nearest, nan=np.nan_to_num(np.fmax.reduce(nearest)))
        marginal = (1 - weight) * costs - weight * gaps
        marginal[picks] = np.inf
        picks.append(int(marginal.argmin()))
    return picks


def _as_distances(found: Any, some: slice) -> Array:
    """Fused scores, stretched over the range of the candidates' distances so that they compare."""
    scores, distances = found.scores[some], found.distances[some]
    spread = np.nan_to_num(np.fmax.reduce(distances) - np.fmin.reduce(distances))
    return (scores[0] - scores) * (spread / (np.ptp(scores) or 1.0))


class _Gaps:
    """The distances between one query's candidates."""

    def __init__(self, exact: Request, answer: Answer, ids: Array, has_vector: Array) -> None:
        self._request = exact.changed(q=None, among=ids, k=len(ids), threads=1)
        self._answer, self._ids, self._has_vector = answer, ids, has_vector
        self._places = {id_: place for place, id_ in enumerate(ids.tolist())}
        self._found: dict[int, Result] = {}

    def row(self, place: int) -> Array:
        """From this candidate to each. It is NaN for itself, and for one without a vector."""
        gaps = np.full(len(self._ids), np.nan)
        if not self._has_vector[place]:
            return gaps
        if place not in self._found:
            is_few = len(self._ids) <= _ALL_PAIRS_UP_TO
            wanted = np.flatnonzero(self._has_vector).tolist() if is_few else [place]
            found = self._answer(self._request.changed(ids=self._ids[wanted]))
            self._found = dict(zip(wanted, by_query(found), strict=True))
        distances, ids = self._found[place]
        gaps[list(map(self._places.__getitem__, ids.tolist()))] = distances
        return gaps


def _at(found: Any, places: Array) -> Any:
    """These places of one query's answer. Its payloads are still read only when needed."""
    if unread := unread_rows(found):
        payloads: Any = partial(unread.func, unread.args[0][places])
    else:
        payloads = lambda: [found.payloads[place] for place in places.tolist()]  # noqa: E731
    if isinstance(found, Result):
        return Result(found.distances[places], found.ids[places], found.eps, payloads)
    more = (None if own is None else own[places] for own in (found.distances, found.text_scores))
    named = found.named_distances and {
        name: own[places] for name, own in found.named_distances.items()
    }
    return Ranking(found.scores[places], found.ids[places], payloads, next(more), next(more), named)
