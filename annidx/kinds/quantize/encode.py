"""Writing the arrays that `layout` describes."""

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.metrics import Metric
from annidx.kinds.quantize import layout
from annidx.kinds.quantize.blocks import SMALLEST_UNIT, encode_blocks
from annidx.kinds.quantize.layout import BLOCK, LEVEL_DIM, Codes, Shape
from annidx.kinds.quantize.transform import STORED_TRANSFORM, Transform, chunks, project


def coarse_points(transform: Transform, metric: Metric, vectors: Array, coarse_dim: int) -> Array:
    """Each row's coarse coordinates, followed by the norm of the rest, in float32."""
    points = np.empty((len(vectors), coarse_dim + 1), np.float32)
    for part in chunks(*vectors.shape):
        coordinates, squares = project(transform, metric, vectors[part], coarse_dim)
        points[part, :coarse_dim] = coordinates
        squares -= np.einsum("ij,ij->i", coordinates, coordinates)
        points[part, coarse_dim] = np.sqrt(np.maximum(squares, 0.0))
    return points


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
        scale = _upper_half(np.maximum(np.abs(values).max(axis=1) / 127, SMALLEST_UNIT), 0xFFFF)
        level.view(np.int8)[:, :LEVEL_DIM] = np.rint(values / scale.view(np.float32)[:, None])
        level[:, -1] = scale | _upper_half(np.sqrt(np.maximum(rest, 0.0)), 0x8000) >> 16


def encode(
    transform: Transform,
    metric: Metric,
    vectors: Array,
    order: Array,
    points: Array,
    shape: Shape,
    means: Array,
    level_count: int,
) -> dict[str, Array]:
    """The arrays for the rows in this order, in which their `coarse_points` are given.

    Any `means` give safe bounds.
    """
    coarse_dim = points.shape[1] - 1
    is_leaf = shape.child_counts == 0
    counts = np.where(is_leaf, shape.stops - shape.starts, shape.child_counts)
    words = -(-counts // BLOCK) * (2 * coarse_dim + BLOCK)
    firsts = np.where(is_leaf, shape.starts, shape.first_children)
    nodes = np.column_stack([firsts, counts, np.cumsum(words) - words, is_leaf])
    quantizers = np.zeros((len(nodes), 2 * coarse_dim + BLOCK), np.float32)
    blocks = np.zeros(words.sum(), np.uint32)
    levels = np.empty((level_count, len(vectors), 16), np.uint32)
    codes = Codes(nodes, quantizers, blocks, levels)
    encode_blocks(points, means, shape, codes)
    for part in chunks(*vectors.shape) if level_count else ():
        _encode_levels(transform, metric, vectors[order[part]], coarse_dim, levels[:, part])
    stored = (*STORED_TRANSFORM, *layout.STORED_CODES)
    return dict(zip(stored, (*transform, *codes), strict=True))
