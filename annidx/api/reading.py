"""The reads of an `Index`. Each checks its arguments against one snapshot."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal
from uuid import UUID

import numpy as np

from annidx.api.answering import answer, count_within, nearest, pairs
from annidx.api.checks.selection import (
    check_plan,
    check_where,
    rows_of,
)
from annidx.api.checks.texts import check_passage, check_query, check_texts
from annidx.api.items import batches, items_at
from annidx.api.listing import facets_of, rows_of_page
from annidx.api.searching import Ids, Query, Searching, Where
from annidx.engine.store import Store
from annidx.errors import InputError
from annidx.payloads.facets import Facets
from annidx.payloads.filter_parser import parse_filter
from annidx.search.keywords import text_statistics
from annidx.search.options import required
from annidx.search.request import Request
from annidx.search.results import Items, Pairs, Result, TextStatistics
from annidx.text.analyzer import stemmer, terms_of
from annidx.text.query import highlights


class Reading(Searching):
    _store: Store

    # Searching

    def _answer(self, request: Request) -> Any:
        return answer(self._store.read(), request)

    def _nearest(
        self, q: Query, k: int, eps: float, recall: float | None, using: str | None
    ) -> Result:
        return nearest(self._store.read(), q, k, eps, recall, using)

    def count_radius(
        self,
        q: Query,
        radius: float,
        *,
        using: str | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """How many items `search_radius` would find: an int, or an array for a 2-D `q`."""
        request = Request(
            q=q,
            using=using,
            radius=required("radius", radius),
            where=where,
            among=among,
            threads=threads,
        )
        return count_within(self._store.read(), request)

    def pairs(
        self,
        radius: float,
        *,
        using: str | None = None,
        where: Where | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> Pairs:
        """Every two items that match and are at a distance of at most `radius`, once."""
        request = Request(
            ids=(),
            using=using,
            radius=required("radius", radius),
            where=where,
            threads=threads,
            progress=progress,
        )
        return pairs(self._store.read(), request)

    def text_statistics(
        self, text: str | Iterable[str], *, where: Where | None = None
    ) -> TextStatistics:
        """What BM25 counts for the terms of one or more queries, in the items that match."""
        snapshot = self._store.read()
        terms = {one: None for query in check_texts(text, snapshot.settings) for one in query.terms}
        return text_statistics(snapshot, list(terms), check_plan(snapshot, where, None))

    def analyze(self, text: str) -> list[str]:
        """The terms that this index makes of a text, in order."""
        stem = stemmer(self._store.read().settings.language)
        return [term[0] for term in terms_of(check_passage(text), stem)]

    def highlight(self, text: str, query: str) -> list[tuple[int, int]]:
        """The `(start, end)` spans of `text` that give a term of the query, in order."""
        stem = stemmer(self._store.read().settings.language)
        terms = check_query(query, stem, "any", "the query", argument="query").terms
        return highlights(check_passage(text), terms, stem)

    # Reading items

    def get(self, ids: Ids, *, missing: Literal["raise", "skip"] = "raise") -> Items:
        """The items with these ids, in that order. `missing="skip"` leaves out absent ones."""
        snapshot = self._store.read()
        return items_at(snapshot, rows_of(snapshot, ids, missing))

    def page(
        self,
        where: Where | None = None,
        *,
        limit: int = 100,
        after: int | str | UUID | None = None,
        order_by: str | None = None,
    ) -> Items:
        """The first `limit` matches in order of id, from the one that follows the id `after`.

        `order_by="date"` orders them by that field first, and `"-date"` from the highest down.
        """
        snapshot = self._store.read()
        return items_at(snapshot, rows_of_page(snapshot, where, limit, after, order_by))

    def facets(self, field: str, where: Where | None = None, *, limit: int = 20) -> Facets:
        """A field's most frequent values among the matches, as `(value, count)` pairs."""
        return facets_of(self._store.read(), field, where, limit)

    def items(self, where: Where | None = None) -> Iterator[Items]:
        """All the items that match, in batches, as they are at the time of this call."""
        snapshot = self._store.read()
        return batches(snapshot, check_where(snapshot, where))

    def count(self, where: Where | None = None) -> int:
        """How many items match."""
        snapshot = self._store.read()
        if (matches := check_where(snapshot, where)) is None:
            return snapshot.count
        return sum(int(np.count_nonzero(part.mask(matches))) for part in snapshot.parts)

    def unknown_fields(self, where: Where | None) -> list[str]:
        """The fields that a filter names and no payload has, as when one is misspelt."""
        return self._store.read().unknown_fields(parse_filter(where).fields)

    def __len__(self) -> int:
        return self._store.read().count

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id_: object) -> bool:
        snapshot = self._store.read()
        try:
            return len(rows_of(snapshot, [id_], "skip")) == 1
        except InputError:
            return False
