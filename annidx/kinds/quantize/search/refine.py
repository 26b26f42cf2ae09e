"""From candidates to the collector: through the 8-bit levels, then to true distances."""

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.collector import measure, request_rows, spend
from annidx.kernels.distances import fetch_row, touch_row
from annidx.kinds.quantize.coarse import lanes
from annidx.kinds.quantize.layout import BLOCK
from annidx.kinds.quantize.search.levels import add_level
from annidx.kinds.quantize.search.state import Candidates, Job, follow_threshold, owner_of, place_of


@helper
def _keep_within_radius(states: Array, candidates: Candidates, held: int) -> int:
    pairs, squares, nearness, kept = candidates.pairs, candidates.squares, candidates.nearness, 0
    for i in range(held):
        both, square, near = pairs[i], squares[i], nearness[i]
        state = states[owner_of(both)]
        pairs[kept], squares[kept], nearness[kept] = both, square, near
        kept += (-near < state.radius * state.radius) & (place_of(both) <= state.last_row)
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
def _rerank(job: Job, candidates: Candidates, held: int) -> None:
    pairs, nearness, vectors = candidates.pairs, candidates.nearness, job.vectors
    first_query, several_queries = owner_of(pairs[0]), False
    for number in range(len(job.codes.levels)):
        spend(job.best, first_query, 0, 64 * held)  # The batch's total is right.
        held = add_level(job, candidates, held, number)
    simd.store(nearness, held, lanes(-np.inf))
    for i in range(held):
        touch_row(vectors, place_of(pairs[i]))
        request_rows(job.best, vectors, place_of(pairs[i]), 1)
        several_queries |= owner_of(pairs[i]) != owner_of(pairs[0])

    # Each row is fetched while the one before it is measured.
    waiting = -1
    while True:
        place, near = take_largest(nearness, held)
        following = -1
        if place >= 0:
            state = job.states[owner_of(pairs[place])]
            if place_of(pairs[place]) > state.last_row:
                continue
            if -near <= state.radius * state.radius:
                following = pairs[place]
                fetch_row(vectors, place_of(following))
            elif several_queries:
                continue
        if waiting >= 0:
            query = owner_of(waiting)
            measure(job.metric, vectors, place_of(waiting), job.queries, query, job.best)
            follow_threshold(job, query)
        if following < 0:
            return
        waiting = following


@routine
def refine(job: Job, held: int) -> None:
    """Empty the candidates into the collector, smallest bound first."""
    candidates, seeds, ahead = job.candidates, job.seeds, 2 * job.best.rows.shape[1] + 4
    # With no threshold yet, every row would go through every level.
    if held > 2 * ahead and job.states[owner_of(candidates.pairs[0])].radius == np.inf:
        simd.store(candidates.nearness, held, lanes(-np.inf))
        sent = 0
        for _ in range(ahead):
            place, seeds.nearness[sent] = take_largest(candidates.nearness, held)
            seeds.pairs[sent] = candidates.pairs[place]
            seeds.squares[sent] = candidates.squares[place]
            sent += place >= 0
        if sent:
            _rerank(job, seeds, sent)
        held = _keep_within_radius(job.states, candidates, held)
    if held:
        _rerank(job, candidates, held)
