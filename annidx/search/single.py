"""Searching for one query. In few dimensions the Python around the kernel costs as much as the
kernel, so this path reuses its working arrays and makes as few calls as it can."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from annidx.engine.snapshot import Snapshot
from annidx.engine.validity import first_invalid, refuse_query
from annidx.jit.decorators import Array, brief_kernel
from annidx.jit.fallback import interpreted
from annidx.kernels.collector import DAMAGED, FOUND, Collector, finish_one, new_collector
from annidx.kernels.distances import to_sphere
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE
from annidx.kinds.graph.graph import Trail
from annidx.kinds.ragged.rows import OneRow
from annidx.search.plan import SearchPlan
from annidx.search.results import Result

_REUSED_UP_TO_K = 128
_FRESH_TALLY = new_collector(1, 0).tally


class _Workspace:
    """A query and its collector, in the two dimensions that kernels take and in one."""

    __slots__ = ("best", "distances", "given", "prepared", "query", "rows")

    def __init__(self, metric: int, dim: int, k: int) -> None:
        self.given = np.empty((1, dim), np.uint8 if metric == HAMMING else np.float64)
        self.prepared = np.empty((1, 3)) if metric == HAVERSINE else self.given
        self.best = new_collector(1, k)
        self.query, self.distances, self.rows = (
            self.given[0],
            self.best.distances[0],
            self.best.rows[0],
        )


@interpreted(lambda call: 0.0)
@brief_kernel
def _prepare(metric: int, given: Array, prepared: Array) -> bool:
    """Whether the query is valid."""
    if first_invalid(metric, given) >= 0:
        return False
    if metric in (COSINE, HAVERSINE):
        to_sphere(metric, given, prepared)
    return True


@interpreted(lambda call: 3e-6 * call.rows.size)
@brief_kernel
def _finish(metric: int, distances: Array, rows: Array, tally: Array, eps: float) -> float:
    """What was proved, or −1 after too few rows or damage. Leaves the tally ready for another."""
    proved = finish_one(metric, Collector(distances, rows, tally, 0, 0), 0, eps)
    enough = tally[0, FOUND] >= distances.shape[1] and not tally[0, DAMAGED]
    for column in range(tally.shape[1]):
        tally[0, column] = _FRESH_TALLY[0, column]
    return proved if enough else -1.0


def nearest_to_one(
    snapshot: Snapshot,
    plan: SearchPlan,
    query: Any,
    k: int,
    eps: float,
    recall: float | None,
    as_rows: bool = False,
    trail: Trail | None = None,
) -> Result:
    """With `as_rows`, the result has row numbers in place of ids.

    A `trail` lets a later search of this plan, for this query and a larger k, go on from this one.
    """
    metric, spare = snapshot.settings.metric.code, snapshot.workspaces
    if k > plan.size:
        k = plan.size
    # Taking it out of the dict keeps it from other threads, and drops it after a failure.
    prepared: Any
    if type(query) is OneRow:
        space = spare.pop(k, None) or _Workspace(metric, 0, k)
        prepared, metric = query.rows.prepared(metric), snapshot.settings.ranking_metric.code
    else:
        space = spare.pop(k, None) or _Workspace(metric, len(query), k)
        space.query[...], prepared = query, space.prepared
        if metric != HAMMING and not _prepare(metric, space.given, prepared):
            refuse_query(query, snapshot.settings.metric, None)
    best = space.best
    plan.run(prepared, best, eps, recall, trail)
    proved = _finish(metric, best.distances, best.rows, best.tally, eps if recall is None else inf)
    if proved < 0.0:
        if recall is not None:
            return nearest_to_one(snapshot, plan, query, k, 0.0, None, as_rows)
        snapshot.explain_shortfall()
    distances, rows = space.distances.copy(), space.rows.copy()
    if 0 < k <= _REUSED_UP_TO_K:
        spare[k] = space
    ids = rows if as_rows else snapshot.ids_at(rows)
    return Result(distances, ids, proved, partial(snapshot.payloads_at, rows))
