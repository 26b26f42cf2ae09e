"""Pages, exclusions and groups, over any search that can give its best so many rows.

A query first fetches a little more than it needs, and drops what is excluded or repeats a group. If
that leaves too few, it fetches as many as now seem needed. Past a limit it masks those rows and
searches again for the rest. Whatever a search does not return is no better than what it does, up
to eps, so the rows that are kept have its guarantee.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from annidx.engine.ids import ABSENT, id_dtype
from annidx.engine.snapshot import Snapshot
from annidx.search.groups import Groups
from annidx.search.plan import SearchPlan
from annidx.storage.arrays import Array

_MOST_FETCHED = 1000  # As far as `recall` is calibrated.
_ROWS_PER_GROUP, _SPARE_ROWS, _GROWTH = 3, 2, 1.5
_FETCH_STEP = 16  # Queries that need about as many rows are searched together.
_ROWS_AT_ONCE, _QUERIES_AT_ONCE = 1 << 20, 4096


class Hits(NamedTuple):
    """What one query found, best first."""

    values: Array
    """Ascending."""
    rows: Array
    proved: float = 0.0

    def at(self, places: slice | list[int]) -> "Hits":
        return Hits(self.values[places], self.rows[places], self.proved)


class Finder(Protocol):
    @property
    def is_probable(self) -> bool:
        """Whether it may miss rows, as `recall` allows."""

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

    def run(self, finder: Finder, report: Callable[[int], object] | None = None) -> Iterator[Hits]:
        """The answer to each query. `report` hears how many more are done."""
        count = len(self.excluded)
        step = min(_QUERIES_AT_ONCE, 1 + _ROWS_AT_ONCE // self.stop)
        for start in range(0, count, step):
            queries = range(start, min(count, start + step))
            answers = self._answers(finder, list(queries))
            yield from (answers[query].at(slice(self.offset, None)) for query in queries)
            if report:
                report(len(queries))

    def _answers(self, finder: Finder, queries: list[int]) -> dict[int, Hits]:
        first = self.stop * (_ROWS_PER_GROUP if self.groups else 1)
        first += _SPARE_ROWS * (
            (self.own_rows is not None) + any(self.excluded[at] for at in queries)
        )
        waiting, answers = {first: queries}, {}
        while waiting:
            queries = waiting.pop(fetch := min(waiting))
            for query, hits in zip(
                queries, finder.find(queries, self.plan, fetch, False), strict=True
            ):
                kept = self._keep(query, hits.rows, self.stop)
                needed = self._needed(query, kept, fetch, finder.is_probable and hits.proved > 0)
                if needed <= fetch or len(hits.rows) < fetch:
                    answers[query] = hits.at(kept)
                elif needed <= _MOST_FETCHED:
                    more = min(_MOST_FETCHED, _FETCH_STEP * math.ceil(needed / _FETCH_STEP))
                    waiting.setdefault(more, []).append(query)
                else:
                    answers[query] = self._by_masking(finder, query)
        return answers

    def _keep(self, query: int, rows: Array, most: int) -> list[int]:
        """The places of the first rows that are neither excluded nor of an earlier one's group."""
        places: Sequence[int] = range(len(rows))
        if excluded := self.excluded[query]:
            ids = self.snapshot.ids_at(rows).tolist()
            places = [at for at in places if ids[at] not in excluded]
        listed = rows.tolist()
        if self.own_rows is not None:
            own = self.own_rows.item(query)
            places = [at for at in places if listed[at] != own]
        if self.groups is None:
            return list(places[:most])
        firsts: dict[Hashable, int] = {}
        for at in places:
            firsts.setdefault(self.groups.key(listed[at]), at)
            if len(firsts) == most:
                break
        return list(firsts.values())

    def _needed(self, query: int, kept: list[int], fetch: int, is_probable: bool) -> float:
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
            found.append(hits.at(self._keep(query, hits.rows, lacking)))
            lacking -= len(found[-1].rows)
            if not (lacking and self.groups) or len(hits.rows) < fetch:
                break
            masked = np.append(hits.rows, self.groups.around(found[-1].rows.tolist()))
        values, rows, proved = zip(*found, strict=True)
        joined = Hits(np.concatenate(values), np.concatenate(rows), max(proved))
        return joined.at(np.argsort(joined.values, kind="stable").tolist())
