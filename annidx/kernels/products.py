"""A scan for batches: float32 products of four rows by four queries rule out most pairs.

Under l2, cosine and ip a distance follows from a dot product and two norms. The product's error is
a small share of the norms' product, so the bound is safe, and useful unless the rows are far from
the origin.
"""

import math

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.jit.targets import IS_ARM
from annidx.kernels import simd
from annidx.kernels.collector import (
    Collector,
    check_rows,
    is_eligible,
    measure,
    request_rows,
    spend,
    threshold,
)
from annidx.kernels.distances import dot
from annidx.kernels.metrics import COSINE, IP
from annidx.kernels.numpy_scan import scanned_until_compiled
from annidx.kernels.simd import Lanes

_SMALLEST_NORM, _LARGEST_NORM = 1e-15, 1e15  # Between these, float32 products keep their precision.
_TILE_BYTES, _TILES_AHEAD = 1 << 17, 8
_LANES = 4 if IS_ARM else 16  # Sixteen sums and their operands must fit in NEON's 32 registers.


@helper
def _trusted_norm(values: Array) -> float:
    norm = math.sqrt(dot(values, values))
    return norm if _SMALLEST_NORM < norm < _LARGEST_NORM else np.nan


@helper
def _four(matrix: Array, position: int) -> tuple[Lanes, ...]:
    width = matrix.shape[1]
    return (
        simd.convert(simd.load(matrix, position, _LANES), np.float32),
        simd.convert(simd.load(matrix, position + width, _LANES), np.float32),
        simd.convert(simd.load(matrix, position + 2 * width, _LANES), np.float32),
        simd.convert(simd.load(matrix, position + 3 * width, _LANES), np.float32),
    )


@helper
def _add(sums: tuple[Lanes, ...], rows: tuple[Lanes, ...], query: Lanes) -> tuple[Lanes, ...]:
    return (
        simd.multiply_add(rows[0], query, sums[0]),
        simd.multiply_add(rows[1], query, sums[1]),
        simd.multiply_add(rows[2], query, sums[2]),
        simd.multiply_add(rows[3], query, sums[3]),
    )


@helper
def _write(sums: tuple[Lanes, ...], out: Array) -> None:
    out[0], out[1] = simd.total(sums[0]), simd.total(sums[1])
    out[2], out[3] = simd.total(sums[2]), simd.total(sums[3])


@routine
def _multiply(vectors: Array, row: int, rounded: Array, query: int, out: Array) -> None:
    """Products by query, then row. What is read past a row's end is multiplied by 0."""
    zero = simd.splat(np.float32(0), _LANES)
    a = b = c = d = (zero, zero, zero, zero)
    for j in range(0, rounded.shape[1], _LANES):
        rows = _four(vectors, row * vectors.shape[1] + j)
        own = _four(rounded, query * rounded.shape[1] + j)
        a, b = _add(a, rows, own[0]), _add(b, rows, own[1])
        c, d = _add(c, rows, own[2]), _add(d, rows, own[3])
    _write(a, out[0])
    _write(b, out[1])
    _write(c, out[2])
    _write(d, out[3])


@helper
def _is_beyond(metric: int, product: float, norm: float, own_norm: float, reach: float) -> bool:
    """Given a ceiling on the product. Any NaN makes it false."""
    if metric == IP:
        return -product >= reach
    if metric == COSINE:
        return norm - product >= reach * norm
    return (norm * norm + own_norm * own_norm) * (1 - 1e-11) - 2 * product > reach * reach


@scanned_until_compiled(3.0)
@kernel
def scan_products(
    metric: int, vectors: Array, eligible: Array, queries: Array, best: Collector
) -> None:
    """The same as `scan`, under l2, cosine or ip."""
    (count, dim), tile = queries.shape, 4 + _TILE_BYTES // vectors.strides[0] // 4 * 4
    rounded, norms = np.zeros((count + 3, dim + -dim % _LANES), np.float32), np.empty(count + tile)
    products, error = np.zeros((4, 4), np.float32), (dim / _LANES + 10) * 2.0**-23
    for query in range(count):
        norms[tile + query] = _trusted_norm(queries[query])
        spend(best, query, 0, vectors.size * vectors.itemsize)
        for j in range(dim):
            rounded[query, j] = queries[query, j]
    for start in range(0, len(vectors) if count else 0, tile):
        stop = min(start + tile, len(vectors))
        request_rows(best, vectors, start + _TILES_AHEAD * tile, tile)
        check_rows(best, 0, vectors, start, stop - start + 1)  # Products read into the next row.
        for row in range(start, stop):
            norms[row - start] = _trusted_norm(vectors[row])
        for group in range(0, count, 4):
            for first in range(start, stop, 4):
                # The last rows have nothing after them to read past.
                inside = (first + 4) * dim + _LANES <= vectors.size
                if inside:
                    _multiply(vectors, first, rounded, group, products)
                for query in range(group, min(group + 4, count)):
                    own_norm = norms[tile + query] if inside else np.nan
                    for row in range(first, min(first + 4, stop)):
                        norm = norms[row - start]
                        most = products[query & 3, row & 3] + error * norm * own_norm
                        beyond = _is_beyond(metric, most, norm, own_norm, threshold(best, query))
                        if not beyond and is_eligible(eligible, row):
                            measure(metric, vectors, row, queries, query, best)
