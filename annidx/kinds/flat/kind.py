"""The flat index: rows stay in their order, and every one is looked at.

Under Euclidean metrics the look is first at a 4-bit code of the row (`annidx.kinds.quantize`),
which is an eighth of the bytes. Nothing is learnt from the data, and every search is exact.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.hamming import scan_bits
from annidx.kernels.metrics import HAMMING, METRICS, Metric
from annidx.kernels.scan import scan
from annidx.kinds.contract import Kind
from annidx.kinds.quantize.encode import coarse_points, encode
from annidx.kinds.quantize.layout import BLOCK, FAN_OUT, Shape
from annidx.kinds.quantize.search.tree import QuantizedTree, open_new
from annidx.kinds.quantize.transform import EUCLIDEAN, embed, extent, make_transform

_FEWEST_ROWS_TO_CODE = 1024
_RUN = 256  # Rows that share one quantizer of codes.


def _runs(rows: int) -> Shape:
    """Runs of consecutive rows, under as many levels as the bounded fan-out needs."""
    widths = [_RUN * FAN_OUT, _RUN]
    while widths[0] < rows:
        widths.insert(0, widths[0] * FAN_OUT)
    starts = [np.arange(0, rows, width) for width in widths]
    stops = [np.append(level[1:], rows) for level in starts]
    levels = zip(starts, stops, widths[1:], strict=False)
    counts = [-((first - last) // width) for first, last, width in levels]
    children = np.concatenate([*counts, np.zeros_like(starts[-1])])
    return Shape(
        1 + np.cumsum(children) - children, children, *map(np.concatenate, (starts, stops))
    )


class Flat(Kind):
    name = "flat"
    metrics = frozenset(METRICS)
    lazily_checked = QuantizedTree.LAZILY_CHECKED
    takes_narrow_rows = True

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._codes = QuantizedTree(vectors, arrays, metric) if arrays else None

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        if metric.name not in EUCLIDEAN or len(vectors) < _FEWEST_ROWS_TO_CODE:
            return None, {}
        longest = extent(metric, vectors)
        origin = np.median(embed(metric, vectors[:: len(vectors) // 64], longest), axis=0)
        transform = make_transform(metric, longest, origin, np.empty((0, len(origin))))
        points = coarse_points(transform, metric, vectors, len(origin) + -len(origin) % BLOCK)
        shape = _runs(len(vectors))
        order = np.arange(len(vectors))
        arrays = encode(transform, metric, vectors, order, points, shape, points[shape.starts], 0)
        open_new(vectors, arrays, metric)
        return None, arrays

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        if self._codes:
            self._codes.search(queries, best, eligible, 0.0)
        elif self.metric.code == HAMMING:
            scan_bits(self.vectors, eligible, queries, best)
        else:
            scan(self.metric.code, self.vectors, eligible, queries, best)

    def verify(self) -> None:
        if self._codes:
            self._codes.verify()

    @property
    def batch_size(self) -> int:
        return self._codes.batch_size if self._codes else super().batch_size
