"""The vector search as a `Finder`, and what a `Selection` makes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError
from annidx.search.batch import Batch, check_result_size
from annidx.search.plan import SearchPlan
from annidx.search.results import Result
from annidx.search.selection import Hits, Report, Selection
from annidx.search.single import nearest_to_one
from annidx.storage.arrays import Array

# An exact search reads much of the index unless it has few dimensions.
_FEW_DIMENSIONS, _VALUES_WORTH_A_MASK = 16, 1 << 23


@dataclass(slots=True)
class VectorFinder:
    snapshot: Snapshot
    vectors_of: Callable[[Any], Array]
    """Gives the queries that have some numbers."""
    single: bool
    eps: float
    recall: float | None
    threads: int | None

    @property
    def is_probable(self) -> bool:
        return self.recall is not None

    def outweighs_a_mask(self, plan: SearchPlan) -> bool:
        if self.recall is not None or (dim := self.snapshot.settings.dim or 0) <= _FEW_DIMENSIONS:
            return False
        return plan.size * dim >= max(_VALUES_WORTH_A_MASK, _FEW_DIMENSIONS * self.snapshot.count)

    def find(self, queries: list[int], plan: SearchPlan, k: int, surely: bool) -> list[Hits]:
        recall = None if surely else self.recall
        if self.single:
            query = self.vectors_of(slice(1))[0]
            one = nearest_to_one(self.snapshot, plan, query, k, self.eps, recall, as_rows=True)
            return [Hits(one.distances, one.ids, one.eps)]
        vectors = self.vectors_of(queries)
        batch = Batch(self.snapshot, plan, vectors.__getitem__, len(queries), self.threads)
        try:
            distances, rows, proved, _ = batch.nearest_rows(k, self.eps, recall)
        except InputError as error:
            raise error.renumbered(queries.__getitem__) from None
        return list(map(Hits, distances, rows, proved.tolist()))


def select_nearest(
    selection: Selection, finder: VectorFinder, report: Report | None = None
) -> Result:
    """In a batch, k shrinks to what every query can fill."""
    snapshot, count, k = selection.snapshot, len(selection.excluded), selection.k
    check_result_size(count * k)
    if finder.single:
        [(distances, rows, eps)] = selection.run(finder, report)
        return Result(distances, snapshot.ids_at(rows), eps, partial(snapshot.payloads_at, rows))
    distances, rows, proved = np.empty((count, k)), np.empty((count, k), np.int64), np.empty(count)
    for query, hits in enumerate(selection.run(finder, report)):
        k = min(k, len(hits.rows))
        distances[query, :k], rows[query, :k], proved[query] = hits.at(slice(k))
    distances, rows = np.ascontiguousarray(distances[:, :k]), np.ascontiguousarray(rows[:, :k])
    ids = snapshot.ids_at(rows.ravel()).reshape(rows.shape)
    return Result(distances, ids, proved, partial(snapshot.payloads_at, rows))
