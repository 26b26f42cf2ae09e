"""From a leaf to the collector: heads first, then lines, then true distances."""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.best import is_eligible, measure, spend
from annidx.kernels.compiler import Array, helper, routine
from annidx.kinds.coded.heads import aim, box_gap, lanes, score_block
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, LINE, ROUNDING, WORD
from annidx.kinds.coded.state import REACH, Job, follow_limit, skips

_CODE_WORDS = np.array([0xFFFFFFFF] * 15 + [0], np.uint32)
_PREFETCHED_BYTES = 1024  # Of a row; the hardware takes over from there.


@helper
def scan_leaf(job: Job, leaf: int, query: int, pooled: int) -> int:
    """Add the leaf's survivors to the pool, and return its new size."""
    nodes, frames, blocks, lines = job.codes
    pool, weights, point = job.pool, job.weights, job.points[query]
    spend(job.best, query, 0, frames.strides[0])
    if skips(job, query, box_gap(frames[leaf], point, len(weights))):
        return pooled

    at = aim(frames[leaf], point, weights)
    reach, own_tail = lanes(job.gauges[query, REACH]), lanes(job.tails[query, 0])
    credit, share = own_tail * lanes(job.tail_credit), lanes(job.slack_share)
    word, stop = nodes[leaf, WORD], nodes[leaf, FIRST] + nodes[leaf, COUNT]
    for first in range(nodes[leaf, FIRST], stop, BLOCK):
        squares, tails, slacks = score_block(blocks, word, weights, at)
        word += 2 * len(weights) + BLOCK
        gaps, allowed = own_tail - tails, simd.multiply_add(slacks, share, reach)
        totals = simd.multiply_add(gaps, gaps, simd.multiply_add(credit, tails, squares))
        survivors = simd.at_most(totals, allowed * allowed)
        if survivors == 0:
            continue
        # The lanes go past the end of the pool, and the survivors among them move down.
        spilled = pooled
        simd.store(pool.squares, spilled, squares)
        simd.store(pool.slacks, spilled, slacks * slacks)
        simd.store(
            pool.nearness, spilled, slacks * share - simd.root(simd.larger(totals, lanes(0)))
        )
        survivors &= (1 << min(BLOCK, stop - first)) - 1
        while survivors:
            lane = simd.lowest_bit(survivors)
            survivors &= survivors - 1
            if is_eligible(job.eligible, first + lane):
                simd.prefetch(lines, 16 * (first + lane))
                pool.rows[pooled], pool.queries[pooled] = first + lane, query
                pool.squares[pooled] = pool.squares[spilled + lane]
                pool.slacks[pooled] = pool.slacks[spilled + lane]
                pool.nearness[pooled] = pool.nearness[spilled + lane]
                pooled += 1
    spend(job.best, query, 0, 4 * (word - nodes[leaf, WORD]))
    return pooled


@helper
def _read_line(line: Array, point: Array, position: int) -> tuple[float, float, float]:
    """The squared gap between a line and the query's part of it, the line's scale, and its tail."""
    scale = np.uint32(line[15] & 0xFFFF0000).view(np.float32)
    tail = np.uint32(line[15] << 16).view(np.float32)
    words = simd.load(line, 0, 16) & simd.load(_CODE_WORDS, 0, 16)
    codes = simd.convert(simd.reinterpret(words, np.int8), np.float32)
    gaps = simd.multiply_add(codes, simd.splat(-scale, 64), simd.load(point, position, 64))
    return simd.total(gaps * gaps), scale, tail  # type: ignore[return-value]


@helper
def _refine(job: Job, number: int, pooled: int) -> int:
    """Take the pool through one line, and return how many rows are left in it."""
    pool, lines = job.pool, job.codes.lines
    position, kept = len(job.weights) + 64 * number, 0
    credit, share = np.float32(job.tail_credit), np.float32(job.slack_share * (1.0 + ROUNDING))
    for i in range(pooled):
        row, query = pool.rows[i], pool.queries[i]
        square, scale, tail = _read_line(lines[number, row], job.points[query], position)
        square += pool.squares[i]
        # Each coordinate is within half a unit, and the tail has 8 significant bits.
        slack = pool.slacks[i] + np.float32(LINE / 4) * scale * scale
        unsure = np.sqrt(slack + np.float32(2.0**-16) * tail * tail)
        own_tail = job.tails[query, number + 1]
        total = square + (own_tail - tail) * (own_tail - tail) + credit * own_tail * tail
        bound = np.sqrt(max(total, np.float32(0))) - share * unsure
        pool.rows[kept], pool.queries[kept], pool.nearness[kept] = row, query, -bound
        pool.squares[kept], pool.slacks[kept] = square, slack
        kept += bound <= job.gauges[query, REACH]
        spend(job.best, query, 0, 64)
    if number + 1 < len(lines):
        for i in range(kept):
            simd.prefetch(lines[number + 1], 16 * pool.rows[i])
    return kept


@helper
def _take_nearest(nearness: Array, pooled: int) -> tuple[int, float]:
    """The place and bound of the pool's most promising row, which is struck off; −1 if none."""
    most = lanes(-np.inf)
    for i in range(0, pooled, BLOCK):
        most = simd.larger(simd.load(nearness, i, BLOCK), most)
    top = simd.largest(most)
    for i in range(0, pooled if top > -np.inf else 0, BLOCK):
        found = simd.at_most(lanes(top), simd.load(nearness, i, BLOCK))
        if found:
            nearness[i + simd.lowest_bit(found)] = -np.inf
            return i + simd.lowest_bit(found), -top
    return -1, np.inf


@routine
def drain(job: Job, pooled: int) -> None:
    """Empty the pool into the collector, smallest bound first."""
    pool, vectors = job.pool, job.vectors
    for number in range(len(job.codes.lines)):
        pooled = _refine(job, number, pooled)
    simd.store(pool.nearness, pooled, lanes(-np.inf))
    one_query = True
    for i in range(pooled):
        one_query &= pool.queries[i] == pool.queries[0]

    ahead = min(vectors.strides[0], _PREFETCHED_BYTES) // vectors.itemsize
    following, next_bound = _take_nearest(pool.nearness, pooled)
    while following >= 0:
        row, query, bound = pool.rows[following], pool.queries[following], next_bound
        following, next_bound = _take_nearest(pool.nearness, pooled)
        if bound > job.gauges[query, REACH]:
            if one_query:
                break
            continue
        if following >= 0:
            for j in range(0, ahead, 64 // vectors.itemsize):
                simd.prefetch(vectors, pool.rows[following] * vectors.shape[1] + j)
        measure(job.metric, vectors, row, job.queries, query, job.best)
        follow_limit(job, query)
