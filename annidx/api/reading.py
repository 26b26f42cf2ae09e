"""The searches and other reads of an `Index`. Each checks its arguments against one snapshot."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from annidx.api.checks import arguments
from annidx.api.checks.ids import check_ids, is_one_id
from annidx.api.checks.selection import (
    check_excluded,
    check_plan,
    check_selection,
    check_where,
    rows_of,
)
from annidx.api.checks.texts import check_statistics, check_texts
from annidx.api.checks.vectors import check_queries
from annidx.engine.snapshot import Snapshot
from annidx.engine.store import Store
from annidx.errors import InputError
from annidx.search.batch import Batch
from annidx.search.fusion import default_depth
from annidx.search.keywords import TextFinder, select_hybrid, select_text
from annidx.search.nearest import VectorFinder, nearest_except, select_nearest
from annidx.search.pages import page_rows
from annidx.search.pairs import pairs_within
from annidx.search.results import Items, Pairs, Result, TextStatistics
from annidx.search.single import nearest_to_one
from annidx.storage.arrays import Array
from annidx.storage.codec import decode_payloads

Ids: TypeAlias = Iterable[int] | Iterable[str] | Iterable[UUID] | Array
Where: TypeAlias = Mapping[str, Any]
Excluded: TypeAlias = Ids | Iterable[Ids]

_ITEMS_PER_BATCH = 4096


class Reading:
    _store: Store

    # Searching

    def search(
        self,
        q: ArrayLike,
        k: int = 10,
        eps: float = 0.0,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        recall: float | None = None,
        threads: int | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
    ) -> Result:
        """The k nearest items to one query, or to each row of a 2-D `q`.

        Args:
            q: One vector, or a row for each query.
            k: How many items to return. There are fewer if fewer are eligible.
            eps: Allows distances up to 1 + eps times the true ones, for speed.
            where: Only items whose payloads match this filter are eligible.
            among: Only items with these ids are eligible.
            recall: In place of eps, the mean share of the true neighbours to find.
            threads: How many threads search a batch; by default, one for each CPU.
            exclude: These ids are not eligible. In a batch, a list of lists is one for each query.
            group_by: Of the items that share a value of this field, only the nearest counts.
            offset: How many of the nearest to leave out, as on earlier pages.
        """
        snapshot = self._store.read()
        # The usual arguments are recognised without a call, since a query can take a microsecond.
        if type(k) is not int or k < 1:
            k = arguments.positive("k", k)
        is_share = type(recall) is float and 0.0 < recall < 1.0
        is_factor = type(eps) is float and 0.0 <= eps < math.inf
        if not (is_factor and (recall is None or (is_share and not eps))):
            eps, recall = arguments.check_accuracy(eps, recall)
        if threads is not None and (type(threads) is not int or threads < 1):
            threads = arguments.positive("threads", threads)
        queries = check_queries(q, snapshot.settings)
        plan = snapshot.whole_plan
        if plan is None or where is not None or among is not None:
            plan = check_plan(snapshot, where, among)
        if exclude is not None or group_by is not None or type(offset) is not int or offset:
            count = None if queries.ndim == 1 else len(queries)
            if count is None and group_by is None and type(offset) is int and not offset:
                excluded = check_excluded(exclude, snapshot.settings.id_type)
                return nearest_except(snapshot, plan, queries, k, eps, recall, excluded)
            chosen = check_selection(snapshot, plan, count, k, offset, exclude, group_by)
            vectors_of = (queries[None] if count is None else queries).__getitem__
            finder = VectorFinder(snapshot, vectors_of, count is None, eps, recall, threads)
            return select_nearest(chosen, finder)
        if queries.ndim == 1:
            return nearest_to_one(snapshot, plan, queries, k, eps, recall)
        batch = Batch(snapshot, plan, queries.__getitem__, len(queries), threads)
        return batch.nearest(k, eps, recall)

    def search_radius(
        self,
        q: ArrayLike,
        radius: float,
        *,
        k: int | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """Exactly the items at a distance of at most `radius`, or the nearest k of them.

        Returns a `Result` for one query, and a list of them for a 2-D `q`.
        """
        k = arguments.positive_or_none("k", k)
        batch, radius, single = self._radius_batch(q, radius, where, among, threads)
        results = batch.within(radius, k)
        return results[0] if single else results

    def count_radius(
        self,
        q: ArrayLike,
        radius: float,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """How many items `search_radius` would find: an int, or an array for a 2-D `q`."""
        batch, radius, single = self._radius_batch(q, radius, where, among, threads)
        counts = batch.count_within(radius)
        return int(counts[0]) if single else counts

    def neighbors(
        self,
        ids: Ids | int | str | UUID,
        k: int = 10,
        eps: float = 0.0,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        recall: float | None = None,
        threads: int | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        progress: bool = False,
    ) -> Result:
        """`search` from stored items, each left out of its own answer. One id is one query."""
        snapshot, single = self._store.read(), is_one_id(ids)
        k, threads = arguments.positive("k", k), arguments.positive_or_none("threads", threads)
        eps, recall = arguments.check_accuracy(eps, recall)
        plan = check_plan(snapshot, where, among)
        rows = rows_of(snapshot, [ids] if single else ids, "raise")

        def vectors_of(some: Any) -> Array:
            return snapshot.vectors_at(rows[some])

        if (
            exclude is None
            and group_by is None
            and type(offset) is int
            and not (offset or progress)
        ):
            batch = Batch(snapshot, plan, vectors_of, len(rows), threads)
            return batch.nearest_others(rows, k, eps, recall, single)
        count = None if single else len(rows)
        chosen = check_selection(snapshot, plan, count, k, offset, exclude, group_by)
        finder = VectorFinder(snapshot, vectors_of, single, eps, recall, threads)
        with _counting(len(rows), progress) as report:
            return select_nearest(replace(chosen, own_rows=rows), finder, report)

    def pairs(
        self,
        radius: float,
        *,
        where: Where | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> Pairs:
        """Every two items that match and are at a distance of at most `radius`, once."""
        snapshot, threads = self._store.read(), arguments.positive_or_none("threads", threads)
        reach = arguments.check_radius(radius, snapshot.settings.metric)
        plan = check_plan(snapshot, where, None)
        with _counting(plan.size, progress) as report:
            return pairs_within(snapshot, plan, reach, threads, report)

    def search_text(
        self,
        text: str | Iterable[str],
        k: int = 10,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        threads: int | None = None,
        statistics: TextStatistics | None = None,
    ) -> Any:
        """Exactly the best k items by BM25, of those that hold any word of the text.

        Returns a `Ranking`, or a list of them for a list of texts. `statistics` replace the index's
        own, so that the scores of several indexes compare. The rest are as in `search`.
        """
        snapshot, single = self._store.read(), isinstance(text, str)
        k, threads = arguments.positive("k", k), arguments.positive_or_none("threads", threads)
        statistics = check_statistics(statistics)
        queries, plan = check_texts(text, snapshot.settings), check_plan(snapshot, where, among)
        finder = TextFinder(snapshot, queries, threads, statistics)
        if single and exclude is None and group_by is None and type(offset) is int and not offset:
            return finder.ranking(plan, k)
        count = None if single else len(queries)
        chosen = check_selection(snapshot, plan, count, k, offset, exclude, group_by)
        rankings = select_text(chosen, finder)
        return rankings[0] if single else rankings

    def search_hybrid(
        self,
        q: ArrayLike,
        text: str | Iterable[str],
        k: int = 10,
        eps: float = 0.0,
        *,
        weight: float = 0.5,
        depth: int | None = None,
        recall: float | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        exclude: Excluded | None = None,
        group_by: str | None = None,
        offset: int = 0,
        threads: int | None = None,
    ) -> Any:
        """The best `depth` of `search` and of `search_text`, fused by reciprocal rank.

        `weight` is the share of the vector search. Returns a `Ranking`, or a list of them for a
        2-D `q` and a list of texts.
        """
        snapshot, single = self._store.read(), isinstance(text, str)
        k, threads = arguments.positive("k", k), arguments.positive_or_none("threads", threads)
        weight, depth = arguments.check_weight(weight), arguments.positive_or_none("depth", depth)
        eps, recall = arguments.check_accuracy(eps, recall)
        vectors, texts = check_queries(q, snapshot.settings), check_texts(text, snapshot.settings)
        count = None if single else len(texts)
        if count != (None if vectors.ndim == 1 else len(vectors)):
            problem = "give one vector and one text, or a 2-D q and a list with a text for each row"
            raise InputError(problem, argument="text")
        plan = check_plan(snapshot, where, among)
        chosen = check_selection(snapshot, plan, count, k, offset, exclude, group_by)
        vectors_of = np.atleast_2d(vectors).__getitem__
        by_vector = VectorFinder(snapshot, vectors_of, single, eps, recall, threads)
        by_text = TextFinder(snapshot, texts, threads)
        depth = min(depth or default_depth(chosen.stop), plan.size + 1)
        rankings = select_hybrid(chosen, by_vector, by_text, weight, depth)
        return rankings[0] if single else rankings

    def text_statistics(self, text: str | Iterable[str]) -> TextStatistics:
        """What BM25 counts for the words of one or more queries."""
        snapshot = self._store.read()
        words = {word: None for query in check_texts(text, snapshot.settings) for word in query}
        return TextFinder(snapshot, [], None).statistics(list(words))

    def _radius_batch(
        self, q: object, radius: object, where: object, among: object, threads: object
    ) -> tuple[Batch, float, bool]:
        snapshot = self._store.read()
        reach = arguments.check_radius(radius, snapshot.settings.metric)
        given = check_queries(q, snapshot.settings)
        queries, plan = np.atleast_2d(given), check_plan(snapshot, where, among)
        workers = arguments.positive_or_none("threads", threads)
        batch = Batch(snapshot, plan, queries.__getitem__, len(queries), workers)
        return batch, reach, given.ndim == 1

    # Reading items

    def get(self, ids: Ids, *, missing: Literal["raise", "skip"] = "raise") -> Items:
        """The items with these ids, in that order. `missing="skip"` leaves out absent ones."""
        snapshot = self._store.read()
        return _items_at(snapshot, rows_of(snapshot, ids, missing))

    def page(
        self, where: Where | None = None, *, limit: int = 100, after: int | str | UUID | None = None
    ) -> Items:
        """The first `limit` matches in order of id, of those whose ids are above `after`."""
        snapshot = self._store.read()
        return _items_at(snapshot, rows_of_page(snapshot, where, limit, after))

    def items(self, where: Where | None = None) -> Iterator[Items]:
        """All the items that match, in batches, as they are at the time of this call."""
        snapshot = self._store.read()
        parts, matches = snapshot.parts, check_where(snapshot, where)
        return (
            Items(
                rows.ids,
                rows.vectors,
                [None] * len(rows) if rows.payloads is None else decode_payloads(rows.payloads),
            )
            for part in parts
            for rows in part.pieces(matches, _ITEMS_PER_BATCH)
        )

    def count(self, where: Where | None = None) -> int:
        """How many items match."""
        snapshot = self._store.read()
        if (matches := check_where(snapshot, where)) is None:
            return snapshot.count
        return sum(int(np.count_nonzero(part.mask(matches))) for part in snapshot.parts)

    def unknown_fields(self, where: Where | None) -> list[str]:
        """The fields that a filter names and no payload has, as when one is misspelt."""
        snapshot, matches = self._store.read(), arguments.check_filter(where)
        named = dict.fromkeys(matches.fields() if matches else ())
        return [field.decode() for field in named if not snapshot.has_field(field)]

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


def rows_of_page(snapshot: Snapshot, where: object, limit: object, after: object) -> Array:
    most = arguments.positive("limit", limit)
    last = None if after is None else check_ids([after], snapshot.settings.id_type, "after").item()
    return page_rows(snapshot, check_where(snapshot, where), most, last)


def _items_at(snapshot: Snapshot, rows: Array) -> Items:
    return Items(snapshot.ids_at(rows), snapshot.vectors_at(rows), snapshot.payloads_at(rows))


@contextmanager
def _counting(items: int, progress: bool) -> Iterator[Callable[[int], object]]:
    if progress:
        with tqdm(total=items, desc="Searching", unit=" items") as bar:
            yield bar.update
    else:
        yield lambda done: None
