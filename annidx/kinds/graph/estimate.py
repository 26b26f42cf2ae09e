"""Scores from a node's codes: a close one for the node itself, and rough ones for its edges."""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.simd import Lanes
from annidx.kernels.tables import dot_fours, look_up
from annidx.kinds.graph import layout
from annidx.kinds.graph.layout import CHUNK, DEGREE, read
from annidx.kinds.quantize.coarse import lanes

_TABLE_MAX = 63  # Four entries can be added within a byte.
_SIGNS = (np.arange(16) >> np.arange(4)[:, None] & 1).astype(np.float32) - np.float32(0.5)


class Weights(NamedTuple):
    """A point rounded to int8, for products with 4-bit codes."""

    values: Array
    unit: np.float32
    centre: np.float32
    """The product with codes that are all 7.5."""


@helper
def unpack(node: Array, word: int) -> Lanes:
    """The 64 codes in the 8 words from this one on, as bytes."""
    words = simd.load(node, word, 8)
    both = simd.join(words, words >> simd.splat(np.uint32(4), 8))
    return simd.reinterpret(both & simd.splat(np.uint32(0x0F0F0F0F), 16), np.uint8)


@helper
def decode(node: Array, word: int, scale: np.float32) -> Lanes:
    centred = simd.convert(unpack(node, word), np.float32) - simd.splat(np.float32(7.5), CHUNK)
    return centred * simd.splat(scale, CHUNK)


@helper
def product(node: Array, weights: Weights) -> np.float32:
    """Twice the product with the node's code, before that is scaled."""
    sums = simd.splat(np.int32(0), 16)
    for j in range(0, len(weights.values), CHUNK):
        sums += dot_fours(unpack(node, layout.CODE + (j >> 3)), simd.load(weights.values, j, CHUNK))
    return (np.float32(simd.total(sums)) - weights.centre) * (np.float32(2) * weights.unit)


@helper
def node_score(node: Array, own_product: np.float32, own_bias: np.float32) -> np.float32:
    return own_bias + read(node, layout.BIAS) - read(node, layout.SCALE) * own_product


@routine
def weigh(point: Array, values: Array) -> Weights:
    widest = lanes(1e-30)
    for j in range(0, len(point), 16):
        widest = simd.larger(widest, simd.magnitude(simd.load(point, j, 16)))
    unit, sums = simd.largest(widest) / np.float32(127), simd.splat(np.int32(0), 16)
    for j in range(0, len(point), 16):
        rounded = simd.convert(simd.load(point, j, 16) * lanes(1 / unit), np.int32)
        simd.store(values, j, simd.convert(rounded, np.int8))
        sums += rounded
    return Weights(values, unit, np.float32(7.5 * simd.total(sums)))


@routine
def tabulate(point: Array, tables: Array) -> np.float32:
    """Write the product of each four coordinates with any signs, and return the tables' unit.

    For each 16 coordinates come the tables of the low halves of their two runs of bytes, and then
    those of the high halves. Each is written twice, since a run is two tables wide.
    """
    widest = lanes(1e-30)
    for j in range(0, len(point), CHUNK):
        fours = simd.pair_sums(simd.pair_sums(simd.magnitude(simd.load(point, j, CHUNK))))
        widest = simd.larger(widest, fours)
    unit = simd.largest(widest) / np.float32(_TABLE_MAX - 0.1)
    inverse = lanes(np.float32(1) / unit)
    a, b = simd.load(_SIGNS, 0, 16) * inverse, simd.load(_SIGNS, 16, 16) * inverse
    c, d = simd.load(_SIGNS, 32, 16) * inverse, simd.load(_SIGNS, 48, 16) * inverse
    for j in range(0, len(point), 4):
        four = point[np.uint64(j) :]
        low = simd.multiply_add(a, lanes(four[0]), lanes(_TABLE_MAX / 2))
        high = simd.multiply_add(c, lanes(four[2]), d * lanes(four[3]))
        entries = simd.multiply_add(b, lanes(four[1]), low) + high
        table = simd.convert(simd.convert(entries, np.int32), np.uint8)
        simd.store(tables, (j & -16) * 8 + (j & 4) * 16 + (j & 8) * 4, simd.join(table, table))
    return np.float32(2) * unit


@helper
def _look_up_line(node: Array, word: int, tables: Array, at: int) -> Lanes:
    words, low = simd.load(node, word, 16), simd.splat(np.uint32(0x0F0F0F0F), 16)
    lows = simd.reinterpret(words & low, np.uint8)
    highs = simd.reinterpret(words >> simd.splat(np.uint32(4), 16) & low, np.uint8)
    return look_up(simd.load(tables, at, 64), lows) + look_up(simd.load(tables, at + 64, 64), highs)


@helper
def sign_products(words: Array, first: int, tables: Array) -> Lanes:
    """The point's products with the 32 sets of signs from this word on, in the tables' unit."""
    dim, sums = len(tables) >> 3, simd.splat(np.uint16(0), 64)
    for j in range(0, dim, 32):
        found = _look_up_line(words, first + j, tables, 8 * j)
        found += _look_up_line(words, first + j + 16, tables, 8 * j + 128)
        sums += simd.convert(found, np.uint16)
    products = simd.convert(simd.half_sums(simd.convert(sums, np.int32)), np.float32)
    return products - simd.splat(np.float32(_TABLE_MAX / 8) * np.float32(dim), DEGREE)


@helper
def edge_scores(
    node: Array,
    own_product: np.float32,
    own_bias: np.float32,
    tables: Array,
    table_unit: np.float32,
    number_bits: int,
) -> Lanes:
    """For all the node's edges."""
    dim = len(tables) >> 3
    products = sign_products(node, layout.signs_at(dim), tables)
    edges = simd.load(node, layout.edges_at(dim), DEGREE)
    lengths = simd.reinterpret(edges >> simd.splat(np.uint32(number_bits), DEGREE), np.int32)
    offsets = simd.convert(
        simd.reinterpret(simd.load(node, layout.OFFSETS, 8), np.int8), np.float32
    )
    base = own_bias + read(node, layout.OFFSET_BASE) - read(node, layout.ANCHOR_SCALE) * own_product
    scores = simd.multiply_add(
        offsets, simd.splat(read(node, layout.OFFSET_UNIT), DEGREE), simd.splat(base, DEGREE)
    )
    per_length = simd.splat(np.float32(-2) * table_unit * read(node, layout.LENGTH_UNIT), DEGREE)
    return simd.multiply_add(simd.convert(lengths, np.float32) * per_length, products, scores)
