"""Builds and searches a kind directly, as the engine would."""

from typing import NamedTuple

import numpy as np

from annidx.kernels import best as collector
from annidx.kernels.distances import prepare
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.contract import settle_options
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
    order, arrays = kind.build(vectors, metric, settle_options(kind, options))
    stored = vectors if order is None else frozen(vectors[order])
    return kind(stored, {name: frozen(array) for name, array in arrays.items()}, metric)


class Found(NamedTuple):
    distances: np.ndarray
    rows: np.ndarray
    proved: np.ndarray
    tally: np.ndarray


def search(index, queries, k, eps=0.0, *, eligible=None, radius=None, count=False, recall=None):
    queries = prepare(index.metric, np.atleast_2d(queries))
    best = collector.new_best(len(queries), k, radius, count=count)
    mask = ALL_ROWS if eligible is None else frozen(eligible)
    if recall is None:
        index.search(queries, best, mask, eps)
    else:
        index.search_probably(queries, best, mask, recall)
    proved = np.empty(len(queries))
    collector.finish(index.metric.code, best, eps if recall is None else np.inf, proved)
    return Found(best[0], best[1], proved, best[2])
