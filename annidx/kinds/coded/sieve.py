"""Marking the rows of a leaf that their heads cannot rule out, with no branch to mispredict.

A row survives if head² + (own tail − tail)² + credit · tail ≤ reach² + 2 · share · reach · slack
+ slack². Multiplied out, that is a part that all queries share, plus three products. So visits to
one leaf go `TOGETHER`, and its codes and facts are unpacked once for them all.
"""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.compiler import Array, helper, routine
from annidx.kernels.nibbles import dot_nibbles
from annidx.kernels.simd import Lanes
from annidx.kinds.coded import layout
from annidx.kinds.coded.heads import dot_block, lanes, units_of, unpack
from annidx.kinds.coded.layout import BLOCK, COUNT, WORD
from annidx.kinds.coded.state import CREDIT, REACH, Job, unpair

TOGETHER = 4
_WORDS_AHEAD = 512  # How far prefetching runs ahead of the scan.
_FARTHEST = 2.0**60  # Beyond every point, yet with a finite square.
_CANCELLATION = 2.0**-20  # What float32 can lose, as a share of the terms multiplied out.


@helper
def _terms_of(job: Job, visit: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The factors of a row's dot, tail and slack, and the most that the sum may be."""
    (leaf, query), terms = unpair(job.visits.pairs[visit]), job.visits.terms[visit]
    scalars = job.codes.frames[leaf][2 * job.visits.weights.shape[1] :]
    reach, own_tail = min(job.gauges[query, REACH], _FARTHEST), np.float64(job.tails[query, 0])
    credit, offset = own_tail * job.gauges[query, CREDIT], own_tail - scalars[layout.TAIL_BASE]
    widest = abs(offset) + scalars[layout.TAIL_UNIT] * layout.TAIL_MAX
    farthest = reach + scalars[layout.SLACK_UNIT] * layout.SLACK_MAX
    most = reach * reach - terms[0] - offset * offset - credit * scalars[layout.TAIL_BASE]
    most += _CANCELLATION * (widest * widest + farthest * farthest)
    per_slack = -2.0 * job.slack_share * reach
    return lanes(terms[1]), lanes(credit - 2.0 * offset), lanes(per_slack), lanes(most)


@helper
def _shared_part(job: Job, word: int, first: int, units: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    facts = simd.load(job.codes.blocks, word, BLOCK)
    simd.store(job.sifted.facts, first, facts)
    squares, tails, slacks = unpack(facts, units)
    return simd.multiply_add(tails, tails, squares) - slacks * slacks, tails, slacks


@helper
def _mark(
    dots_out: Array,
    marks: Array,
    first: int,
    dots: Lanes,
    shared: tuple[Lanes, ...],
    terms: tuple[Lanes, ...],
) -> None:
    (sums, tails, slacks), (per_dot, per_tail, per_slack, most) = shared, terms
    sums = simd.multiply_add(slacks, per_slack, simd.multiply_add(tails, per_tail, sums))
    sums = simd.multiply_add(simd.convert(dots, np.float32), per_dot, sums)
    simd.store(dots_out, first, dots)
    simd.store(marks, first >> 4, simd.splat(np.int16(simd.at_most(sums, most)), 1))


@helper
def _fetch_ahead(blocks: Array, word: int, head: int) -> None:
    for j in range(0, 2 * head + BLOCK, BLOCK):
        simd.prefetch(blocks, word + j + _WORDS_AHEAD)


@routine
def sift_one(job: Job, leaf: int, visit: int, is_cold: bool) -> None:
    """Fill the first row of `job.sifted` for this visit."""
    (nodes, frames, blocks, _), weights = job.codes, job.visits.weights[visit]
    (_, dots, marks, _, _), word, head = job.sifted, nodes[leaf, WORD], len(weights)
    units, terms = units_of(frames[leaf], head), _terms_of(job, visit)
    for i in range(0, nodes[leaf, COUNT], BLOCK):
        if is_cold:
            _fetch_ahead(blocks, word, head)
        shared = _shared_part(job, word + 2 * head, i, units)
        _mark(dots, marks, i, dot_block(blocks, word, weights), shared, terms)
        word += 2 * head + BLOCK


@routine
def sift_together(job: Job, leaf: int, visit: int, is_cold: bool) -> None:
    """Fill all rows of `job.sifted`, for this visit and the three after it."""
    (nodes, frames, blocks, _), weights = job.codes, job.visits.weights[visit]
    (_, dots, marks, _, _), word, head = job.sifted, nodes[leaf, WORD], len(weights)
    units, room = units_of(frames[leaf], head), dots.shape[1]
    first, second = _terms_of(job, visit), _terms_of(job, visit + 1)
    third, fourth = _terms_of(job, visit + 2), _terms_of(job, visit + 3)
    for i in range(0, nodes[leaf, COUNT], BLOCK):
        if is_cold:
            _fetch_ahead(blocks, word, head)
        a = b = c = d = simd.splat(np.int32(0), BLOCK)
        for j in range(0, head, BLOCK):
            a += dot_nibbles(blocks, word + 2 * j, weights, j)
            b += dot_nibbles(blocks, word + 2 * j, weights, j + head)
            c += dot_nibbles(blocks, word + 2 * j, weights, j + 2 * head)
            d += dot_nibbles(blocks, word + 2 * j, weights, j + 3 * head)
        shared = _shared_part(job, word + 2 * head, i, units)
        _mark(dots, marks, i, a, shared, first)
        _mark(dots, marks, i + room, b, shared, second)
        _mark(dots, marks, i + 2 * room, c, shared, third)
        _mark(dots, marks, i + 3 * room, d, shared, fourth)
        word += 2 * head + BLOCK
