"""Building a graph over rows that a cluster tree has ordered.

Rows that are near in that order are near in space, so random edges of all lengths along it make a
graph that can already be walked. Each round then walks the graph for every row, chooses among the
nodes that it met, and gives the reverse edges their chance. A round reads only the graph of the
round before, so the result does not depend on the threads.
"""

import numpy as np

from annidx.graph import layout
from annidx.graph.edges import connect, renew, reverse
from annidx.graph.encode import encode_edges, encode_points
from annidx.graph.layout import CHUNK, DEGREE
from annidx.graph.prune import new_pool
from annidx.graph.space import Space
from annidx.graph.walk import new_walk
from annidx.kernels.building import in_parallel
from annidx.kernels.compiler import Array
from annidx.kernels.distances import prepare
from annidx.kernels.memory import aligned_empty
from annidx.kernels.scan import ALL_ROWS
from annidx.metrics import IP, Metric
from annidx.quantize.transform import chunks

_HOPS = (16, 32, 80)  # Of a walk, in each round.
_SHARE_OF_PROGRESS = 0.9
_LONGEST_FIRST_EDGE = 20_000
_VALUES_PER_CALL = 1 << 19


def _encode_rows(
    metric: Metric, space: Space, vectors: Array, leaves: Array, nodes: Array
) -> Array:
    """Write each row's code, and return the row nearest to the mean of each leaf."""
    central = np.empty(len(leaves), np.int32)

    def work(some: slice) -> None:
        for leaf, (first, count) in enumerate(leaves[some].tolist(), some.start):
            rows = prepare(metric, vectors[first : first + count])
            encode_points(metric.code, space, rows, nodes[first : first + count])
            rows -= rows.mean(axis=0)
            central[leaf] = first + np.einsum("ij,ij->i", rows, rows).argmin()

    in_parallel(work, len(leaves), 16)
    return central


def _link_copies(nodes: Array, dim: int, rng: np.random.Generator) -> Array:
    """Chain the rows that their codes cannot tell apart, and return each one's first."""
    mixers = rng.integers(1 << 63, size=dim // 8, dtype=np.uint64) * 2 + 1
    hashes = (nodes[:, layout.SCALE] >> 16).astype(np.uint64)
    for part in chunks(len(nodes), dim):
        hashes[part] += nodes[part, layout.CODE : layout.CODE + dim // 8] @ mixers
    order = np.argsort(hashes, kind="stable")
    repeats = hashes[order[1:]] == hashes[order[:-1]]
    nodes[order[:-1][repeats], layout.NEXT_COPY] = order[1:][repeats]
    heads, firsts = np.append(True, ~repeats), np.empty(len(nodes), np.int32)
    firsts[order] = order[heads][np.cumsum(heads) - 1]
    return firsts


def _first_edges(firsts: Array, neighbours: Array, rng: np.random.Generator) -> None:
    size = len(firsts)
    for part in chunks(size, DEGREE):
        rows = np.arange(*part.indices(size))[:, None]
        steps = min(size, _LONGEST_FIRST_EDGE) ** rng.random((len(rows), DEGREE), np.float32)
        targets = firsts[(rows + steps.astype(np.int64) * np.resize([1, -1], DEGREE)) % size]
        targets = np.take_along_axis(targets, np.argsort(targets == rows, 1, kind="stable"), 1)
        neighbours[:size][part] = np.where(firsts[part, None] == rows, targets, rows)


def build_nodes(
    metric: Metric, space: Space, vectors: Array, leaves: Array, rng: np.random.Generator
) -> Array:
    """`leaves` has the first row and the number of rows of each leaf of the tree."""
    size, dim = len(vectors), CHUNK * len(space.left)
    nodes = aligned_empty((size + -(-len(leaves) // DEGREE), layout.node_words(dim)), np.uint32)
    nodes[:] = 0
    central = _encode_rows(metric, space, vectors, leaves, nodes)
    firsts = _link_copies(nodes[:size], dim, rng)
    distinct = np.flatnonzero(firsts == np.arange(size))
    neighbours = np.empty((len(nodes), DEGREE), np.int32)
    neighbours[size:] = np.resize(firsts[central], (len(nodes) - size, DEGREE))
    _first_edges(firsts, neighbours, rng)
    starts, sources = np.zeros(size + 2, np.int32), np.empty(size * DEGREE, np.int32)
    longest = 1 + _VALUES_PER_CALL // dim

    def encode() -> None:
        in_parallel(
            lambda some: encode_edges(nodes, dim, neighbours, some.start, some.stop),
            len(nodes),
            8 * longest,
        )

    def renew_all(hops: int) -> None:
        def work(some: slice) -> None:
            walk = new_walk(nodes, size, dim, max(_HOPS))
            renew(walk, new_pool(dim), neighbours, distinct[some], hops, starts, sources, ALL_ROWS)

        in_parallel(work, len(distinct), longest, _SHARE_OF_PROGRESS * hops / sum(_HOPS))

    for hops in _HOPS:
        encode()
        renew_all(hops)
        reverse(neighbours[:size], starts, sources)
        renew_all(0)
        starts[:] = 0
    connect(neighbours[:size], distinct, firsts[central])
    if metric.code == IP:  # Edges that are chosen by distance serve products better than their own.
        nodes[:, layout.BIAS] = np.float32(1).view(np.uint32)
    encode()
    return nodes
