"""The text search as a `Finder`, and its fusion with the vector search."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from operator import add
from weakref import WeakKeyDictionary

import numpy as np

from annidx.engine.snapshot import Part, Snapshot
from annidx.fusion import fuse
from annidx.kernels.threads import in_slices, usable_cpus
from annidx.search.plan import SearchPlan
from annidx.search.results import Ranking, TextStatistics
from annidx.search.selection import Finder, Hits, Selection
from annidx.storage.arrays import Array
from annidx.text.postings import LiveCounts
from annidx.text.vocabulary import packed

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
        return self._own_statistics(words, self._numbers(words))

    def find(self, queries: list[int], plan: SearchPlan, k: int, surely: bool) -> list[Hits]:
        if len(queries) == 1:
            return [self._best(self._queries[queries[0]], plan, k)]
        found: dict[int, Hits] = {}

        def search(some: slice) -> None:
            found.update((at, self._best(self._queries[at], plan, k)) for at in queries[some])

        in_slices(search, len(queries), _QUERIES_PER_SLICE, self._threads or usable_cpus())
        return [found[query] for query in queries]

    def _numbers(self, words: list[str]) -> list[Array]:
        """What each segment calls the words."""
        text, starts = packed([word.encode() for word in words])
        return [counts.postings.numbers(text, starts) for counts in self._counts]

    def _own_statistics(self, words: list[str], numbers: list[Array]) -> TextStatistics:
        documents, length, frequencies = 0, 0, [0] * len(words)
        for counts, own in zip(self._counts, numbers, strict=True):
            documents, length = documents + counts.documents, length + counts.length
            frequencies = list(map(add, frequencies, map(counts.frequency, own.tolist())))
        return TextStatistics(documents, length, dict(zip(words, frequencies, strict=True)))

    def _best(self, words: list[str], plan: SearchPlan, k: int) -> Hits:
        numbers, hits = self._numbers(words), Hits(np.empty(0), np.empty(0, np.int64))
        statistics = self._statistics or self._own_statistics(words, numbers)
        total, frequencies = statistics.documents, [statistics.frequencies.get(w, 0) for w in words]
        order = sorted((at for at, df in enumerate(frequencies) if df), key=frequencies.__getitem__)
        if not order:
            return hits
        weights = np.array([_weight(total, frequencies[at]) for at in order])
        for part, base, eligible in plan.by_part(self._snapshot):
            least = -hits.values[-1] if len(hits.rows) == k else 0.0
            values, rows = self._counts[part].postings.best(
                numbers[part][order], weights, statistics.length / total, eligible, k, least
            )
            if len(rows):
                values = np.concatenate((hits.values, values))
                rows = np.concatenate((hits.rows, rows + base))
                best = np.lexsort((self._snapshot.ids_at(rows), values))[:k]
                hits = Hits(values[best], rows[best])
        return hits


def _weight(documents: int, frequency: int) -> float:
    return math.log(1 + (documents - frequency + 0.5) / (frequency + 0.5))


def select_text(selection: Selection, finder: TextFinder) -> list[Ranking]:
    return [_ranking(selection.snapshot, -hits.values, hits.rows) for hits in selection.run(finder)]


def select_hybrid(
    selection: Selection, by_vector: Finder, by_text: Finder, weight: float, depth: int
) -> list[Ranking]:
    """With groups, each search ranks `depth` groups, and it is groups that are fused."""
    deep, groups, rankings = replace(selection, offset=0, stop=depth), selection.groups, []

    def keys(rows: Iterable[int]) -> list[Hashable]:
        return list(map(groups.key, rows) if groups else rows)

    for near, matching in zip(deep.run(by_vector), deep.run(by_text), strict=True):
        first, second = near.rows.tolist(), matching.rows.tolist()
        fused = fuse(keys(first), keys(second), weight)[selection.offset : selection.stop]
        both = first + second
        rows = np.array([both[place] for _, place in fused], np.int64)
        rankings.append(_ranking(selection.snapshot, np.array([one[0] for one in fused]), rows))
    return rankings


def _ranking(snapshot: Snapshot, scores: Array, rows: Array) -> Ranking:
    return Ranking(scores, snapshot.ids_at(rows), partial(snapshot.payloads_at, rows))
