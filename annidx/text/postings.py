"""Reading the postings of a segment."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, brief_kernel
from annidx.kernels.scan import ALL_ROWS
from annidx.text.bm25 import NO_DOCUMENT, count_deleted, find_best
from annidx.text.layout import Lists
from annidx.text.vocabulary import UNKNOWN, Vocabulary, number_of

_NONE_LISTED = np.empty(0, np.int64)
_END_OF_WORD = ord(" ")


class Weighting(NamedTuple):
    """What BM25 counts for a query, over all the segments."""

    documents: int
    length: int
    frequencies: Array


class Postings:
    """The arrays of `build_postings`, for documents that are the texts of these rows.

    They steer the kernels, so they must have been checked.
    """

    def __init__(self, arrays: Mapping[str, Array], rows: Array) -> None:
        self.vocabulary = Vocabulary(*map(arrays.__getitem__, Vocabulary._fields))
        self.lists = Lists(*map(arrays.__getitem__, Lists._fields))
        self.lengths, self.rows = arrays["lengths"], rows
        self._fixed = self.lists, self.lengths.view(np.uint8), 8 * self.lengths.itemsize, rows
        self.documents = int(np.count_nonzero(self.lengths))
        """How many have any word."""
        self.length = int(self.lengths.sum(dtype=np.int64))
        self._document_of: Array | None = None

    def documents_of(self, rows: Array) -> Array:
        """Ascending. An id's older rows in the write buffer have none."""
        if self._document_of is None:
            table = np.full(self.rows.max() + 1, NO_DOCUMENT, np.int32)
            table[self.rows] = np.arange(len(self.rows))
            self._document_of = table
        documents = np.sort(self._document_of[rows]).astype(np.int64)
        return documents[documents != NO_DOCUMENT]

    def best(
        self, numbers: Array, weighting: Weighting, eligible: Array, k: int, least: float
    ) -> tuple[Array, Array]:
        """Negated scores, ascending, and rows of the best k that score at least `least`.

        `eligible` is a mask of rows, or a list of some.
        """
        documents, length, frequencies = weighting
        k, listed = min(k, len(self.rows)), _NONE_LISTED
        if eligible.dtype.kind != "b":
            eligible, listed = ALL_ROWS, self.documents_of(eligible)
        per_mean, keys, best = documents / length, np.empty(k), np.empty(k, np.int64)
        scale = min(1.0, per_mean * self.length / (self.documents or 1))
        words = numbers, frequencies, frequencies.argsort(kind="stable")
        given = *self._fixed, *words, documents, per_mean, scale
        find_best(*given, eligible, listed, least, keys, best)
        if best[-1] == NO_DOCUMENT:
            keys, best = keys[: (found := best.argmax())], best[:found]
        return keys, self.rows[best]


class LiveCounts:
    """What BM25 counts in a segment, less its deleted rows."""

    def __init__(self, postings: Postings, live: Array) -> None:
        self.postings, self._live = postings, live
        self._deleted = postings.documents_of(np.flatnonzero(~live)) if len(live) else _NONE_LISTED
        lengths = postings.lengths[self._deleted]
        self.documents = postings.documents - int(np.count_nonzero(lengths))
        self.length = postings.length - int(lengths.sum(dtype=np.int64))
        self._lost = {UNKNOWN: 0}

    def look_up(self, words: Array, frequencies: Array) -> Array:
        """The numbers of some `joined` words. Adds how many documents hold each."""
        numbers, lists = np.empty_like(frequencies), self.postings.lists
        buckets = lists.first_buckets, lists.bucket_starts
        _look_up(*self.postings.vocabulary, *buckets, words, numbers, frequencies)
        if len(self._deleted):
            frequencies -= np.fromiter(map(self._lost_by, numbers.tolist()), np.int64)
        return numbers

    def _lost_by(self, word: int) -> int:
        if (lost := self._lost.get(word)) is None:
            lists, rows = self.postings.lists, self.postings.rows
            lost = self._lost[word] = count_deleted(lists, word, rows, self._live, self._deleted)
        return lost


def joined(words: list[str]) -> Array:
    return np.frombuffer(" ".join([*words, ""]).encode(), np.uint8)


@brief_kernel
def _look_up(
    spelling: Array,
    starts: Array,
    table: Array,
    first_buckets: Array,
    bucket_starts: Array,
    words: Array,
    numbers: Array,
    frequencies: Array,
) -> None:
    start = at = 0
    for stop in range(len(words)):
        if words[stop] == _END_OF_WORD:
            number = numbers[at] = number_of(words, start, stop, spelling, starts, table)
            if number != UNKNOWN:
                first, last = first_buckets[number], first_buckets[number + 1]
                frequencies[at] += bucket_starts[last] - bucket_starts[first]
            start, at = stop + 1, at + 1
