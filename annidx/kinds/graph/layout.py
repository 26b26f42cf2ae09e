"""The stored arrays of a graph. This is part of the file format.

A *node* is a row of uint32. Each vector has one, and the edges of a few more, the *entry nodes*,
lead to all parts of the graph. For points of `dim` coordinates a node has, in this order:

header   8 words, the fields below; all but NEXT_COPY are float32.
offsets  32 int8, one for each edge.
code     The row's point at 4 bits a coordinate. It decodes to SCALE · (code − 7.5). Of each 32
         bytes, the low halves hold 32 coordinates and the high halves the next 32. It is padded
         to 64 bytes. An entry node has the code of the mean of its neighbours.
edges    32 words: a neighbour's number in the low bits, and its length factor in the others. The
         graph's `number_bits` says how many: 24 unless it is very large. An unused edge leads back
         to the node.
signs    For each 8 coordinates, 32 bytes: the signs of each neighbour less the anchor.

The *anchor* m is ANCHOR_SCALE · (code − 7.5): the multiple of the node's point that is nearest to
the mean of its neighbours. With e a neighbour n less m, and s its signs, RaBitQ (Gao and Long,
2024) estimates ⟨q − m, e⟩ as f · ⟨q − m, s⟩, where the length factor f is ‖e‖² / ⟨e, s⟩. The offset
holds the terms of the squared distance to n that do not depend on the query. Storing these with the
node follows SymphonyQG (Gou et al., 2025), which measures from the node itself. The anchor is
nearer both to the neighbours and to the queries that pass, so it errs less.
"""

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd

DEGREE = 32
CHUNK = 64  # Points are padded to a multiple of this.
MOST_DIM = 8192  # Sums over more would overflow 16 bits.
FEWEST_NUMBER_BITS, MOST_NUMBER_BITS = 24, 28
MOST_NODES = 1 << MOST_NUMBER_BITS

# BIAS is the point's squared norm, or 1 under ip. ERROR is that of the code, per coordinate.
# NEXT_COPY is another node with an equal code, or 0. Only the first of such a chain has edges.
SCALE, BIAS, ERROR, NEXT_COPY, ANCHOR_SCALE, OFFSET_BASE, OFFSET_UNIT, LENGTH_UNIT = range(8)
OFFSETS, CODE = 8, 16


def number_bits_for(size: int) -> int:
    """With room for the graph to double."""
    return min(max(FEWEST_NUMBER_BITS, (2 * size - 1).bit_length()), MOST_NUMBER_BITS)


def words_before_edges(dim: int) -> int:
    return CODE + 16 * (dim + CHUNK >> 7)


def node_words(dim: int) -> int:
    return words_before_edges(dim) + DEGREE + dim


edges_at = helper(words_before_edges)


@helper
def signs_at(dim: int) -> int:
    return edges_at(dim) + DEGREE


@helper
def read(node: Array, field: int) -> np.float32:
    return np.uint32(node[field]).view(np.float32)


@helper
def write(node: Array, field: int, value: float | np.float32) -> None:
    node[field] = np.float32(value).view(np.uint32)


@helper
def fetch_words(node: Array, start: int, stop: int) -> None:
    for word in range(start, stop, 16):
        simd.prefetch(node, word)


@helper
def fetch(nodes: Array, row: int, start: int, stop: int) -> None:
    for word in range(start, stop, 16):
        simd.prefetch(nodes, row * nodes.shape[1] + word)
