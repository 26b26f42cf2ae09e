"""Running a plan for a batch of queries: the nearest k, all within a radius, or their count."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from annidx.engine.limits import MAX_RESULT_ITEMS
from annidx.engine.snapshot import Snapshot
from annidx.engine.validity import to_prepared
from annidx.jit.decorators import Array
from annidx.kernels.collector import DAMAGED, FOUND, Collector, finish, new_collector
from annidx.kernels.resources import usable_cpus
from annidx.kernels.threads import in_slices
from annidx.search import locality
from annidx.search.oversize import refuse_if_hopeless, too_large
from annidx.search.plan import SearchPlan
from annidx.search.results import Result

# Waking a thread takes as long as searching for queries with this many values in all.
_VALUES_PER_THREAD = 384
# Keeps the prepared queries of a slice in cache, unless too few would then share each row read.
_VALUES_PER_SLICE, _FEWEST_PER_SLICE = 1 << 18, 256
# Answers that are moved to their places afterwards should still be in cache by then.
_ITEMS_PER_ORDERED_SLICE = 1 << 14
# A radius search first makes room for this many rows in all, but at least so many for each query.
_FIRST_ROOM, _FIRST_ROOM_EACH = 1 << 12, 32


class _Found(NamedTuple):
    distances: Array
    rows: Array
    proved: Array
    counts: Array
    """How many rows each query accepted. Only that many of its places are filled."""

    @staticmethod
    def empty(m: int, k: int) -> "_Found":
        return _Found(
            np.empty((m, k)), np.empty((m, k), np.int64), np.empty(m), np.empty(m, np.int64)
        )

    def part(self, some: slice) -> "_Found":
        return _Found(*(array[some] for array in self))


class Batch:
    """Searches for several queries. They are fetched, checked and prepared a slice at a time."""

    def __init__(
        self,
        snapshot: Snapshot,
        plan: SearchPlan,
        fetch: Callable[[slice], Array],
        count: int,
        threads: int | None,
    ) -> None:
        self._snapshot, self._plan, self._fetch, self._count = snapshot, plan, fetch, count
        self._threads = threads or usable_cpus()

    def nearest(self, k: int, eps: float, recall: float | None) -> Result:
        distances, rows, proved, _ = self.nearest_rows(k, eps, recall)
        return self._result(distances, rows, proved)

    def nearest_others(
        self, own_rows: Array, k: int, eps: float, recall: float | None
    ) -> tuple[Array, Array, Array]:
        """Distances, rows and certificates, for stored rows that are left out of their own answers.

        More than k rows must be eligible.
        """
        distances, rows, proved, _ = self.nearest_rows(k + 1, eps, recall)
        others = rows != own_rows[:, None]
        others &= others.cumsum(axis=1) <= k
        return distances[others].reshape(-1, k), rows[others].reshape(-1, k), proved

    def count_within(self, radius: float) -> Array:
        return self._run(0, radius=radius, count=True).counts

    def within(self, radius: float, k: int | None, own_rows: Array | None = None) -> list[Result]:
        """Count and collect at once, then search again for those queries that ran out of room.

        `own_rows` has a row for each query to leave out.
        """
        most = min(k + (own_rows is not None) if k else self._plan.size, self._plan.size)
        refuse_if_hopeless(
            lambda some: self._only(some).count_within(radius).clip(max=most),
            self._count,
            most,
            MAX_RESULT_ITEMS,
        )
        room = min(most, max(_FIRST_ROOM_EACH, _FIRST_ROOM // max(1, self._count)))
        room = min(room, MAX_RESULT_ITEMS // max(1, self._count))
        first = self._run(room, radius=radius, count=room < most)
        sizes = np.minimum(first.counts, most)
        check_result_size(int(sizes.sum()))
        results = self._split(first, np.minimum(sizes, room), own_rows, k)
        if sizes.max(initial=0) <= room:
            return results
        # Queries of about the same size share a collector, so at most half of it is wasted.
        classes = np.where(sizes > room, np.frexp(sizes)[1], 0)
        for size_class in np.unique(classes[classes > 0]):
            chosen = np.flatnonzero(classes == size_class)
            again = self._only(chosen)._run(int(sizes[chosen].max()), radius=radius)
            own = None if own_rows is None else own_rows[chosen]
            for query, result in zip(
                chosen, self._split(again, sizes[chosen], own, k), strict=True
            ):
                results[query] = result
        return results

    def _only(self, chosen: Array) -> "Batch":
        queries = self._fetch(slice(None))[chosen]
        return Batch(self._snapshot, self._plan, queries.__getitem__, len(chosen), self._threads)

    def nearest_rows(self, k: int, eps: float, recall: float | None) -> _Found:
        k = min(k, self._plan.size)
        check_result_size(self._count * max(k, 1))
        found = self._run(k, eps, recall)
        short = np.flatnonzero(found.counts < k)
        if len(short):
            if recall is None:
                self._snapshot.explain_shortfall()
            for whole, part in zip(
                found, self._only(short).nearest_rows(k, 0.0, None), strict=True
            ):
                whole[short] = part
        return found

    def _run(
        self,
        k: int,
        eps: float = 0.0,
        recall: float | None = None,
        *,
        radius: float | None = None,
        count: bool = False,
    ) -> _Found:
        m, metric, dim = self._count, self._snapshot.settings.metric, self._snapshot.settings.dim
        found, is_ragged = _Found.empty(m, k), self._snapshot.settings.field_type.is_ragged

        def prepared(some: slice) -> Array:
            given: Any = self._fetch(some)
            if is_ragged:  # These were checked as they were read.
                return given.prepared(metric.code)
            return to_prepared(given, metric, some.start)

        def search(queries: Array, into: _Found) -> None:
            tally = new_collector(len(queries), 0, radius, count=count).tally
            best = Collector(into.distances, into.rows, tally, 0, 0)
            self._plan.run(queries, best, eps, recall)
            if tally[:, DAMAGED].any():
                self._snapshot.explain_shortfall()
            ranking = self._snapshot.settings.ranking_metric.code
            finish(ranking, best, eps if recall is None else math.inf, into.proved)
            into.counts[:] = tally[:, FOUND]

        def search_in_place(some: slice) -> None:
            search(prepared(some), found.part(some))

        def search_in_order(queries: Array, order: Array, into: _Found, some: slice) -> None:
            own = _Found.empty(len(order[some]), k)
            search(queries.take(order[some], axis=0), own)
            for whole, part in zip(into, own, strict=True):
                locality.scatter(part, order[some], whole)

        longest = min(
            self._plan.batch_size, max(_FEWEST_PER_SLICE, _VALUES_PER_SLICE // (dim or 1))
        )
        threads = min(self._threads, 1 + m * (dim or 0) // _VALUES_PER_THREAD)
        if is_ragged or not locality.is_worth_ordering(m, dim or 0, self._plan.size):
            in_slices(search_in_place, m, longest, threads)
            return found
        longest = min(longest, 1 + _ITEMS_PER_ORDERED_SLICE // (k + 1))
        for start in range(0, m, locality.MOST_QUERIES):
            some = slice(start, start + locality.MOST_QUERIES)
            queries = prepared(some)
            work = partial(search_in_order, queries, locality.z_order(queries), found.part(some))
            in_slices(work, len(queries), longest, threads)
        return found

    def _result(self, distances: Array, rows: Array, proved: Array | float) -> Result:
        ids = self._snapshot.ids_at(rows.ravel()).reshape(rows.shape)
        return Result(distances, ids, proved, partial(self._snapshot.payloads_at, rows))

    def _split(
        self, found: _Found, sizes: Array, own_rows: Array | None, k: int | None
    ) -> list[Result]:
        """An exact result for each query, from its first so many places."""
        filled = np.arange(found.rows.shape[1]) < sizes[:, None]
        if own_rows is not None:
            filled &= found.rows != own_rows[:, None]
            filled &= filled.cumsum(axis=1) <= min(k or math.inf, filled.shape[1])
            sizes = filled.sum(axis=1)
        distances, rows = found.distances[filled], found.rows[filled]
        ids, stops = self._snapshot.ids_at(rows), sizes.cumsum().tolist()
        return [
            Result(distances[at], ids[at], 0.0, partial(self._snapshot.payloads_at, rows[at]))
            for at in map(slice, [0, *stops], stops)
        ]


def check_result_size(items: int) -> None:
    if items > MAX_RESULT_ITEMS:
        raise too_large(f"{items:,}", MAX_RESULT_ITEMS)
