"""Batches in which each query has its own exclusions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import annidx
from annidx.errors import InputError

_QUERIES_AT_ONCE, _IDS_AT_ONCE = 4096, 1 << 20


def search_each(index: annidx.Index, q: Any, k: int, **options: Any) -> list[annidx.Result]:
    """In a shard: a result for each query, none of them cut to the length of another's."""
    found = index.search(q, k, **options)
    if found.ids.ndim == 1:
        return [found]
    if found.ids.shape[1] == k:
        return list(map(annidx.Result, *found, found.eps.tolist(), found.payloads))
    queries = zip(np.asarray(q), _for_each(options.pop("exclude"), len(q)), strict=True)
    return [index.search(query, k, exclude=ids, **options) for query, ids in queries]


def without_themselves(ids: list[Any], exclude: Any) -> Iterator[tuple[slice, list[list[Any]]]]:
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
