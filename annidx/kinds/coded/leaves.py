"""Scanning the heads of leaves, which fills the pool."""

from annidx.kernels import simd
from annidx.kernels.best import is_eligible, spend
from annidx.kernels.compiler import helper, routine
from annidx.kinds.coded.heads import aim, lanes, leaf_bound, less_slack, score_block, units_of
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, WORD
from annidx.kinds.coded.refine import drain
from annidx.kinds.coded.state import CREDIT, REACH, Job, pair, skips, unpair

_WORDS_AHEAD = 512  # How far prefetching runs ahead of the scan.


@helper
def _scan(job: Job, visit: int, is_cold: bool, pooled: int) -> int:
    (nodes, frames, blocks, lines), visits, eligible = job.codes, job.visits, job.eligible
    pool = job.pool
    leaf, query = unpair(visits.pairs[visit])
    weights = visits.weights[visit]
    units = units_of(frames[leaf], len(weights), visits.terms[visit, 0], visits.terms[visit, 1])
    # A row survives if total ≤ reach² + slack² + 2 · share · reach · slack.
    reach, share = job.gauges[query, REACH], job.slack_share
    unshared = 1.0 - share * share
    base, shared = lanes(unshared * reach * reach if unshared else 0.0), lanes(share * reach)
    own_tail = lanes(job.tails[query, 0])
    credit = own_tail * lanes(job.gauges[query, CREDIT])
    word, stop = nodes[leaf, WORD], nodes[leaf, FIRST] + nodes[leaf, COUNT]
    for first in range(nodes[leaf, FIRST], stop, BLOCK):
        for j in range(0, 2 * len(weights) + BLOCK if is_cold else 0, BLOCK):
            simd.prefetch(blocks, word + j + _WORDS_AHEAD)
        squares, tails, slacks = score_block(blocks, word, weights, units)
        word += 2 * len(weights) + BLOCK
        gaps, allowed = own_tail - tails, slacks + shared
        totals = simd.multiply_add(gaps, gaps, simd.multiply_add(credit, tails, squares))
        survivors = simd.at_most(totals, simd.multiply_add(allowed, allowed, base))
        if survivors == 0:
            continue
        # All lanes go past the end of the pool, and the survivors among them move down.
        spilled = pooled
        bias, slacks = lanes(unshared) * slacks * slacks, lanes(share) * slacks
        floors, bounds = less_slack(squares - bias, slacks), less_slack(totals - bias, slacks)
        simd.store(pool.squares, spilled, floors * floors)
        simd.store(pool.nearness, spilled, lanes(0.0) - bounds * bounds)
        survivors &= (1 << min(BLOCK, stop - first)) - 1
        while survivors:
            lane = simd.lowest_bit(survivors)
            survivors &= survivors - 1
            if is_eligible(eligible, first + lane):
                simd.prefetch(lines, 16 * (first + lane))
                pool.pairs[pooled] = pair(first + lane, query)
                pool.squares[pooled] = pool.squares[spilled + lane]
                pool.nearness[pooled] = pool.nearness[spilled + lane]
                pooled += 1
    spend(job.best, query, 0, 4 * (word - nodes[leaf, WORD]))
    return pooled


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
    for i in range(kept):
        is_cold = i == 0 or unpair(pairs[i])[0] != unpair(pairs[i - 1])[0]
        pooled = _scan(job, i, is_cold, pooled)
        if pooled >= full:
            drain(job, pooled)
            pooled = 0
    return pooled
