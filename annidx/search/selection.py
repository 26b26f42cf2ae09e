"""Pages, exclusions and groups, over any search that can give its best so many rows.

A query first fetches a little more than it needs, and drops what is excluded or repeats a group. If
that leaves too few, it fetches as many as now seem needed. Past a limit it masks those rows and
searches again for the rest. Whatever a search does not return is no better than what it does, up
to eps, so the rows that are kept have its guarantee.

Two things spare a search that would be in vain. The queries of a large batch start from what its
first few needed, and a lone search that costs far more than a mask starts with one.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from annidx.engine.ids import ABSENT, id_dtype
from annidx.engine.snapshot import Snapshot
from annidx.search.groups import Groups
from annidx.search.plan import SearchPlan
from annidx.storage.arrays import Array

_MOST_FETCHED = 1000  # As far as `recall` is calibrated.
SPARE_ROWS = 2
_ROWS_PER_GROUP, _GROWTH = 3, 1.5
_FETCH_STEP = 16  # Queries that need about as many rows are searched together.
_ROWS_AT_ONCE, _QUERIES_AT_ONCE = 1 << 20, 4096
_PILOT_QUERIES, _PILOT_FROM = 15, 100

Report: TypeAlias = Callable[[int], object]
"""Hears how many more queries are done."""


class Hits(NamedTuple):
    """What one query found, best first."""

    values: Array
    """Ascending."""
    rows: Array
    proved: float = 0.0

    def at(self, places: slice | Array) -> "Hits":
        return Hits(self.values[places], self.rows[places], self.proved)


class Finder(Protocol):
    @property
    def is_probable(self) -> bool:
        """Whether it may miss rows, as `recall` allows."""

    def outweighs_a_mask(self, plan: SearchPlan) -> bool:
        """Whether making a mask of all the rows adds little to one search."""

    def find(self, queries: list[int], plan: SearchPlan, k: int, surely: bool) -> list[Hits]:
        """The best k of the plan's rows for each of the queries with these numbers."""


