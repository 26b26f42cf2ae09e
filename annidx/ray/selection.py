"""Searches from stored items, which a shard knows only as vectors and exclusions."""

from collections.abc import Callable, Iterator
from typing import Any
from uuid import UUID

import numpy as np
from tqdm import tqdm

import annidx
from annidx.errors import InputError
from annidx.search.request import Request
from annidx.search.results import as_batch, by_query

_QUERIES_AT_ONCE, _IDS_AT_ONCE = 4096, 1 << 20


def from_stored(
    request: Request, get: Callable[[Any], annidx.Items], answer: Callable[[Request], Any]
) -> Any:
    """The answer to a request whose queries are ids, given what answers one of vectors."""
    if request.radius is not None:
        raise InputError("shards search by radius only from vectors", argument="radius")
    single = isinstance(request.ids, str | int | np.integer | UUID)
    items, results = get([request.ids] if single else request.ids), []
    vectors = items.vectors if request.using is None else items.named_vectors[request.using]
    if isinstance(vectors, list) and len(items):
        lacking = items.ids.item([row is None for row in vectors].index(True))
        name = request.using or next(iter(items.named_vectors))
        raise annidx.IdNotFoundError(f"the id {lacking!r} has no vector in the field {name!r}")
    with tqdm(
        total=len(items), desc="Searching", unit=" items", disable=not request.progress
    ) as bar:
        for some, own in _without_themselves(items.ids.tolist(), request.exclude):
            results += by_query(answer(request.changed(ids=None, q=vectors[some], exclude=own)))
            bar.update(len(own))
    return results[0] if single else as_batch(results)


def _without_themselves(ids: list[Any], exclude: Any) -> Iterator[tuple[slice, list[list[Any]]]]:
    """Stored items as queries, a batch at a time, with what each query must leave out."""
    if exclude is not None and not _is_collection(exclude):
        raise InputError("exclude must be a collection of ids", argument="exclude")
    excluded = _for_each([] if exclude is None else exclude, len(ids))
    if len(excluded) != len(ids):
        problem = f"there are {len(ids)} queries but {len(excluded)} lists in exclude"
        raise InputError(problem, argument="exclude")
    start, batch, size = 0, [], 0
    for stop, (own, others) in enumerate(zip(ids, excluded, strict=True), 1):
        batch.append([*others, own])
        size += len(batch[-1])
        if stop == len(ids) or len(batch) == _QUERIES_AT_ONCE or size >= _IDS_AT_ONCE:
            yield slice(start, stop), batch
            start, batch, size = stop, [], 0


def _for_each(exclude: Any, count: int) -> list[Any]:
    is_nested = exclude is not None and all(map(_is_collection, exclude)) and len(exclude)
    return list(exclude) if is_nested else [exclude] * count


def _is_collection(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)
