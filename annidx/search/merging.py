"""One answer, with its groups and offset, from searches of disjoint sets of items."""

import heapq
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from annidx.errors import InputError
from annidx.payloads.paths import group_of
from annidx.search.fusion import fuse
from annidx.search.results import Ranking, Result


class Hit(NamedTuple):
    value: float
    """A distance, or a negated score."""
    id: Any
    payload: Any


def ranks(k: Any, offset: Any) -> slice:
    """The ranks that are wanted. Any one set may hold them all, so each is asked for all before."""
    for name, value, least in ("k", k, 1), ("offset", offset, 0):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            problem = f"{name} must be a whole number of at least {least}, not {value!r}"
            raise InputError(problem, argument=name)
    return slice(int(offset), int(offset + k))


def merged(answers: Sequence[Any], group_by: str | None, wanted: slice) -> list[Hit]:
    """From each set's `Result` or `Ranking` for one query."""
    firsts: dict[Hashable, Hit] = {}
    # Unlike sorting, this keeps each answer's own order of ties, so pages never overlap.
    for hit in heapq.merge(*map(_hits, answers)):  # Ids differ, so payloads are never compared.
        firsts.setdefault(_key(hit, group_by), hit)
    return list(firsts.values())[wanted]


def fused(near: list[Hit], matching: list[Hit], group_by: str | None, weight: float) -> list[Hit]:
    by_vector, by_text = ([_key(hit, group_by) for hit in hits] for hits in (near, matching))
    both = near + matching
    return [both[place]._replace(value=-score) for score, place in fuse(by_vector, by_text, weight)]


def as_ranking(hits: list[Hit], id_type: type) -> Ranking:
    values, ids, payloads = _columns(hits, id_type)
    return Ranking(-values, ids, payloads)


def as_result(by_query: list[list[Hit]], eps: Any, id_type: type, single: bool) -> Result:
    if single:
        distances, ids, payloads = _columns(by_query[0], id_type)
        return Result(distances, ids, eps[0], payloads)
    k = min(map(len, by_query), default=0)
    distances, ids, _ = _columns([hit for hits in by_query for hit in hits[:k]], id_type)
    shape, payloads = (len(by_query), k), [[hit.payload for hit in hits[:k]] for hits in by_query]
    return Result(distances.reshape(shape), ids.reshape(shape), np.array(eps), payloads)


def _hits(answer: Any) -> list[Hit]:
    values = -answer.scores if isinstance(answer, Ranking) else answer.distances
    return list(map(Hit, values.tolist(), answer.ids.tolist(), answer.payloads))


def _key(hit: Hit, group_by: str | None) -> Hashable:
    group = None if group_by is None else group_of(hit.payload, group_by)
    return (None, hit.id) if group is None else group


def _columns(hits: list[Hit], id_type: type) -> tuple[Any, Any, list[Any]]:
    ids = np.array([hit.id for hit in hits], np.int64 if id_type is int else object)
    return np.array([hit.value for hit in hits], float), ids, [hit.payload for hit in hits]
