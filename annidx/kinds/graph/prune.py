"""Choosing a node's edges among candidates, so that they point in different directions.

A candidate is *occluded* by a nearer one that was chosen, if that is closer to it than the node
is (the rule of HNSW and Vamana). A hop costs the same however many edges it has, so places that are
left over go to candidates that are occluded less and less narrowly.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.memory import aligned_empty
from annidx.kernels.nibbles import dot_nibbles
from annidx.kernels.tables import dot_fours
from annidx.kinds.graph import layout
from annidx.kinds.graph.layout import CHUNK, DEGREE, read
from annidx.kinds.quantize.coarse import lanes

MOST_CANDIDATES = 192
MARGINS = np.array([0.0, 0.15, 0.3, 1e6], np.float32)
"""For each pass: the share of its score by which a candidate may be occluded."""


class Pool(NamedTuple):
    """Room for the candidates of one node."""

    rows: Array
    scores: Array
    # The rest are in order of score.
    ranked_rows: Array
    ranked_scores: Array
    scales: Array
    biases: Array
    closest: Array  # The least score from a nearer candidate that was chosen.
    blocks: Array  # The codes, as `dot_nibbles` takes them.
    weights: Array
    point: Array


def new_pool(dim: int) -> Pool:
    rows, ranked_rows = np.zeros((2, MOST_CANDIDATES + 16), np.int32)
    scores, ranked_scores, scales, biases, closest = np.zeros((5, MOST_CANDIDATES + 16), np.float32)
    blocks = aligned_empty((MOST_CANDIDATES // 16, 2 * dim), np.uint32)
    own = aligned_empty((dim,), np.int8), aligned_empty((dim,), np.float32)
    return Pool(rows, scores, ranked_rows, ranked_scores, scales, biases, closest, blocks, *own)


@helper
def interleave(node: Array, dim: int, block: Array, lane: int) -> None:
    """Write the node's code as one of the 16 in a block for `dot_nibbles`."""
    for word in range(dim >> 3):
        simd.store(block, 16 * word + lane, simd.load(node, layout.CODE + word, 1))


@helper
def _rank(nodes: Array, pool: Pool, count: int) -> None:
    """Sort by counting, which has no branch. A key ends in its place, to break ties."""
    keys, blocks = simd.on_stack(MOST_CANDIDATES, np.int32), pool.blocks
    for at in range(count + 15 & -16):
        bits = np.float32(max(np.float32(0), pool.scores[at])).view(np.int32)
        keys[at] = (bits & 0x7FFFFF00 | at) if at < count else 0x7FFFFFFF
    for at in range(count):
        own, rank = simd.splat(keys[at], 16), -1
        for i in range(0, count, 16):
            rank += simd.bit_count(simd.at_most(simd.load(keys, i, 16), own))
        place, node = np.uint64(rank), nodes[pool.rows[at]]
        pool.ranked_rows[place], pool.ranked_scores[place] = pool.rows[at], pool.scores[at]
        pool.scales[place], pool.biases[place] = read(node, layout.SCALE), read(node, layout.BIAS)
        pool.closest[place] = np.inf
        interleave(node, len(pool.weights), blocks[rank >> 4], rank & 15)
    simd.store(pool.closest, count, lanes(-np.inf))


@helper
def weigh_code(node: Array, weights: Array) -> np.float32:
    """Write 2 · code − 15 in the order of `dot_nibbles`, and return its product with 7.5."""
    sums, ones = simd.splat(np.int32(0), 16), simd.splat(np.uint8(1), CHUNK)
    for j in range(0, len(weights), CHUNK):
        words = simd.convert(simd.load(node, layout.CODE + (j >> 3), 8), np.int64)
        low, high = words & simd.splat(0x0F0F0F0F, 8), words & simd.splat(0xF0F0F0F0, 8)
        codes = simd.reinterpret(low + (high << simd.splat(28, 8)), np.int8)
        odd = codes + codes - simd.splat(np.int8(15), CHUNK)
        simd.store(weights, j, odd)
        sums += dot_fours(ones, odd)
    return np.float32(7.5 * simd.total(sums))


@helper
def _occlude(nodes: Array, pool: Pool, count: int, chosen: int) -> None:
    """Bring `closest` up to date for the candidates after this one."""
    weights, blocks, before = pool.weights, pool.blocks, simd.on_stack(16, np.float32)
    centre = lanes(weigh_code(nodes[pool.ranked_rows[chosen]], weights))
    simd.store(before, 0, simd.load(pool.closest, chosen & -16, 16))
    for i in range(chosen & -16, count, 16):
        word, dots = (i >> 3) * len(weights), simd.splat(np.int32(0), 16)
        for j in range(0, len(weights), 32):
            dots += dot_nibbles(blocks, word + 2 * j, weights, j)
            dots += dot_nibbles(blocks, word + 2 * j + 32, weights, j + 16)
        scales = simd.load(pool.scales, i, 16) * lanes(pool.scales[chosen])
        nearness = (simd.convert(dots, np.float32) - centre) * scales
        nearness -= simd.load(pool.biases, i, 16) + lanes(pool.biases[chosen])
        so_far = lanes(0.0) - simd.load(pool.closest, i, 16)
        simd.store(pool.closest, i, lanes(0.0) - simd.larger(nearness, so_far))
    for i in range(chosen & 15):
        pool.closest[(chosen & -16) + i] = before[i]


@routine
def choose(nodes: Array, row: int, pool: Pool, count: int, neighbours: Array) -> None:
    """Write the row's neighbours, from the first `count` candidates, which are distinct."""
    _rank(nodes, pool, count)
    held = 0
    for margin in MARGINS:
        for i in range(0, count, 16):
            scores = simd.load(pool.ranked_scores, i, 16)
            least = scores - simd.magnitude(scores) * lanes(margin) - lanes(margin * 1e-9)
            while held < DEGREE:
                clear = simd.at_most(least, simd.load(pool.closest, i, 16))
                chosen = i + simd.lowest_bit(clear | 1 << 16)
                if chosen >= min(count, i + 16):
                    break
                neighbours[held], held = pool.ranked_rows[chosen], held + 1
                if held < DEGREE and margin < MARGINS[-1]:
                    _occlude(nodes, pool, count, chosen)
                pool.closest[chosen] = -np.inf
    for edge in range(held, DEGREE):
        neighbours[edge] = row
