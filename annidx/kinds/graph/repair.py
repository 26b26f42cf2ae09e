"""Removing the nodes of deleted rows, and mending only the edges that led to them."""

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.pieces import Pieces
from annidx.kernels.scratch import scratch_array
from annidx.kinds.graph import layout
from annidx.kinds.graph.build import assemble, link_copies
from annidx.kinds.graph.edges import find_heads, repair_edges
from annidx.kinds.graph.encode import restore_norms
from annidx.kinds.graph.layers import Layers
from annidx.kinds.graph.prune import new_pool

_ROWS_PER_CALL = 4096


def without_dead(layers: Layers, alive: Array, is_ip: bool, rng: np.random.Generator) -> Pieces:
    """The nodes that are alive, in their order, and then the entry nodes."""
    dim, kept = layers.dim, np.flatnonzero(alive)
    codes = layers.take(kept, slice(layout.words_before_edges(dim)))
    lists, following = layers.edge_lists()
    heads = np.arange(layers.size, dtype=np.int32)
    find_heads(following, heads)
    if is_ip:
        restore_norms(codes, np.empty(dim, np.float32))
    codes[:, layout.NEXT_COPY] = 0
    firsts = link_copies(codes, dim, rng)

    # The first copy that is alive takes over the edges from and to the head of its chain.
    heirs, sources = np.full(layers.size, -1, np.int32), heads[kept]
    heirs[sources] = firsts
    neighbours = scratch_array((len(kept), layout.DEGREE), np.int32)

    def work(some: slice) -> None:
        repair_edges(codes, new_pool(dim), lists, heirs, sources, some.start, neighbours[some])

    in_parallel(work, len(kept), _ROWS_PER_CALL)
    followers = np.flatnonzero(firsts != np.arange(len(kept)))
    neighbours[followers] = followers[:, None]

    # An entry point that is gone passes its place to its first neighbour that is alive.
    old = layers.entry_points()
    choices = heirs[np.column_stack([old, lists[old]])]
    entry_points = choices[np.arange(len(old)), (choices >= 0).argmax(axis=1)]
    entry_points = np.array(
        [*dict.fromkeys(entry_points[entry_points >= 0].tolist())] or [0], np.int32
    )
    return assemble(codes, dim, neighbours, firsts, entry_points, is_ip, layers.number_bits)
