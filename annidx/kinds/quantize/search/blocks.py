"""Marking the rows of a leaf that coarse codes cannot rule out, with no branch to mispredict.

With `rest` a row's rest norm and `error` its error bound, the row survives if

    coarse² + (own rest − rest)² + credit · rest ≤ radius² + 2 · share · radius · error + error²

Multiplied out, that is a part that all queries share, plus three products. So visits to one leaf
go `TOGETHER`, and its codes and factors are unpacked once for them all.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.nibbles import dot_nibbles
from annidx.kernels.simd import Lanes
from annidx.kinds.quantize import layout
from annidx.kinds.quantize.coarse import Factors, dot_block, lanes, units_of, unpack
from annidx.kinds.quantize.layout import BLOCK, COUNT, WORD
from annidx.kinds.quantize.search.state import Job, owner_of, place_of

TOGETHER = 4
_WORDS_AHEAD = 512  # How far prefetching runs ahead of the scan.
_FARTHEST = 2.0**60  # Beyond every point, yet with a finite square.
_CANCELLATION = 2.0**-20  # What float32 can lose, as a share of the terms multiplied out.


class _Terms(NamedTuple):
    """What one query multiplies a row's figures by, and the most that the sum may be."""

    per_dot: Lanes
    per_rest_norm: Lanes
    per_error: Lanes
    most: Lanes


@helper
def _terms_of(job: Job, visit: int) -> _Terms:
    visits = job.visits
    leaf, query = place_of(visits.pairs[visit]), owner_of(visits.pairs[visit])
    scalars, state = job.codes.quantizers[leaf][2 * visits.weights.shape[1] :], job.states[query]
    radius, own_rest = min(state.radius, _FARTHEST), np.float64(job.rest_norms[query, 0])
    credit, offset = own_rest * state.credit, own_rest - scalars[layout.REST_BASE]
    widest = abs(offset) + scalars[layout.REST_UNIT] * layout.REST_MAX
    farthest = radius + scalars[layout.ERROR_UNIT] * layout.ERROR_MAX
    most = radius * radius - visits.constants[visit] - offset * offset
    most -= credit * scalars[layout.REST_BASE]
    most += _CANCELLATION * (widest * widest + farthest * farthest)
    return _Terms(
        lanes(visits.dot_units[visit]),
        lanes(credit - 2.0 * offset),
        lanes(-2.0 * state.error_share * radius),
        lanes(most),
    )


@helper
def _read_factors(job: Job, word: int, first: int, units: Factors) -> Factors:
    """A block's factors, with all that the queries share in place of the square."""
    packed = simd.load(job.codes.blocks, word, BLOCK)
    simd.store(job.scanned.factors, first, packed)
    own = unpack(packed, units)
    shared = simd.multiply_add(own.rest_norm, own.rest_norm, own.square)
    return Factors(shared - own.error_bound * own.error_bound, own.rest_norm, own.error_bound)


@helper
def _mark(out: Array, marks: Array, first: int, dots: Lanes, rows: Factors, terms: _Terms) -> None:
    sums = simd.multiply_add(rows.rest_norm, terms.per_rest_norm, rows.square)
    sums = simd.multiply_add(rows.error_bound, terms.per_error, sums)
    sums = simd.multiply_add(simd.convert(dots, np.float32), terms.per_dot, sums)
    simd.store(out, first, dots)
    simd.store(marks, first >> 4, simd.splat(np.int16(simd.at_most(sums, terms.most)), 1))


@helper
def _fetch_ahead(blocks: Array, word: int, coarse_dim: int) -> None:
    for j in range(0, 2 * coarse_dim + BLOCK, BLOCK):
        simd.prefetch(blocks, word + j + _WORDS_AHEAD)


@routine
def scan_blocks(job: Job, leaf: int, visit: int, is_cold: bool) -> None:
    """Fill the first row of `job.scanned` for this visit."""
    blocks, weights, node = job.codes.blocks, job.visits.weights[visit], job.codes.nodes[leaf]
    dots, marks, word, dim = job.scanned.dots, job.scanned.marks, node[WORD], len(weights)
    units, terms = units_of(job.codes.quantizers[leaf], dim), _terms_of(job, visit)
    for i in range(0, node[COUNT], BLOCK):
        if is_cold:
            _fetch_ahead(blocks, word, dim)
        rows = _read_factors(job, word + 2 * dim, i, units)
        _mark(dots, marks, i, dot_block(blocks, word, weights), rows, terms)
        word += 2 * dim + BLOCK


@routine
def scan_blocks_together(job: Job, leaf: int, visit: int, is_cold: bool) -> None:
    """Fill all rows of `job.scanned`, for this visit and the three after it."""
    blocks, weights, node = job.codes.blocks, job.visits.weights[visit], job.codes.nodes[leaf]
    dots, marks, word, dim = job.scanned.dots, job.scanned.marks, node[WORD], len(weights)
    units, room = units_of(job.codes.quantizers[leaf], dim), dots.shape[1]
    first, second = _terms_of(job, visit), _terms_of(job, visit + 1)
    third, fourth = _terms_of(job, visit + 2), _terms_of(job, visit + 3)
    for i in range(0, node[COUNT], BLOCK):
        if is_cold:
            _fetch_ahead(blocks, word, dim)
        a = b = c = d = simd.splat(np.int32(0), BLOCK)
        for j in range(0, dim, BLOCK):
            a += dot_nibbles(blocks, word + 2 * j, weights, j)
            b += dot_nibbles(blocks, word + 2 * j, weights, j + dim)
            c += dot_nibbles(blocks, word + 2 * j, weights, j + 2 * dim)
            d += dot_nibbles(blocks, word + 2 * j, weights, j + 3 * dim)
        rows = _read_factors(job, word + 2 * dim, i, units)
        _mark(dots, marks, i, a, rows, first)
        _mark(dots, marks, i + room, b, rows, second)
        _mark(dots, marks, i + 2 * room, c, rows, third)
        _mark(dots, marks, i + 3 * room, d, rows, fourth)
        word += 2 * dim + BLOCK
