"""The hamming scan, straight from the stored rows.

A row is read as vectors of 64-bit words, and bytes past its end are masked off. Summing across
lanes costs more than counting bits, so four rows share one sum, each in 16 bits of the word.
"""

import functools
from collections.abc import Callable

import numpy as np

from annidx.jit.decorators import Array, helper, kernel
from annidx.kernels import simd
from annidx.kernels.collector import (
    Collector,
    check_rows,
    is_eligible,
    measure,
    offer,
    spend,
    threshold_from,
)
from annidx.kernels.metrics import HAMMING
from annidx.kernels.numpy_scan import scanned_until_compiled
from annidx.kernels.scan import scan

_MOST_BITS = 0x3FFF  # A count leaves a bit of its field for the comparison, and one for the sign.
_EACH_FIELD = 0x0001_0001_0001_0001
_MOST_LANES = 8
_TILE_BYTES = 1 << 15


@helper
def _tripwire(best: Collector, query: int, row: int) -> int:
    """What to add to four counts so that bit 14 of each is set unless it is under the threshold."""
    reach = int(np.ceil(min(max(threshold_from(best, query, row), 0.0), _MOST_BITS)))
    return (_MOST_BITS + 1 - reach) * _EACH_FIELD


@functools.cache
def _scanner(lanes: int) -> Callable[[Array, Array, Array, Collector], None]:
    step = 8 * lanes

    @scanned_until_compiled(2.0)
    @kernel
    def scan_words(vectors: Array, eligible: Array, queries: Array, best: Collector) -> None:
        width = vectors.shape[1]
        padded = step if lanes < _MOST_LANES else (width + step - 1) // step * step
        point, keep = np.empty(padded, np.uint8), np.empty(padded, np.uint8)
        for j in range(padded):
            keep[j] = 255 if j < width else 0
        # The last rows are left to `measure`, since their words would overrun the array.
        whole = max(0, len(vectors) - (padded - 1) // width) & -4
        tile = 4 + (_TILE_BYTES // width & -4)
        for start in range(0, whole if len(queries) else 0, tile):
            check_rows(best, 0, vectors, start, tile)
            for query in range(len(queries)):
                for j in range(width):
                    point[j] = queries[query, j]
                tripwire = _tripwire(best, query, start)
                for first in range(start, min(start + tile, whole), 4):
                    sums = simd.splat(0, lanes)
                    for j in range(0, padded, step):
                        bits, kept = simd.load(point, j, step), simd.load(keep, j, step)
                        fields = simd.splat(0, lanes)
                        for i in range(3, -1, -1):
                            row = simd.load(vectors, (first + i) * width + j, step)
                            fields *= simd.splat(1 << 16, lanes)
                            fields += simd.bit_counts(
                                simd.reinterpret((row ^ bits) & kept, np.int64)
                            )
                        sums += fields
                    counts = simd.total(sums)
                    if ~(counts + tripwire) >> 14 & _EACH_FIELD:
                        for i in range(4):
                            if is_eligible(eligible, first + i):
                                offer(best, query, float(counts >> 16 * i & _MOST_BITS), first + i)
                        tripwire = _tripwire(best, query, first + 4)
        for query in range(len(queries)):
            spend(best, query, whole, whole * width)
            for last in range(whole, len(vectors)):
                if is_eligible(eligible, last):
                    measure(HAMMING, vectors, last, queries, query, best)

    return scan_words


def scan_bits(vectors: Array, eligible: Array, queries: Array, best: Collector) -> None:
    """Offer every eligible row to every query, under hamming."""
    width = vectors.shape[1]
    if 8 * width >= _MOST_BITS:
        scan(HAMMING, vectors, eligible, queries, best)
    else:
        lanes = min(_MOST_LANES, 1 << ((width - 1) // 8).bit_length())
        _scanner(lanes)(vectors, eligible, queries, best)
