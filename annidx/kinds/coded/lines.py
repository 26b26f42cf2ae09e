"""Tightening the pool's bounds by a line of 8-bit codes."""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.compiler import Array, helper, routine
from annidx.kernels.simd import Lanes
from annidx.kinds.coded.heads import lanes
from annidx.kinds.coded.layout import BLOCK, LINE
from annidx.kinds.coded.state import CREDIT, REACH, Job, Pool, as_index, unpair

RUN = 64  # Rows read at a time: one bit each in an integer.

_IS_CODE = np.array([1] * (LINE % BLOCK) + [0] * (-LINE % BLOCK), np.float32)
# (gap − error)² ≥ 63/64 · gap² − 63 · error², which needs no root. Each code is within half a unit
# of its coordinate, and a tail has 8 significant bits.
_KEPT, _LINE_LOSS, _TAIL_LOSS = 63 / 64, 63 * 0.51**2 * LINE, 63 * (1.01 / 256) ** 2


@helper
def _gaps(line: Array, point: Array, first: int, scale: Lanes) -> Lanes:
    codes = simd.reinterpret(simd.load(line, first >> 2, 4), np.int8)
    return simd.multiply_add(simd.convert(codes, np.float32), scale, simd.load(point, first, BLOCK))


@helper
def _read(job: Job, pairs: Array, number: int) -> None:
    """Fill `job.reading`. Sums across lanes are slow one by one, so they are left for later."""
    (sums, trailers, own), lines = job.reading, job.codes.lines[number]
    points, tails, gauges = job.points, job.tails, job.gauges
    position = as_index(job.visits.weights.shape[1] + 64 * number)
    for i in range(len(pairs)):
        row, query = unpair(pairs[i])
        line, point = lines[row], points[query][position:]
        trailer = simd.splat(line[15], BLOCK) & simd.splat(np.uint32(0xFFFF0000), BLOCK)
        scale = lanes(-0.0) - simd.reinterpret(trailer, np.float32)
        a, b, c = (
            _gaps(line, point, 0, scale),
            _gaps(line, point, 16, scale),
            _gaps(line, point, 32, scale),
        )
        d = _gaps(line, point, 48, scale * simd.load(_IS_CODE, 0, BLOCK))
        squares = simd.multiply_add(b, b, a * a)
        simd.store(sums, BLOCK * i, simd.multiply_add(d, d, simd.multiply_add(c, c, squares)))
        trailers[i], own[0, i] = line[15], tails[query, as_index(number + 1)]
        own[1, i], own[2, i] = gauges[query, CREDIT], gauges[query, REACH]


@helper
def _own(job: Job, position: int) -> Lanes:
    return simd.convert(simd.load(job.reading.own, position, BLOCK), np.float32)


@helper
def _tighten(job: Job, pool: Pool, start: int, i: int) -> int:
    """Update 16 rows from `i` on in the run at `start`. Returns a bit for each within reach."""
    parts = simd.load(job.reading.sums, BLOCK * i, 256)
    gaps = simd.pair_sums(simd.pair_sums(simd.pair_sums(simd.pair_sums(parts))))
    trailers = simd.load(job.reading.trailers, i, BLOCK)
    scales = simd.reinterpret(trailers & simd.splat(np.uint32(0xFFFF0000), BLOCK), np.float32)
    tails = simd.reinterpret(trailers << simd.splat(np.uint32(16), BLOCK), np.float32)
    own_tails, credits, reaches = _own(job, i), _own(job, RUN + i), _own(job, 2 * RUN + i)
    squares = simd.load(pool.squares, start + i, BLOCK) - lanes(_LINE_LOSS) * scales * scales
    squares += lanes(_KEPT) * gaps
    rest = lanes(_KEPT) * (own_tails - tails) * (own_tails - tails)
    bounds = squares + rest + (credits * own_tails - lanes(_TAIL_LOSS) * tails) * tails
    simd.store(pool.squares, start + i, squares)
    simd.store(pool.nearness, start + i, lanes(0.0) - bounds)
    return simd.at_most(bounds, reaches * reaches)


@routine
def add_line(job: Job, pool: Pool, pooled: int, number: int) -> int:
    """Apply one line, and drop the rows that it rules out. Returns how many are left."""
    (pairs, squares, nearness), lines, kept = pool, job.codes.lines, 0
    following = lines[min(number + 1, len(lines) - 1)]
    for start in range(0, pooled, RUN):
        count, within = min(RUN, pooled - start), 0
        _read(job, pairs[start : start + count], number)
        for i in range(0, count, BLOCK):
            within |= _tighten(job, pool, start, i) << i
        if count < RUN:
            within &= (1 << count) - 1
        while within:
            i, at = as_index(start + simd.lowest_bit(within)), as_index(kept)
            within &= within - 1
            simd.prefetch(following, 16 * unpair(pairs[i])[0])
            pairs[at], squares[at], nearness[at] = pairs[i], squares[i], nearness[i]
            kept += 1
    return kept
