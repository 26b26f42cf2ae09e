"""Every two items within a radius, where the two may lie in different shards."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import annidx
from annidx.api.checks.columns import pack
from annidx.errors import InputError
from annidx.ray.cluster import gather

MAX_PAIRS = 200_000_000
_PAGE = 4096

_Columns = tuple[NDArray[Any], ...]


def pairs_within(
    actors: list[Any], report: Callable[[int], object], radius: float, **options: Any
) -> annidx.Pairs:
    """Each shard finds its own pairs, and its items then search the shards after it."""
    job, where = methodcaller("pairs", radius, **options), options["where"]
    pieces: list[_Columns] = gather([actor.call.remote(job) for actor in actors])
    total = sum(len(piece[0]) for piece in pieces)
    for number, actor in enumerate(actors[:-1], 1):
        for size, ids, vectors in _pages(actor, where, options["using"]):
            sent = ray.put(partial(_pairs_with, ids=ids, q=vectors, radius=radius, **options))
            found = gather([later.call.remote(sent) for later in actors[number:] if len(ids)])
            pieces += found
            if (total := total + sum(len(piece[0]) for piece in found)) > MAX_PAIRS:
                problem = f"there are more than {MAX_PAIRS:,} pairs"
                raise InputError(problem, argument="radius", remedy="give a smaller radius")
            report(size)
    report(gather([actors[-1].call.remote(methodcaller("count", where))])[0])
    first, second, distances = map(np.concatenate, zip(*pieces, strict=True))
    order = np.lexsort((second, first))
    return annidx.Pairs(first[order], second[order], distances[order])


def _pages(actor: Any, where: Any, using: str | None) -> Iterator[tuple[int, NDArray[Any], Any]]:
    """The size of each, and the ids and vectors of its items that have one."""
    after = None
    while True:
        job = partial(_page, using=using, where=where, limit=_PAGE, after=after)
        [(ids, has_vector, vectors)] = gather([actor.call.remote(job)])
        if not len(ids):
            return
        yield len(ids), ids[has_vector], vectors
        after = ids.item(-1)


def _page(index: annidx.Index, using: str | None, **options: Any) -> tuple[Any, ...]:
    items = index.page(**options)
    column = pack(items.vectors if using is None else items.named_vectors[using])
    return items.ids, column.present, column.vectors


def _pairs_with(index: annidx.Index, ids: NDArray[Any], **options: Any) -> _Columns:
    found = index.search_radius(**options)
    own = ids.repeat([len(one.ids) for one in found])
    distances, others = map(np.concatenate, zip(*found, strict=True))
    return np.minimum(own, others), np.maximum(own, others), distances
