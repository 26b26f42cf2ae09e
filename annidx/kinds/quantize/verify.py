"""Checking that stored codes give safe bounds, by decoding them in plain NumPy."""

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.kernels.metrics import Metric
from annidx.kinds.quantize import layout
from annidx.kinds.quantize.encode import coarse_points
from annidx.kinds.quantize.layout import BLOCK, FAN_OUT, LEVEL_DIM, Codes
from annidx.kinds.quantize.transform import DRIFT, Transform, project

Bounds = list[tuple[Array, Array]]
"""Decoded points, each with its error bound."""


def row_spans(nodes: Array, rows: int) -> Array:
    """The first row under each node, and the one after its last. Checks that it is a tree."""
    first, count, _, is_leaf = nodes.T
    branches = int(np.count_nonzero(is_leaf == 0))
    require((count > 0) & (is_leaf == (np.arange(len(nodes)) >= branches)), "branches come first")
    require(count[:branches] <= FAN_OUT, "the fan-out is bounded")
    spans = np.column_stack([first, first + count])
    children = spans[:branches][np.argsort(first[:branches])]
    one_parent = np.append(children[:, 0], len(nodes)) == np.append(1, children[:, 1])
    require(one_parent, "each node but the root has one parent")
    for branch in reversed(range(branches)):
        require(first[branch] > branch, "children come after their parent")
        below = spans[slice(*spans[branch])]
        require(below[1:, 0] == below[:-1, 1], "children divide their parent's rows")
        spans[branch] = below[0, 0], below[-1, 1]
    require(spans[0] == (0, rows), "the root holds every row")
    return spans


def decode(codes: Codes, node: int) -> tuple[Array, Array]:
    """The decoded point and the error bound of each member. Checks the factors that codes imply."""
    _, count, word, _ = codes.nodes[node]
    quantizer = codes.quantizers[node].astype(np.float64)
    coarse_dim = (len(quantizer) - BLOCK) // 2
    centre, step, scalars = np.split(quantizer, [coarse_dim, 2 * coarse_dim])
    width = coarse_dim // 8 + 1  # A member's words: eight codes to each, and one of factors.
    words = codes.blocks[word : word + -(-count // BLOCK) * BLOCK * width]
    members = words.reshape(-1, width, BLOCK).swapaxes(1, 2).reshape(-1, width)
    factors, shifts = members[:count, -1], np.array([0, 8, 16, 24, 4, 12, 20, 28])
    centred = (members[:count, :-1, None] >> shifts & 15).reshape(count, coarse_dim) - 7.5

    squares = (factors >> layout.SQUARE_SHIFT) * scalars[layout.SQUARE_UNIT]
    require(squares <= ((step * centred) ** 2).sum(axis=1) * (1 + 1e-9), "squares are rounded down")
    require(np.abs(centred) @ (step > 0) <= scalars[layout.SPREAD], "the spread covers all codes")
    rest_norms = (factors >> layout.REST_SHIFT & layout.REST_MAX) * scalars[layout.REST_UNIT]
    points = np.column_stack([centre + step * centred, rest_norms + scalars[layout.REST_BASE]])
    return points, (factors & layout.ERROR_MAX) * scalars[layout.ERROR_UNIT]


def _verify_leaf(codes: Codes, leaf: int, points: Array, drifts: Array, above: Bounds) -> None:
    """`above` has what the branches on the way to it say of its rows."""
    coarse_dim, quantizer = points.shape[1] - 1, codes.quantizers[leaf].astype(np.float64)
    centre, step, scalars = np.split(quantizer, [coarse_dim, 2 * coarse_dim])
    offsets = centre - points[:, :coarse_dim]
    require(np.abs(offsets) - 8 * step <= drifts[:, None], "a leaf's box holds its rows")
    depths = offsets @ centre * scalars[layout.INWARD]
    require(depths <= scalars[layout.DEPTH] + drifts, "a leaf's rows are behind its plane")
    for point, error_bound in [*above, decode(codes, leaf)]:
        within = np.linalg.norm(points - point, axis=1) <= error_bound + drifts
        require(within, "rows lie within the error bound of their codes")


def _verify_levels(levels: Array, coordinates: Array, rest: Array, drifts: Array) -> None:
    for number, level in enumerate(levels):
        values = coordinates[:, LEVEL_DIM * number :][:, :LEVEL_DIM]
        rest = rest - (values * values).sum(axis=1)
        scales = (level[:, -1] & np.uint32(0xFFFF0000)).view(np.float32).astype(np.float64)
        rest_norms = (level[:, -1] << np.uint32(16)).view(np.float32)
        errors = np.abs(level.view(np.int8)[:, :LEVEL_DIM] * scales[:, None] - values).max(axis=1)
        require(errors <= 0.505 * scales + drifts, "levels are within half a unit")
        rest_norm_errors = np.abs(rest_norms - np.sqrt(np.maximum(rest, 0.0)))
        require(rest_norm_errors <= rest_norms / 255 + drifts, "levels hold their rest norms")


def verify_codes(transform: Transform, metric: Metric, vectors: Array, codes: Codes) -> None:
    """A leaf at a time, so that the memory does not grow with the rows."""
    row_spans(codes.nodes, len(vectors))
    coarse_dim = (codes.quantizers.shape[1] - BLOCK) // 2
    coded_dim = coarse_dim + LEVEL_DIM * len(codes.levels)
    waiting: list[tuple[int, Bounds]] = [(0, [])]
    while waiting:
        node, above = waiting.pop()
        first, count, _, is_leaf = codes.nodes[node].tolist()
        if not is_leaf:
            members = enumerate(zip(*decode(codes, node), strict=True), first)
            waiting += reversed([(child, [*above, own]) for child, own in members])
            continue
        rows = slice(first, first + count)
        coordinates, squares = project(transform, metric, vectors[rows], coded_dim)
        # Another machine rounds the same points differently.
        drifts = 2 * transform.constants[DRIFT] * np.sqrt(squares) + 1e-13
        rest = squares - (coordinates[:, :coarse_dim] ** 2).sum(axis=1)
        _verify_levels(codes.levels[:, rows], coordinates[:, coarse_dim:], rest, drifts)
        _verify_leaf(
            codes, node, coarse_points(transform, metric, vectors[rows], coarse_dim), drifts, above
        )
