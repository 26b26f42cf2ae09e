"""The peers for sparse rows. Each takes minutes to build, so it is kept with the data."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.data import cached
from bench.harness.ragged_data import SparseSet
from bench.harness.timing import Cost, Side, cost_of
from bench.harness.truth import K

os.environ["RAYON_NUM_THREADS"] = "1"  # Both are written in Rust.

_BMP_BLOCK, _BMP_MOST_PLAIN_BYTES = 32, 2 << 30
_QUERY_CUTS = sorted({round(1.18**step) for step in range(5, 28)})
_HEAP_FACTORS = 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 1.0


def _built(peer: str, data: SparseSet, build: Callable[[str], Cost]) -> tuple[str, Cost]:
    def write(receipt: Path) -> None:
        receipt.write_text(json.dumps(build(str(receipt.with_name(data.fingerprint)))))

    receipt = cached(f"{peer}/{data.fingerprint}.json", write)
    return str(receipt.with_suffix("")), Cost(*json.loads(receipt.read_text()))


def _entries(rows: Any, values: Any) -> list[tuple[Any, Any]]:
    return [(rows.indices[a:b], values[a:b]) for a, b in pairwise(rows.indptr.tolist())]


def _by_name(columns: Any, values: Any) -> dict[str, Any]:
    return dict(zip(map(str, columns.tolist()), values.tolist(), strict=True))


class Bmp:
    """It stores weights in 8 bits, and rounds those of a query more coarsely still."""

    def __init__(self, data: SparseSet) -> None:
        import bmp

        def build(path: str) -> Cost:
            train = data.train
            is_large = np.prod(train.shape, dtype=float) / _BMP_BLOCK > _BMP_MOST_PLAIN_BYTES
            indexer = bmp.Indexer(path, _BMP_BLOCK, bool(is_large))
            weights = np.rint(train.data * (255 / train.data.max())).clip(1).astype(int)
            for row, own in enumerate(_entries(train, weights)):
                indexer.add_document(str(row), _by_name(*own))
            return cost_of(indexer.finish)[1]

        search = bmp.Searcher(_built("bmp", data, build)[0]).search
        queries = [_by_name(*own) for own in _entries(data.test, data.test.data)]
        self.side = Side(lambda query: search(query, K, 1.0, 1.0), queries)

    def rows(self) -> list[list[int]]:
        return [list(map(int, self.side.call(query)[0])) for query in self.side.inputs]


class Seismic:
    def __init__(self, data: SparseSet) -> None:
        from seismic import SeismicIndexRawLV

        def build(path: str) -> Cost:
            source = Path(f"{path}.bin")
            with source.open("wb") as file:
                file.write(np.uint32(data.train.shape[0]).tobytes())
                for columns, values in _entries(data.train, data.train.data):
                    file.write(np.append(len(columns), columns).astype("<u4").tobytes())
                    file.write(values.astype("<f4").tobytes())
            index, cost = cost_of(partial(SeismicIndexRawLV.build, str(source)))
            index.save(path)
            source.unlink()
            return cost

        path, self.cost = _built("seismic", data, build)
        self._index, self.size = SeismicIndexRawLV.load(path), Path(path).stat().st_size
        known = self._index.dim
        self._queries = [
            (columns[columns < known].astype(np.int32), values[columns < known])
            for columns, values in _entries(data.test, data.test.data)
        ]

    def side(self, query_cut: int, heap_factor: float) -> Side:
        search = self._index.search
        return Side(lambda one: search(*one, K, query_cut, heap_factor, 0, True), self._queries)

    def rows(self, query_cut: int, heap_factor: float) -> list[list[int]]:
        search, queries = self.side(query_cut, heap_factor)
        return [[row for _, row in search(query)] for query in queries]


def cheapest_settings(
    seismic: Seismic, recall_of: Callable[[list[list[int]]], float], wanted: float
) -> list[tuple[tuple[int, float], float]]:
    """For each `heap_factor`, the least `query_cut` that reaches a recall; the quickest first.

    Each setting comes with its recall. If none reaches it, the one with the best is given.
    """
    cuts, factors, tried = list(_QUERY_CUTS), list(_HEAP_FACTORS), []
    while cuts and factors:
        setting, start = (cuts[0], factors[0]), time.process_time()
        rows = seismic.rows(*setting)
        tried.append((time.process_time() - start, setting, recall_of(rows)))
        (factors if tried[-1][2] >= wanted else cuts).pop(0)
    enough = [one for one in sorted(tried) if one[2] >= wanted] or [max(tried, key=itemgetter(2))]
    return [(setting, recall) for _, setting, recall in enough]
