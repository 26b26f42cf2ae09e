"""The kind `inverted`, and the scan that stands in for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from annidx.errors import CorruptIndexError
from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.metrics import Metric
from annidx.kinds.ragged.kind import RaggedKind
from annidx.kinds.sparse.distances import scan
from annidx.kinds.sparse.postings import MOST_ROWS, Postings, build_postings
from annidx.kinds.sparse.search import search


class SparseScan(RaggedKind):
    field_type = "sparse"
    metrics = frozenset({"ip", "cosine", "l2"})

    def search_rows(self, queries: Any, best: Collector, rows: Array) -> None:
        scan(self.metric.code, self.vectors.arrays, rows, queries.arrays, best)


class Inverted(SparseScan):
    """Postings with block bounds. A search by recall is exact."""

    name = "inverted"
    lazily_checked = frozenset({"vectors", "postings", "codes"})

    def __init__(self, vectors: Any, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._index = tuple(arrays[name] for name in Postings._fields if arrays)

    @classmethod
    def build(
        cls, vectors: Any, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        can_index = vectors.size and len(vectors) <= MOST_ROWS
        return None, build_postings(vectors, metric.code)._asdict() if can_index else {}

    def search(self, queries: Any, best: Collector, eligible: Array, eps: float) -> None:
        if not self._index:
            return super().search(queries, best, eligible, eps)
        rows = self.vectors.arrays
        return search(self.metric.code, rows, self._index, eligible, queries.arrays, best, eps)

    def verify(self) -> None:
        for name, array in self.build(self.vectors, self.metric, {})[1].items():
            if name not in self.arrays or not np.array_equal(array, self.arrays[name]):
                raise CorruptIndexError(f"the inverted index's {name} do not match its rows")
