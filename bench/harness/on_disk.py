"""Peers that search from the disk, and what a process reads and holds. Linux only."""

import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from bench.harness.approximate import Peer
from bench.harness.data import Array, Dataset

_TUNING_QUERIES = 300


def evict(folder: Path) -> None:
    """Drop this folder's files from the page cache, but for the pages that a process has mapped."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _counter(file: str, name: str) -> int:
    return int(re.findall(rf"^{name}:\s*(\d+)", Path("/proc/self", file).read_text(), re.M)[0])


def bytes_read() -> int:
    """From the disk, by this process."""
    return _counter("io", "read_bytes")


@contextmanager
def unevictable_peak() -> Iterator[list[int]]:
    """Yields a list whose one number is the most anonymous memory that the process has held."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], 1024 * _counter("status", "RssAnon"))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


class DiskPeer(Peer):
    """Its index is a folder, which `build` makes and returns."""

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.queries = self.queries[:_TUNING_QUERIES]

    def save(self, index: Any, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        shutil.move(index, path)

    def close(self) -> None:
        """The next search opens it afresh."""
        vars(self).pop("index", None)


class ZvecDiskAnn(DiskPeer):
    name = "zvec-DiskANN"

    def build(self, train: Array) -> Any:
        import zvec

        kind = zvec.DiskAnnIndexParam(metric_type=zvec.MetricType.L2)
        field = zvec.VectorSchema("v", zvec.DataType.VECTOR_FP32, self.data.dim, index_param=kind)
        path = str(Path(mkdtemp(), "rows"))
        collection = zvec.create_and_open(path, zvec.CollectionSchema(name="rows", vectors=field))
        for first in range(0, len(train), 1000):
            rows = enumerate(train[first : first + 1000], first)
            collection.insert([zvec.Doc(id=str(at), vectors={"v": row}) for at, row in rows])
        collection.optimize(zvec.OptimizeOption(concurrency=1))
        return path

    def load(self, path: str) -> Any:
        import zvec

        return zvec.open(path, zvec.CollectionOption(read_only=True))

    def search(self, queries: Array, k: int, setting: int) -> Array:
        from zvec import DiskAnnQueryParam, Query

        asked = (Query("v", vector=query, param=DiskAnnQueryParam(setting)) for query in queries)
        return np.array([[int(hit.id) for hit in self.index.query(one, topk=k)] for one in asked])


class LanceIvfRq(DiskPeer):
    """At its default partitions and bits. So many times k rows are ranked by true distances."""

    name = "LanceDB-IVF-RQ"

    def __init__(self, data: Dataset, refine_factor: int) -> None:
        super().__init__(data)
        self._refine_factor, self.name = refine_factor, f"{self.name}/refine-{refine_factor}"

    def build(self, train: Array) -> Any:
        import lancedb
        import pyarrow as pa

        vectors = pa.FixedSizeListArray.from_arrays(train.ravel(), self.data.dim)
        rows = pa.table({"id": np.arange(len(train)), "vector": vectors})
        lancedb.connect(path := mkdtemp()).create_table("rows", rows).create_index(
            index_type="IVF_RQ"
        )
        return path

    def load(self, path: str) -> Any:
        import lancedb

        return lancedb.connect(path, session=lancedb.Session.default()).open_table("rows")

    def search(self, queries: Array, k: int, setting: int) -> Array:
        asked = (self.index.search(query).limit(k).nprobes(setting) for query in queries)
        found = (
            one.refine_factor(self._refine_factor).select(["id", "_distance"]) for one in asked
        )
        return np.array([one.to_arrow()["id"].to_numpy() for one in found])

    def settings(self, k: int) -> range:
        return range(1, 2 + len(self.data.train) // 4096)
