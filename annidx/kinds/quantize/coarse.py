"""Lower bounds from 4-bit coarse codes, for 16 members of a node at a time.

With r the query less the node's centre and u a member's codes less 7.5, the squared distance to
the decoded point is ‖r‖² + ‖step·u‖² − 2⟨r·step, u⟩. The middle term is stored. The last is an
integer dot product, once r·step is rounded to int8 weights; what that rounding and float32 can
cost is subtracted.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd
from annidx.kernels.nibbles import dot_nibbles
from annidx.kernels.simd import Lanes
from annidx.kinds.quantize import layout
from annidx.kinds.quantize.layout import BLOCK


class Factors(NamedTuple):
    """Of 16 members."""

    square: Lanes
    rest_norm: Lanes
    error_bound: Lanes


@helper
def lanes(value: float | np.float32) -> Lanes:
    return simd.splat(np.float32(value), BLOCK)


@helper
def leaf_bound(quantizer: Array, point: Array, coarse_dim: int) -> float:
    """The query's distance to the leaf's box, or to the plane that it turns to the origin."""
    error = np.float32((coarse_dim + 256) * 2.0**-27)
    zero = squares = heights = lanes(0.0)
    for j in range(0, coarse_dim, BLOCK):
        centre = simd.load(quantizer, j, BLOCK)
        offsets = centre - simd.load(point, j, BLOCK)
        outside = simd.magnitude(offsets) - simd.load(quantizer, coarse_dim + j, BLOCK) * lanes(8.0)
        squares = simd.multiply_add(simd.larger(outside, zero), outside, squares)
        heights += simd.multiply_add(
            simd.magnitude(offsets * centre), lanes(-error), offsets * centre
        )
    to_box = np.sqrt(simd.total(squares)) * (np.float32(1) - error)
    scalars = quantizer[2 * coarse_dim :]
    return max(to_box, simd.total(heights) * scalars[layout.INWARD] - scalars[layout.DEPTH])


@helper
def quantize_query(quantizer: Array, point: Array, weights: Array) -> tuple[np.float32, np.float32]:
    """Fill `weights` for this node and query. Returns the constant term and the dots' unit."""
    coarse_dim = len(weights)
    squares, widest = lanes(0.0), lanes(1e-30)
    for j in range(0, coarse_dim, BLOCK):
        offsets = simd.load(point, j, BLOCK) - simd.load(quantizer, j, BLOCK)
        squares = simd.multiply_add(offsets, offsets, squares)
        steps = simd.load(quantizer, coarse_dim + j, BLOCK)
        widest = simd.larger(widest, simd.magnitude(offsets * steps))
    largest = simd.largest(widest)
    to_weight, sums = lanes(np.float32(127) / largest), simd.splat(np.int32(0), BLOCK)
    for j in range(0, coarse_dim, BLOCK):
        offsets = simd.load(point, j, BLOCK) - simd.load(quantizer, j, BLOCK)
        steps = simd.load(quantizer, coarse_dim + j, BLOCK)
        rounded = simd.convert(offsets * steps * to_weight, np.int32)
        simd.store(weights, j, simd.convert(rounded, np.int8))
        sums += rounded

    scalars, unit, square = quantizer[2 * coarse_dim :], largest * (1 / 127), simd.total(squares)
    float_error = (
        (square + scalars[layout.SQUARE_UNIT] * layout.SQUARE_MAX) * (coarse_dim + 256) * 2.0**-27
    )
    weight_error = unit * (scalars[layout.SPREAD] + 0.01 * coarse_dim)
    constant = square + 15.0 * unit * simd.total(sums) - weight_error - float_error
    return np.float32(constant), np.float32(-2.0 * unit)


@helper
def units_of(quantizer: Array, coarse_dim: int) -> Factors:
    """What `unpack` needs."""
    scalars = quantizer[2 * coarse_dim :]
    return Factors(
        lanes(scalars[layout.SQUARE_UNIT]),
        lanes(scalars[layout.REST_UNIT] * np.float32(0.5**layout.REST_SHIFT)),
        lanes(scalars[layout.ERROR_UNIT]),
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
def unpack(packed: Lanes, units: Factors) -> Factors:
    """The stored square, the rest norm less the quantizer's base, and the error bound."""
    squares = _as_floats(packed >> simd.splat(np.uint32(layout.SQUARE_SHIFT), BLOCK))
    rests = _as_floats(packed & simd.splat(np.uint32(layout.REST_MAX << layout.REST_SHIFT), BLOCK))
    errors = _as_floats(packed & simd.splat(np.uint32(layout.ERROR_MAX), BLOCK))
    return Factors(squares * units.square, rests * units.rest_norm, errors * units.error_bound)


@helper
def score_block(
    quantizer: Array, packed: Lanes, dots: Lanes, constant: np.float32, dot_unit: np.float32
) -> Factors:
    """A floor under the squared gap to each decoded point, its rest norm, and its error bound."""
    coarse_dim = (len(quantizer) - BLOCK) >> 1
    stored = unpack(packed, units_of(quantizer, coarse_dim))
    squares = simd.multiply_add(simd.convert(dots, np.float32), lanes(dot_unit), stored.square)
    rest_norms = stored.rest_norm + lanes(quantizer[2 * coarse_dim :][layout.REST_BASE])
    return Factors(squares + lanes(constant), rest_norms, stored.error_bound)


@helper
def less_error(squares: Lanes, errors: Lanes) -> Lanes:
    """The distances whose squares are given, less the errors, but never below 0."""
    return simd.larger(simd.root(simd.larger(squares, lanes(0.0))) - errors, lanes(0.0))
