"""Every two items within a radius of each other."""

from collections.abc import Callable

import numpy as np

from annidx.engine.limits import MAX_RESULT_ITEMS
from annidx.engine.snapshot import Snapshot
from annidx.search.batch import Batch, check_result_size
from annidx.search.oversize import refuse_if_hopeless
from annidx.search.plan import SearchPlan
from annidx.search.results import Pairs
from annidx.storage.arrays import Array

_QUERIES_AT_ONCE, _ITEMS_AT_ONCE = 4096, 1 << 22


def pairs_within(
    snapshot: Snapshot,
    plan: SearchPlan,
    radius: float,
    threads: int | None,
    report: Callable[[int], object] | None,
) -> Pairs:
    rows = np.flatnonzero(plan.mask(snapshot))  # In their stored order, neighbours share the cache.

    def others_near(some: Array) -> Array:
        vectors = snapshot.vectors_at(rows[some])
        batch = Batch(snapshot, plan, vectors.__getitem__, len(some), threads)
        return batch.count_within(radius) // 2  # Each pair is found from both of its ends.

    refuse_if_hopeless(others_near, len(rows), len(rows) // 2, MAX_RESULT_ITEMS)
    ids = snapshot.ids_at(rows)
    ordered = np.sort(ids)
    ranks = np.searchsorted(ordered, ids)
    pieces: list[tuple[Array, ...]] = [(ranks[:0], ranks[:0], np.empty(0))]
    start, step, total = 0, 1, 0
    while start < len(rows):
        vectors = snapshot.vectors_at(rows[start : start + step])
        found = Batch(snapshot, plan, vectors.__getitem__, len(vectors), threads).within(
            radius, None
        )
        first = ranks[start : start + step].repeat([len(one.ids) for one in found])
        second = np.searchsorted(ordered, np.concatenate([one.ids for one in found]))
        once = first < second
        distances = np.concatenate([one.distances for one in found])
        pieces.append((first[once], second[once], distances[once]))
        check_result_size(total := total + int(once.sum()))
        if report:
            report(len(vectors))
        start += step
        step = min(_QUERIES_AT_ONCE, 8 * step, 1 + step * _ITEMS_AT_ONCE // (len(first) + 1))
    first, second, distances = map(np.concatenate, zip(*pieces, strict=True))
    order = np.lexsort((second, first))
    return Pairs(ordered[first[order]], ordered[second[order]], distances[order])
