"""Tightening the candidates' bounds by a level of 8-bit codes."""

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.checksums import CODES
from annidx.kernels.collector import check_part, request_part
from annidx.kernels.paging import PAGE_BYTES
from annidx.kernels.simd import Lanes
from annidx.kinds.quantize.coarse import lanes
from annidx.kinds.quantize.layout import BLOCK, LEVEL_DIM
from annidx.kinds.quantize.search.state import Candidates, Job, as_index, owner_of, place_of

RUN = 64  # Rows read at a time: one bit each in an integer.

_IS_CODE = np.array([1] * (LEVEL_DIM % BLOCK) + [0] * (-LEVEL_DIM % BLOCK), np.float32)
# (gap − error)² ≥ 63/64 · gap² − 63 · error², which needs no root. Each code is within half a unit
# of its coordinate, and a rest norm has 8 significant bits.
_KEPT, _LEVEL_LOSS, _REST_LOSS = 63 / 64, 63 * 0.51**2 * LEVEL_DIM, 63 * (1.01 / 256) ** 2


@helper
def _gaps(words: Array, point: Array, first: int, scale: Lanes) -> Lanes:
    codes = simd.reinterpret(simd.load(words, first >> 2, 4), np.int8)
    return simd.multiply_add(simd.convert(codes, np.float32), scale, simd.load(point, first, BLOCK))


@helper
def _read(job: Job, pairs: Array, number: int) -> None:
    """Fill `job.run`. Sums across lanes are slow one by one, so they are left for later."""
    run, level = job.run, job.codes.levels[number]
    points, rest_norms, states = job.points, job.rest_norms, job.states
    position = as_index(job.visits.weights.shape[1] + 64 * number)
    asked = -1
    for i in range(len(pairs) if job.best.guard else 0):
        page = (simd.address_of(level) + 64 * place_of(pairs[i])) // PAGE_BYTES
        if page != asked:  # A leaf's candidates share few pages, and each request is a system call.
            request_part(job.best, CODES, level, 16 * place_of(pairs[i]), 16)
        asked = page
    for i in range(len(pairs) if job.best.guard else 0):
        check_part(job.best, owner_of(pairs[i]), CODES, level, 16 * place_of(pairs[i]), 16)
    for i in range(len(pairs)):
        words, query = level[place_of(pairs[i])], owner_of(pairs[i])
        point = points[query][position:]
        trailer = simd.splat(words[15], BLOCK) & simd.splat(np.uint32(0xFFFF0000), BLOCK)
        scale = lanes(-0.0) - simd.reinterpret(trailer, np.float32)
        a, b = _gaps(words, point, 0, scale), _gaps(words, point, 16, scale)
        c = _gaps(words, point, 32, scale)
        d = _gaps(words, point, 48, scale * simd.load(_IS_CODE, 0, BLOCK))
        squares = simd.multiply_add(b, b, a * a)
        simd.store(run.sums, BLOCK * i, simd.multiply_add(d, d, simd.multiply_add(c, c, squares)))
        run.trailers[i], run.rest_norms[i] = words[15], rest_norms[query, as_index(number + 1)]
        run.credits[i], run.radii[i] = states[query].credit, states[query].radius


@helper
def _narrowed(values: Array, position: int) -> Lanes:
    return simd.convert(simd.load(values, position, BLOCK), np.float32)


@helper
def _tighten(job: Job, candidates: Candidates, start: int, i: int) -> int:
    """Update 16 rows from `i` on in the run at `start`. Returns a bit for each that survives."""
    run = job.run
    parts = simd.load(run.sums, BLOCK * i, 256)
    gaps = simd.pair_sums(simd.pair_sums(simd.pair_sums(simd.pair_sums(parts))))
    trailers = simd.load(run.trailers, i, BLOCK)
    scales = simd.reinterpret(trailers & simd.splat(np.uint32(0xFFFF0000), BLOCK), np.float32)
    rests = simd.reinterpret(trailers << simd.splat(np.uint32(16), BLOCK), np.float32)
    own_rests, radii = _narrowed(run.rest_norms, i), _narrowed(run.radii, i)
    squares = simd.load(candidates.squares, start + i, BLOCK) - lanes(_LEVEL_LOSS) * scales * scales
    squares += lanes(_KEPT) * gaps
    bounds = squares + lanes(_KEPT) * (own_rests - rests) * (own_rests - rests)
    bounds += (_narrowed(run.credits, i) * own_rests - lanes(_REST_LOSS) * rests) * rests
    simd.store(candidates.squares, start + i, squares)
    simd.store(candidates.nearness, start + i, lanes(0.0) - bounds)
    return simd.at_most(bounds, radii * radii)


@routine
def add_level(job: Job, candidates: Candidates, held: int, number: int) -> int:
    """Apply one level, and drop the rows that it rules out. Returns how many are left."""
    pairs, squares, nearness = candidates.pairs, candidates.squares, candidates.nearness
    following, kept = job.codes.levels[min(number + 1, len(job.codes.levels) - 1)], 0
    for start in range(0, held, RUN):
        count, within = min(RUN, held - start), 0
        _read(job, pairs[start : start + count], number)
        for i in range(0, count, BLOCK):
            within |= _tighten(job, candidates, start, i) << i
        if count < RUN:
            within &= (1 << count) - 1
        while within:
            i, at = as_index(start + simd.lowest_bit(within)), as_index(kept)
            within &= within - 1
            simd.prefetch(following, 16 * place_of(pairs[i]))
            pairs[at], squares[at], nearness[at] = pairs[i], squares[i], nearness[i]
            kept += 1
    return kept
