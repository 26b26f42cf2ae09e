"""Building a graph in bulk, over rows that cluster trees have ordered.

Each row finds candidates, and chooses its edges among those and the rows that found it. The result
does not depend on the threads.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.distances import prepare
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import IP, Metric
from annidx.kinds.graph import layout
from annidx.kinds.graph.edges import choose_edges, connect, reverse
from annidx.kinds.graph.encode import encode_edges, encode_entry, encode_points, new_room
from annidx.kinds.graph.layout import CHUNK, DEGREE
from annidx.kinds.graph.partition import find_candidates
from annidx.kinds.graph.prune import new_pool
from annidx.kinds.graph.space import Space
from annidx.kinds.quantize.transform import chunks

_FINDING, _CHOOSING = 0.65, 0.2  # Shares of the progress.
_VALUES_PER_CALL = 1 << 19


class Leaves(NamedTuple):
    """One segment's rows, and the first row and the number of rows of each leaf of its tree."""

    vectors: Array
    spans: Array


def new_codes(count: int, space: Space) -> Array:
    """Until the edges are known, a node ends after its code. That saves memory, and cache."""
    codes = aligned_empty((count, layout.words_before_edges(CHUNK * len(space.left))), np.uint32)
    codes[:] = 0
    return codes


def _encode_rows(metric: Metric, space: Space, leaves: Leaves, codes: Array) -> Array:
    """Write each row's code, and return the row nearest to the mean of each leaf."""
    central = np.empty(len(leaves.spans), np.int32)

    def work(some: slice) -> None:
        for leaf, (first, count) in enumerate(leaves.spans[some].tolist(), some.start):
            rows = prepare(metric, leaves.vectors[first : first + count])
            encode_points(metric.code, space, rows, codes[first : first + count])
            rows -= rows.mean(axis=0)
            central[leaf] = first + np.einsum("ij,ij->i", rows, rows).argmin()

    in_parallel(work, len(central), 16)
    return central


def link_copies(nodes: Array, dim: int, rng: np.random.Generator) -> Array:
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


def entry_nodes(codes_of: Callable[[Array], Array], numbers: Array, dim: int, is_ip: bool) -> Array:
    """Those that lead to these nodes. The last repeats some, so that it has no unused edge."""
    entries = aligned_empty((-(-len(numbers) // DEGREE), layout.node_words(dim)), np.uint32)
    entries[:], room = 0, new_room(dim)
    for at, entry in enumerate(entries):
        own = np.resize(numbers[DEGREE * at : DEGREE * (at + 1)], DEGREE).astype(np.int32)
        encode_entry(entry, codes_of(own), own, is_ip, room)
    return entries


def assemble(
    codes: Array, dim: int, neighbours: Array, firsts: Array, entry_points: Array, is_ip: bool
) -> Array:
    """The nodes, and after them the entry nodes. Edges are redirected until all can be reached."""
    size = len(codes)
    connect(neighbours, np.flatnonzero(firsts == np.arange(size)).astype(np.int32), entry_points)
    entries = entry_nodes(codes.__getitem__, entry_points, dim, is_ip)
    nodes = aligned_empty((size + len(entries), layout.node_words(dim)), np.uint32)
    nodes[size:] = entries

    def work(some: slice) -> None:
        nodes[some, : codes.shape[1]], nodes[some, codes.shape[1] :] = codes[some], 0
        if is_ip:  # Edges that are chosen by distance serve products better than their own.
            nodes[some, layout.BIAS] = np.float32(1).view(np.uint32)
        encode_edges(nodes[some], codes, neighbours[some], some.start, is_ip, new_room(dim))

    in_parallel(work, size, 8 + 8 * _VALUES_PER_CALL // dim)
    return nodes


def build_nodes(
    metric: Metric, space: Space, segments: Sequence[Leaves], rng: np.random.Generator
) -> Array:
    """A node for each row of the segments in turn, and then the entry nodes."""
    bases = np.cumsum([0, *(len(leaves.vectors) for leaves in segments)]).tolist()
    codes, dim = new_codes(bases[-1], space), CHUNK * len(space.left)
    central = [
        base + _encode_rows(metric, space, leaves, codes[base:])
        for leaves, base in zip(segments, bases, strict=False)
    ]
    firsts = link_copies(codes, dim, rng)
    distinct = np.flatnonzero(firsts == np.arange(len(codes))).astype(np.int32)
    neighbours = _link(codes, dim, distinct, rng)
    return assemble(
        codes,
        dim,
        neighbours,
        firsts,
        np.array([*dict.fromkeys(firsts[np.concatenate(central)].tolist())], np.int32),
        metric.code == IP,
    )
