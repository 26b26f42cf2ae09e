"""Walking to the *residual* of a point: what is left once its nearest nodes are accounted for.

A point often has neighbours of several sorts, with few edges between them. A walk finds one sort
quickly, and the others only by chance. The residual leads straight to the next.
"""

import math

import numpy as np

from annidx.jit.decorators import Array, routine
from annidx.kernels import simd
from annidx.kinds.graph import layout, queue
from annidx.kinds.graph.encode import point_dot
from annidx.kinds.graph.estimate import Weights, decode, node_score, product
from annidx.kinds.graph.layout import CHUNK, read
from annidx.kinds.graph.walk import MOST_ASIDE, SearchParameters, Walk, begin, explore, node_at
from annidx.kinds.quantize.coarse import lanes

_EXPLAINED = 0.7  # The residual lacks this share of the projection on the mean of the nearest.
_DETOUR_NEAREST, _DETOUR_BUDGET = 5, 0.5


@routine
def place_residual(walk: Walk, total: Array, residual: Array) -> None:
    """Write the walk's residual, at the length of its point, which it may overwrite."""
    state, point = walk.progress[0], walk.point
    for j in range(0, len(point), 16):
        simd.store(total, j, lanes(0.0))
    for at in range(state.taken):
        if walk.scores[at] <= state.last:
            node = node_at(walk, walk.taken[at])
            for j in range(0, len(point), CHUNK):
                own = decode(node, layout.CODE + (j >> 3), read(node, layout.SCALE))
                simd.store(total, j, simd.load(total, j, CHUNK) + own)
    along = lanes(_EXPLAINED * point_dot(point, total) / max(point_dot(total, total), 1e-18))
    for j in range(0, len(point), 16):
        simd.store(residual, j, simd.load(point, j, 16) - along * simd.load(total, j, 16))
    stretch = lanes(math.sqrt(abs(state.bias) / max(point_dot(residual, residual), 1e-18)))
    for j in range(0, len(point), 16):
        simd.store(residual, j, stretch * simd.load(residual, j, 16))


@routine
def detour(walk: Walk, aside: Walk, segments: Array) -> None:
    """Take a short walk to the residual, and queue its nodes for the walk that has paused."""
    state = walk.progress[0]
    place_residual(walk, aside.spare, aside.point)
    begin(aside, state.bias)
    short = SearchParameters(_DETOUR_NEAREST, _DETOUR_BUDGET, 1.0, MOST_ASIDE, 0.0, np.inf, 0.0)
    explore(aside, segments, short)
    state.aside = aside.progress[0].taken
    weights, top = Weights(walk.weights, state.weight_unit, state.centre), queue.top_for(state.bias)
    for number in aside.taken[: state.aside]:
        node = node_at(walk, number)
        bucket = queue.bucket_of(node_score(node, product(node, weights), state.bias), top)
        queue.push(walk.queue, state.queued, bucket, number)
        state.queued, state.lowest = state.queued + 1, min(state.lowest, bucket)
