"""A stored quantized tree, ready to search."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from annidx.jit.decorators import Array
from annidx.jit.fallback import entry_finder
from annidx.kernels.collector import BYTES, DISTANCES, Collector, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import COSINE, HAVERSINE, IP, Metric
from annidx.kernels.products import scan_products
from annidx.kernels.scan import ALL_ROWS, scan
from annidx.kinds.quantize.layout import (
    BLOCK,
    COUNT,
    FIRST,
    IS_LEAF,
    STORED_CODES,
    STORED_RERANK_RATE,
    Codes,
)
from annidx.kinds.quantize.search.branches import leaf_shares
from annidx.kinds.quantize.search.novelty import Guide
from annidx.kinds.quantize.search.search import search
from annidx.kinds.quantize.transform import LONGEST, SCALE, STORED_TRANSFORM, Transform
from annidx.kinds.quantize.verify import verify_codes

_QUERIES_PER_CALL = 256  # Enough to share each leaf, and few enough for all to stay in cache.
_SEEN_FLAGS_PER_CALL = 1 << 24
_VALUES_PER_CALL = 1 << 33  # Should nothing be pruned, this is how long Ctrl-C waits: about 2 s.

# Where all distances crowd together, as in noise of hundreds of dimensions, four bits are too few.
# Past these rerank rates a scan is faster: for one query, and by float32 products for a batch.
_SINGLE_RERANK_RATE, _BATCH_RERANK_RATE, FEWEST_IN_A_BATCH = 0.35, 0.03, 8
_TRIAL_QUERIES, _TRIAL_K, _USUAL_DISTANCES = 8, 11, 300
_UNMEASURED = -1.0  # A rerank rate may be stored so. It is then measured after each opening.
_PROVING = -1.0, 0.0, np.inf, 0.0  # The `Probing` that cuts no corner.
# In nanoseconds. Only their ratios matter, and those only roughly.
_STREAMED_BYTE, _SHARED_BYTE, _SCANNED_VALUE, _MULTIPLIED_VALUE = 0.12, 0.07, 0.4, 0.04
_DISTANCE, _DISTANCE_BYTE, _CACHED_BYTE = 100.0, 0.2, 0.04

_NO_GUIDE = Guide(np.empty(0, np.float32), np.empty((2, 0), np.float32), np.empty((0, 0)))
for _array in _NO_GUIDE:
    _array.flags.writeable = False  # As a stored guide is, so that the kernel compiles once.


def distances_cost(vectors: Array, work: Array, per_byte: float) -> float:
    """The nanoseconds for the true distances of a tally, and for its other bytes at this price."""
    rows = work[DISTANCES] * vectors.strides[0]
    return work[DISTANCES] * _DISTANCE + rows * _DISTANCE_BYTE + (work[BYTES] - rows) * per_byte


def _height(branches: Array) -> int:
    """Branches are numbered depth by depth, so the last one is the deepest."""
    parents = np.flatnonzero(branches[:, FIRST] < len(branches))
    height, node = 2, len(branches) - 1
    while node:
        node = int(parents[np.searchsorted(branches[parents, FIRST], node, "right") - 1])
        height += 1
    return height


class QuantizedTree:
    LAZILY_CHECKED = frozenset({"vectors", "blocks", "lines"})

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        self.vectors, self.metric = vectors, metric
        self.transform = Transform(*(arrays[name] for name in STORED_TRANSFORM))
        self.codes = Codes(*(arrays[name] for name in STORED_CODES))
        self._rerank_rate = float(arrays[STORED_RERANK_RATE][0])
        nodes = self.codes.nodes
        branches = len(nodes) - int(nodes[:, IS_LEAF].sum())
        self.leaves = nodes[branches:, [FIRST, COUNT]]
        self.coarse_dim = (self.codes.quantizers.shape[1] - BLOCK) // 2
        sizes = _height(nodes[:branches]), branches, int(nodes[branches:, COUNT].max())
        self._run: Callable[..., None] | None = None  # Spares each call a check of its types.
        self._find_entry: Callable[[], Callable[..., None] | None] | None = None
        guide = tuple(arrays.get(name, none) for name, none in _NO_GUIDE._asdict().items())
        self._fixed = metric.code, tuple(self.transform), tuple(self.codes), guide, *sizes, vectors
        affordable = min(_SEEN_FLAGS_PER_CALL // len(nodes), _VALUES_PER_CALL // vectors.size)
        self.batch_size = max(1, min(_QUERIES_PER_CALL, affordable))

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        """Search to within eps: through the codes, unless they rule out too little to pay."""
        metric, is_batch = self.metric.code, len(queries) >= FEWEST_IN_A_BATCH
        if self._rerank_rate == _UNMEASURED:
            self.measure_rerank_rate()
        if self._rerank_rate <= (_BATCH_RERANK_RATE if is_batch else _SINGLE_RERANK_RATE):
            (self._run or self._compile(queries, best))(eligible, queries, best, eps, *_PROVING)
        elif is_batch and metric != HAVERSINE:
            scan_products(metric, self.vectors, eligible, queries, best)
        else:
            scan(metric, self.vectors, eligible, queries, best)

    def probe(self, queries: Array, best: Collector, eligible: Array, *probing: float) -> None:
        """Search only the nearest leaves, given the fields of `Probing`."""
        (self._run or self._compile(queries, best))(eligible, queries, best, 0.0, *probing)

    def _compile(self, queries: Array, best: Collector) -> Callable[..., None]:
        if self._find_entry is None:  # Every write asks, for as long as calibration waits.
            arguments = *self._fixed, ALL_ROWS, queries, best, 0.0, *_PROVING
            self._find_entry = entry_finder(search, *arguments)
        entry = self._find_entry()
        self._run = entry and partial(entry, *self._fixed)
        return self._run or partial(search, *self._fixed)

    def has_kernel(self) -> bool:
        """Whether searches go to the kernel by now, and not to what stands in for it."""
        if not self._run:
            self._compile(np.empty((1, 1)), new_collector(1, 1))
        return self._run is not None

    def measure_rerank_rate(self) -> float:
        """The share of the rows, beyond the usual few, that the codes leave to true distances.

        It is not worth compiling for, so without the kernel it stays `_UNMEASURED`.
        """
        if self.has_kernel():
            queries = prepare(self.metric, self.vectors[:: 1 + len(self.vectors) // _TRIAL_QUERIES])
            best = new_collector(len(queries), _TRIAL_K)
            self.probe(queries, best, ALL_ROWS, *_PROVING)
            unusual = np.median(best.tally[:, DISTANCES]) - _USUAL_DISTANCES
            self._rerank_rate = max(0.0, unusual) / len(self.vectors)
        return self._rerank_rate

    def cost(self, work: Array, is_batch: bool = False) -> float:
        """The nanoseconds that a probe or search with this mean tally is likely to take."""
        per_byte = _SHARED_BYTE if is_batch else _STREAMED_BYTE
        in_cache = self.transform.rotation.nbytes * (per_byte - _CACHED_BYTE)
        return distances_cost(self.vectors, work, per_byte) - in_cache

    def exact_costs(self, work: Array) -> tuple[float, float]:
        """For one query and for each in a batch, given the mean tally of a batch."""
        if self._rerank_rate <= _BATCH_RERANK_RATE:
            return self.cost(work), self.cost(work, is_batch=True)
        scanned = self.vectors.size * _SCANNED_VALUE
        coded = self.codes.blocks.nbytes * _STREAMED_BYTE + self._rerank_rate * scanned
        return min(scanned, coded), self.vectors.size * _MULTIPLIED_VALUE

    def shares(self, eligible: Array) -> tuple[float, float]:
        """The mean and the variance, over the rows, of the share of their leaf that is eligible."""
        return leaf_shares(self.codes.nodes[-len(self.leaves) :], eligible)

    def radii(self, queries: Array, distances: Array) -> Array:
        """These distances from these queries, in the space of the codes."""
        constants = self.transform.constants
        if self.metric.code == IP:
            scores = np.maximum(np.linalg.norm(queries, axis=1) * constants[LONGEST], 1e-300)
            return np.sqrt(np.maximum(2 + 2 * distances / scores, 0)) * constants[SCALE]
        return (np.sqrt(2 * distances) if self.metric.code == COSINE else distances) * constants[
            SCALE
        ]

    def verify(self) -> None:
        verify_codes(self.transform, self.metric, self.vectors, self.codes)


def open_new(vectors: Array, arrays: dict[str, Array], metric: Metric) -> QuantizedTree:
    """The tree over arrays fresh from `encode`, to which this adds the measured rerank rate."""
    for array in vectors, *arrays.values():
        array.flags.writeable = False  # As they will be once stored, so kernels compile once.
    arrays[STORED_RERANK_RATE] = np.full(1, _UNMEASURED)
    arrays[STORED_RERANK_RATE][0] = QuantizedTree(vectors, arrays, metric).measure_rerank_rate()
    return QuantizedTree(vectors, arrays, metric)
