"""Visiting leaves, which fills the pool."""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.best import is_eligible, spend
from annidx.kernels.compiler import routine
from annidx.kinds.coded.heads import aim, lanes, leaf_bound, less_slack, score_block
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST
from annidx.kinds.coded.refine import drain
from annidx.kinds.coded.sieve import TOGETHER, sift_one, sift_together
from annidx.kinds.coded.state import CREDIT, Job, as_index, pair, skips, unpair


@routine
def _pool_survivors(job: Job, visit: int, sifted: int, pooled: int) -> int:
    """Add the rows marked in that row of `job.sifted` to the pool, with their bounds."""
    (nodes, frames, _, lines), visits, eligible = job.codes, job.visits, job.eligible
    (facts, all_dots, all_marks, kept_facts, kept_dots), added = job.sifted, 0
    (leaf, query), head = unpair(visits.pairs[visit]), visits.weights.shape[1]
    (pairs, squares, nearness), dots, marks = job.pool, all_dots[sifted], all_marks[sifted]
    first, count, new_pairs = nodes[leaf, FIRST], nodes[leaf, COUNT], pairs[pooled:]
    spend(job.best, query, 0, (count + BLOCK - 1) // BLOCK * 4 * (2 * head + BLOCK))
    for start in range(0, count, 64):
        survivors = simd.total(simd.reinterpret(simd.load(marks, start >> 4, 4), np.int64))
        if count - start < 64:
            survivors &= (1 << count - start) - 1
        while survivors:
            i, at = as_index(start + simd.lowest_bit(survivors)), as_index(added)
            survivors &= survivors - 1
            simd.prefetch(lines, 16 * (first + i))
            new_pairs[at], kept_facts[at], kept_dots[at] = pair(first + i, query), facts[i], dots[i]
            added += is_eligible(eligible, first + i)

    share, own_tail = job.slack_share, lanes(job.tails[query, 0])
    credit, terms = own_tail * lanes(job.gauges[query, CREDIT]), visits.terms[visit]
    for i in range(0, added, BLOCK):
        heads, tails, slacks = score_block(
            frames[leaf],
            simd.load(kept_facts, i, BLOCK),
            simd.load(kept_dots, i, BLOCK),
            (terms[0], terms[1]),
        )
        heads -= lanes(1 - share * share) * slacks * slacks
        gaps, slacks = own_tail - tails, lanes(share) * slacks
        floors = less_slack(heads, slacks)
        bounds = less_slack(
            simd.multiply_add(gaps, gaps, simd.multiply_add(credit, tails, heads)), slacks
        )
        simd.store(squares, pooled + i, floors * floors)
        simd.store(nearness, pooled + i, lanes(0.0) - bounds * bounds)
    return pooled + added


@routine
def scan_leaves(job: Job, count: int, pooled: int, full: int) -> int:
    """Make the first `count` visits, draining the pool when it is `full`. Returns its size."""
    frames, points, (pairs, weights, terms) = job.codes.frames, job.points, job.visits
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
    start = end = 0
    for i in range(kept):
        if i == end:
            leaf = unpair(pairs[i])[0]
            is_cold = i == 0 or unpair(pairs[i - 1])[0] != leaf
            if i + TOGETHER <= kept and unpair(pairs[i + TOGETHER - 1])[0] == leaf:
                start, end = i, i + TOGETHER
                sift_together(job, leaf, i, is_cold)
            else:
                start, end = i, i + 1
                sift_one(job, leaf, i, is_cold)
        pooled = _pool_survivors(job, i, i - start, pooled)
        if pooled >= full:
            drain(job, pooled)
            pooled = 0
    return pooled
