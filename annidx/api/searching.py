"""The public search methods. Each builds a `Request`, which an index or a set of shards answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias
from uuid import UUID

from numpy.typing import ArrayLike, NDArray

from annidx.search.options import required
from annidx.search.request import DEFAULT_FUSION, Request, fused_queries
from annidx.search.results import Result, TextStatistics

Query: TypeAlias = ArrayLike | Mapping[int, float] | Iterable[Any]
Ids: TypeAlias = Iterable[int] | Iterable[str] | Iterable[UUID] | NDArray[Any]
Where: TypeAlias = Mapping[str, Any]
Excluded: TypeAlias = Ids | Iterable[Ids]
Match: TypeAlias = Literal["any", "all", "phrase"]
Fusion: TypeAlias = Literal["rank", "score"]


class Searching(ABC):
    @abstractmethod
    def _answer(self, request: Request) -> Any: ...

    def _nearest(
        self,
        q: Query,
        k: int,
        eps: float,
        recall: float | None,
        using: str | None,
        threads: int | None,
    ) -> Result:
        """The answer to a search with no other option, and with valid values of these."""
        return self._answer(Request(q=q, k=k, eps=eps, recall=recall, using=using, threads=threads))

    def search(
        self,
        q: Query,
        k: int = 10,
        eps: float = 0.0,
        *,
        using: str | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        recall: float | None = None,
        threads: int | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        max_distance: float | None = None,
        diversity: float | None = None,
        depth: int | None = None,
    ) -> Result:
        """Find the k nearest items to a query. The answer is exact unless you ask otherwise.

        Args:
            q: One query, or a batch with a row for each query.
            k: How many items to return. There are fewer if fewer are eligible, and no padding.
            eps: Allows distances of up to 1 + eps times the true ones, for speed.
            using: The vector field to search. By default, the first.
            where: Only items whose payloads match this filter are eligible.
            among: Only items with these ids are eligible. Absent ids are ignored.
            recall: In place of `eps`, the share of the true neighbours to find on average. It is
                above 0 and at most 1.
            threads: How many threads search a batch. By default, one for each CPU.
            exclude: These ids are not eligible. Absent ids are ignored. In a batch, a list of lists
                or a 2-D array gives each query its own.
            group_by: A payload key or dotted path. Of the items that share a value there, only the
                nearest counts. An item with None, a list, a dict or nothing there stands alone.
            offset: How many of the nearest items to leave out, as on earlier pages.
            max_distance: Nothing farther is returned. A batch then always gives a list.
            diversity: From 0 to 1, how much to prefer items that are far from those before them.
            depth: How many of the nearest items `diversity` chooses from. By default, 4 times k.

        Returns:
            A `Result`. If the queries of a batch find different numbers of items, a list of them.

        Examples:
            >>> distances, ids = index.search([0, 0], k=2)
            >>> distances.tolist(), ids.tolist()
            ([0.0, 5.0], ['tea', 'coffee'])
            >>> index.search([[0, 0], [9, 9]], k=1, where={"price": 4}).ids.tolist()
            [['coffee'], ['cocoa']]
        """
        # Making a request takes as long as a search in few dimensions, so the usual call skips it.
        if (
            where is None
            and among is None
            and exclude is None
            and group_by is None
            and max_distance is diversity is depth is None
            and (threads is None or (type(threads) is int and threads > 0))
            and type(k) is type(offset) is int
            and k > 0 == offset
            and type(eps) is float
            and (
                0.0 <= eps < math.inf
                if recall is None
                else type(recall) is float and eps == 0.0 < recall < 1.0
            )
        ):
            return self._nearest(q, k, eps, recall, using, threads)
        return self._answer(
            Request(
                q=q,
                using=using,
                k=required("k", k),
                eps=eps,
                recall=recall,
                where=where,
                among=among,
                exclude=exclude,
                group_by=group_by,
                offset=offset,
                max_distance=max_distance,
                diversity=diversity,
                depth=depth,
                threads=threads,
            )
        )

    def search_radius(
        self,
        q: Query,
        radius: float,
        *,
        k: int | None = None,
        using: str | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """Find exactly the items within a distance of a query.

        Args:
            q: One query, or a batch.
            radius: The greatest distance, which is included. Only `ip` takes a negative one.
            k: If given, only the nearest k of those items are returned.
            using: The vector field to search.
            where: A filter on payloads.
            among: The eligible ids.
            threads: How many threads search a batch.

        Returns:
            A `Result`, or a list of them for a batch.

        Examples:
            >>> index.search_radius([0, 0], 5).ids.tolist()
            ['tea', 'coffee']
        """
        radius = required("radius", radius)
        return self._answer(
            Request(q=q, using=using, radius=radius, k=k, where=where, among=among, threads=threads)
        )

    def neighbors(
        self,
        ids: Ids | int | str | UUID,
        k: int = 10,
        eps: float = 0.0,
        *,
        using: str | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        recall: float | None = None,
        threads: int | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        max_distance: float | None = None,
        diversity: float | None = None,
        depth: int | None = None,
        progress: bool = False,
    ) -> Result:
        """Search from stored items. Each is left out of its own answer, by its id.

        Args:
            ids: One id as one query, or several as a batch. `IdNotFoundError` is raised for one
                that is absent, or has no vector in the field.
            k: How many items to return for each.
            eps: As in `search`.
            using: As in `search`.
            where: As in `search`.
            among: As in `search`.
            recall: As in `search`.
            threads: As in `search`.
            exclude: As in `search`.
            group_by: As in `search`.
            offset: As in `search`.
            max_distance: As in `search`.
            diversity: As in `search`.
            depth: As in `search`.
            progress: Whether to show a progress bar on standard error.

        Returns:
            What `search` returns.

        Examples:
            >>> index.neighbors("tea", k=1).ids.tolist()
            ['coffee']
        """
        return self._answer(
            Request(
                ids=ids,
                using=using,
                k=required("k", k),
                eps=eps,
                recall=recall,
                where=where,
                among=among,
                exclude=exclude,
                group_by=group_by,
                offset=offset,
                threads=threads,
                max_distance=max_distance,
                diversity=diversity,
                depth=depth,
                progress=progress,
            )
        )

    def search_text(
        self,
        text: str | Iterable[str],
        k: int = 10,
        *,
        match: Match = "any",
        where: Where | None = None,
        among: Ids | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        threads: int | None = None,
        statistics: TextStatistics | None = None,
    ) -> Any:
        """Find exactly the best k items by BM25, of those that match a text.

        Args:
            text: One query, or a list of them. It is only text, so no character is an operator.
            k: How many items to return.
            match: Whether an item must hold "any" word of the text, "all" of them, or the "phrase".
            where: As in `search`.
            among: As in `search`.
            exclude: As in `search`.
            group_by: As in `search`.
            offset: As in `search`.
            threads: As in `search`.
            statistics: Counts from `text_statistics`, to score by in place of the whole index's.

        Returns:
            A `Ranking`, or a list of them for a list of texts.

        Examples:
            >>> scores, ids = index.search_text("hot coffee")
            >>> ids.tolist()
            ['coffee', 'cocoa']
        """
        text = required("text", text)
        return self._answer(
            Request(
                text=text,
                k=required("k", k),
                match=match,
                where=where,
                among=among,
                exclude=exclude,
                group_by=group_by,
                offset=offset,
                threads=threads,
                statistics=statistics,
            )
        )

    def search_hybrid(
        self,
        q: Query,
        text: str | Iterable[str],
        k: int = 10,
        eps: float = 0.0,
        *,
        using: str | None = None,
        match: Match = "any",
        fusion: Fusion = DEFAULT_FUSION,
        weight: float = 0.5,
        depth: int | None = None,
        recall: float | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        max_distance: float | None = None,
        diversity: float | None = None,
        threads: int | None = None,
        statistics: TextStatistics | None = None,
    ) -> Any:
        """Search by vector and by text, on one snapshot, and fuse the two into one ranking.

        Args:
            q: One query's vector, or a batch.
            text: That query's text, or a list with a text for each query.
            k: How many items to return.
            eps: As in `search`, for the search by vector.
            using: The vector field to search.
            match: As in `search_text`.
            fusion: "score" takes the weighted mean of each candidate's distance and BM25 score,
                both scaled from 0 to 1. "rank" adds the reciprocals of its two ranks.
            weight: The share of the search by vector, from 0 to 1.
            depth: How many candidates each search offers. By default 100, and more for later ranks.
            recall: As in `search`, for the search by vector.
            where: As in `search`.
            among: As in `search`.
            exclude: As in `search`.
            group_by: As in `search`.
            offset: As in `search`.
            max_distance: Items are ranked as if only those within this distance were eligible.
            diversity: As in `search`.
            threads: As in `search`.
            statistics: As in `search_text`.

        Returns:
            A `Ranking`, or a list of them for a batch.

        Examples:
            >>> best = index.search_hybrid([0, 0], "coffee", k=1)
            >>> best.ids.tolist(), best.distances.tolist()
            (['coffee'], [5.0])
        """
        q, text = required("q", q), required("text", text)
        return self._answer(
            Request(
                q=q,
                using=using,
                text=text,
                k=required("k", k),
                eps=eps,
                recall=recall,
                match=match,
                fusion=fusion,
                statistics=statistics,
                weight=weight,
                max_distance=max_distance,
                diversity=diversity,
                depth=depth,
                where=where,
                among=among,
                exclude=exclude,
                group_by=group_by,
                offset=offset,
                threads=threads,
            )
        )

    def search_fused(
        self,
        queries: Mapping[str, Query],
        text: str | Iterable[str] | None = None,
        k: int = 10,
        *,
        weights: Mapping[str, float] | None = None,
        eps: float = 0.0,
        recall: float | None = None,
        match: Match = "any",
        fusion: Fusion = DEFAULT_FUSION,
        depth: int | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        max_distance: float | None = None,
        diversity: float | None = None,
        threads: int | None = None,
        statistics: TextStatistics | None = None,
    ) -> Any:
        """Search any number of vector fields, and perhaps a text, and fuse them into one ranking.

        An item without a vector in a field counts as the farthest there.

        Args:
            queries: For each field to search, by name, one query or a batch.
            text: A text to search for too, or a list with one for each query.
            k: How many items to return.
            weights: How much each search counts, by field name and "text". Any left out counts 1.
            eps: As in `search`, for each field.
            recall: As in `search`, for each field.
            match: As in `search_text`.
            fusion: As in `search_hybrid`.
            depth: As in `search_hybrid`.
            where: As in `search`.
            among: As in `search`.
            exclude: As in `search`.
            group_by: As in `search`.
            offset: As in `search`.
            max_distance: As in `search_hybrid`, in the first field of `queries`.
            diversity: As in `search`, in the first field of `queries`.
            threads: As in `search`.
            statistics: As in `search_text`.

        Returns:
            A `Ranking`, or a list of them for batches.

        Examples:
            >>> best = index.search_fused({"vector": [0, 0]}, "cocoa", k=1, weights={"text": 2})
            >>> best.ids.tolist(), best.named_distances["vector"].tolist()
            (['cocoa'], [10.0])
        """
        return self._answer(
            Request(
                **fused_queries(queries),
                text=text,
                k=required("k", k),
                weights=weights,
                eps=eps,
                recall=recall,
                match=None if text is None and match == "any" else match,
                fusion=fusion,
                depth=depth,
                where=where,
                among=among,
                exclude=exclude,
                group_by=group_by,
                offset=offset,
                max_distance=max_distance,
                diversity=diversity,
                threads=threads,
                statistics=statistics,
            )
        )
