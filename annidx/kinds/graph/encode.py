"""Writing the nodes that `layout` describes."""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, lean_kernel, routine
from annidx.kernels import simd
from annidx.kernels.memory import aligned_empty
from annidx.kinds.graph import layout
from annidx.kinds.graph.estimate import decode
from annidx.kinds.graph.layout import CHUNK, DEGREE, fetch, read, write
from annidx.kinds.graph.space import Space, place
from annidx.kinds.quantize.coarse import lanes

_STEP = 0.335  # In standard deviations: the best for 16 even steps over a normal distribution.


@helper
def point_dot(a: Array, b: Array) -> float:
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
    square = point_dot(point, point)
    factor = 1 / max(_STEP * math.sqrt(square / len(point)), 1e-18)
    for j in range(0, len(point), CHUNK):
        high = _round(point, j + 32, factor) << simd.splat(np.uint32(4), 8)
        simd.store(node, layout.CODE + (j >> 3), _round(point, j, factor) + high)
    decode_into(node, np.float32(1), decoded)
    scale = np.float32(square / max(point_dot(point, decoded), 1e-18))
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
        node, square = nodes[row], point_dot(point, point)
        write(node, layout.SCALE, _encode_point(point, node, decoded))
        write(node, layout.BIAS, square)
        write(node, layout.ERROR, math.sqrt(max(point_dot(decoded, decoded) - square, 0.0) / dim))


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


class Room(NamedTuple):
    """What writing a node's edges works in."""

    points: Array  # Those of the neighbours, their mean, and the anchor.
    figures: Array  # For each edge: its length factor, its offset, and a product with its signs.
    number_bits: int


def new_room(dim: int, number_bits: int) -> Room:
    return Room(aligned_empty((DEGREE + 2, dim), np.float32), np.empty((3, DEGREE)), number_bits)


@helper
def _most_length(room: Room) -> int:
    return 0xFFFFFFFF >> room.number_bits


@helper
def _write_offset(node: Array, edge: int, steps: int) -> None:
    simd.at_address(simd.address_of(node) + 4 * layout.OFFSETS, DEGREE, np.int8)[edge] = steps


@helper
def _measure_edge(
    node: Array, edge: int, other: Array, point: Array, is_ip: bool, room: Room
) -> None:
    """Write the edge's signs and its figures, given the other node's point and the anchor."""
    start = simd.address_of(node) + 4 * layout.signs_at(len(point))
    signs = simd.at_address(start, 4 * len(point), np.uint8)
    length, along, with_signs = _encode_signs(point, room.points[DEGREE + 1], signs, edge)
    offset = (1.0 if is_ip else read(other, layout.BIAS)) - 2 * along
    room.figures[0, edge], room.figures[1, edge], room.figures[2, edge] = length, offset, with_signs


@routine
def write_edges(
    node: Array, own: int, codes: Array, picks: Array, numbers: Array, is_ip: bool, room: Room
) -> None:
    """Give the node numbered `own` edges to those rows of `codes`, which have these numbers."""
    points, count = room.points, len(picks)
    mean, anchor, dim = points[DEGREE], points[DEGREE + 1], points.shape[1]
    lengths, offsets, with_signs = room.figures[0], room.figures[1], room.figures[2]
    for edge in range(count):
        other = codes[picks[edge]]
        decode_into(other, read(other, layout.SCALE), points[edge])
    for j in range(0, dim, CHUNK):
        sums = simd.splat(np.float32(0), CHUNK)
        for edge in range(count):
            sums += simd.load(points[edge], j, CHUNK)
        simd.store(mean, j, sums * simd.splat(np.float32(1 / max(count, 1)), CHUNK))
    decode_into(node, np.float32(1), anchor)
    scale = np.float32(point_dot(anchor, mean) / point_dot(anchor, anchor))
    decode_into(node, scale, anchor)
    write(node, layout.ANCHOR_SCALE, scale)

    length_unit = 1e-30
    for edge in range(count):
        _measure_edge(node, edge, codes[picks[edge]], points[edge], is_ip, room)
        length_unit = max(length_unit, lengths[edge] / _most_length(room))
    least, most = 1e30, -1e30
    for edge in range(DEGREE):
        length = int(lengths[edge] / length_unit + 0.5) if edge < count else 0
        target = numbers[edge] if edge < count else own
        node[layout.edges_at(dim) + edge] = length << room.number_bits | target
        if edge < count:
            offsets[edge] += 2 * length * length_unit * with_signs[edge]
            least, most = min(least, offsets[edge]), max(most, offsets[edge])
    base, unit = 0.5 * (least + most), max((most - least) / 254, 1e-30)
    for edge in range(DEGREE):
        offset = math.floor((offsets[edge] - base) / unit + 0.5) if edge < count else 127
        _write_offset(node, edge, offset)
    write(node, layout.OFFSET_BASE, base)
    write(node, layout.OFFSET_UNIT, unit)
    write(node, layout.LENGTH_UNIT, length_unit)


