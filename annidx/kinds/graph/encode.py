"""Writing the nodes that `layout` describes."""

import math

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import simd
from annidx.kinds.graph import layout
from annidx.kinds.graph.estimate import decode
from annidx.kinds.graph.layout import CHUNK, DEGREE, fetch, read, write
from annidx.kinds.graph.space import Space, place
from annidx.kinds.quantize.coarse import lanes

_STEP = 0.335  # In standard deviations: the best for 16 even steps over a normal distribution.


@helper
def _dot(a: Array, b: Array) -> float:
    sums = lanes(0.0)
    for j in range(0, len(a), 16):
        sums = simd.multiply_add(simd.load(a, j, 16), simd.load(b, j, 16), sums)
    return simd.total(sums)


@helper
def _round(point: Array, first: int, factor: float) -> simd.Lanes:
    steps = simd.load(point, first, 32) * simd.splat(np.float32(factor), 32)
    zero, most = simd.splat(np.float32(0), 32), simd.splat(np.float32(15), 32)
    above = simd.larger(steps + simd.splat(np.float32(7.5), 32), zero)
    codes = simd.convert(most - simd.larger(most - above, zero), np.int32)
    return simd.reinterpret(simd.convert(codes, np.uint8), np.uint32)


@routine
def decode_into(node: Array, scale: np.float32, point: Array) -> None:
    for j in range(0, len(point), CHUNK):
        simd.store(point, j, decode(node, layout.CODE + (j >> 3), scale))


@routine
def _encode_point(point: Array, node: Array, decoded: Array) -> np.float32:
    """Write a code, and return the scale at which its error is at right angles to the point."""
    square = _dot(point, point)
    factor = 1 / max(_STEP * math.sqrt(square / len(point)), 1e-18)
    for j in range(0, len(point), CHUNK):
        high = _round(point, j + 32, factor) << simd.splat(np.uint32(4), 8)
        simd.store(node, layout.CODE + (j >> 3), _round(point, j, factor) + high)
    decode_into(node, np.float32(1), decoded)
    scale = np.float32(square / max(_dot(point, decoded), 1e-18))
    decode_into(node, scale, decoded)
    return scale


@kernel
def encode_points(metric: int, space: Space, rows: Array, nodes: Array) -> None:
    """Write the code of each of these prepared rows."""
    dim = CHUNK * len(space.left)
    values, room = np.zeros(dim), np.empty((2, dim), np.float32)
    point, decoded = room[0], room[1]
    for row in range(len(rows)):
        for j in range(rows.shape[1]):
            values[j] = rows[row, j]
        place(metric, space, values, False, decoded, point)
        node, square = nodes[row], _dot(point, point)
        write(node, layout.SCALE, _encode_point(point, node, decoded))
        write(node, layout.BIAS, square)
        write(node, layout.ERROR, math.sqrt(max(_dot(decoded, decoded) - square, 0.0) / dim))


@helper
def _encode_signs(
    point: Array, anchor: Array, signs: Array, edge: int
) -> tuple[float, float, float]:
    """Returns the edge's length factor, and the anchor's products with the edge and its signs."""
    zero = squares = lengths = along = with_signs = lanes(0.0)
    for j in range(0, len(point), 16):
        start = simd.load(anchor, j, 16)
        step = simd.load(point, j, 16) - start
        bits = simd.at_most(zero, step)
        signs[4 * j + edge], signs[4 * j + DEGREE + edge] = bits, bits >> 8
        squares = simd.multiply_add(step, step, squares)
        lengths += simd.magnitude(step)
        along = simd.multiply_add(step, start, along)
        flips = simd.reinterpret(step, np.uint32) & simd.splat(np.uint32(1 << 31), 16)
        with_signs += simd.reinterpret(simd.reinterpret(start, np.uint32) ^ flips, np.float32)
    length = simd.total(squares) / max(simd.total(lengths), 1e-18)
    return length, simd.total(along), simd.total(with_signs)


@kernel
def encode_edges(nodes: Array, dim: int, neighbours: Array, start: int, stop: int) -> None:
    """Write the edges of these nodes. An edge that leads back to its node is unused."""
    points, figures = simd.aligned(np.empty((DEGREE + 3, dim), np.float32)), np.empty((3, DEGREE))
    mean, anchor, node_bytes = points[DEGREE], points[DEGREE + 1], nodes.view(np.uint8)
    lengths, offsets, with_signs = figures[0], figures[1], figures[2]
    for row in range(start, stop):
        node, targets, count = nodes[row], neighbours[row], 0
        for target in neighbours[min(row + 1, stop - 1)]:
            fetch(nodes, target, 0, layout.edges_at(dim))
        while count < DEGREE and targets[count] != row:
            other = nodes[targets[count]]
            decode_into(other, read(other, layout.SCALE), points[count])
            count += 1
        for j in range(0, dim, CHUNK):
            sums = simd.splat(np.float32(0), CHUNK)
            for edge in range(count):
                sums += simd.load(points[edge], j, CHUNK)
            simd.store(mean, j, sums * simd.splat(np.float32(1 / max(count, 1)), CHUNK))
        decode_into(node, np.float32(1), anchor)
        scale = np.float32(_dot(anchor, mean) / _dot(anchor, anchor))
        decode_into(node, scale, anchor)
        write(node, layout.ANCHOR_SCALE, scale)

        signs, length_unit = node_bytes[row, 4 * layout.signs_at(dim) :], 1e-30
        for edge in range(count):
            lengths[edge], along, with_signs[edge] = _encode_signs(
                points[edge], anchor, signs, edge
            )
            offsets[edge] = read(nodes[targets[edge]], layout.BIAS) - 2 * along
            length_unit = max(length_unit, lengths[edge] / 255)
        least, most = 1e30, -1e30
        for edge in range(DEGREE):
            length = int(lengths[edge] / length_unit + 0.5) if edge < count else 0
            target = targets[edge] if edge < count else min(row, layout.ROW_MASK)
            node[layout.edges_at(dim) + edge] = length << layout.ROW_BITS | target
            if edge < count:
                offsets[edge] += 2 * length * length_unit * with_signs[edge]
                least, most = min(least, offsets[edge]), max(most, offsets[edge])
        base, unit = 0.5 * (least + most), max((most - least) / 254, 1e-30)
        for edge in range(DEGREE):
            offset = math.floor((offsets[edge] - base) / unit + 0.5) if edge < count else 127
            node_bytes[row, 4 * layout.OFFSETS + edge] = offset & 255
        write(node, layout.OFFSET_BASE, base)
        write(node, layout.OFFSET_UNIT, unit)
        write(node, layout.LENGTH_UNIT, length_unit)
