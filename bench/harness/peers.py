"""The libraries that annidx is compared with, each as a `Searcher`, and annidx itself as one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import pykdtree.kdtree
import pynanoflann
from scipy.spatial import cKDTree
from sklearn.neighbors import BallTree

import annidx
from bench.harness.approximate import unit
from bench.harness.data import Array, Dataset
from bench.harness.errors import BenchError
from bench.harness.timing import Searcher
from bench.harness.truth import K, check_answers, recall_of

DOT_METRICS = ("l2", "cosine", "ip")
"""Those that the approximate peers serve."""

_CHECKED_PEER_QUERIES = 100


def ours(index: annidx.Index, data: Dataset, k: int = K, **settings: Any) -> Searcher:
    """annidx on one thread, unless told otherwise. Its answers are checked, which also warms it."""
    search = partial(index.search, **{"k": k, "threads": 1, **settings})
    eps = math.inf if "recall" in settings else settings.get("eps", 0.0)
    check_answers(data, search(data.test[:200]), eps, k)
    search(data.test[0])
    return Searcher(search, data.test, takes_vector=True)


def _exact(search: Callable[[Array], Any], data: Dataset, queries: Array) -> Searcher:
    """Peers compute in float32, so they may swap a few nearly tied rows."""
    found = search(queries[:_CHECKED_PEER_QUERIES])[1]
    if (recall := recall_of(data, found.reshape(len(found), -1))) < 0.95:
        raise BenchError(f"an exact peer's recall on {data.name} is only {recall:.3f}")
    return Searcher(search, queries)


def _faiss_metric(data: Dataset) -> int:
    others = {"ip": faiss.METRIC_INNER_PRODUCT, "l1": faiss.METRIC_L1, "linf": faiss.METRIC_Linf}
    return others.get(data.metric, faiss.METRIC_L2)


def _faiss_index(data: Dataset, recipe: str) -> Any:
    index, train = (
        faiss.index_factory(data.dim, recipe, _faiss_metric(data)),
        unit(data, data.train),
    )
    index.train(train)
    index.add(train)
    return index


def faiss_flat(data: Dataset, k: int = K) -> Searcher:
    """`IndexFlatL2`, or its counterpart for the metric."""
    if data.metric == "hamming":
        index = faiss.IndexBinaryFlat(8 * data.dim)
        index.add(data.train)
    else:
        index = _faiss_index(data, "Flat")
    return _exact(partial(index.search, k=k), data, unit(data, data.test))


def faiss_panorama(data: Dataset) -> Searcher:
    index = _faiss_index(data, f"PCA{data.dim},FlatL2Panorama8")
    searcher = _exact(partial(index.search, k=K), data, unit(data, data.test))
    return searcher._replace(longest_batch=200)


def nanoflann_tree(data: Dataset) -> Any:
    tree = pynanoflann.KDTree()
    tree.fit(data.train)
    return tree


def nanoflann(data: Dataset, k: int = K) -> Searcher:
    return _exact(partial(nanoflann_tree(data).kneighbors, n_neighbors=k), data, data.test)


def pykd(data: Dataset) -> Searcher:
    return _exact(partial(pykdtree.kdtree.KDTree(data.train).query, k=K), data, data.test)


def ckd(data: Dataset) -> Searcher:
    return _exact(partial(cKDTree(data.train).query, k=K), data, data.test.astype(np.float64))


KD_TREES = {"pynanoflann": nanoflann, "pykdtree": pykd, "cKDTree": ckd}


def ball_tree(data: Dataset) -> Searcher:
    tree = BallTree(data.train, metric=data.metric)
    searcher = _exact(partial(tree.query, k=K), data, data.test.astype(np.float64))
    return searcher._replace(longest_batch=1000)
