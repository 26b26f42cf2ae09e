"""Writing the arrays that `layout` describes."""

import math

import numpy as np

from annidx.kernels.compiler import Array, helper, kernel
from annidx.kernels.distances import dot, squared_gap
from annidx.kinds.coded import layout
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, IS_LEAF, LINE, WORD, Codes, Shape
from annidx.kinds.coded.space import Space, chunks, project
from annidx.metrics import Metric

_UP = 1.0 + layout.ROUNDING
_SMALLEST_UNIT = 1e-30


def head_points(space: Space, metric: Metric, vectors: Array, head: int) -> Array:
    """Each row's head, followed by the norm of the rest, in float32."""
    points = np.empty((len(vectors), head + 1), np.float32)
    for part in chunks(*vectors.shape):
        coordinates, squares = project(space, metric, vectors[part], head)
        points[part, :head] = coordinates
        squares -= np.einsum("ij,ij->i", coordinates, coordinates)
        points[part, head] = np.sqrt(np.maximum(squares, 0.0))
    return points


@helper
def _fit_frame(members: Array, frame: Array, lowest: Array, highest: Array) -> None:
    """Choose a centre and a step whose 16 cells on each axis enclose all the members."""
    head = members.shape[1] - 1
    for j in range(head + 1):
        lowest[j] = highest[j] = members[0, j]
    for i in range(1, len(members)):
        for j in range(head + 1):
            lowest[j], highest[j] = min(lowest[j], members[i, j]), max(highest[j], members[i, j])
    for j in range(head):
        frame[j] = 0.5 * (lowest[j] + highest[j])
        reach = max(highest[j] - frame[j], frame[j] - lowest[j])
        frame[head + j] = max(reach * _UP / 8, _SMALLEST_UNIT) if reach > 0 else 0.0
    frame[2 * head + layout.TAIL_BASE] = lowest[head]
    frame[2 * head + layout.TAIL_UNIT] = (highest[head] - lowest[head]) / layout.TAIL_MAX


@helper
def _fit_plane(members: Array, frame: Array) -> None:
    head = members.shape[1] - 1
    centre, deepest = frame[:head], 0.0
    norm = math.sqrt(dot(centre, centre))
    for i in range(len(members)):
        depth = 0.0
        for j in range(head):
            depth += (np.float64(centre[j]) - members[i, j]) * centre[j]
        deepest = max(deepest, depth)
    frame[2 * head + layout.INWARD] = 1 / (norm * _UP) if norm > 1e-10 else 0.0
    frame[2 * head + layout.DEPTH] = deepest * frame[2 * head + layout.INWARD] * _UP


@helper
def _encode_member(
    member: Array, frame: Array, words: Array, decoded: Array
) -> tuple[float, float]:
    """Write codes and tail to every 16th word. Returns ‖decoded − centre‖², and the spread."""
    head = len(member) - 1
    square = spread = 0.0
    for j in range(head):
        centre, step = np.float64(frame[j]), np.float64(frame[head + j])
        code = min(15, max(0, int((member[j] - centre) / step + 8))) if step > 0 else 0
        words[(j >> 3) * BLOCK] |= code << (8 * (j & 3) + (j & 4))
        offset = step * (code - 7.5)
        decoded[j] = centre + offset
        square += offset * offset
        spread += abs(code - 7.5) if step > 0 else 0.0
    base = np.float64(frame[2 * head + layout.TAIL_BASE])
    unit = np.float64(frame[2 * head + layout.TAIL_UNIT])
    tail = min(layout.TAIL_MAX, int((member[head] - base) / unit + 0.5)) if unit > 0 else 0
    words[(head >> 3) * BLOCK] = tail << layout.TAIL_SHIFT
    decoded[head] = base + unit * tail
    return square, spread


