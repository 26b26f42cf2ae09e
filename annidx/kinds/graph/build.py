"""Building a graph over rows that a cluster tree has ordered.

Each row finds candidates, and chooses its edges among those and the rows that found it. The result
does not depend on the threads.
"""

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.distances import prepare
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import IP, Metric
from annidx.kinds.graph import layout
from annidx.kinds.graph.edges import choose_edges, connect, reverse
from annidx.kinds.graph.encode import encode_edges, encode_points
from annidx.kinds.graph.layout import CHUNK, DEGREE
from annidx.kinds.graph.partition import find_candidates
from annidx.kinds.graph.prune import new_pool
from annidx.kinds.graph.space import Space
from annidx.kinds.quantize.transform import chunks

_FINDING, _CHOOSING = 0.65, 0.2  # Shares of the progress.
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


def _link(codes: Array, dim: int, distinct: Array, rng: np.random.Generator) -> Array:
    """The list of neighbours of each row."""
    candidates, size = find_candidates(codes, dim, distinct, rng, _FINDING), len(codes)
    kept = 0
    for part in chunks(*candidates.shape):  # Repeats would be reversed too.
        lists, own = candidates[part], np.arange(*part.indices(size), dtype=np.int32)[:, None]
        lists.sort()
        np.copyto(lists[:, 1:], own, where=lists[:, 1:] == lists[:, :-1])
        kept += int(np.count_nonzero(lists != own))
    starts, sources = np.zeros(size + 2, np.int32), np.empty(kept, np.int32)
    reverse(candidates, starts, sources)
    neighbours = np.empty((size, DEGREE), np.int32)

    def work(some: slice) -> None:
        pool = new_pool(dim)
        choose_edges(codes, pool, candidates, starts, sources, some.start, neighbours[some])

    in_parallel(work, size, 1 + _VALUES_PER_CALL // dim, _CHOOSING)
    return neighbours


def build_nodes(
    metric: Metric, space: Space, vectors: Array, leaves: Array, rng: np.random.Generator
) -> Array:
    """`leaves` has the first row and the number of rows of each leaf of the tree."""
    size, dim = len(vectors), CHUNK * len(space.left)
    # Until the edges are known, a node ends after its code. That saves memory, and cache.
    codes = aligned_empty((size, layout.words_before_edges(dim)), np.uint32)
    codes[:] = 0
    central = _encode_rows(metric, space, vectors, leaves, codes)
    firsts = _link_copies(codes, dim, rng)
    distinct = np.flatnonzero(firsts == np.arange(size)).astype(np.int32)
    entries = np.resize(firsts[central], (-(-len(leaves) // DEGREE), DEGREE))
    neighbours = np.vstack([_link(codes, dim, distinct, rng), entries])
    connect(neighbours[:size], distinct, firsts[central])
    if metric.code == IP:  # Edges that are chosen by distance serve products better than their own.
        codes[:, layout.BIAS] = np.float32(1).view(np.uint32)
    nodes = aligned_empty((len(neighbours), layout.node_words(dim)), np.uint32)
    nodes[:] = 0
    nodes[:size, : codes.shape[1]] = codes
    means = np.array([prepare(metric, vectors[rows]).mean(axis=0) for rows in entries])
    encode_points(metric.code, space, means, nodes[size:])
    in_parallel(
        lambda some: encode_edges(nodes, dim, neighbours, some.start, some.stop),
        len(nodes),
        8 + 8 * _VALUES_PER_CALL // dim,
    )
    return nodes
