"""The vector search as a `Finder`, and what a `Selection` makes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError
from annidx.kinds.graph.graph import Trail
from annidx.search.batch import Batch
from annidx.search.plan import SearchPlan
from annidx.search.results import Result
from annidx.search.selection import SPARE_ROWS, Hits, Selection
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
    trail: Trail = field(default_factory=Trail)
    """That of a single query. A search by recall is only ever repeated on one plan."""

    @property
    def is_probable(self) -> bool:
        return self.recall is not None

    def outweighs_a_mask(self, plan: SearchPlan) -> bool:
        return self.recall is None and _is_dear(self.snapshot, plan)

    def find(self, queries: list[int], plan: SearchPlan, k: int, surely: bool) -> list[Hits]:
        recall = None if surely else self.recall
        if self.single:
            query = self.vectors_of(slice(1))[0]
            one = nearest_to_one(self.snapshot, plan, query, k, self.eps, recall, True, self.trail)
            return [Hits(one.distances, one.ids, one.eps)]
        vectors = self.vectors_of(queries)
        batch = Batch(self.snapshot, plan, vectors.__getitem__, len(queries), self.threads)
        try:
            distances, rows, proved, _ = batch.nearest_rows(k, self.eps, recall)
        except InputError as error:
            raise error.renumbered(queries.__getitem__) from None
        return list(map(Hits, distances, rows, proved.tolist()))


def _is_dear(snapshot: Snapshot, plan: SearchPlan) -> bool:
    """Whether an exact search costs far more than a mask."""
    if (dim := snapshot.settings.dim or 0) <= _FEW_DIMENSIONS:
        return False
    return plan.size * dim >= max(_VALUES_WORTH_A_MASK, _FEW_DIMENSIONS * snapshot.count)


def nearest_except(
    snapshot: Snapshot,
    plan: SearchPlan,
    query: Array,
    k: int,
    eps: float,
    recall: float | None,
    excluded: list[Any],
) -> Result:
    """For one query. A `Selection` costs as much as a quick search, so it waits until needed."""
    k, first, trail = min(k, plan.size + 1), None, Trail()
    if recall is not None or not _is_dear(snapshot, plan):
        one = nearest_to_one(snapshot, plan, query, k + SPARE_ROWS, eps, recall, True, trail)
        ids = snapshot.ids_at(rows := one.ids[:k])
        if set(ids.tolist()).isdisjoint(excluded):
            return Result(one.distances[:k], ids, one.eps, partial(snapshot.payloads_at, rows))
        first = Hits(one.distances, one.ids, one.eps)
    selection = Selection(snapshot, plan, 0, k, [set(excluded)], None)
    finder = VectorFinder(snapshot, query[None].__getitem__, True, eps, recall, None, trail)
    if first is None:
        return _result(snapshot, *selection.run(finder))
    return _result(snapshot, selection.go_on(finder, first, k + SPARE_ROWS))


def _result(snapshot: Snapshot, hits: Hits) -> Result:
    distances, rows, eps = hits
    return Result(distances, snapshot.ids_at(rows), eps, partial(snapshot.payloads_at, rows))
