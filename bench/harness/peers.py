"""The libraries that annidx is compared with, each as a `Searcher`, and annidx itself as one."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import hnswlib
import numpy as np
import pykdtree.kdtree
import pynanoflann
from scipy.spatial import cKDTree
from sklearn.neighbors import BallTree

import annidx
from bench.harness.data import Array, Dataset, cached
from bench.harness.errors import BenchError
from bench.harness.run import Run
from bench.harness.timing import Cost, Searcher, cost_of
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


def _unit(data: Dataset, vectors: Array) -> Array:
    """Peers serve cosine as l2 on unit vectors. Making them is not timed."""
    if data.metric != "cosine":
        return vectors
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _faiss_metric(data: Dataset) -> int:
    others = {"ip": faiss.METRIC_INNER_PRODUCT, "l1": faiss.METRIC_L1, "linf": faiss.METRIC_Linf}
    return others.get(data.metric, faiss.METRIC_L2)


def _faiss_index(data: Dataset, recipe: str) -> tuple[Any, Cost]:
    index = faiss.index_factory(data.dim, recipe, _faiss_metric(data))
    train = _unit(data, data.train)
    return index, cost_of(lambda: (index.train(train), index.add(train)))[1]


def faiss_flat(data: Dataset, k: int = K) -> Searcher:
    """`IndexFlatL2`, or its counterpart for the metric."""
    if data.metric == "hamming":
        index = faiss.IndexBinaryFlat(8 * data.dim)
        index.add(data.train)
    else:
        index, _ = _faiss_index(data, "Flat")
    return _exact(partial(index.search, k=k), data, _unit(data, data.test))


def faiss_panorama(data: Dataset) -> Searcher:
    index, _ = _faiss_index(data, f"PCA{data.dim},FlatL2Panorama8")
    searcher = _exact(partial(index.search, k=K), data, _unit(data, data.test))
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


class FastScan:
    """faiss's IVF-PQ fast-scan with refinement: √n lists, and 4 bits for every two dimensions."""

    def __init__(self, run: Run, data: Dataset) -> None:
        self.lists = math.isqrt(len(data.train))
        parts = data.dim // 2 if data.dim % 2 == 0 else data.dim
        recipe = f"IVF{self.lists},PQ{parts}x4fs,RFlat"

        def write(path: Path) -> Cost:
            index, cost = _faiss_index(data, recipe)
            faiss.write_index(index, str(path))
            return cost

        self.path, self.cost = run.once(f"{data.fingerprint}.faiss", write)
        self._index = faiss.read_index(str(self.path))
        self._queries = _unit(data, data.test)

    def searcher(self, nprobe: int, k_factor: int) -> Searcher:
        lists = faiss.SearchParametersIVF(nprobe=nprobe)
        params = faiss.IndexRefineSearchParameters(k_factor=k_factor, base_index_params=lists)
        return Searcher(partial(self._index.search, k=K, params=params), self._queries)


class Hnsw:
    """hnswlib with M 16 and ef_construction 200. It builds for minutes, so it is kept on disk."""

    def __init__(self, data: Dataset) -> None:
        space = "ip" if data.metric == "ip" else "l2"

        def write(receipt: Path) -> None:
            index, train = hnswlib.Index(space, data.dim), _unit(data, data.train)
            index.init_index(len(data.train), M=16, ef_construction=200)
            _, cost = cost_of(lambda: index.add_items(train, num_threads=1))
            index.save_index(str(receipt.with_name(f"{data.fingerprint}.bin")))
            receipt.write_text(json.dumps(cost))

        receipt = cached(f"hnswlib/{data.fingerprint}.json", write)
        self.path, self.cost = receipt.with_suffix(".bin"), Cost(*json.loads(receipt.read_text()))
        self._index = hnswlib.Index(space, data.dim)
        self._index.load_index(str(self.path))
        self._queries = _unit(data, data.test)

    def searcher(self, ef: int) -> Searcher:
        def search(queries: Array) -> Any:
            self._index.set_ef(ef)
            return self._index.knn_query(queries, K, 1)[::-1]

        return Searcher(search, self._queries)
