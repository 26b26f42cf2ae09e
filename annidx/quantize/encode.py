"""Writing the arrays that `layout` describes."""

import math

import numpy as np

from annidx.kernels.compiler import Array, helper, kernel
from annidx.kernels.distances import dot, squared_gap
from annidx.metrics import Metric
from annidx.quantize import layout
from annidx.quantize.layout import BLOCK, COUNT, FIRST, IS_LEAF, LEVEL_DIM, WORD, Codes, Shape
from annidx.quantize.transform import STORED_TRANSFORM, Transform, chunks, project

_UP = 1.0 + layout.ROUNDING
_SMALLEST_UNIT = 1e-30


def coarse_points(transform: Transform, metric: Metric, vectors: Array, coarse_dim: int) -> Array:
    """Each row's coarse coordinates, followed by the norm of the rest, in float32."""
    points = np.empty((len(vectors), coarse_dim + 1), np.float32)
    for part in chunks(*vectors.shape):
        coordinates, squares = project(transform, metric, vectors[part], coarse_dim)
        points[part, :coarse_dim] = coordinates
        squares -= np.einsum("ij,ij->i", coordinates, coordinates)
        points[part, coarse_dim] = np.sqrt(np.maximum(squares, 0.0))
    return points


@helper
def _fit_quantizer(members: Array, quantizer: Array, lowest: Array, highest: Array) -> None:
    """Choose a centre and a step whose 16 cells on each axis enclose all the members."""
    coarse_dim = members.shape[1] - 1
    for j in range(coarse_dim + 1):
        lowest[j] = highest[j] = members[0, j]
    for i in range(1, len(members)):
        for j in range(coarse_dim + 1):
            lowest[j], highest[j] = min(lowest[j], members[i, j]), max(highest[j], members[i, j])
    for j in range(coarse_dim):
        quantizer[j] = 0.5 * (lowest[j] + highest[j])
        reach = max(highest[j] - quantizer[j], quantizer[j] - lowest[j])
        quantizer[coarse_dim + j] = max(reach * _UP / 8, _SMALLEST_UNIT) if reach > 0 else 0.0
    scalars = quantizer[2 * coarse_dim :]
    scalars[layout.REST_BASE] = lowest[coarse_dim]
    scalars[layout.REST_UNIT] = (highest[coarse_dim] - lowest[coarse_dim]) / layout.REST_MAX


@helper
def _fit_plane(members: Array, quantizer: Array) -> None:
    coarse_dim = members.shape[1] - 1
    centre, deepest = quantizer[:coarse_dim], 0.0
    norm = math.sqrt(dot(centre, centre))
    for i in range(len(members)):
        depth = 0.0
        for j in range(coarse_dim):
            depth += (np.float64(centre[j]) - members[i, j]) * centre[j]
        deepest = max(deepest, depth)
    scalars = quantizer[2 * coarse_dim :]
    scalars[layout.INWARD] = 1 / (norm * _UP) if norm > 1e-10 else 0.0
    scalars[layout.DEPTH] = deepest * scalars[layout.INWARD] * _UP


@helper
def _encode_member(
    member: Array, quantizer: Array, words: Array, decoded: Array
) -> tuple[float, float]:
    """Write codes and rest norm to every 16th word. Returns ‖decoded − centre‖² and the spread."""
    coarse_dim = len(member) - 1
    square = spread = 0.0
    for j in range(coarse_dim):
        centre, step = np.float64(quantizer[j]), np.float64(quantizer[coarse_dim + j])
        code = min(15, max(0, int((member[j] - centre) / step + 8))) if step > 0 else 0
        words[(j >> 3) * BLOCK] |= code << (8 * (j & 3) + (j & 4))
        offset = step * (code - 7.5)
        decoded[j] = centre + offset
        square += offset * offset
        spread += abs(code - 7.5) if step > 0 else 0.0
    base = np.float64(quantizer[2 * coarse_dim + layout.REST_BASE])
    unit = np.float64(quantizer[2 * coarse_dim + layout.REST_UNIT])
    rest = min(layout.REST_MAX, int((member[coarse_dim] - base) / unit + 0.5)) if unit > 0 else 0
    words[(coarse_dim >> 3) * BLOCK] = rest << layout.REST_SHIFT
    decoded[coarse_dim] = base + unit * rest
    return square, spread


