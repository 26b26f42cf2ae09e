"""The text search as a `Finder`."""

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

_QUERIES_PER_SLICE = 16
_live_counts: WeakKeyDictionary[Part, LiveCounts] = WeakKeyDictionary()


def _counts_of(part: Part) -> LiveCounts:
    if (counts := _live_counts.get(part)) is None:
        counts = _live_counts[part] = LiveCounts(part.segment.postings, part.live)
    return counts


class TextFinder:
    """Its values are negated scores, and equal ones are in order of id."""

    is_probable = False

    def __init__(
        self,
        snapshot: Snapshot,
        queries: list[list[str]],
        threads: int | None,
        statistics: TextStatistics | None = None,
    ) -> None:
        """Each query is its distinct words. `statistics` stand in for the snapshot's own."""
        self._snapshot, self._queries, self._threads = snapshot, queries, threads
        self._statistics, self._counts = statistics, list(map(_counts_of, snapshot.parts))

    def statistics(self, words: list[str]) -> TextStatistics:
        documents, length, frequencies = self._look_up(words)[1]
        by_word = dict(zip(words, frequencies.tolist(), strict=True))
        return TextStatistics(documents, length, by_word)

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

    def _look_up(self, words: list[str]) -> tuple[list[Array], Weighting]:
        """What each segment calls the words, and what they count together."""
        text, frequencies = joined(words), np.zeros(len(words), np.int64)
        numbers, documents, length = [], 0, 0
        for counts in self._counts:
            numbers.append(counts.look_up(text, frequencies))
            documents, length = documents + counts.documents, length + counts.length
        return numbers, Weighting(documents, length, frequencies)

    def _best(self, words: list[str], plan: SearchPlan, k: int) -> Hits:
        (numbers, weighting), hits = self._look_up(words), None
        if given := self._statistics:
            frequencies = np.array([given.frequencies.get(word, 0) for word in words], np.int64)
            weighting = Weighting(int(given.documents), int(given.length), frequencies)
        for part, base, eligible in plan.by_part(self._snapshot) if weighting.documents else ():
            least = -hits.values[-1] if hits and len(hits.rows) == k else 0.0
            postings = self._counts[part].postings
            values, rows = postings.best(numbers[part], weighting, eligible, k, least)
            if hits is None:
                hits = Hits(values, rows + base if base else rows)
            elif len(rows):
                values = np.concatenate((hits.values, values))
                rows = np.concatenate((hits.rows, rows + base))
                best = np.lexsort((self._snapshot.ids_at(rows), values))[:k]
                hits = Hits(values[best], rows[best])
        return hits or Hits(np.empty(0), np.empty(0, np.int64))
