"""Answering a request on one snapshot: the checks that need the index, and the choice of search."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from annidx.api.checks.columns import read_queries
from annidx.api.checks.ids import is_one_id
from annidx.api.checks.selection import (
    check_excluded,
    check_plan,
    check_selection,
    rows_of,
    warn_of_fields,
)
from annidx.api.checks.texts import check_statistics, check_texts
from annidx.api.checks.vector_fields import in_field, searched
from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError, concerning
from annidx.kernels.metrics import IP
from annidx.search.batch import Batch
from annidx.search.fusion import Answer, hybrid
from annidx.search.groups import Groups
from annidx.search.keywords import TextFinder
from annidx.search.nearest import VectorFinder, nearest_except
from annidx.search.pairs import pairs_within
from annidx.search.plan import SearchPlan, plan_of_rows
from annidx.search.refining import refined
from annidx.search.request import Request
from annidx.search.results import Pairs, Ranking, Result, as_batch
from annidx.search.single import nearest_to_one
from annidx.storage.arrays import Array


def answer(snapshot: Snapshot, request: Request) -> Any:
    """A `Result` or a `Ranking`, or a list of them."""
    if request.is_refined:
        metric = searched(snapshot, request.using).settings.ranking_metric
        return refined(request, _naming_fields(request, partial(answer, snapshot)), metric.name)
    if request.group_by is not None:
        warn_of_fields(snapshot, "group_by", [request.group_by])
    if request.is_hybrid:
        return _fused(snapshot, request)
    snapshot = _table_for(snapshot, request)
    plan = check_plan(snapshot, request.where, request.among)
    if request.radius is not None:
        return _within(snapshot, plan, request)
    if request.text is None and request.ids is None:
        queries = read_queries(request.q, snapshot.settings)
        k, eps, recall = request.k, request.eps, request.recall
        if not request.passes_over_items:
            return _nearest(snapshot, plan, queries, k, eps, recall, request.threads)
        if queries.ndim == 1 and request.group_by is None and not request.offset:
            excluded = check_excluded(request.exclude, snapshot.settings.id_type)
            return nearest_except(snapshot, plan, queries, k, eps, recall, excluded)
    return _with_ids(snapshot, _find_rows(snapshot, plan, request))


def nearest(
    snapshot: Snapshot,
    q: object,
    k: int,
    eps: float,
    recall: float | None,
    using: str | None,
    threads: int | None,
) -> Result:
    """The answer to a request with no other option."""
    if snapshot.fields or using is not None:
        snapshot = searched(snapshot, using)
    queries = read_queries(q, snapshot.settings)
    plan = snapshot.whole_plan or check_plan(snapshot, None, None)
    if queries.ndim == 1:
        return nearest_to_one(snapshot, plan, queries, k, eps, recall)
    return _nearest(snapshot, plan, queries, k, eps, recall, threads)


def count_within(snapshot: Snapshot, request: Request) -> Any:
    snapshot = searched(snapshot, request.using)
    _check_radius(snapshot, request)
    plan, queries = check_plan(snapshot, request.where, request.among), _Queries(snapshot, request)
    counts = queries.batch(plan).count_within(request.radius)
    return int(counts[0]) if queries.single else counts


def pairs(snapshot: Snapshot, request: Request) -> Pairs:
    snapshot = searched(snapshot, request.using)
    _check_radius(snapshot, request)
    if not snapshot.settings.field_type.is_symmetric:
        problem = "MaxSim is not symmetric, so a pair has no one distance"
        raise InputError(problem, argument="using", remedy="call neighbors for each item")
    plan = check_plan(snapshot, request.where, None)
    with _counting(plan.size, request.progress) as bar:
        return pairs_within(
            snapshot, plan, request.radius, request.threads, None if bar is None else bar.update
        )


def _table_for(snapshot: Snapshot, request: Request) -> Snapshot:
    """For a request by vector or by text alone."""
    return searched(snapshot, request.using) if request.text is None else snapshot


def _fused(snapshot: Snapshot, request: Request) -> Any:
    """The searches know an item by its row in the table of the items."""
    plans: dict[Snapshot, SearchPlan] = {}

    def find(side: Request) -> Any:
        if (table := _table_for(snapshot, side)) not in plans:
            plans[table] = check_plan(table, request.where, request.among)
        return _with_item_rows(table, _find_rows(table, plans[table], side))

    def find_among(side: Request) -> Any:
        table = _table_for(snapshot, side)
        plan = plan_of_rows(table, table.own_rows(np.array(side.among, np.int64)))
        return _with_item_rows(table, _find_rows(table, plan, side))

    if request.others is not None:
        for name in request.queries:
            searched(snapshot, name, "queries")
    keys = None if request.group_by is None else Groups(snapshot, request.group_by).keys
    return _with_ids(snapshot, hybrid(request, _naming_fields(request, find), keys, find_among))


def _naming_fields(request: Request, find: Answer) -> Answer:
    """For the searches that a fused one is made of, whose errors must say which query is bad."""

    def named(side: Request) -> Any:
        try:
            return find(side)
        except InputError as error:
            if error.argument != "q":
                raise
            with concerning("queries"), in_field(side.using):
                raise

    return find if request.others is None else named


def _with_item_rows(table: Snapshot, found: Any) -> Any:
    if table.items is not table:
        for one in found if isinstance(found, list) else [found]:
            one.ids = table.item_rows(one.ids.ravel()).reshape(one.ids.shape)
    return found


class _Queries:
    """A request's query vectors, given or stored."""

    def __init__(self, snapshot: Snapshot, request: Request) -> None:
        self._snapshot, self._threads = snapshot, request.threads
        self.own_rows: Array | None = None
        if request.ids is None:
            given = read_queries(request.q, snapshot.settings)
            self.single = given.ndim == 1
            vectors = given[None] if self.single else given
            self.count, self.vectors_of = len(vectors), vectors.__getitem__
        else:
            self.single = is_one_id(request.ids)
            rows = rows_of(snapshot, [request.ids] if self.single else request.ids, "raise")
            self.count, self.own_rows = len(rows), rows
            self.vectors_of = lambda some: snapshot.vectors_at(rows[some])

    def batch(self, plan: SearchPlan) -> Batch:
        return Batch(self._snapshot, plan, self.vectors_of, self.count, self._threads)


