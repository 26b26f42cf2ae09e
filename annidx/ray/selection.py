"""Groups, exclusions and offsets over shards: what each shard is asked, and how that is merged."""

from collections.abc import Hashable, Sequence
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

import annidx
from annidx.errors import InputError
from annidx.fields import group_of
from annidx.fusion import fuse


class Hit(NamedTuple):
    value: float
    """A distance, or a negated score."""
    id: Any
    payload: Any


def ranks(k: Any, offset: Any) -> slice:
    """The ranks that are wanted. Any shard may hold them all, so each is asked for all before."""
    for name, value, least in ("k", k, 1), ("offset", offset, 0):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            problem = f"{name} must be a whole number of at least {least}, not {value!r}"
            raise InputError(problem, argument=name)
    return slice(int(offset), int(offset + k))


def search_each(index: annidx.Index, q: Any, k: int, **options: Any) -> list[annidx.Result]:
    """In a shard: a result for each query, none of them cut to the length of another's."""
    found = index.search(q, k, **options)
    if found.ids.ndim == 1:
        return [found]
    if found.ids.shape[1] == k:
        return list(map(annidx.Result, *found, found.eps.tolist(), found.payloads))
    exclude = options.pop("exclude")
    first = None if exclude is None else next(iter(exclude), None)
    own = exclude if np.iterable(first) and not isinstance(first, str) else [exclude] * len(q)
    queries = zip(np.asarray(q), own, strict=True)
    return [index.search(query, k, exclude=ids, **options) for query, ids in queries]


def merged(answers: Sequence[Any], group_by: str | None, wanted: slice) -> list[Hit]:
    """From each shard's `Result` or `Ranking` for one query."""
    firsts: dict[Hashable, Hit] = {}
    for hit in sorted(
        chain.from_iterable(map(_hits, answers))
    ):  # Ids differ, so payloads never meet.
        firsts.setdefault(_key(hit, group_by), hit)
    return list(firsts.values())[wanted]


def fused(near: list[Hit], matching: list[Hit], group_by: str | None, weight: float) -> list[Hit]:
    keys, both = (
        ([_key(hit, group_by) for hit in hits] for hits in (near, matching)),
        near + matching,
    )
    return [
        both[place]._replace(value=-score) for score, place in fuse(next(keys), next(keys), weight)
    ]


def as_ranking(hits: list[Hit], id_type: type) -> annidx.Ranking:
    values, ids, payloads = _columns(hits, id_type)
    return annidx.Ranking(-values, ids, payloads)


def as_result(by_query: list[list[Hit]], eps: Any, id_type: type, single: bool) -> annidx.Result:
    if single:
        distances, ids, payloads = _columns(by_query[0], id_type)
        return annidx.Result(distances, ids, eps[0], payloads)
    k = min(map(len, by_query), default=0)
    distances, ids, _ = _columns([hit for hits in by_query for hit in hits[:k]], id_type)
    shape, payloads = (len(by_query), k), [[hit.payload for hit in hits[:k]] for hits in by_query]
    return annidx.Result(distances.reshape(shape), ids.reshape(shape), np.array(eps), payloads)


def _hits(answer: Any) -> list[Hit]:
    values = -answer.scores if isinstance(answer, annidx.Ranking) else answer.distances
    return list(map(Hit, values.tolist(), answer.ids.tolist(), answer.payloads))


def _key(hit: Hit, group_by: str | None) -> Hashable:
    group = None if group_by is None else group_of(hit.payload, group_by)
    return (None, hit.id) if group is None else group


def _columns(hits: list[Hit], id_type: type) -> tuple[Any, Any, list[Any]]:
    ids = np.array([hit.id for hit in hits], np.int64 if id_type is int else object)
    return np.array([hit.value for hit in hits], float), ids, [hit.payload for hit in hits]
