"""A stored quantized tree, ready to search."""

from collections.abc import Mapping

import numpy as np

from annidx.kernels.collector import DISTANCES, Collector, new_collector
from annidx.kernels.compiler import Array
from annidx.kernels.distances import prepare
from annidx.kernels.products import scan_products
from annidx.kernels.scan import ALL_ROWS, scan
from annidx.metrics import HAVERSINE, Metric
from annidx.quantize.layout import COUNT, FIRST, IS_LEAF, STORED_CODES, STORED_RERANK_RATE, Codes
from annidx.quantize.transform import STORED_TRANSFORM, Transform
from annidx.quantize.verify import verify_codes
from annidx.trees.quantized.search import search

_QUERIES_PER_CALL = 256  # Enough to share each leaf, and few enough for all to stay in cache.
_SEEN_FLAGS_PER_CALL = 1 << 24
_VALUES_PER_CALL = 1 << 33  # Should nothing be pruned, this is how long Ctrl-C waits: about 2 s.

# Where all distances crowd together, as in noise of hundreds of dimensions, four bits are too few.
# Past these rerank rates a scan is faster: for one query, and by float32 products for a batch.
_SINGLE_RERANK_RATE, _BATCH_RERANK_RATE, _FEWEST_FOR_PRODUCTS = 0.35, 0.03, 8
_TRIAL_QUERIES, _TRIAL_K, _USUAL_DISTANCES = 8, 11, 300


def _height(branches: Array) -> int:
    """Branches are numbered depth by depth, so the last one is the deepest."""
    parents = np.flatnonzero(branches[:, FIRST] < len(branches))
    height, node = 2, len(branches) - 1
    while node:
        node = int(parents[np.searchsorted(branches[parents, FIRST], node, "right") - 1])
        height += 1
    return height


class QuantizedTree:
    BULK = frozenset({"blocks", "lines"})

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        self.vectors, self.metric = vectors, metric
        self.transform = Transform(*(arrays[name] for name in STORED_TRANSFORM))
        self.codes = Codes(*(arrays[name] for name in STORED_CODES))
        self._rerank_rate = float(arrays[STORED_RERANK_RATE][0])
        nodes = self.codes.nodes
        branches = len(nodes) - int(nodes[:, IS_LEAF].sum())
        sizes = _height(nodes[:branches]), branches, int(nodes[branches:, COUNT].max())
        # Plain tuples are the cheapest to dispatch.
        self._fixed = metric.code, tuple(self.transform), tuple(self.codes), *sizes, vectors
        affordable = min(_SEEN_FLAGS_PER_CALL // len(nodes), _VALUES_PER_CALL // vectors.size)
        self.batch_size = max(1, min(_QUERIES_PER_CALL, affordable))

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        """Search to within eps: through the codes, unless they rule out too little to pay."""
        metric, is_batch = self.metric.code, len(queries) >= _FEWEST_FOR_PRODUCTS
        if eps > 0.0 or self._rerank_rate <= (
            _BATCH_RERANK_RATE if is_batch else _SINGLE_RERANK_RATE
        ):
            self.walk(queries, best, eligible, eps)
        elif is_batch and metric != HAVERSINE:
            scan_products(metric, self.vectors, eligible, queries, best)
        else:
            scan(metric, self.vectors, eligible, queries, best)

    def measure_rerank_rate(self) -> float:
        """The share of the rows, beyond the usual few, that the codes leave to true distances."""
        queries = prepare(self.metric, self.vectors[:: 1 + len(self.vectors) // _TRIAL_QUERIES])
        best = new_collector(len(queries), _TRIAL_K)
        self.walk(queries, best, ALL_ROWS, 0.0)
        return max(0.0, np.median(best.tally[:, DISTANCES]) - _USUAL_DISTANCES) / len(self.vectors)

    def walk(
        self,
        queries: Array,
        best: Collector,
        eligible: Array,
        eps: float,
        probe_budget: float = -1.0,
        trim: float = 0.0,
    ) -> None:
        """Search the codes to within eps or, given a budget, only probe (see `branches.probe`).

        A probe may also drop rows whose coarse code takes all but `trim` of the squared radius.
        """
        search(*self._fixed, eligible, queries, best, eps, probe_budget, trim)

    def verify(self) -> None:
        verify_codes(self.transform, self.metric, self.vectors, self.codes)


def open_new(vectors: Array, arrays: dict[str, Array], metric: Metric) -> QuantizedTree:
    """The tree over arrays fresh from `encode`, to which this adds the measured rerank rate."""
    for array in vectors, *arrays.values():
        array.flags.writeable = False  # As they will be once stored, so kernels compile once.
    arrays[STORED_RERANK_RATE] = np.zeros(1)
    arrays[STORED_RERANK_RATE][0] = QuantizedTree(vectors, arrays, metric).measure_rerank_rate()
    return QuantizedTree(vectors, arrays, metric)
