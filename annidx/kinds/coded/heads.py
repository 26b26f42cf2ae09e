"""Lower bounds from 4-bit heads, for 16 members of a node at a time.

With r the query less the node's centre and u a member's codes less 7.5, the squared distance to
the decoded head is ‖r‖² + ‖step·u‖² − 2⟨r·step, u⟩. The middle term is stored. The last is an
integer dot product, once r·step is rounded to int8 weights; what that rounding and float32 can
cost is subtracted.
"""

import numpy as np

from annidx.kernels import simd
from annidx.kernels.compiler import Array, helper
from annidx.kernels.nibbles import dot_nibbles
from annidx.kernels.simd import Lanes
from annidx.kinds.coded import layout
from annidx.kinds.coded.layout import BLOCK


@helper
def lanes(value: float | np.float32) -> Lanes:
    return simd.splat(np.float32(value), BLOCK)


@helper
def leaf_bound(frame: Array, point: Array, head: int) -> float:
    """The query's distance to the leaf's box, or to the plane that it turns to the origin."""
    error = np.float32((head + 256) * 2.0**-27)
    zero = squares = heights = lanes(0.0)
    for j in range(0, head, BLOCK):
        centre = simd.load(frame, j, BLOCK)
        offsets = centre - simd.load(point, j, BLOCK)
        outside = simd.magnitude(offsets) - simd.load(frame, head + j, BLOCK) * lanes(8.0)
        squares = simd.multiply_add(simd.larger(outside, zero), outside, squares)
        heights += simd.multiply_add(
            simd.magnitude(offsets * centre), lanes(-error), offsets * centre
        )
    to_box = np.sqrt(simd.total(squares)) * (np.float32(1) - error)
    scalars = frame[2 * head :]
    return max(to_box, simd.total(heights) * scalars[layout.INWARD] - scalars[layout.DEPTH])


@helper
def aim(frame: Array, point: Array, weights: Array) -> tuple[np.float32, np.float32]:
    """Fill `weights` for this node and query. Returns the constant term and the dots' unit."""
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
    constant = square + 15.0 * unit * simd.total(sums) - weight_error - float_error
    return np.float32(constant), np.float32(-2.0 * unit)


@helper
def units_of(frame: Array, head: int) -> tuple[Lanes, Lanes, Lanes]:
    """What `unpack` needs."""
    scalars = frame[2 * head :]
    return (
        lanes(scalars[layout.SQUARE_UNIT]),
        lanes(scalars[layout.TAIL_UNIT] * np.float32(0.5**layout.TAIL_SHIFT)),
        lanes(scalars[layout.SLACK_UNIT]),
    )


@helper
def _as_floats(bits: Lanes) -> Lanes:
    return simd.convert(simd.reinterpret(bits, np.int32), np.float32)


@helper
def dot_block(blocks: Array, word: int, weights: Array) -> Lanes:
    """The codes of 16 members times the weights."""
    dots = dot_nibbles(blocks, word, weights, 0)
    for j in range(BLOCK, len(weights), BLOCK):
        dots += dot_nibbles(blocks, word + 2 * j, weights, j)
    return dots


@helper
def unpack(facts: Lanes, units: tuple[Lanes, ...]) -> tuple[Lanes, Lanes, Lanes]:
    """For 16 members: the stored square, the tail less the frame's base, and the slack."""
    squares = _as_floats(facts >> simd.splat(np.uint32(layout.SQUARE_SHIFT), BLOCK))
    tails = _as_floats(facts & simd.splat(np.uint32(layout.TAIL_MAX << layout.TAIL_SHIFT), BLOCK))
    slacks = _as_floats(facts & simd.splat(np.uint32(layout.SLACK_MAX), BLOCK))
    return squares * units[0], tails * units[1], slacks * units[2]


@helper
def score_block(
    frame: Array, facts: Lanes, dots: Lanes, aimed: tuple[np.float32, np.float32]
) -> tuple[Lanes, Lanes, Lanes]:
    """For 16 members: a floor under the squared gap to the decoded head, the tail, the slack."""
    head, (constant, dot_unit) = (len(frame) - BLOCK) >> 1, aimed
    squares, tails, slacks = unpack(facts, units_of(frame, head))
    return (
        simd.multiply_add(simd.convert(dots, np.float32), lanes(dot_unit), squares)
        + lanes(constant),
        tails + lanes(frame[2 * head :][layout.TAIL_BASE]),
        slacks,
    )


@helper
def less_slack(squares: Lanes, slacks: Lanes) -> Lanes:
    """The distances whose squares are given, less the slacks, but never below 0."""
    return simd.larger(simd.root(simd.larger(squares, lanes(0.0))) - slacks, lanes(0.0))
