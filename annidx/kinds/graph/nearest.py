"""The nearest few of up to a thousand targets, for each of many rows, by comparing all their codes.

A *key* is minus a score, with the target's place in its last bits.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel, routine
from annidx.jit.reference import by_reference
from annidx.kernels import simd
from annidx.kernels.memory import aligned_empty
from annidx.kernels.nibbles import dot_nibbles
from annidx.kinds.graph import layout
from annidx.kinds.graph.layout import fetch, read
from annidx.kinds.graph.prune import interleave, weigh_code
from annidx.kinds.quantize.coarse import lanes

MOST_TARGETS, MOST_FOUND = 1024, 31
_MOST_KEYS, _NO_KEY = 16 * (MOST_FOUND + 1), -1e30
_LANES = np.arange(16, dtype=np.int32)
_CENTRE, _SCALE, _BIAS = range(3)


class Scratch(NamedTuple):
    """Room for comparing blocks of 16 rows with the targets. All but `block` are by target."""

    weights: Array
    factors: Array
    dots: Array
    earlier: Array  # For each lane: the best key among the blocks before the target's own.
    block: Array


def new_scratch(dim: int) -> Scratch:
    return Scratch(
        aligned_empty((MOST_TARGETS, dim), np.int8),
        aligned_empty((MOST_TARGETS, 4), np.float32),
        aligned_empty((MOST_TARGETS, 16), np.int32),
        aligned_empty((MOST_TARGETS, 16), np.float32),
        aligned_empty((2 * dim,), np.uint32),
    )


@helper
def _factors(node: Array, by_angle: bool) -> tuple[np.float32, np.float32]:
    scale, bias = read(node, layout.SCALE), read(node, layout.BIAS)
    if by_angle:
        return scale / np.sqrt(max(bias, np.float32(1e-30))), np.float32(1)
    return scale, bias


@helper
def _enter(keys: simd.Lanes, best: Array) -> None:
    """Enter a key for each of 16 rows among its best, which are kept in order."""
    for at in range(0, len(best), 16):
        held = simd.load(best, at, 16)
        higher = simd.larger(keys, held)
        simd.store(best, at, higher)
        both = simd.reinterpret(keys, np.int32) ^ simd.reinterpret(held, np.int32)
        keys = simd.reinterpret(both ^ simd.reinterpret(higher, np.int32), np.float32)


@routine
def _multiply(block: Array, weights: Array, start: int, stop: int, dots: Array) -> None:
    """Four targets at a time share the unpacking of the block."""
    dim = weights.shape[1]
    for place in range(start, stop, 4):
        a = b = c = d = simd.splat(np.int32(0), 16)
        for j in range(0, dim, 16):
            at = place * dim + j
            a += dot_nibbles(block, 2 * j, weights, at)
            b += dot_nibbles(block, 2 * j, weights, at + dim)
            c += dot_nibbles(block, 2 * j, weights, at + 2 * dim)
            d += dot_nibbles(block, 2 * j, weights, at + 3 * dim)
        simd.store(dots, 16 * place, simd.join(simd.join(a, b), simd.join(c, d)))


@helper
def _rank_block(
    scratch: Scratch, own: Array, first: int, count: int, is_mutual: bool, best: Array
) -> None:
    """Where the rows are the targets, each pair is multiplied once and entered for both."""
    start, factors, earlier = first * is_mutual, scratch.factors, scratch.earlier
    places = simd.load(_LANES, 0, 16) + simd.splat(np.int32(first), 16)
    scales, biases = simd.load(own, 0, 16), simd.load(own, 16, 16)
    for at in range(0, len(best), 16):
        simd.store(best, at, lanes(_NO_KEY))
    for column in range(16 * is_mutual):
        for lane in range(16):
            own[lane] = earlier[np.uint64(first + lane), column]
        _enter(simd.load(own, 0, 16), best)
    _multiply(scratch.block, scratch.weights, start, count, scratch.dots)
    for place in range(start, count):
        other = factors[np.uint64(place)]
        dots = simd.convert(simd.load(scratch.dots, 16 * place, 16), np.float32)
        nearness = (dots - lanes(other[_CENTRE])) * lanes(other[_SCALE]) * scales
        nearness -= biases + lanes(other[_BIAS])
        bits = simd.reinterpret(nearness, np.int32) & simd.splat(np.int32(-MOST_TARGETS), 16)
        _enter(simd.reinterpret(bits + simd.splat(np.int32(place), 16), np.float32), best)
        keys = simd.reinterpret(bits + places, np.float32)
        simd.store(earlier, 16 * place, simd.larger(keys, simd.load(earlier, 16 * place, 16)))


@routine
def _find(
    nodes: Array,
    rows: Array,
    targets: Array,
    spans: Array,
    are_leaders: bool,
    whole: Scratch,
    found: Array,
) -> None:
    scratch, k, last = by_reference(whole), found.shape[1], len(rows) - 1
    dim, own = scratch.weights.shape[1], simd.on_stack(32, np.float32)
    best = simd.on_stack(_MOST_KEYS, np.float32)[: 16 * k + 16]
    for span in spans:
        start, stop, count = span[0], span[1], span[2]
        for place in range(count):
            fetch(nodes, targets[start + min(place + 8, count - 1)], 0, layout.edges_at(dim))
            node, factors = nodes[targets[start + place]], scratch.factors[place]
            factors[_CENTRE] = weigh_code(node, scratch.weights[place])
            factors[_SCALE], factors[_BIAS] = _factors(node, are_leaders)
            simd.store(scratch.earlier, 16 * place, lanes(_NO_KEY))
        is_mutual = not are_leaders and count == stop - start
        for first in range(start, stop, 16):
            for lane in range(16):
                fetch(nodes, rows[min(first + lane + 16, last)], 0, layout.edges_at(dim))
                node = nodes[rows[min(first + lane, last)]]
                own[lane], own[16 + lane] = _factors(node, are_leaders)
                interleave(node, dim, scratch.block, lane)
            _rank_block(scratch, own, first - start, count, is_mutual, best)
            for at in range(first, min(first + 16, stop)):
                held = 0
                for rank in range(k + 1):
                    key = best[16 * rank + at - first]
                    other = start + (np.float32(key).view(np.int32) & MOST_TARGETS - 1)
                    if key > _NO_KEY / 2 and held < k and (are_leaders or other != at):
                        found[at, held], held = other, held + 1
                for rest in range(held, k):
                    found[at, rest] = 0 if are_leaders else at


@lean_kernel
def find_nearest(
    nodes: Array,
    rows: Array,
    targets: Array,
    spans: Array,
    are_leaders: bool,
    scratch: Scratch,
    found: Array,
) -> None:
    """Write, for each row, the positions of its nearest targets.

    Each span gives a start and a stop in `rows`, and how many targets count from that start on.
    Leaders are compared by angle. Otherwise the targets must be the rows, and a row's own position
    only fills the places for which there are too few others.
    """
    _find(nodes, rows, targets, spans, are_leaders, scratch, found)
