"""A stored coded tree, ready to search."""

from collections.abc import Mapping

import numpy as np

from annidx.kernels.best import DISTANCES, Best, new_best
from annidx.kernels.compiler import Array
from annidx.kernels.distances import prepare
from annidx.kernels.products import scan_products
from annidx.kernels.scan import ALL_ROWS, scan
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, IS_LEAF, Codes
from annidx.kinds.coded.search import search
from annidx.kinds.coded.space import Space
from annidx.kinds.coded.state import GAUGES, MARGIN
from annidx.kinds.coded.verify import verify_codes
from annidx.metrics import HAVERSINE, Metric

_QUERIES_PER_CALL = 256  # Enough to share each leaf, and few enough for all to stay in cache.
_SEEN_FLAGS_PER_CALL = 1 << 24
_VALUES_PER_CALL = 1 << 33  # Should nothing be pruned, this is how long Ctrl-C waits: about 2 s.

# Where all distances crowd together, as in noise of hundreds of dimensions, four bits are too few.
# Past these leaks a scan is faster: for one query, and by float32 products for a batch.
_SINGLE_LEAK, _BATCH_LEAK, _FEWEST_FOR_PRODUCTS = 0.35, 0.03, 8
_TRIAL_QUERIES, _TRIAL_K, _USUAL_DISTANCES = 8, 11, 300


def _count_levels(branches: Array) -> int:
    """Branches are numbered level by level, so the last one is the deepest."""
    parents = np.flatnonzero(branches[:, FIRST] < len(branches))
    levels, node = 2, len(branches) - 1
    while node:
        node = int(parents[np.searchsorted(branches[parents, FIRST], node, "right") - 1])
        levels += 1
    return levels


class CodedTree:
    BULK = frozenset({"blocks", "lines"})

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        self.vectors, self.metric = vectors, metric
        self.space = Space(*(arrays[name] for name in Space._fields))
        self.codes = Codes(*(arrays[name] for name in Codes._fields))
        self.head = (self.codes.frames.shape[1] - BLOCK) // 2
        self._leak = float(arrays["leak"][0])
        nodes = self.codes.nodes
        branches = len(nodes) - int(nodes[:, IS_LEAF].sum())
        sizes = _count_levels(nodes[:branches]), branches, int(nodes[branches:, COUNT].max())
        # Plain tuples are the cheapest to dispatch.
        self._fixed = metric.code, tuple(self.space), tuple(self.codes), sizes, vectors
        affordable = min(_SEEN_FLAGS_PER_CALL // len(nodes), _VALUES_PER_CALL // vectors.size)
        self.batch_size = max(1, min(_QUERIES_PER_CALL, affordable))

    def search(self, queries: Array, best: Best, eligible: Array, eps: float) -> None:
        """Search to within eps: through the codes, unless they rule out too little to pay."""
        metric, is_batch = self.metric.code, len(queries) >= _FEWEST_FOR_PRODUCTS
        if eps > 0.0 or self._leak <= (_BATCH_LEAK if is_batch else _SINGLE_LEAK):
            self.walk(queries, best, eligible, eps)
        elif is_batch and metric != HAVERSINE:
            scan_products(metric, self.vectors, eligible, queries, best)
        else:
            scan(metric, self.vectors, eligible, queries, best)

    def measure_leak(self) -> float:
        """The share of the rows, beyond the usual few, that the codes leave to true distances."""
        queries = prepare(self.metric, self.vectors[:: 1 + len(self.vectors) // _TRIAL_QUERIES])
        best = new_best(len(queries), _TRIAL_K)
        self.walk(queries, best, ALL_ROWS, 0.0)
        return max(0.0, np.median(best[2][:, DISTANCES]) - _USUAL_DISTANCES) / len(self.vectors)

    def walk(
        self,
        queries: Array,
        best: Best,
        eligible: Array,
        eps: float,
        effort: float = -1.0,
        trim: float = 0.0,
    ) -> None:
        """Search the codes to within eps or, given an effort, only probe (see `branches.probe`).

        A probe may also drop rows whose head alone takes all but `trim` of the squared limit.
        """
        gauges = np.zeros((len(queries), GAUGES))
        placed = search(*self._fixed, eligible, queries, best, gauges, eps, effort, trim)
        if placed < len(queries):
            for query in np.flatnonzero(gauges[:, MARGIN] < 0):
                one = slice(query, query + 1)
                own = best[0][one], best[1][one], best[2][one], best[3]
                scan(self.metric.code, self.vectors, eligible, queries[one], own)

    def verify(self) -> None:
        verify_codes(self.space, self.metric, self.vectors, self.codes)


def open_new(vectors: Array, arrays: dict[str, Array], metric: Metric) -> CodedTree:
    """The tree over arrays fresh from `encode`, to which this adds the measured leak."""
    for array in vectors, *arrays.values():
        array.flags.writeable = False  # As they will be once stored, so kernels compile once.
    arrays["leak"] = np.zeros(1)
    arrays["leak"][0] = CodedTree(vectors, arrays, metric).measure_leak()
    return CodedTree(vectors, arrays, metric)
