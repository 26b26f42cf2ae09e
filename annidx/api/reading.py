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
        self,
        q: Query,
        k: int,
        eps: float,
        recall: float | None,
        using: str | None,
        threads: int | None,
    ) -> Result:
        return nearest(self._store.read(), q, k, eps, recall, using, threads)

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
        """Count the items that `search_radius` would find.

        Args:
            q: One query, or a batch.
            radius: The greatest distance, which is included.
            using: The vector field to search.
            where: A filter on payloads.
            among: The eligible ids.
            threads: How many threads search a batch.

        Returns:
            An int, or an array for a batch.

        Examples:
            >>> index.count_radius([3, 4], 5)
            3
        """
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
        """Find every two items within a distance of each other. Each pair is given once.

        Args:
            radius: The greatest distance, which is included.
            using: The vector field to compare. It cannot be a multi-vector field.
            where: A filter that both items must match.
            threads: The most threads to use.
            progress: Whether to show a progress bar on standard error.

        Returns:
            The two ids and the distance of each pair.

        Examples:
            >>> first, second, distances = index.pairs(5)
            >>> list(zip(first, second))
            [('cocoa', 'coffee'), ('coffee', 'tea')]
        """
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
        """Count what BM25 needs for the terms of a query.

        Args:
            text: One query, or a list of them.
            where: Count only the items that match this filter.

        Returns:
            The counts, which a text search takes as `statistics`.

        Examples:
            >>> counts = index.text_statistics("hot tea", where={"price": 4})
            >>> counts.documents, counts.frequencies
            (2, {'hot': 2, 'tea': 0})
        """
        snapshot = self._store.read()
        terms = {one: None for query in check_texts(text, snapshot.settings) for one in query.terms}
        return text_statistics(snapshot, list(terms), check_plan(snapshot, where, None))

    def analyze(self, text: str) -> list[str]:
        """Show the terms that this index makes of a text.

        Args:
            text: Any text.

        Returns:
            The terms, in order.

        Examples:
            >>> index.analyze("Café maxRetry")
            ['café', 'cafe', 'maxretry', 'max', 'retry']
        """
        stem = stemmer(self._store.read().settings.language)
        return [term[0] for term in terms_of(check_passage(text), stem)]

    def highlight(self, text: str, query: str) -> list[tuple[int, int]]:
        """Find the parts of a text that give a term of a query.

        Args:
            text: The text to mark, such as a field of a result's payload.
            query: The query.

        Returns:
            The `(start, end)` spans of your string as it is, in order. Overlapping ones are joined.

        Examples:
            >>> index.highlight("Hot black coffee", "coffee, hot")
            [(0, 3), (10, 16)]
        """
        stem = stemmer(self._store.read().settings.language)
        terms = check_query(query, stem, "any", "the query", argument="query").terms
        return highlights(check_passage(text), terms, stem)

    # Reading items

    def get(self, ids: Ids, *, missing: Literal["raise", "skip"] = "raise") -> Items:
        """Read items by their ids.

        Args:
            ids: The ids to look up.
            missing: For an absent id, "raise" raises `IdNotFoundError`, and "skip" leaves it out.

        Returns:
            The items, in the order asked.

        Examples:
            >>> items = index.get(["coffee"])
            >>> items.vectors.tolist(), items.payloads[0]["price"]
            ([[3.0, 4.0]], 4)
        """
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
        """List items in order, a page at a time.

        Args:
            where: List only the items that match this filter.
            limit: The most items to return.
            after: The last id of the page before.
            order_by: A payload field, such as "date", or "-date" to start from the highest. Ties
                go by id. By default, the order is that of the ids alone.

        Returns:
            The page. It is empty, and so falsy, when no items are left.

        Examples:
            >>> index.page(limit=2).ids.tolist()
            ['cocoa', 'coffee']
            >>> index.page(order_by="price", after="tea").ids.tolist()
            ['cocoa', 'coffee']
        """
        snapshot = self._store.read()
        return items_at(snapshot, rows_of_page(snapshot, where, limit, after, order_by))

    def facets(self, field: str, where: Where | None = None, *, limit: int = 20) -> Facets:
        """Count the items that have each value of a payload field.

        Args:
            field: A key or a dotted path.
            where: Count only the items that match this filter.
            limit: The most values to return.

        Returns:
            `(value, count)` pairs, with the most frequent first.

        Examples:
            >>> index.facets("price")
            [(4, 2), (3, 1)]
        """
        return facets_of(self._store.read(), field, where, limit)

    def items(self, where: Where | None = None) -> Iterator[Items]:
        """Read all the items, as they are at the time of this call.

        Args:
            where: Read only the items that match this filter.

        Returns:
            An iterator of batches, in no promised order.

        Examples:
            >>> sorted(id_ for batch in index.items({"price": 4}) for id_ in batch.ids)
            ['cocoa', 'coffee']
        """
        snapshot = self._store.read()
        return batches(snapshot, check_where(snapshot, where))

    def count(self, where: Where | None = None) -> int:
        """Count items.

        Args:
            where: Count only the items that match this filter.

        Returns:
            Their number.

        Examples:
            >>> index.count({"price": {"$lt": 4}})
            1
        """
        snapshot = self._store.read()
        if (matches := check_where(snapshot, where)) is None:
            return snapshot.count
        return sum(int(np.count_nonzero(part.mask(matches))) for part in snapshot.parts)

    def unknown_fields(self, where: Where | None) -> list[str]:
        """Check a filter for misspelt fields.

        Args:
            where: The filter.

        Returns:
            The fields that it names and no payload has.

        Examples:
            >>> index.unknown_fields({"price": 4, "prise": 4})
            ['prise']
        """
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
