"""The approximate peers. Each takes minutes to build, so it is built once and kept with the data.

A peer has one setting that trades speed for recall, which `searcher` takes.
"""

import json
import math
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.data import Array, Dataset, cached
from bench.harness.timing import Cost, Searcher, cost_of


def unit(data: Dataset, vectors: Array) -> Array:
    """Peers serve cosine as l2 on unit vectors. Making them is not timed."""
    if data.metric != "cosine":
        return vectors
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Peer(ABC):
    name: str

    def __init__(self, data: Dataset) -> None:
        self.data, self.metric = data, "ip" if data.metric == "ip" else "l2"

        def write(receipt: Path) -> None:
            train = unit(data, data.train)
            index, cost = cost_of(lambda: self.build(train))
            self.save(index, str(receipt.with_name(f"{data.fingerprint}.bin")))
            receipt.write_text(json.dumps(cost))

        receipt = cached(f"{self.name}/{data.fingerprint}.json", write)
        self.path, self.cost = receipt.with_suffix(".bin"), Cost(*json.loads(receipt.read_text()))
        self.queries = unit(data, data.test)

    @cached_property
    def index(self) -> Any:
        return self.load(str(self.path))

    @abstractmethod
    def build(self, train: Array) -> Any:
        """The index, on one thread."""

    def save(self, index: Any, path: str) -> None:
        index.save(path)

    @abstractmethod
    def load(self, path: str) -> Any: ...

    @abstractmethod
    def search(self, queries: Array, k: int, setting: int) -> Array:
        """The rows found, on one thread."""

    def searcher(self, setting: int, k: int) -> Searcher:
        search = self.search
        return Searcher(lambda queries: (None, search(queries, k, setting)), self.queries)

    def settings(self, k: int) -> range:
        """Those worth trying."""
        return range(k, 20_000)


class SymphonyQG(Peer):
    name = "SymphonyQG"

    def build(self, train: Array) -> Any:
        from rabitqlib import SymqgIndex

        index = SymqgIndex(self.data.dim, metric=self.metric, seed=0)
        index.add(train, num_threads=1)
        return index

    def load(self, path: str) -> Any:
        from rabitqlib import SymqgIndex

        return SymqgIndex.load(path)

    def search(self, queries: Array, k: int, setting: int) -> Array:
        return self.index.search(queries, k, setting, num_threads=1)[0]


class IvfRabitq(Peer):
    name = "IVF-RaBitQ"

    def build(self, train: Array) -> Any:
        from rabitqlib import IvfIndex

        lists = 2 * math.isqrt(len(train))
        index = IvfIndex(self.data.dim, lists, nbits=32, metric=self.metric, seed=0)
        index.add(train, num_threads=1)
        return index

    def load(self, path: str) -> Any:
        from rabitqlib import IvfIndex

        return IvfIndex.load(path)

    def search(self, queries: Array, k: int, setting: int) -> Array:
        return self.index.search(queries, k, setting, num_threads=1)[0]

    def settings(self, k: int) -> range:
        return range(1, self.index.num_clusters + 1)


class Scann(Peer):
    """2√n leaves, 4 bits for two dimensions, and 20 k rows reordered."""

    name = "ScaNN"

    def build(self, train: Array) -> Any:
        from scann import scann_ops_pybind

        is_l2 = self.data.metric == "l2"
        builder = scann_ops_pybind.builder(train, 10, "squared_l2" if is_l2 else "dot_product")
        builder.set_n_training_threads(1)
        builder.tree(self.settings(1)[-1], 1, spherical=self.data.metric == "cosine")
        builder.score_ah(2, anisotropic_quantization_threshold=math.nan if is_l2 else 0.2)
        return builder.reorder(100).build()

    def save(self, index: Any, path: str) -> None:
        Path(path).mkdir(exist_ok=True)
        index.serialize(path)

    def load(self, path: str) -> Any:
        from scann import scann_ops_pybind

        return scann_ops_pybind.load_searcher(path)

    def search(self, queries: Array, k: int, setting: int) -> Array:
        if len(queries) == 1:
            return self.index.search(queries[0], k, 20 * k, setting)[0][None]
        rows, distances = self.index.search_batched(queries, k, 20 * k, setting)
        return np.where(np.isnan(distances), -1, rows.astype(np.int64))  # It pads with row 0.

    def settings(self, k: int) -> range:
        return range(1, 2 * math.isqrt(len(self.data.train)) + 1)


class FaissHnsw(Peer):
    """`IndexHNSWFlat` with M 32 and its default efConstruction, which can search under a mask."""

    name = "faiss-HNSW"
    _selector: Any = None

    def build(self, train: Array) -> Any:
        import faiss

        metric = faiss.METRIC_INNER_PRODUCT if self.metric == "ip" else faiss.METRIC_L2
        index = faiss.IndexHNSWFlat(self.data.dim, 32, metric)
        index.add(train)
        return index

    def save(self, index: Any, path: str) -> None:
        import faiss

        faiss.write_index(index, path)

    def load(self, path: str) -> Any:
        import faiss

        return faiss.read_index(path)

    def restrict(self, mask: Array) -> None:
        """Later searches find only these rows."""
        import faiss

        self._selector = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))

    def search(self, queries: Array, k: int, setting: int) -> Array:
        from faiss import SearchParametersHNSW

        parameters = SearchParametersHNSW(efSearch=setting, sel=self._selector)
        return self.index.search(queries, k, params=parameters)[1]


class DynamicVamana:
    """Intel's SVS, of degree 32 and with a window of 100, to which the rows are added in batches.

    It has the members of a `Peer` that tuning needs, and is built anew each time.
    """

    name = "SVS-DynamicVamana"
    searcher, settings = Peer.searcher, Peer.settings

    def __init__(self, data: Dataset, batch: int) -> None:
        import svs

        self.data, self.queries, rows = data, unit(data, data.test), unit(data, data.train)
        options = svs.VamanaBuildParameters(graph_max_degree=32, window_size=100)
        ids = np.arange(len(rows), dtype=np.uint64)
        self._index = svs.DynamicVamana.build(
            options, rows[:batch], ids[:batch], svs.DistanceType.L2, 1
        )
        for first in range(batch, len(rows), batch):
            self._index.add(rows[first : first + batch], ids[first : first + batch])

    def search(self, queries: Array, k: int, setting: int) -> Array:
        if self._index.search_window_size != setting:
            self._index.search_window_size = setting
        return self._index.search(queries, k)[0]
