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
        self, q: Query, k: int, eps: float, recall: float | None, using: str | None
    ) -> Result:
        """The answer to a search with no other option, and with valid values of these."""
        return self._answer(Request(q=q, k=k, eps=eps, recall=recall, using=using))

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
        """The k nearest items to one query, or to each row of a 2-D `q`.

        Args:
            q: One vector, or a row for each query.
            k: How many items to return. There are fewer if fewer are eligible.
            eps: Allows distances up to 1 + eps times the true ones, for speed.
            using: The vector field to search; by default, the first.
            where: Only items whose payloads match this filter are eligible.
            among: Only items with these ids are eligible.
            recall: In place of eps, the mean share of the true neighbours to find.
            threads: How many threads search a batch; by default, one for each CPU.
            exclude: These ids are not eligible. In a batch, a list of lists is one for each query.
            group_by: Of the items that share a value of this field, only the nearest counts.
            offset: How many of the nearest to leave out, as on earlier pages.
            max_distance: Nothing farther is returned. A batch then always gives a list.
            diversity: From 0 to 1, how much to prefer items that are far from those before them.
            depth: How many of the nearest items `diversity` chooses from; by default 4k.

        Returns:
            A `Result`. If a batch's queries find different numbers of items, a list of them.
        """
        # Making a request takes as long as a search in few dimensions, so the usual call skips it.
        if (
            where is None
            and among is None
            and exclude is None
            and group_by is None
            and threads is max_distance is diversity is depth is None
            and type(k) is type(offset) is int
            and k > 0 == offset
            and type(eps) is float
            and (
                0.0 <= eps < math.inf
                if recall is None
                else type(recall) is float and eps == 0.0 < recall < 1.0
            )
        ):
            return self._nearest(q, k, eps, recall, using)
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
        """Exactly the items at a distance of at most `radius`, or the nearest k of them.

        Returns a `Result` for one query, and a list of them for a 2-D `q`.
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
        """`search` from stored items, each left out of its own answer. One id is one query."""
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
        """Exactly the best k items by BM25, of those that match the text.

        Args:
            text: One query, or a list of them. It is only text: no character is an operator.
            match: Whether an item must hold "any" word of the text, "all" of them, or the "phrase".
            statistics: Counts from `text_statistics`, to score by in place of the whole index's.

        The other arguments are as in `search`.

        Returns:
            A `Ranking`, or a list of them for a list of texts.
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
        """The best of `search` and of `search_text`, fused into one ranking.

        Args:
            fusion: "score" takes the weighted mean of each candidate's distance and BM25 score,
                both scaled from 0 to 1. "rank" adds the reciprocals of its two ranks.
            weight: The share of the vector search, from 0 to 1.
            depth: How many items each search offers. By default 100, and more for later ranks.

        The other arguments are those of the two searches.

        Returns:
            A `Ranking`, or a list of them for a 2-D `q` and a list of texts.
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
        """`search_hybrid` over any number of vector fields, with or without a text.

        Args:
            queries: For each field to search, by name, one query or a batch.
            weights: How much each search counts, by field name and "text". Any left out counts 1.
            max_distance: It applies in the first field of `queries`, as `diversity` does.

        The other arguments are those of `search_hybrid`.

        Returns:
            A `Ranking`, or a list of them for batches.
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
