"""How unlike the calibration's queries a query is, judged from the query alone.

Its *signs* are the logarithms of its squared distance from the rows' centre, and of the shares of
that which lie past the coarse axes, along the axes that vary least, and along those that vary most.
They depend on no k, filter or other segment. Its *novelty* is the Mahalanobis distance of its signs
from those of ordinary queries, in units that leave most of those under 1. Novelty only ever adds
effort, so a query far beyond what calibration has seen cannot be misjudged as easy.
"""

import math
from typing import NamedTuple

from annidx.jit.decorators import Array, routine
from annidx.kernels import simd
from annidx.kinds.quantize.coarse import lanes
from annidx.kinds.quantize.layout import BLOCK

SIGNS = 4
LEAST_SQUARE, LEAST_SHARE = 1e-30, 1e-3  # These keep the logarithms finite.


class Guide(NamedTuple):
    """What calibration has learnt for a probe. The arrays are empty in a tree that has none."""

    handicaps: Array  # By node, then padding: what to add to the squared distance to its mean.
    axis_weights: Array  # By coarse axis, in two rows: for the last two signs.
    whitening: Array  # Takes the signs, followed by 1, to a vector whose norm is the novelty.


@routine
def novelty(guide: Guide, point: Array, rest_norm: float) -> float:
    weights, whitening = guide.axis_weights, guide.whitening
    plain = light = heavy = lanes(0.0)
    for j in range(0, weights.shape[1], BLOCK):
        squares = simd.load(point, j, BLOCK) * simd.load(point, j, BLOCK)
        plain += squares
        light = simd.multiply_add(squares, simd.load(weights, j, BLOCK), light)
        heavy = simd.multiply_add(squares, simd.load(weights, weights.shape[1] + j, BLOCK), heavy)
    whole = simd.total(plain) + rest_norm * rest_norm + LEAST_SQUARE
    size, rest = math.log(whole), math.log(rest_norm * rest_norm / whole + LEAST_SHARE)
    least = math.log(simd.total(light) / whole + LEAST_SHARE)
    most, square = math.log(simd.total(heavy) / whole + LEAST_SHARE), 0.0
    for i in range(len(whitening)):
        row = whitening[i]
        part = row[0] * size + row[1] * rest + row[2] * least + row[3] * most + row[SIGNS]
        square += part * part
    return math.sqrt(square)
