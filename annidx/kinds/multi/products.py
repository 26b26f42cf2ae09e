"""Products of a query's tokens with stored codes, for a *group* of sixteen query tokens at once.

A query token q is coded in 7 bits as `step · (weights − ZERO)`. Let n be the length of q in steps,
and d that of what its code leaves out. By Cauchy and Schwarz, its product with any token of a row
is off by at most `step · unit · (n · errors[row, 0] + d · errors[row, 1])`, and so is the largest.
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.byte_products import add_products
from annidx.kernels.distances import dot
from annidx.kernels.simd import Lanes
from annidx.kinds.multi.codes import TILE, ZERO, Codes

GROUP = 16
RUN = 128
"""How many stored tokens to multiply at a time, unless one row has more."""
STEP, LENGTH, LOSS = range(3)


class Query(NamedTuple):
    number: int
    tokens: Array
    weights: Array
    """A line of 64 for each group and each four columns, in order of token."""
    facts: Array
    """The step, n and d of each token, as three rows. They are 0 past the last token."""
    groups: int
    shift: float
    """What the centre adds to every score."""
    length: float
    loss: float
    """The sums of `step · n` and of `step · d`."""


@routine
def coded_query(index: Codes, number: int, tokens: Array, weights: Array, facts: Array) -> Query:
    """It is made in `weights` and `facts`, and owns nothing."""
    groups, width = (len(tokens) + GROUP - 1) // GROUP, index.codes.shape[1]
    for at in range(0, groups * GROUP * width, 64):
        simd.store(weights, at, simd.splat(np.uint8(ZERO), 64))
    for i in range(len(tokens), groups * GROUP):
        facts[STEP, i] = facts[LENGTH, i] = facts[LOSS, i] = 0.0
    shift = length = loss = 0.0
    for i in range(len(tokens)):
        token, peak, squares, lost = tokens[i], 1e-200, 0.0, 0.0
        for j in range(len(token)):
            peak = max(peak, abs(token[j]))
        first, lane, step, inverse = i // GROUP * (width // 4), i % GROUP * 4, peak / 63, 63 / peak
        for j in range(len(token)):
            value = token[j] * inverse
            weight = int(value + (ZERO + 0.5))
            weights[np.uint64(first + (j >> 2)), np.uint64(lane + (j & 3))] = weight
            gap = value - (weight - ZERO)
            squares, lost = squares + value * value, lost + gap * gap
        facts[STEP, i], facts[LENGTH, i], facts[LOSS, i] = step, math.sqrt(squares), math.sqrt(lost)
        length, loss = length + step * facts[LENGTH, i], loss + step * facts[LOSS, i]
        shift += dot(token, index.centre)
    return Query(number, tokens, weights, facts, groups, shift, length, loss)


@helper
def _biases(index: Codes, token: int) -> tuple[Lanes, ...]:
    return (
        simd.splat(simd.total(simd.load(index.biases, token, 1)), GROUP),
        simd.splat(simd.total(simd.load(index.biases, token + 1, 1)), GROUP),
        simd.splat(simd.total(simd.load(index.biases, token + 2, 1)), GROUP),
        simd.splat(simd.total(simd.load(index.biases, token + 3, 1)), GROUP),
    )


@helper
def _add(sums: tuple[Lanes, ...], weights: Lanes, codes: Array, at: int) -> tuple[Lanes, ...]:
    width = codes.shape[1]
    return (
        add_products(sums[0], weights, codes, at),
        add_products(sums[1], weights, codes, at + width),
        add_products(sums[2], weights, codes, at + 2 * width),
        add_products(sums[3], weights, codes, at + 3 * width),
    )


@helper
def _scaled(sums: Lanes, index: Codes, token: int) -> Lanes:
    return simd.convert(sums, np.float32) * simd.splat(index.scales[np.uint64(token)], GROUP)


@helper
def _write(sums: tuple[Lanes, ...], index: Codes, token: int, out: Array, place: int) -> None:
    simd.store(out, GROUP * place, _scaled(sums[0], index, token))
    simd.store(out, GROUP * (place + 1), _scaled(sums[1], index, token + 1))
    simd.store(out, GROUP * (place + 2), _scaled(sums[2], index, token + 2))
    simd.store(out, GROUP * (place + 3), _scaled(sums[3], index, token + 3))


@routine
def multiply(
    index: Codes, query: Query, group: int, first: int, count: int, ahead: int, out: Array
) -> None:
    """Write a row of `out` for each of some tokens, in steps and units, and up to a tile more.

    As many tokens from `ahead` on are fetched meanwhile.
    """
    codes, width = index.codes, index.codes.shape[1]
    for place in range(0, count, TILE):
        token = first + place
        low, high = _biases(index, token), _biases(index, token + 4)
        for j in range(0, width, 4):
            weights = simd.load(query.weights, GROUP * (group * width + j), 64)
            simd.prefetch(codes, (ahead + place) * width + TILE * j)
            low = _add(low, weights, codes, token * width + j)
            high = _add(high, weights, codes, (token + 4) * width + j)
        _write(low, index, token, out, place)
        _write(high, index, token + 4, out, place + 4)


@helper
def maxima(products: Array, start: int, stop: int) -> Lanes:
    """For each token of the group, the largest in these rows."""
    largest = simd.load(products, GROUP * start, GROUP)
    for place in range(start + 1, stop):
        largest = simd.larger(largest, simd.load(products, GROUP * place, GROUP))
    return largest


@helper
def facts_of(query: Query, fact: int, group: int) -> Lanes:
    return simd.load(query.facts, fact * query.facts.shape[1] + GROUP * group, GROUP)
