"""From the pool to the collector: through the 8-bit lines, then to true distances."""

import math

import numpy as np

from annidx.kernels import simd
from annidx.kernels.best import measure, spend
from annidx.kernels.compiler import Array, helper, routine
from annidx.kernels.distances import fetch_row
from annidx.kinds.coded.heads import lanes
from annidx.kinds.coded.layout import BLOCK, LINE
from annidx.kinds.coded.state import CREDIT, PAIR_BITS, PAIR_MASK, REACH, Job, follow_limit

_CODE_WORDS = np.array([0xFFFFFFFF] * 15 + [0], np.uint32)
# Each code is within half a unit of its coordinate, and a tail has 8 significant bits.
_LINE_SLACK, _TAIL_SLACK = np.float32(0.51 * math.sqrt(LINE)), np.float32(1.01 / 256)
_ZERO = np.float32(0.0)


@helper
def _through_line(job: Job, number: int, pooled: int) -> int:
    """Tighten the pool's bounds by one line, and return how many rows are left in it."""
    (pairs, squares, nearness), lines = job.pool, job.codes.lines[number]
    position = job.visits.weights.shape[1] + 64 * number
    for i in range(pooled):
        line, query = lines[pairs[i] >> PAIR_BITS], pairs[i] & PAIR_MASK
        scale = np.uint32(line[15] & 0xFFFF0000).view(np.float32)
        tail, own_tail = np.uint32(line[15] << 16).view(np.float32), job.tails[query, number + 1]
        words = simd.load(line, 0, 16) & simd.load(_CODE_WORDS, 0, 16)
        codes = simd.convert(simd.reinterpret(words, np.int8), np.float32)
        own = simd.load(job.points[query], position, 64)
        gaps = simd.multiply_add(codes, simd.splat(-scale, 64), own)
        floor = max(_ZERO, np.sqrt(simd.total(gaps * gaps)) - _LINE_SLACK * scale)
        tail_floor = max(_ZERO, abs(own_tail - tail) - _TAIL_SLACK * tail)
        squares[i] += floor * floor
        credit = np.float32(job.gauges[query, CREDIT]) * own_tail * tail
        nearness[i] = -(squares[i] + tail_floor * tail_floor + credit)
        spend(job.best, query, 0, 64)
    kept = 0
    for i in range(pooled):
        reach, near = job.gauges[pairs[i] & PAIR_MASK, REACH], nearness[i]
        pairs[kept], squares[kept], nearness[kept] = pairs[i], squares[i], near
        kept += -near <= reach * reach
    for i in range(kept if number + 1 < len(job.codes.lines) else 0):
        simd.prefetch(lines, 16 * (len(lines) + (pairs[i] >> PAIR_BITS)))
    return kept


@routine
def take_largest(values: Array, count: int) -> tuple[int, float]:
    """Strike off the largest value with −∞, and return its place (−1 if none is left) and itself.

    What follows the first `count` values, up to a multiple of 16, must be −∞.
    """
    most = lanes(-np.inf)
    for i in range(0, count, BLOCK):
        most = simd.larger(simd.load(values, i, BLOCK), most)
    top = simd.largest(most)
    for i in range(0, count if top > -np.inf else 0, BLOCK):
        found = simd.at_most(lanes(top), simd.load(values, i, BLOCK))
        if found:
            values[i + simd.lowest_bit(found)] = -np.inf
            return i + simd.lowest_bit(found), top
    return -1, top


@routine
def drain(job: Job, pooled: int) -> None:
    """Empty the pool into the collector, smallest bound first."""
    (pairs, _, nearness), vectors = job.pool, job.vectors
    for number in range(len(job.codes.lines)):
        pooled = _through_line(job, number, pooled)
    simd.store(nearness, pooled, lanes(-np.inf))
    several_queries = False
    for i in range(pooled):
        several_queries |= (pairs[i] ^ pairs[0]) & PAIR_MASK != 0

    # Each row is fetched while the one before it is measured.
    waiting = -1
    while True:
        place, near = take_largest(nearness, pooled)
        pair = -1
        if place >= 0:
            reach = job.gauges[pairs[place] & PAIR_MASK, REACH]
            if -near <= reach * reach:
                pair = pairs[place]
                fetch_row(vectors, pair >> PAIR_BITS)
            elif several_queries:
                continue
        if waiting >= 0:
            query = waiting & PAIR_MASK
            measure(job.metric, vectors, waiting >> PAIR_BITS, job.queries, query, job.best)
            follow_limit(job, query)
        if pair < 0:
            return
        waiting = pair
