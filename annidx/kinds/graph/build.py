"""Building a graph in bulk, over rows that cluster trees have ordered.

Each row finds candidates, and chooses its edges among those and the rows that found it. The result
does not depend on the threads. Only the codes are read at random, and the nodes are never held.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.distances import prepare
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import IP, Metric
from annidx.kernels.pieces import Pieces
from annidx.kernels.resources import usable_memory
from annidx.kernels.scratch import scratch_array
from annidx.kinds.graph import layout
from annidx.kinds.graph.candidates import Candidates
from annidx.kinds.graph.edges import choose_edges, connect
from annidx.kinds.graph.encode import Room, encode_edges, encode_entry, encode_points, new_room
from annidx.kinds.graph.layout import CHUNK, DEGREE
from annidx.kinds.graph.partition import find_candidates
from annidx.kinds.graph.prune import new_pool
from annidx.kinds.graph.space import Space
from annidx.kinds.quantize.transform import chunks

_FINDING, _CHOOSING, _ENCODING = 0.65, 0.2, 0.15  # Shares of the progress.
_VALUES_PER_CALL = 1 << 19
_HELD_BYTES_PER_ROW = 48  # For finding copies, which cannot spill.


def new_codes(count: int, space: Space) -> Array:
    """Until the edges are known, a node ends after its code. That saves memory, and cache."""
    codes = scratch_array((count, layout.words_before_edges(CHUNK * len(space.left))), np.uint32)
    codes[:] = 0
    return codes


def _encode_rows(
    metric: Metric, space: Space, vectors_at: Callable[[Array], Array], leaves: Array, codes: Array
) -> Array:
    """Write each row's code, and return the row nearest to the mean of each leaf."""
    central = np.empty(len(leaves), np.int32)

    def work(some: slice) -> None:
        for leaf, (first, count) in enumerate(leaves[some].tolist(), some.start):
            rows = prepare(metric, vectors_at(np.arange(first, first + count)))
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
    with closing(Candidates(len(codes))) as candidates:
        find_candidates(codes, dim, distinct, rng, _FINDING, candidates)
        neighbours, bounds = (
            scratch_array((len(codes), DEGREE), np.int32),
            candidates.bounds.tolist(),
        )

        def work(first: int, starts: Array, others: Array, some: slice) -> None:
            own = neighbours[first + some.start : first + some.stop]
            choose_edges(
                codes, new_pool(dim), starts[2 * some.start :], others, first + some.start, own
            )

        for number, first in enumerate(bounds[:-1]):
            choose = partial(work, first, *candidates.of_range(number))
            in_parallel(choose, bounds[number + 1] - first, 1 + _VALUES_PER_CALL // dim, _CHOOSING)
    return neighbours


def entry_nodes(
    codes_of: Callable[[Array], Array], numbers: Array, is_ip: bool, room: Room
) -> Array:
    """Those that lead to these nodes. The last repeats some, so that it has no unused edge."""
    words = layout.node_words(room.points.shape[1])
    entries = aligned_empty((-(-len(numbers) // DEGREE), words), np.uint32)
    entries[:] = 0
    for at, entry in enumerate(entries):
        own = np.resize(numbers[DEGREE * at : DEGREE * (at + 1)], DEGREE).astype(np.int32)
        encode_entry(entry, codes_of(own), own, is_ip, room)
    return entries


def assemble(
    codes: Array,
    dim: int,
    neighbours: Array,
    firsts: Array,
    entry_points: Array,
    is_ip: bool,
    number_bits: int,
) -> Pieces:
    """The nodes, and after them the entry nodes. Edges are redirected until all can be reached."""
    size, words = codes.shape
    connect(neighbours, np.flatnonzero(firsts == np.arange(size)).astype(np.int32), entry_points)
    entries = entry_nodes(codes.__getitem__, entry_points, is_ip, new_room(dim, number_bits))

    def work(first: int, run: Array, some: slice) -> None:
        nodes, own = run[some], slice(first + some.start, first + some.stop)
        nodes[:, :words], nodes[:, words:] = codes[own], 0
        if is_ip:  # Edges that are chosen by distance serve products better than their own.
            nodes[:, layout.BIAS] = np.float32(1).view(np.uint32)
        encode_edges(nodes, codes, neighbours[own], own.start, is_ip, new_room(dim, number_bits))

    def fill(first: int, run: Array) -> None:
        in_parallel(partial(work, first, run), len(run), 8 + 8 * _VALUES_PER_CALL // dim, _ENCODING)

    return with_entries(size, fill, entries)


def with_entries(size: int, fill_nodes: Callable[[int, Array], object], entries: Array) -> Pieces:
    """A base: so many nodes, which `fill_nodes` makes as `Pieces` asks, and then these."""

    def fill(first: int, run: Array) -> None:
        count = min(max(size - first, 0), len(run))
        fill_nodes(first, run[:count])
        run[count:] = entries[max(first - size, 0) :][: len(run) - count]

    return Pieces((size + len(entries), entries.shape[1]), entries.dtype, fill)


def build_nodes(
    metric: Metric,
    space: Space,
    vectors_at: Callable[[Array], Array],
    leaves: Array,
    rng: np.random.Generator,
) -> Pieces:
    """A node for each row, and then the entry nodes. `leaves` has each one's first row and size."""
    size, dim = int(leaves[:, 1].sum()), CHUNK * len(space.left)
    if (needed := size * _HELD_BYTES_PER_ROW) > usable_memory():
        raise MemoryError(f"their graph needs {needed / 1e9:.3g} GB, which the process may not use")
    codes = new_codes(size, space)
    central = _encode_rows(metric, space, vectors_at, leaves, codes)
    firsts = link_copies(codes, dim, rng)
    distinct = np.flatnonzero(firsts == np.arange(len(codes))).astype(np.int32)
    neighbours = _link(codes, dim, distinct, rng)
    entry_points = np.array([*dict.fromkeys(firsts[central].tolist())], np.int32)
    bits = layout.number_bits_for(len(codes))
    return assemble(codes, dim, neighbours, firsts, entry_points, metric.code == IP, bits)
