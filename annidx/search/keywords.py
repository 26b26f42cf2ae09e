"""The text search as a `Finder`, and what BM25 counts in a snapshot."""

from weakref import WeakKeyDictionary

import numpy as np

from annidx.engine.snapshot import Part, Snapshot
from annidx.kernels.resources import usable_cpus
from annidx.kernels.threads import in_slices
from annidx.search.plan import SearchPlan
from annidx.search.results import TextStatistics
from annidx.search.selection import Hits
from annidx.storage.arrays import Array
from annidx.text.postings import LiveCounts, Weighting, joined
from annidx.text.query import TextQuery

_QUERIES_PER_SLICE = 16
_live_counts: WeakKeyDictionary[Part, LiveCounts] = WeakKeyDictionary()


def _counts_of(part: Part) -> LiveCounts:
    if (counts := _live_counts.get(part)) is None:
        counts = _live_counts[part] = LiveCounts(part.segment.postings, part.live)
    return counts


def _look_up(segments: list[LiveCounts], terms: list[str]) -> tuple[list[Array], Weighting]:
    """Where each segment has the terms, and what they count together."""
    text, frequencies = joined(terms), np.zeros(len(terms), np.int64)
    addresses, documents, length = [], 0, 0.0
    for counts in segments:
        addresses.append(counts.look_up(text, frequencies))
        documents, length = documents + counts.documents, length + counts.length
    return addresses, Weighting(documents, length, frequencies)


def text_statistics(snapshot: Snapshot, terms: list[str], plan: SearchPlan) -> TextStatistics:
    """The counts of the plan's rows."""
    segments = list(map(_counts_of, snapshot.parts))
    addresses, (documents, length, frequencies) = _look_up(segments, terms)
    if plan.size < snapshot.count:
        documents, length, frequencies = 0, 0.0, np.zeros_like(frequencies)
        for part, _, eligible in plan.by_part(snapshot):
            postings = segments[part].postings
            chosen = postings.eligible_documents(eligible)
            own_documents, own_length = postings.totals(chosen)
            documents, length = documents + own_documents, length + own_length
            frequencies += postings.holders(addresses[part], chosen)
    by_term = dict(zip(terms, frequencies.tolist(), strict=True))
    return TextStatistics(documents, int(length) if length.is_integer() else length, by_term)


class TextFinder:
    """Its values are negated scores, and equal ones are in order of id."""

    is_probable = False

    def __init__(
        self,
        snapshot: Snapshot,
        queries: list[TextQuery],
        threads: int | None,
        statistics: TextStatistics | None = None,
    ) -> None:
        """`statistics` stand in for the snapshot's own."""
        self._snapshot, self._queries, self._threads = snapshot, queries, threads
        self._statistics, self._counts = statistics, list(map(_counts_of, snapshot.parts))

    def outweighs_a_mask(self, plan: SearchPlan) -> bool:
        return False

    def find(self, queries: list[int], plan: SearchPlan, k: int, surely: bool) -> list[Hits]:
        if len(queries) == 1:
            return [self._best(self._queries[queries[0]], plan, k)]
        found: dict[int, Hits] = {}

        def search(some: slice) -> None:
            found.update((at, self._best(self._queries[at], plan, k)) for at in queries[some])

        in_slices(search, len(queries), _QUERIES_PER_SLICE, self._threads or usable_cpus())
        return [found[query] for query in queries]

    def _best(self, query: TextQuery, plan: SearchPlan, k: int) -> Hits:
        (addresses, weighting), hits = _look_up(self._counts, query.terms), None
        condition = query.condition
        if given := self._statistics:
            frequencies = np.array([given.frequencies.get(one, 0) for one in query.terms], np.int64)
            weighting = Weighting(int(given.documents), float(given.length), frequencies)
        for part, base, eligible in plan.by_part(self._snapshot) if weighting.documents else ():
            least = -hits.values[-1] if hits and len(hits.rows) == k else 0.0
            postings = self._counts[part].postings
            values, rows = postings.best(addresses[part], weighting, condition, eligible, k, least)
            if hits is None:
                hits = Hits(values, rows + base if base else rows)
            elif len(rows):
                values = np.concatenate((hits.values, values))
                rows = np.concatenate((hits.rows, rows + base))
                best = np.lexsort((self._snapshot.ids_at(rows), values))[:k]
                hits = Hits(values[best], rows[best])
        return hits or Hits(np.empty(0), np.empty(0, np.int64))
