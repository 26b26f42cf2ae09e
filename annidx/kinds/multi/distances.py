"""True MaxSim distances, −Σᵢ maxⱼ ⟨qᵢ, xⱼ⟩ in float64, and the scan that offers them."""

import math
from typing import TypeAlias

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel, routine
from annidx.kernels import simd
from annidx.kernels.checksums import ROWS
from annidx.kernels.collector import DAMAGED, Collector, check_part, check_rows, offer, spend
from annidx.kernels.distances import dot
from annidx.kernels.metrics import COSINE, IP
from annidx.kernels.numpy_distances import _sums as sums_in_lanes
from annidx.kinds.multi.rows import TokenRows
from annidx.kinds.ragged.numpy_scan import scanned_until_compiled

Tokens: TypeAlias = tuple[Array, Array]
"""The `arrays` of some `TokenRows`."""

_AT_ONCE = 64


@routine
def factor_of(metric: int, token: Array) -> float:
    """What a stored token's products are multiplied by."""
    return 1.0 / math.sqrt(dot(token, token)) if metric == COSINE else 1.0


@routine
def similarity(token: Array, factor: float, own: Array) -> float:
    return dot(token, own) * factor


@helper
def _distance(metric: int, tokens: Array, query: Array) -> float:
    maxima, total = simd.on_stack(_AT_ONCE, np.float64), 0.0
    for first in range(0, len(query), _AT_ONCE):
        count = min(_AT_ONCE, len(query) - first)
        for i in range(count):
            maxima[i] = -np.inf
        for j in range(len(tokens)):
            factor = factor_of(metric, tokens[j])
            for i in range(count):
                maxima[i] = max(maxima[i], similarity(tokens[j], factor, query[first + i]))
        for i in range(count):
            total += maxima[i]
    return 0.0 - total


def distances_in_numpy(metric: int, rows: TokenRows, one: TokenRows) -> Array:
    """From each row to one prepared query, to the same bits as the kernels."""
    tokens, totals = rows.values.astype(np.float64), np.zeros(len(rows))
    factors = 1.0 if metric == IP else 1.0 / np.sqrt(sums_in_lanes(tokens * tokens))
    for own in one.values:
        totals += np.maximum.reduceat(sums_in_lanes(tokens * own) * factors, rows.starts[:-1])
    return 0.0 - totals


def seconds_in_numpy(tokens: Array, queries: tuple[Array, ...]) -> float:
    return len(queries[1]) * (1e-4 + 4e-9 * tokens.size)


@scanned_until_compiled(TokenRows, distances_in_numpy, seconds_in_numpy, 1.5)
@lean_kernel
def scan(metric: int, vectors: Tokens, rows: Array, queries: Tokens, best: Collector) -> None:
    """Offer the listed rows to every query."""
    starts, tokens = vectors
    for at in range(len(rows) if len(best.tally) else 0):
        row = rows[at]
        check_part(best, 0, ROWS, starts, row, 2)
        if best.tally[0, DAMAGED]:
            return
        check_rows(best, 0, tokens, starts[row], starts[row + 1] - starts[row])
        own = tokens[starts[row] : starts[row + 1]]
        for number in range(len(best.tally)):
            query = queries[1][queries[0][number] : queries[0][number + 1]]
            offer(best, number, _distance(metric, own, query), row)
            spend(best, number, 1, own.size * own.itemsize)