@routine
def replace_edge(
    node: Array, edge: int, other: Array, number: int, is_ip: bool, room: Room
) -> bool:
    """Point one edge at another node. If that does not fit the node's units, the edge is spoilt."""
    point, length_unit = room.points[0], read(node, layout.LENGTH_UNIT)
    decode_into(other, read(other, layout.SCALE), point)
    decode_into(node, read(node, layout.ANCHOR_SCALE), room.points[DEGREE + 1])
    _measure_edge(node, edge, other, point, is_ip, room)
    if not room.figures[0, edge] < (_most_length(room) + 0.5) * length_unit:
        return False
    length = int(room.figures[0, edge] / length_unit + 0.5)
    offset = room.figures[1, edge] + 2 * length * length_unit * room.figures[2, edge]
    steps = (offset - read(node, layout.OFFSET_BASE)) / read(node, layout.OFFSET_UNIT)
    if not abs(steps) < 127.5:
        return False
    node[layout.edges_at(len(point)) + edge] = length << room.number_bits | number
    _write_offset(node, edge, math.floor(steps + 0.5))
    return True


@lean_kernel
def encode_edges(
    nodes: Array, codes: Array, neighbours: Array, first: int, is_ip: bool, room: Room
) -> None:
    """Write the edges of nodes that are numbered from `first` on. A list ends at its own number."""
    for row in range(len(nodes)):
        targets, count = neighbours[row], 0
        for target in neighbours[min(row + 1, len(nodes) - 1)]:
            fetch(codes, target, 0, layout.edges_at(room.points.shape[1]))
        while count < DEGREE and targets[count] != first + row:
            count += 1
        write_edges(nodes[row], first + row, codes, targets[:count], targets, is_ip, room)


@lean_kernel
def encode_entry(entry: Array, codes: Array, numbers: Array, is_ip: bool, room: Room) -> None:
    """Write an entry node that leads to 32 nodes, given their codes. Its own is of their mean."""
    point, mean, picks = room.points[0], room.points[1], simd.on_stack(DEGREE, np.int32)
    for j in range(len(mean)):
        mean[j] = 0
    for edge in range(DEGREE):
        decode_into(codes[edge], read(codes[edge], layout.SCALE), point)
        picks[edge] = edge
        for j in range(len(mean)):
            mean[j] += point[j] / DEGREE
    write(entry, layout.SCALE, _encode_point(mean, entry, point))
    write_edges(entry, 0, codes, picks, numbers, is_ip, room)


@helper
def squared_norm(node: Array, point: Array) -> np.float32:
    """That of a node's point, which under ip it does not store. `point` is spoilt."""
    decode_into(node, read(node, layout.SCALE), point)
    return np.float32(point_dot(point, point) - len(point) * read(node, layout.ERROR) ** 2)


@lean_kernel
def restore_norms(codes: Array, point: Array) -> None:
    for row in range(len(codes)):
        write(codes[row], layout.BIAS, squared_norm(codes[row], point))
