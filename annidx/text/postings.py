"""Reading the postings of a segment."""

from collections.abc import Mapping

import numpy as np

from annidx.kernels.compiler import Array
from annidx.kernels.scan import ALL_ROWS
from annidx.text.bm25 import NO_DOCUMENT, count_holders, find_best
from annidx.text.layout import Lists
from annidx.text.vocabulary import UNKNOWN, Vocabulary, look_up

_NONE_LISTED = np.empty(0, np.int64)


class Postings:
    """The arrays of `build_postings`, for documents that are the texts of these rows."""

    def __init__(self, arrays: Mapping[str, Array], rows: Array) -> None:
        self._vocabulary = Vocabulary(*map(arrays.__getitem__, Vocabulary._fields))
        self.lists = Lists(*map(arrays.__getitem__, Lists._fields))
        self.frequencies, self.rows = arrays["frequencies"].data, rows
        self.documents = int(np.count_nonzero(self.lists.lengths))
        """How many have any word."""
        self.length = int(self.lists.lengths.sum())
        self._document_of: Array | None = None

    def numbers(self, text: Array, starts: Array) -> Array:
        """Of `packed` words."""
        numbers = np.empty(len(starts) - 1, np.int64)
        look_up(*self._vocabulary, text, starts, numbers)
        return numbers

    def documents_of(self, rows: Array) -> Array:
        """Ascending. An id's older rows in the write buffer have none."""
        if self._document_of is None:
            table = np.full(self.rows.max() + 1, NO_DOCUMENT, np.int32)
            table[self.rows] = np.arange(len(self.rows))
            self._document_of = table
        documents = np.sort(self._document_of[rows]).astype(np.int64)
        return documents[documents != NO_DOCUMENT]

    def best(
        self,
        words: Array,
        weights: Array,
        mean_length: float,
        eligible: Array,
        k: int,
        least: float,
    ) -> tuple[Array, Array]:
        """Negated scores and rows, in no order, of the best k that score at least `least`.

        `eligible` is a mask of rows, or a list of some.
        """
        known, k = words != UNKNOWN, min(k, len(self.rows))
        keys, best = np.full(k, -least), np.full(k, NO_DOCUMENT)
        listed = _NONE_LISTED
        if eligible.dtype != np.bool_:
            eligible, listed = ALL_ROWS, self.documents_of(eligible)
        if self.documents:
            scale = min(1.0, self.length / self.documents / mean_length)
            query = words[known], weights[known], 1 / mean_length, scale
            find_best(self.lists, *query, self.rows, eligible, listed, keys, best)
        found = best != NO_DOCUMENT
        return keys[found], self.rows[best[found]]


class LiveCounts:
    """What BM25 counts in a segment, less its deleted rows."""

    def __init__(self, postings: Postings, live: Array) -> None:
        self.postings = postings
        self._deleted = postings.documents_of(np.flatnonzero(~live)) if len(live) else _NONE_LISTED
        lengths = postings.lists.lengths[self._deleted]
        self.documents = postings.documents - int(np.count_nonzero(lengths))
        self.length = postings.length - int(lengths.sum())
        self._lost: dict[int, int] = {}

    def frequency(self, word: int) -> int:
        """How many documents hold it."""
        if word == UNKNOWN:
            return 0
        if len(self._deleted) and word not in self._lost:
            self._lost[word] = count_holders(self.postings.lists, word, self._deleted)
        return self.postings.frequencies[word] - self._lost.get(word, 0)