def _nearest(
    snapshot: Snapshot,
    plan: SearchPlan,
    queries: Array,
    k: int,
    eps: float,
    recall: float | None,
    threads: int | None,
) -> Result:
    if queries.ndim == 1:
        return nearest_to_one(snapshot, plan, queries, k, eps, recall)
    return Batch(snapshot, plan, queries.__getitem__, len(queries), threads).nearest(k, eps, recall)


def _find_rows(snapshot: Snapshot, plan: SearchPlan, request: Request) -> Any:
    """The answer by vector or by text alone, with row numbers in place of ids and no payloads."""
    if request.text is None:
        return _rows_by_vector(snapshot, plan, request)
    settings, single = snapshot.settings, isinstance(request.text, str)
    texts = check_texts(request.text, settings, request.match)
    statistics = check_statistics(request.statistics, settings)
    finder = TextFinder(snapshot, texts, request.threads, statistics)
    if single and not request.passes_over_items:
        found = finder.find([0], plan, request.k, True)
    else:
        found = list(
            check_selection(snapshot, plan, None if single else len(texts), request).run(finder)
        )
    rankings = [Ranking(-hits.values, hits.rows, []) for hits in found]
    return rankings[0] if single else rankings


def _rows_by_vector(snapshot: Snapshot, plan: SearchPlan, request: Request) -> Any:
    queries, k, eps, recall = _Queries(snapshot, request), request.k, request.eps, request.recall
    own_rows, single = queries.own_rows, queries.single
    if (
        own_rows is not None
        and k < plan.size
        and not (request.passes_over_items or request.progress)
    ):
        distances, rows, proved = queries.batch(plan).nearest_others(own_rows, k, eps, recall)
        if single:
            return Result(distances[0], rows[0], proved.item(), [])
        return Result(distances, rows, proved, [])
    selection = check_selection(snapshot, plan, None if single else queries.count, request)
    finder = VectorFinder(snapshot, queries.vectors_of, single, eps, recall, request.threads)
    selection.own_rows = own_rows
    with _counting(queries.count, request.progress) as bar:
        results = [
            Result(*hits, []) for hits in selection.run(finder, None if bar is None else bar.update)
        ]
    return results[0] if single else as_batch(results, selection.k)


def _with_ids(snapshot: Snapshot, found: Any) -> Any:
    """The answer of `_find_rows` as the caller gets it."""
    if isinstance(found, list):
        return [_with_ids(snapshot, one) for one in found]
    rows = found.ids
    found.ids = snapshot.ids_at(rows.ravel()).reshape(rows.shape)
    found._payloads = partial(snapshot.payloads_at, rows)
    return found


def _within(snapshot: Snapshot, plan: SearchPlan, request: Request) -> Any:
    _check_radius(snapshot, request)
    queries = _Queries(snapshot, request)
    results = queries.batch(plan).within(request.radius, request.k, queries.own_rows)
    return results[0] if queries.single else results


def _check_radius(snapshot: Snapshot, request: Request) -> None:
    if request.radius < 0 and (metric := snapshot.settings.ranking_metric).code != IP:
        problem = f"radius must not be negative under {metric.name}, but is {request.radius:g}"
        raise InputError(problem, argument="radius")


def _counting(items: int, progress: bool) -> AbstractContextManager[Any]:
    """Yields a progress bar, or None."""
    return tqdm(total=items, desc="Searching", unit=" items") if progress else nullcontext()
