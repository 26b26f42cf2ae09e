"""Builds and searches a kind directly, as the engine would."""

from typing import NamedTuple

import numpy as np

from annidx.kernels.collector import DISCARDED, finish, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.contract import build_kind, rows_for, settle_options
from annidx.kinds.registry import find_kind
from annidx.metrics import find_metric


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


def search(index, queries, k, eps=0.0, *, eligible=None, radius=None, count=False, recall=None):
    queries = prepare(index.metric, np.atleast_2d(queries))
    best = new_collector(len(queries), k, radius, count=count)
    mask = ALL_ROWS if eligible is None else frozen(eligible)
    if recall is None:
        index.search(queries, best, mask, eps)
    elif index.search_probably(queries, best, mask, recall) is not True:
        best.tally[:, DISCARDED] = -np.inf
    proved = np.empty(len(queries))
    finish(index.metric.code, best, eps if recall is None else np.inf, proved)
    return Found(best.distances, best.rows, proved, best.tally)
