"""The candidates of a walk, in buckets by score, so that adding or taking one has no branch.

A score's leading bits name its bucket. Those in one bucket differ by less than half a percent,
which is far less than their error, and leave in any order.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd
from annidx.kinds.graph.layout import DEGREE

# Sixteen doublings. Each edge has one more for what it drops, so that none waits for another.
BUCKETS = 4096
_SHIFT, _LEAST = 15, 1.01 * 2.0**-16


class Queue(NamedTuple):
    heads: Array  # By bucket: its last entry. Entry 0 stands for none.
    rows: Array  # By entry.
    links: Array  # By entry: the one before it in its bucket.


@helper
def top_for(own_bias: np.float32) -> np.float32:
    """The score of the last bucket, well beyond any row of the usual norm."""
    return np.float32(16) * (own_bias + np.float32(1))


@helper
def buckets_of(scores: simd.Lanes, top: np.float32) -> simd.Lanes:
    """Scores beyond either end, and NaN, go to the bucket at an end."""
    least = simd.splat(top * np.float32(_LEAST), DEGREE)
    zero, tops = simd.splat(np.float32(0), DEGREE), simd.splat(top, DEGREE)
    within = zero - simd.larger(zero - simd.larger(scores, least), zero - tops)
    above = simd.reinterpret(within, np.int32) - simd.reinterpret(least, np.int32)
    return above >> simd.splat(np.int32(_SHIFT), DEGREE) & simd.splat(np.int32(BUCKETS - 1), DEGREE)


@helper
def bucket_of(score: np.float32, top: np.float32) -> int:
    least = int(np.float32(top * np.float32(_LEAST)).view(np.int32))
    above = int(np.float32(score).view(np.int32)) - least
    return max(0, min(above >> _SHIFT, BUCKETS - 1))


@helper
def clear(queue: Queue) -> None:
    for at in range(0, BUCKETS, 64):
        simd.store(queue.heads, at, simd.splat(np.int32(0), 64))


@helper
def push(queue: Queue, entry: int, bucket: int, row: int) -> None:
    at, own = np.uint64(bucket), np.uint64(entry)
    queue.rows[own], queue.links[own], queue.heads[at] = row, queue.heads[at], entry


@helper
def first_bucket(queue: Queue, lowest: int, end: int) -> int:
    """The first that is not empty, or one from `end` on. None before `lowest` may be filled."""
    for at in range(lowest & -32, end, 32):
        filled = simd.at_most(simd.splat(np.int32(1), 32), simd.load(queue.heads, at, 32))
        if filled:
            return at + simd.lowest_bit(filled)
    return max(lowest, end)


@helper
def pop(queue: Queue, bucket: int) -> int:
    at = np.uint64(bucket)
    entry = np.uint32(queue.heads[at])
    queue.heads[at] = queue.links[entry]
    return queue.rows[entry]
