"""Builds and searches a kind directly, as the engine would."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from annidx.jit.fallback import Declined
from annidx.kernels.collector import DISCARDED, FOUND, TIGHTENS, finish, finish_one, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import find_metric
from annidx.kernels.numpy_scan import scan_in_numpy
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.contract import build_kind, rows_for, settle_options
from annidx.kinds.registry import find_kind


def frozen(array):
    array = np.array(array, order="C")
    array.flags.writeable = False
    return array


def build(kind, vectors, metric="l2", **options):
    """An instance of the kind; its `vectors` are in stored order."""
    kind, metric = find_kind(kind), find_metric(metric)
    vectors = frozen(vectors)
    order, arrays = build_kind(kind, vectors, metric, options)
    stored = vectors if order is None else frozen(vectors[order])
    arrays = {name: frozen(array) for name, array in arrays.items()}
    kind = kind.for_metric(metric)
    return kind(rows_for(kind, stored, metric), arrays, metric)


def calibrated(index, kind, queries=None):
    """The instance, ready for a search by recall."""
    more = index.calibrate(queries, settle_options(find_kind(kind), {}))
    arrays = {name: frozen(array) for name, array in more.items()}
    return type(index)(index.vectors, index.arrays | arrays, index.metric)


class Found(NamedTuple):
    distances: np.ndarray
    rows: np.ndarray
    proved: np.ndarray
    tally: np.ndarray


def search(
    index, queries, k, eps=0.0, *, eligible=None, radius=None, count=False, recall=None, sound=True
):
    """The first query of an exact search is also answered in NumPy, if the index is sound."""
    queries = prepare(index.metric, np.atleast_2d(queries))
    best = new_collector(len(queries), k, radius, count=count)
    mask = ALL_ROWS if eligible is None else frozen(eligible)
    if recall is None:
        index.search(queries, best, mask, eps)
    elif index.search_probably(queries, best, mask, recall) is not True:
        best.tally[:, DISCARDED] = -np.inf
    proved = np.empty(len(queries))
    finish(index.metric.code, best, eps if recall is None else np.inf, proved)
    if sound and recall is None and eps == 0:
        fresh = new_collector(min(len(queries), 1), k, radius, count=count)
        _assert_same_in_numpy(index, queries, mask, fresh, best)
    return Found(best.distances, best.rows, proved, best.tally)


def _assert_same_in_numpy(index, queries, mask, own, best):
    """Before its kernel is compiled, a search gives the same rows and the same bits."""
    metric, k = index.metric.code, best.rows.shape[1]
    for at, tally in enumerate(own.tally):
        one, held = slice(at, at + 1), min(k, int(best.tally[at, FOUND]))
        given = metric, index.vectors, mask, queries[one], own.part(one)
        if not _answers(*given):
            values = np.append(index.vectors, queries[at])
            assert np.abs(values[values != 0]).min() < 1e-90
            continue
        assert finish_one(metric, own, at, 0.0) == 0
        assert min(k, tally[FOUND]) == held
        assert tally[TIGHTENS] or tally[FOUND] == best.tally[at, FOUND]
        assert own.distances[at, :held].tolist() == best.distances[at, :held].tolist()
        if tally[TIGHTENS] or tally[FOUND] <= k:
            assert own.rows[at, :held].tolist() == best.rows[at, :held].tolist()


def _answers(*given):
    with suppress(Declined), np.errstate(all="ignore"):
        scan_in_numpy(*given)
        return True
    return False
