"""From the pool to the collector: through the 8-bit lines, then to true distances."""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.best import measure, spend
from annidx.kernels.compiler import Array, helper, routine
from annidx.kernels.distances import fetch_row, touch_row
from annidx.kinds.coded.heads import lanes
from annidx.kinds.coded.layout import BLOCK
from annidx.kinds.coded.lines import add_line
from annidx.kinds.coded.state import REACH, Job, Pool, follow_limit, unpair


@helper
def _keep_within_reach(gauges: Array, pool: Pool, pooled: int) -> int:
    (pairs, squares, nearness), kept = pool, 0
    for i in range(pooled):
        both, square, near = pairs[i], squares[i], nearness[i]
        reach = gauges[unpair(both)[1], REACH]
        pairs[kept], squares[kept], nearness[kept] = both, square, near
        kept += -near < reach * reach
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
def _settle(job: Job, pool: Pool, pooled: int) -> None:
    (pairs, _, nearness), vectors, lines = pool, job.vectors, job.codes.lines
    first_query, several_queries = unpair(pairs[0])[1], False
    for number in range(len(lines)):
        spend(job.best, first_query, 0, 64 * pooled)  # The batch's total is right.
        pooled = add_line(job, pool, pooled, number)
    simd.store(nearness, pooled, lanes(-np.inf))
    for i in range(pooled):
        touch_row(vectors, unpair(pairs[i])[0])
        several_queries |= unpair(pairs[i])[1] != unpair(pairs[0])[1]

    # Each row is fetched while the one before it is measured.
    waiting = -1
    while True:
        place, near = take_largest(nearness, pooled)
        following = -1
        if place >= 0:
            row, query = unpair(pairs[place])
            if -near <= job.gauges[query, REACH] * job.gauges[query, REACH]:
                following = pairs[place]
                fetch_row(vectors, row)
            elif several_queries:
                continue
        if waiting >= 0:
            row, query = unpair(waiting)
            measure(job.metric, vectors, row, job.queries, query, job.best)
            follow_limit(job, query)
        if following < 0:
            return
        waiting = following


@routine
def drain(job: Job, pooled: int) -> None:
    """Empty the pool into the collector, smallest bound first."""
    pool, vanguard, ahead = job.pool, job.vanguard, 2 * job.best[0].shape[1] + 4
    # With no limit yet, every row would go through every line.
    if pooled > 2 * ahead and job.gauges[unpair(pool.pairs[0])[1], REACH] == np.inf:
        simd.store(pool.nearness, pooled, lanes(-np.inf))
        sent = 0
        for _ in range(ahead):
            place, near = take_largest(pool.nearness, pooled)
            vanguard.pairs[sent], vanguard.squares[sent] = pool.pairs[place], pool.squares[place]
            vanguard.nearness[sent] = near
            sent += place >= 0
        if sent:
            _settle(job, vanguard, sent)
        pooled = _keep_within_reach(job.gauges, pool, pooled)
    if pooled:
        _settle(job, pool, pooled)
