"""Lower bounds from 4-bit heads, for 16 members of a node at a time.

With r the query less the node's centre and u a member's codes less 7.5, the squared distance to
the decoded head is ‖r‖² + ‖step·u‖² − 2⟨r·step, u⟩. The middle term is stored. The last is an
integer dot product, once r·step is rounded to int8 weights; what that rounding and float32 can
cost is subtracted.
"""

from typing import NamedTuple

import numpy as np

from annidx.kernels import simd
from annidx.kernels.compiler import Array, helper
from annidx.kernels.nibbles import dot_nibbles
from annidx.kernels.simd import Lanes
from annidx.kinds.coded import layout
from annidx.kinds.coded.layout import BLOCK

_WORDS_AHEAD = 512  # How far prefetching runs ahead of the scan.


class Aim(NamedTuple):
    """What turns the blocks of one node into bounds for one query; each lane is the same."""

    constant: Lanes
    dot_unit: Lanes
    square_unit: Lanes
    tail_base: Lanes
    tail_unit: Lanes
    slack_unit: Lanes


@helper
def lanes(value: float) -> Lanes:
    return simd.splat(np.float32(value), BLOCK)


@helper
def box_gap(frame: Array, point: Array, head: int) -> float:
    """The distance from the query to the box that holds the members' heads."""
    zero = squares = lanes(0.0)
    for j in range(0, head, BLOCK):
        offsets = simd.magnitude(simd.load(point, j, BLOCK) - simd.load(frame, j, BLOCK))
        outside = simd.larger(offsets - simd.load(frame, head + j, BLOCK) * lanes(8.0), zero)
        squares = simd.multiply_add(outside, outside, squares)
    # The sum's rounding grows with its length.
    return np.sqrt(simd.total(squares)) * (1.0 - 2.0**-28 * head)


@helper
def aim(frame: Array, point: Array, weights: Array) -> Aim:
    """Fill `weights` for this node and query."""
    head = len(weights)
    squares, widest = lanes(0.0), lanes(1e-30)
    for j in range(0, head, BLOCK):
        offsets = simd.load(point, j, BLOCK) - simd.load(frame, j, BLOCK)
        squares = simd.multiply_add(offsets, offsets, squares)
        widest = simd.larger(widest, simd.magnitude(offsets * simd.load(frame, head + j, BLOCK)))
    largest = simd.largest(widest)
    to_weight, sums = lanes(np.float32(127) / largest), simd.splat(np.int32(0), BLOCK)
    for j in range(0, head, BLOCK):
        offsets = simd.load(point, j, BLOCK) - simd.load(frame, j, BLOCK)
        rounded = simd.convert(offsets * simd.load(frame, head + j, BLOCK) * to_weight, np.int32)
        simd.store(weights, j, simd.convert(rounded, np.int8))
        sums += rounded

    scalars, unit, square = frame[2 * head :], largest * (1 / 127), simd.total(squares)
    float_error = (
        (square + scalars[layout.SQUARE_UNIT] * layout.SQUARE_MAX) * (head + 256) * 2.0**-27
    )
    weight_error = unit * (scalars[layout.SPREAD] + 0.01 * head)
    return Aim(
        lanes(square + 15.0 * unit * simd.total(sums) - weight_error - float_error),
        lanes(-2.0 * unit),
        lanes(scalars[layout.SQUARE_UNIT]),
        lanes(scalars[layout.TAIL_BASE]),
        lanes(scalars[layout.TAIL_UNIT]),
        lanes(scalars[layout.SLACK_UNIT]),
    )


@helper
def _field(facts: Lanes, shift: int, largest: int) -> Lanes:
    bits = facts >> simd.splat(np.uint32(shift), BLOCK) & simd.splat(np.uint32(largest), BLOCK)
    return simd.convert(simd.reinterpret(bits, np.int32), np.float32)


@helper
def score_block(blocks: Array, word: int, weights: Array, at: Aim) -> tuple[Lanes, Lanes, Lanes]:
    """For 16 members: a floor under the squared gap to the decoded head, the tail, the slack."""
    dots = simd.splat(np.int32(0), BLOCK)
    for j in range(0, len(weights), BLOCK):
        simd.prefetch(blocks, word + 2 * j + _WORDS_AHEAD)
        simd.prefetch(blocks, word + 2 * j + _WORDS_AHEAD + BLOCK)
        dots += dot_nibbles(blocks, word + 2 * j, weights, j)
    simd.prefetch(blocks, word + 2 * len(weights) + _WORDS_AHEAD)
    facts = simd.load(blocks, word + 2 * len(weights), BLOCK)
    stored = _field(facts, layout.SQUARE_SHIFT, layout.SQUARE_MAX)
    squares = simd.multiply_add(stored, at.square_unit, at.constant)
    return (
        simd.multiply_add(simd.convert(dots, np.float32), at.dot_unit, squares),
        simd.multiply_add(
            _field(facts, layout.TAIL_SHIFT, layout.TAIL_MAX), at.tail_unit, at.tail_base
        ),
        _field(facts, 0, layout.SLACK_MAX) * at.slack_unit,
    )
