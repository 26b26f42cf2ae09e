"""Checking that stored codes give safe bounds, by decoding them in plain NumPy."""

import numpy as np

from annidx.kernels.compiler import Array
from annidx.kinds.coded import layout
from annidx.kinds.coded.encode import head_points
from annidx.kinds.coded.layout import BLOCK, FAN_OUT, LINE, Codes
from annidx.kinds.coded.space import DRIFT, Space, chunks, project
from annidx.kinds.contract import require
from annidx.metrics import Metric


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
    """The decoded point and the slack of each member. Checks the facts that codes imply."""
    _, count, word, _ = codes.nodes[node]
    frame = codes.frames[node].astype(np.float64)
    head = (len(frame) - BLOCK) // 2
    centre, step, scalars = np.split(frame, [head, 2 * head])
    words = codes.blocks[word : word + -(-count // BLOCK) * (2 * head + BLOCK)]
    members = words.reshape(-1, head // 8 + 1, BLOCK).swapaxes(1, 2).reshape(-1, head // 8 + 1)
    facts, shifts = members[:count, -1], np.array([0, 8, 16, 24, 4, 12, 20, 28])
    levels = (members[:count, :-1, None] >> shifts & 15).reshape(count, head) - 7.5

    squares = (facts >> layout.SQUARE_SHIFT) * scalars[layout.SQUARE_UNIT]
    require(squares <= ((step * levels) ** 2).sum(axis=1) * (1 + 1e-9), "squares are rounded down")
    require(np.abs(levels) @ (step > 0) <= scalars[layout.SPREAD], "the spread covers all codes")
    tails = (facts >> layout.TAIL_SHIFT & layout.TAIL_MAX) * scalars[layout.TAIL_UNIT]
    points = np.column_stack([centre + step * levels, tails + scalars[layout.TAIL_BASE]])
    return points, (facts & layout.SLACK_MAX) * scalars[layout.SLACK_UNIT]


def _verify_heads(codes: Codes, points: Array, drifts: Array) -> None:
    spans, head = row_spans(codes.nodes, len(points)), points.shape[1] - 1
    for node, (first, count, _, is_leaf) in enumerate(codes.nodes.tolist()):
        decoded, slacks = decode(codes, node)
        if is_leaf:
            rows, frame = slice(first, first + count), codes.frames[node].astype(np.float64)
            outside = np.abs(points[rows, :head] - frame[:head]) - 8 * frame[head : 2 * head]
            require(outside <= drifts[rows, None], "a leaf's box holds its rows")
            inward, depth = frame[2 * head + layout.INWARD], frame[2 * head + layout.DEPTH]
            depths = (frame[:head] - points[rows, :head]) @ frame[:head] * inward
            require(depths <= depth + drifts[rows], "a leaf's rows are behind its plane")
            members = [(rows, decoded, slacks)]
        else:
            runs = [slice(*span) for span in spans[first : first + count]]
            members = list(zip(runs, decoded, slacks, strict=True))
        for rows, point, slack in members:
            gaps = np.linalg.norm(points[rows] - point, axis=1)
            require(gaps <= slack + drifts[rows], "rows lie within the slack of their codes")


def _verify_lines(lines: Array, coordinates: Array, rest: Array, drifts: Array) -> None:
    for number, line in enumerate(lines):
        values = coordinates[:, LINE * number :][:, :LINE]
        rest = rest - (values * values).sum(axis=1)
        scales = (line[:, -1] & np.uint32(0xFFFF0000)).view(np.float32).astype(np.float64)
        tails = (line[:, -1] << np.uint32(16)).view(np.float32)
        errors = np.abs(line.view(np.int8)[:, :LINE] * scales[:, None] - values).max(axis=1)
        require(errors <= 0.505 * scales + drifts, "lines are within half a unit")
        tail_errors = np.abs(tails - np.sqrt(np.maximum(rest, 0.0)))
        require(tail_errors <= tails / 255 + drifts, "lines hold their tail norms")


def verify_codes(space: Space, metric: Metric, vectors: Array, codes: Codes) -> None:
    head = (codes.frames.shape[1] - BLOCK) // 2
    points = head_points(space, metric, vectors, head)
    drifts = np.empty(len(vectors))
    for part in chunks(*vectors.shape):
        coordinates, squares = project(space, metric, vectors[part], head + LINE * len(codes.lines))
        # Another machine rounds the same points differently.
        drifts[part] = 2 * space.constants[DRIFT] * np.sqrt(squares) + 1e-13
        rest = squares - (coordinates[:, :head] ** 2).sum(axis=1)
        _verify_lines(codes.lines[:, part], coordinates[:, head:], rest, drifts[part])
    _verify_heads(codes, points, drifts)
