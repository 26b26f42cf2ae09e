"""A *sketch* of some nodes: one bit a coordinate, which rules out most of them before a scan.

Making it takes about as long as one scan of their codes, so it serves a filter that is remembered.
It has a row of uint32 for each 32 nodes: their signs, laid out as those of a node's edges, and then
their biases and their RaBitQ length factors, as float32.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import heap, simd
from annidx.kinds.graph import layout
from annidx.kinds.graph.encode import decode_into
from annidx.kinds.graph.estimate import Weights, node_score, product, sign_products, tabulate
from annidx.kinds.graph.layout import DEGREE, read, write
from annidx.kinds.graph.walk import Walk, fetch_node, node_at
from annidx.kinds.quantize.coarse import lanes

# 2.75 standard errors of a score, which are 1.2 times the length factor and the query's norm.
_DOUBT = 3.3
_NODES_AHEAD, _SEEDS_PER_NEIGHBOUR = 12, 3


def sketch_shape(count: int, dim: int) -> tuple[int, int]:
    return -(-count // DEGREE), dim + 2 * DEGREE


@routine
def fill_sketch(walk: Walk, numbers: Array, sketch: Array) -> None:
    dim, point = len(walk.point), walk.spare
    for at in range(DEGREE * len(sketch)):
        fetch_node(walk, numbers[min(at + _NODES_AHEAD, len(numbers) - 1)], layout.edges_at(dim))
        node, block, lane = (
            node_at(walk, numbers[min(at, len(numbers) - 1)]),
            sketch[at >> 5],
            at & 31,
        )
        signs = simd.at_address(simd.address_of(block), 4 * dim, np.uint8)
        decode_into(node, read(node, layout.SCALE), point)
        zero = squares = lengths = lanes(0.0)
        for j in range(0, dim, 16):
            values = simd.load(point, j, 16)
            bits = simd.at_most(zero, values)
            signs[np.uint64(4 * j + lane)], signs[np.uint64(4 * j + DEGREE + lane)] = (
                bits,
                bits >> 8,
            )
            squares, lengths = (
                simd.multiply_add(values, values, squares),
                lengths + simd.magnitude(values),
            )
        write(block, dim + lane, read(node, layout.BIAS) if at < len(numbers) else np.inf)
        write(block, dim + DEGREE + lane, simd.total(squares) / max(simd.total(lengths), 1e-18))


@helper
def _floats(block: Array, word: int) -> simd.Lanes:
    return simd.reinterpret(simd.load(block, word, DEGREE), np.float32)


@routine
def _rough_floors(walk: Walk, sketch: Array, own_bias: np.float32, most: int, floors: Array) -> int:
    """Write them, and put the places of the `most` least in the walk's heap. Returns how many."""
    dim, held, worst = len(walk.point), 0, np.float32(3e38)
    per_product = simd.splat(np.float32(-2) * tabulate(walk.point, walk.tables), DEGREE)
    doubt = simd.splat(np.float32(-_DOUBT) * np.sqrt(own_bias), DEGREE)
    for number in range(len(sketch)):
        block = sketch[number]
        per_length = simd.multiply_add(sign_products(block, 0, walk.tables), per_product, doubt)
        biases = _floats(block, dim) + simd.splat(own_bias, DEGREE)
        own = simd.multiply_add(_floats(block, dim + DEGREE), per_length, biases)
        simd.store(floors, DEGREE * number, own)
        lower = simd.at_most(own, simd.splat(worst, DEGREE))
        while lower:
            at, lower = DEGREE * number + simd.lowest_bit(lower), lower & lower - 1
            if held < most:
                heap.push(walk.nearest, walk.nearest_rows, held, floors[at], at)
                held += 1
            elif floors[at] < worst:
                heap.replace_top(walk.nearest, walk.nearest_rows, most, floors[at], at)
            worst = walk.nearest[0] if held == most else worst
    return held


@routine
def shortlist(
    walk: Walk,
    sketch: Array,
    numbers: Array,
    weights: Weights,
    own_bias: np.float32,
    k: int,
    floors: Array,
    listed: Array,
) -> int:
    """List the nodes that may be among the best k, and return how many. `floors` is spoilt."""
    held, words = (
        _rough_floors(walk, sketch, own_bias, _SEEDS_PER_NEIGHBOUR * k, floors),
        layout.edges_at(len(walk.point)),
    )
    for at in range(held):
        listed[at] = numbers[min(walk.nearest_rows[at], len(numbers) - 1)]
        fetch_node(walk, listed[at], words)
    for at in range(held):
        node = node_at(walk, listed[at])
        score = float(node_score(node, product(node, weights), own_bias))
        if at < k:
            heap.push(walk.nearest, walk.nearest_rows, at, score, 0)
        elif score < walk.nearest[0]:
            heap.replace_top(walk.nearest, walk.nearest_rows, k, score, 0)
    last, count = walk.nearest[0] if held >= k else np.float32(np.inf), 0
    for first in range(0, len(numbers), DEGREE):
        near = simd.at_most(simd.load(floors, first, DEGREE), simd.splat(last, DEGREE))
        near &= (1 << min(DEGREE, len(numbers) - first)) - 1
        while near:
            listed[count], count = numbers[first + simd.lowest_bit(near)], count + 1
            near &= near - 1
    return count