@dataclass(slots=True)
class Selection:
    """Which of its best rows each query of a call wants."""

    snapshot: Snapshot
    plan: SearchPlan
    offset: int
    stop: int
    excluded: Sequence[Set[Any]]
    """Ids, for each query."""
    groups: Groups | None
    own_rows: Array | None = None
    """For each query, one more row to leave out."""

    @property
    def k(self) -> int:
        """The most rows that a query can get."""
        return max(0, min(self.stop, self.plan.size) - self.offset)

    def run(self, finder: Finder, report: Report | None = None) -> Iterable[Hits]:
        """The answer to each query."""
        if len(self.excluded) != 1:
            return self._run_batch(finder, report)
        fetch = self._first_fetch()
        if self.excluded[0] and self.groups is None and finder.outweighs_a_mask(self.plan):
            hits = self._by_masking(finder, 0)
        else:
            [hits] = finder.find([0], self.plan, fetch, False)
            if fetch > self.stop or self.offset:
                hits = self.go_on(finder, hits, fetch)
        if report:
            report(1)
        return [hits]

    def go_on(self, finder: Finder, hits: Hits, fetch: int) -> Hits:
        """The answer to the only query, whose search for so many rows has found these."""
        while isinstance(outcome := self._settle(finder, 0, hits, fetch), int):
            [hits] = finder.find([0], self.plan, fetch := outcome, False)
        return outcome

    def _run_batch(self, finder: Finder, report: Report | None) -> Iterator[Hits]:
        count, start, fetch = len(self.excluded), 0, self._first_fetch()
        while start < count:
            is_pilot = not start and count >= _PILOT_FROM and fetch > self.stop
            most = _PILOT_QUERIES if is_pilot else _QUERIES_AT_ONCE
            stop = min(count, start + most, start + 1 + _ROWS_AT_ONCE // fetch)
            answers = self._answers(finder, list(range(start, stop)), fetch)
            if is_pilot:
                fetch = sorted(fetched for _, fetched in answers.values())[len(answers) // 2]
            yield from (answers[query][0] for query in range(start, stop))
            if report:
                report(stop - start)
            start = stop

    def _first_fetch(self) -> int:
        spare = (self.own_rows is not None) + any(self.excluded)
        return self.stop * (_ROWS_PER_GROUP if self.groups else 1) + SPARE_ROWS * spare

    def _answers(
        self, finder: Finder, queries: list[int], fetch: int
    ) -> dict[int, tuple[Hits, int]]:
        """Each query's answer, and how many rows it fetched last."""
        waiting, answers = {fetch: queries}, {}
        while waiting:
            queries = waiting.pop(fetch := min(waiting))
            found = finder.find(queries, self.plan, fetch, False)
            for query, hits in zip(queries, found, strict=True):
                if isinstance(outcome := self._settle(finder, query, hits, fetch), int):
                    waiting.setdefault(outcome, []).append(query)
                else:
                    answers[query] = outcome, fetch
        return answers

    def _settle(self, finder: Finder, query: int, hits: Hits, fetch: int) -> Hits | int:
        """The query's answer, or else how many rows it should fetch instead."""
        kept = self._keep(query, hits.rows, self.stop)
        if len(kept) == self.stop == kept[-1] + 1:
            return hits.at(slice(self.offset, self.stop))
        needed = self._needed(query, kept, fetch, finder.is_probable and hits.proved > 0)
        if needed <= fetch or len(hits.rows) < fetch:
            return hits.at(np.array(kept[self.offset :], np.intp))
        if needed <= _MOST_FETCHED:
            return min(_MOST_FETCHED, _FETCH_STEP * math.ceil(needed / _FETCH_STEP))
        return self._by_masking(finder, query)

    def _keep(self, query: int, rows: Array, most: int) -> Sequence[int]:
        """The places of the first rows that are neither excluded nor of an earlier one's group."""
        places: Sequence[int] = range(len(rows))
        if excluded := self.excluded[query]:
            ids = self.snapshot.ids_at(rows).tolist()
            if not excluded.isdisjoint(ids):
                places = [at for at in places if ids[at] not in excluded]
        if self.own_rows is not None:
            own, listed = self.own_rows.item(query), rows.tolist()
            places = [at for at in places if listed[at] != own]
        if self.groups is None:
            return places[:most]
        firsts: dict[Hashable, int] = {}
        key, listed = self.groups.key, self.snapshot.item_rows(rows).tolist()
        for at in places:
            firsts.setdefault(key(listed[at]), at)
            if len(firsts) == most:
                break
        return list(firsts.values())

    def _needed(self, query: int, kept: Sequence[int], fetch: int, is_probable: bool) -> float:
        """How many rows to fetch, which is no more than `fetch` if those kept will do."""
        if len(kept) == self.stop:
            # `recall` is a mean over the ranks, and the last ranks miss most. So the rows that are
            # kept must on average lie in the first half of those fetched.
            least = 2 * sum(kept) / len(kept) + 1 if is_probable else 0
            return fetch if least <= fetch else max(least, _GROWTH * fetch)
        likely = _GROWTH * fetch * self.stop / max(len(kept), 0.5)
        if self.groups:
            return likely
        enough = self.stop + len(self.excluded[query]) + 1
        return min(likely, 2 * enough if is_probable else enough)

    def _by_masking(self, finder: Finder, query: int) -> Hits:
        """Never by `recall`, which is not calibrated for a hole just around the query."""
        snapshot, plan, lacking, found = self.snapshot, self.plan, self.stop, []
        masked = snapshot.find(
            np.fromiter(self.excluded[query], id_dtype(snapshot.settings.id_type))
        )
        masked = masked[masked != ABSENT]
        if self.own_rows is not None:
            masked = np.append(masked, self.own_rows[query])
        while True:
            plan = plan.without(masked, snapshot)
            fetch = lacking * _ROWS_PER_GROUP + _FETCH_STEP if self.groups else lacking
            [hits] = finder.find([query], plan, fetch, True)
            found.append(hits.at(np.array(self._keep(query, hits.rows, lacking), np.intp)))
            lacking -= len(found[-1].rows)
            if not (lacking and self.groups) or len(hits.rows) < fetch:
                break
            masked = np.append(hits.rows, self.groups.around(found[-1].rows))
        values, rows, proved = zip(*found, strict=True)
        joined = Hits(np.concatenate(values), np.concatenate(rows), max(proved))
        return joined.at(np.argsort(joined.values, kind="stable")[self.offset :])