@kernel
def _encode_coarse(
    points: Array, means: Array, shape: Shape, nodes: Array, quantizers: Array, blocks: Array
) -> None:
    coarse_dim = points.shape[1] - 1
    block_words = 2 * coarse_dim + BLOCK
    decoded, highest = np.empty(coarse_dim + 1), np.empty(coarse_dim + 1)
    squares, error_bounds = np.empty(len(points) + 1), np.empty(len(points) + 1)
    for node in range(len(nodes)):
        first, count, is_leaf = nodes[node, FIRST], nodes[node, COUNT], nodes[node, IS_LEAF]
        members, quantizer = (points if is_leaf else means)[first : first + count], quantizers[node]
        scalars = quantizer[2 * coarse_dim :]
        _fit_quantizer(members, quantizer, decoded, highest)
        _fit_plane(members, quantizer)
        widest_square = widest_error = 0.0
        for i in range(count):
            words = blocks[nodes[node, WORD] + i // BLOCK * block_words + i % BLOCK :]
            squares[i], spread = _encode_member(members[i], quantizer, words, decoded)
            start = first + i if is_leaf else shape.starts[first + i]
            farthest = 0.0
            for row in range(start, start + 1 if is_leaf else shape.stops[first + i]):
                farthest = max(farthest, squared_gap(points[row], 1.0, decoded))
            error_bounds[i] = math.sqrt(farthest) * _UP
            widest_square = max(widest_square, squares[i])
            widest_error = max(widest_error, error_bounds[i])
            scalars[layout.SPREAD] = max(scalars[layout.SPREAD], spread)
        scalars[layout.SQUARE_UNIT] = max(widest_square * _UP / layout.SQUARE_MAX, _SMALLEST_UNIT)
        scalars[layout.ERROR_UNIT] = max(widest_error * _UP / layout.ERROR_MAX, _SMALLEST_UNIT)
        for i in range(count):
            square = int(squares[i] / scalars[layout.SQUARE_UNIT])
            error_bound = math.ceil(error_bounds[i] / scalars[layout.ERROR_UNIT])
            factors = nodes[node, WORD] + i // BLOCK * block_words + 2 * coarse_dim + i % BLOCK
            blocks[factors] |= square << layout.SQUARE_SHIFT | error_bound


def _upper_half(values: Array, rounding: int) -> Array:
    return (values.astype(np.float32).view(np.uint32) + np.uint32(rounding)) & np.uint32(0xFFFF0000)


def _encode_levels(
    transform: Transform, metric: Metric, rows: Array, coarse_dim: int, levels: Array
) -> None:
    coordinates, rest = project(transform, metric, rows, coarse_dim + LEVEL_DIM * len(levels))
    rest -= np.einsum("ij,ij->i", coordinates[:, :coarse_dim], coordinates[:, :coarse_dim])
    for number, level in enumerate(levels):
        values = coordinates[:, coarse_dim + LEVEL_DIM * number :][:, :LEVEL_DIM]
        rest -= np.einsum("ij,ij->i", values, values)
        scale = _upper_half(np.maximum(np.abs(values).max(axis=1) / 127, _SMALLEST_UNIT), 0xFFFF)
        level.view(np.int8)[:, :LEVEL_DIM] = np.rint(values / scale.view(np.float32)[:, None])
        level[:, -1] = scale | _upper_half(np.sqrt(np.maximum(rest, 0.0)), 0x8000) >> 16


def encode(
    transform: Transform,
    metric: Metric,
    vectors: Array,
    points: Array,
    shape: Shape,
    means: Array,
    level_count: int,
) -> dict[str, Array]:
    """The arrays for ordered rows, given their `coarse_points`. Any `means` give safe bounds."""
    coarse_dim = points.shape[1] - 1
    is_leaf = shape.child_counts == 0
    counts = np.where(is_leaf, shape.stops - shape.starts, shape.child_counts)
    words = -(-counts // BLOCK) * (2 * coarse_dim + BLOCK)
    firsts = np.where(is_leaf, shape.starts, shape.first_children)
    nodes = np.column_stack([firsts, counts, np.cumsum(words) - words, is_leaf])
    quantizers = np.zeros((len(nodes), 2 * coarse_dim + BLOCK), np.float32)
    blocks = np.zeros(words.sum(), np.uint32)
    _encode_coarse(points, means, shape, nodes, quantizers, blocks)

    levels = np.empty((level_count, len(vectors), 16), np.uint32)
    for part in chunks(*vectors.shape) if level_count else ():
        _encode_levels(transform, metric, vectors[part], coarse_dim, levels[:, part])
    stored = (*STORED_TRANSFORM, *layout.STORED_CODES)
    return dict(zip(stored, (*transform, *Codes(nodes, quantizers, blocks, levels)), strict=True))
