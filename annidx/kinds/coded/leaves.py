"""Scanning the heads of leaves, which fills the pool."""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.best import is_eligible, spend
from annidx.kernels.compiler import Array, helper, routine
from annidx.kernels.nibbles import dot_nibbles
from annidx.kinds.coded.heads import (
    aim,
    dot_block,
    lanes,
    leaf_bound,
    less_slack,
    score_block,
    units_of,
)
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, WORD
from annidx.kinds.coded.refine import drain
from annidx.kinds.coded.state import CREDIT, REACH, Job, as_index, pair, skips, unpair

TOGETHER = 4
_WORDS_AHEAD = 512  # How far prefetching runs ahead of the scan.


@helper
def _fetch_ahead(blocks: Array, word: int, head: int) -> None:
    for j in range(0, 2 * head + BLOCK, BLOCK):
        simd.prefetch(blocks, word + j + _WORDS_AHEAD)


@routine
def _dot_together(job: Job, leaf: int, visit: int, is_cold: bool) -> None:
    """The dots of four visits to one leaf, for which its codes are read and unpacked once."""
    (nodes, _, blocks, _), weights, dots = job.codes, job.visits.weights[visit], job.visits.dots
    word, head, room = nodes[leaf, WORD], len(weights), dots.shape[1]
    for i in range(0, nodes[leaf, COUNT], BLOCK):
        if is_cold:
            _fetch_ahead(blocks, word, head)
        a = b = c = d = simd.splat(np.int32(0), BLOCK)
        for j in range(0, head, BLOCK):
            a += dot_nibbles(blocks, word + 2 * j, weights, j)
            b += dot_nibbles(blocks, word + 2 * j, weights, j + head)
            c += dot_nibbles(blocks, word + 2 * j, weights, j + 2 * head)
            d += dot_nibbles(blocks, word + 2 * j, weights, j + 3 * head)
        simd.store(dots, i, a)
        simd.store(dots, i + room, b)
        simd.store(dots, i + 2 * room, c)
        simd.store(dots, i + 3 * room, d)
        word += 2 * head + BLOCK


@routine
def _score_leaf(job: Job, visit: int, ready: int) -> int:
    """Score every row, with no branch to mispredict. Returns 0 if none survives.

    The dots are in the row `ready` of the visits' own, unless that is −1.
    """
    (nodes, frames, blocks, _), visits = job.codes, job.visits
    (leaf, query), weights = unpair(visits.pairs[visit]), visits.weights[visit]
    units = units_of(frames[leaf], len(weights), visits.terms[visit, 0], visits.terms[visit, 1])
    # A row survives if total ≤ reach² + slack² + 2 · share · reach · slack.
    reach, share = job.gauges[query, REACH], job.slack_share
    base, shared = (
        lanes((1 - share * share) * reach * reach if share < 1 else 0.0),
        lanes(share * reach),
    )
    own_tail = lanes(job.tails[query, 0])
    credit = own_tail * lanes(job.gauges[query, CREDIT])
    word, room, any_survivor = nodes[leaf, WORD], visits.dots.shape[1], 0
    for i in range(0, nodes[leaf, COUNT], BLOCK):
        if ready < 0:
            _fetch_ahead(blocks, word, len(weights))
            dots = dot_block(blocks, word, weights)
        else:
            dots = simd.load(visits.dots, ready * room + i, BLOCK)
        facts = simd.load(blocks, word + 2 * len(weights), BLOCK)
        word += 2 * len(weights) + BLOCK
        squares, tails, slacks = score_block(facts, dots, units)
        gaps, allowed = own_tail - tails, slacks + shared
        totals = simd.multiply_add(gaps, gaps, simd.multiply_add(credit, tails, squares))
        survivors = simd.at_most(totals, simd.multiply_add(allowed, allowed, base))
        simd.store(visits.scores, 3 * i, squares)
        simd.store(visits.scores, 3 * i + BLOCK, totals)
        simd.store(visits.scores, 3 * i + 2 * BLOCK, slacks)
        simd.store(visits.survivors, i >> 4, simd.splat(np.uint16(survivors), 1))
        any_survivor |= survivors
    spend(job.best, query, 0, 4 * (word - nodes[leaf, WORD]))
    return any_survivor


@routine
def _pool_survivors(job: Job, visit: int, pooled: int) -> int:
    (nodes, _, _, lines), visits, eligible = job.codes, job.visits, job.eligible
    (pairs, squares, nearness), scores = job.pool, visits.scores
    (leaf, query), slacks, added = unpair(visits.pairs[visit]), visits.slacks, 0
    first, count = nodes[leaf, FIRST], nodes[leaf, COUNT]
    for start in range(0, count, 64):
        survivors = simd.total(
            simd.reinterpret(simd.load(visits.survivors, start >> 4, 4), np.int64)
        )
        if count - start < 64:
            survivors &= (1 << count - start) - 1
        while survivors:
            i = start + simd.lowest_bit(survivors)
            survivors &= survivors - 1
            simd.prefetch(lines, 16 * (first + i))
            at, scored = as_index(pooled + added), as_index(3 * (i & -BLOCK) + i % BLOCK)
            pairs[at], squares[at] = pair(first + i, query), scores[scored]
            nearness[at], slacks[at] = scores[scored + BLOCK], scores[scored + 2 * BLOCK]
            added += is_eligible(eligible, first + i)

    share = job.slack_share
    for at in range(pooled, pooled + added, BLOCK):
        slack = simd.load(slacks, at, BLOCK)
        bias, slack = lanes(1 - share * share) * slack * slack, lanes(share) * slack
        floors = less_slack(simd.load(squares, at, BLOCK) - bias, slack)
        bounds = less_slack(simd.load(nearness, at, BLOCK) - bias, slack)
        simd.store(squares, at, floors * floors)
        simd.store(nearness, at, lanes(0.0) - bounds * bounds)
    return pooled + added


@routine
def scan_leaves(job: Job, count: int, pooled: int, full: int) -> int:
    """Make the first `count` visits, draining the pool when it is `full`. Returns its size."""
    frames, points, visits = job.codes.frames, job.points, job.visits
    pairs, weights, terms = visits.pairs, visits.weights, visits.terms
    for i in range(count):
        leaf, query = unpair(pairs[i])
        terms[i, 0] = leaf_bound(frames[leaf], points[query], weights.shape[1])
        spend(job.best, query, 0, frames.strides[0])
    kept = 0
    for i in range(count):
        pairs[kept] = pairs[i]
        kept += not skips(job, unpair(pairs[i])[1], terms[i, 0])
    for i in range(kept):
        leaf, query = unpair(pairs[i])
        terms[i, 0], terms[i, 1] = aim(frames[leaf], points[query], weights[i])
    ready = -1
    for i in range(kept):
        leaf = unpair(pairs[i])[0]
        if 0 <= ready < TOGETHER - 1:
            ready += 1
        elif i + TOGETHER <= kept and unpair(pairs[i + TOGETHER - 1])[0] == leaf:
            _dot_together(job, leaf, i, i == 0 or unpair(pairs[i - 1])[0] != leaf)
            ready = 0
        else:
            ready = -1
        if _score_leaf(job, i, ready):
            pooled = _pool_survivors(job, i, pooled)
        if pooled >= full:
            drain(job, pooled)
            pooled = 0
    return pooled