@kernel
def _encode_heads(
    points: Array, means: Array, shape: Shape, nodes: Array, frames: Array, blocks: Array
) -> None:
    head = points.shape[1] - 1
    block_words = 2 * head + BLOCK
    decoded, highest = np.empty(head + 1), np.empty(head + 1)
    squares, slacks = np.empty(len(points) + 1), np.empty(len(points) + 1)
    for node in range(len(nodes)):
        first, count, is_leaf = nodes[node, FIRST], nodes[node, COUNT], nodes[node, IS_LEAF]
        members, frame = (points if is_leaf else means)[first : first + count], frames[node]
        scalars = frame[2 * head :]
        _fit_frame(members, frame, decoded, highest)
        _fit_plane(members, frame)
        widest_square = widest_slack = 0.0
        for i in range(count):
            words = blocks[nodes[node, WORD] + i // BLOCK * block_words + i % BLOCK :]
            squares[i], spread = _encode_member(members[i], frame, words, decoded)
            start = first + i if is_leaf else shape.starts[first + i]
            farthest = 0.0
            for row in range(start, start + 1 if is_leaf else shape.stops[first + i]):
                farthest = max(farthest, squared_gap(points[row], 1.0, decoded))
            slacks[i] = math.sqrt(farthest) * _UP
            widest_square = max(widest_square, squares[i])
            widest_slack = max(widest_slack, slacks[i])
            scalars[layout.SPREAD] = max(scalars[layout.SPREAD], spread)
        scalars[layout.SQUARE_UNIT] = max(widest_square * _UP / layout.SQUARE_MAX, _SMALLEST_UNIT)
        scalars[layout.SLACK_UNIT] = max(widest_slack * _UP / layout.SLACK_MAX, _SMALLEST_UNIT)
        for i in range(count):
            square = int(squares[i] / scalars[layout.SQUARE_UNIT])
            slack = math.ceil(slacks[i] / scalars[layout.SLACK_UNIT])
            facts = nodes[node, WORD] + i // BLOCK * block_words + 2 * head + i % BLOCK
            blocks[facts] |= square << layout.SQUARE_SHIFT | slack


def _upper_half(values: Array, rounding: int) -> Array:
    return (values.astype(np.float32).view(np.uint32) + np.uint32(rounding)) & np.uint32(0xFFFF0000)


def _encode_lines(space: Space, metric: Metric, rows: Array, head: int, lines: Array) -> None:
    coordinates, rest = project(space, metric, rows, head + LINE * len(lines))
    rest -= np.einsum("ij,ij->i", coordinates[:, :head], coordinates[:, :head])
    for number, line in enumerate(lines):
        values = coordinates[:, head + LINE * number :][:, :LINE]
        rest -= np.einsum("ij,ij->i", values, values)
        scale = _upper_half(np.maximum(np.abs(values).max(axis=1) / 127, _SMALLEST_UNIT), 0xFFFF)
        line.view(np.int8)[:, :LINE] = np.rint(values / scale.view(np.float32)[:, None])
        line[:, -1] = scale | _upper_half(np.sqrt(np.maximum(rest, 0.0)), 0x8000) >> 16


def encode(
    space: Space,
    metric: Metric,
    vectors: Array,
    points: Array,
    shape: Shape,
    means: Array,
    line_count: int,
) -> dict[str, Array]:
    """The arrays for ordered rows, whose `head_points` are given. Any `means` give safe bounds."""
    head = points.shape[1] - 1
    is_leaf = shape.child_counts == 0
    counts = np.where(is_leaf, shape.stops - shape.starts, shape.child_counts)
    words = -(-counts // BLOCK) * (2 * head + BLOCK)
    firsts = np.where(is_leaf, shape.starts, shape.first_children)
    nodes = np.column_stack([firsts, counts, np.cumsum(words) - words, is_leaf])
    frames = np.zeros((len(nodes), 2 * head + BLOCK), np.float32)
    blocks = np.zeros(words.sum(), np.uint32)
    _encode_heads(points, means, shape, nodes, frames, blocks)

    lines = np.empty((line_count, len(vectors), 16), np.uint32)
    for part in chunks(*vectors.shape) if line_count else ():
        _encode_lines(space, metric, vectors[part], head, lines[:, part])
    return space._asdict() | Codes(nodes, frames, blocks, lines)._asdict()
