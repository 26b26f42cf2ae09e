"""Searching the postings of a segment."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, brief_kernel
from annidx.kernels.scan import ALL_ROWS
from annidx.text.bm25 import find_best
from annidx.text.cursors import NO_DOCUMENT
from annidx.text.layout import UNKNOWN, at, term_at
from annidx.text.matching import count_holders, find_matching
from annidx.text.packing import totals
from annidx.text.query import Condition
from annidx.text.records import check_records
from annidx.text.vocabulary import first_slot, spells

_NOTHING = np.empty(0, np.int64)


class Weighting(NamedTuple):
    """What BM25 counts for a query, over all the segments."""

    documents: int
    length: float
    frequencies: Array


class Postings:
    """The arrays of `build_postings`, for documents that are the texts of these rows.

    They steer the kernels, so they must have been checked. Only the lists may instead be checked
    as they are sliced, and then have the plain array as `unchecked`.
    """

    def __init__(self, arrays: Mapping[str, Array], rows: Array) -> None:
        lists, self._table, self.rows = arrays["lists"], arrays["table"], rows
        self.lists: Array = getattr(lists, "unchecked", lists)
        self._on_demand = None if self.lists is lists else lists
        self._lengths, self._weights = arrays["lengths"], arrays["weights"]
        self._seed, self._most_positions = arrays["facts"].tolist()
        packed_lengths = self._lengths.reshape(-1).view(np.uint8), 8 * self._lengths.itemsize
        self._fixed = self.lists, *packed_lengths, self._weights, rows
        self.documents, self.length = totals(self._lengths, self._weights)
        """How many have any term, and their weighted length together."""
        self._document_of: Array | None = None

    def documents_of(self, rows: Array) -> Array:
        """Ascending. An id's older rows in the write buffer have none."""
        if self._document_of is None:
            table = np.full(self.rows.max() + 1, NO_DOCUMENT, np.int32)
            table[self.rows] = np.arange(len(self.rows))
            self._document_of = table
        documents = np.sort(self._document_of[rows]).astype(np.int64)
        return documents[documents != NO_DOCUMENT]

    def eligible_documents(self, eligible: Array) -> Array:
        """Ascending, for a mask of rows or a list of some."""
        if eligible.dtype.kind != "b":
            return self.documents_of(eligible)
        return np.flatnonzero(eligible[self.rows]) if len(eligible) else np.arange(len(self.rows))

    def totals(self, documents: Array) -> tuple[int, float]:
        """How many of these documents have any term, and their weighted length together."""
        return totals(self._lengths[documents], self._weights)

    def look_up(self, terms: Array, frequencies: Array) -> Array:
        """The addresses of some `joined` terms. Adds how many documents hold each."""
        addresses = np.empty_like(frequencies)
        if self._on_demand is not None:
            check_records(
                self._on_demand, self._table, self._seed, len(self.rows), len(self._weights), terms
            )
        _look_up(self.lists, self._table, self._seed, len(self.rows), terms, addresses, frequencies)
        return addresses

    def holders(self, addresses: Array, documents: Array) -> Array:
        """For each term, how many of these ascending documents hold it."""
        counts = np.empty_like(addresses)
        count_holders(self.lists, len(self.rows), addresses, documents, counts)
        return counts

    def best(
        self,
        addresses: Array,
        weighting: Weighting,
        condition: Condition,
        eligible: Array,
        k: int,
        least: float,
    ) -> tuple[Array, Array]:
        """Negated scores, ascending, and rows of the best k that score at least `least`.

        `eligible` is a mask of rows, or a list of some.
        """
        documents, length, frequencies = weighting
        k, listed = min(k, len(self.rows)), _NOTHING
        if eligible.dtype.kind != "b":
            eligible, listed = ALL_ROWS, self.documents_of(eligible)
            if not len(listed):
                return np.empty(0), _NOTHING
        per_mean, keys, best = documents / length, np.empty(k), np.empty(k, np.int64)
        scale = min(1.0, per_mean * self.length / self.documents) if self.documents else 1.0
        terms = addresses, frequencies, frequencies.argsort(kind="stable")
        given = *self._fixed, *terms, documents, per_mean, scale, eligible, least, keys, best
        if len(listed) or len(condition.covers):
            marks = np.zeros((condition.lane_count, self._most_positions + 1), np.int64)
            find_matching(*given, listed, condition.covers, condition.steps, condition.lanes, marks)
        else:
            find_best(*given)
        if best[-1] == NO_DOCUMENT:
            keys, best = keys[: (found := best.argmax())], best[:found]
        return keys, self.rows[best]


class LiveCounts:
    """What BM25 counts in a segment, less its deleted rows."""

    def __init__(self, postings: Postings, live: Array) -> None:
        self.postings = postings
        self._deleted = postings.documents_of(np.flatnonzero(~live)) if len(live) else _NOTHING
        documents, length = postings.totals(self._deleted)
        self.documents, self.length = postings.documents - documents, postings.length - length
        self._lost = {UNKNOWN: 0}

    def look_up(self, terms: Array, frequencies: Array) -> Array:
        """`Postings.look_up`, counting only live documents."""
        addresses = self.postings.look_up(terms, frequencies)
        if len(self._deleted):
            listed = addresses.tolist()
            if new := [address for address in listed if address not in self._lost]:
                lost = self.postings.holders(np.array(new, np.int64), self._deleted)
                self._lost.update(zip(new, lost.tolist(), strict=True))
            frequencies -= np.fromiter(map(self._lost.__getitem__, listed), np.int64)
        return addresses


def joined(terms: list[str]) -> Array:
    return np.frombuffer("\0".join([*terms, ""]).encode(), np.uint8)


@brief_kernel
def _look_up(
    lists: Array,
    table: Array,
    seed: int,
    documents: int,
    terms: Array,
    addresses: Array,
    frequencies: Array,
) -> None:
    start = number = 0
    for stop in range(len(terms)):
        if terms[stop] == 0:
            slot = first_slot(terms, start, stop, seed, len(table))
            while table[slot] != UNKNOWN and not spells(lists, at(table, slot), terms, start, stop):
                slot = slot + 1 if slot + 1 < len(table) else 0
            address = at(table, slot) + stop - start + 1 if table[slot] != UNKNOWN else UNKNOWN
            addresses[number] = address
            frequencies[number] += term_at(lists, address, documents).frequency
            start, number = stop + 1, number + 1
