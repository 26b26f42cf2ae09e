"""A graph's nodes as immutable layers: a base, and patches that add nodes and replace others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.kernels.memory import aligned_empty, frozen
from annidx.kinds.graph import layout
from annidx.kinds.graph.layout import CHUNK, DEGREE, ROW_BITS, ROW_MASK
from annidx.kinds.graph.space import Space
from annidx.kinds.graph.walk import Graph

SAME_NUMBERS = frozen(np.empty(0, np.uint32))
"""The `places` or `items` of a graph in which they are the nodes' own numbers."""
_NODES_AT_ONCE = 4096


class Patch(NamedTuple):
    nodes: Array
    numbers: Array
    entries: Array
    """All the entry nodes, which replace the earlier ones."""


class Layers:
    def __init__(
        self,
        space: Space,
        base: Array,
        base_size: int,
        patches: Sequence[Patch],
        size: int,
        earlier: "Layers | None" = None,
    ) -> None:
        """The base's own entry nodes follow its first `base_size`.

        `earlier` may have the same base and the first of these patches, which then need no work.
        """
        self.space, self.size, self.dim, self.patches = (
            space,
            size,
            CHUNK * len(space.left),
            patches,
        )
        self.arrays = [base, *(patch.nodes for patch in patches)]
        self.entries = patches[-1].entries if patches else base[base_size:]
        self.places = SAME_NUMBERS
        if patches:
            known, places = (
                earlier.places if earlier else SAME_NUMBERS,
                aligned_empty((size,), np.uint32),
            )
            places[: len(known) or base_size] = (
                known if len(known) else np.arange(base_size, dtype=np.uint32)
            )
            for layer in range(len(earlier.arrays) if earlier else 1, len(self.arrays)):
                numbers = patches[layer - 1].numbers
                places[numbers] = np.arange(len(numbers), dtype=np.uint32) | layer << ROW_BITS
            self.places = frozen(places)
        self.addresses = frozen(np.array([array.ctypes.data for array in self.arrays]))

    def for_kernels(self, items: Array) -> Graph:
        return Graph(self.size, self.addresses, self.places, items, self.entries, self.space)

    def take(self, numbers: Array, words: slice = slice(None), spare: int = 0) -> Array:
        """A copy of some words of these nodes, followed by so many rows that are not filled."""
        found = aligned_empty((len(numbers) + spare, self.entries[:0, words].shape[1]), np.uint32)
        for layer, positions, rows in self.by_layer(numbers):
            for start in range(0, len(rows), _NODES_AT_ONCE):
                some = slice(start, start + _NODES_AT_ONCE)
                found[positions[some]] = self.arrays[layer][rows[some], words]
        return found

    def by_layer(self, numbers: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each layer with some of these nodes: its number, which they are, and their rows."""
        places = self.places[numbers] if self.patches else numbers
        layers = (places >> ROW_BITS).astype(np.uint8)
        groups = np.split(layers.argsort(kind="stable"), np.bincount(layers).cumsum()[:-1])
        return (
            (layer, group, places[group] & ROW_MASK)
            for layer, group in enumerate(groups)
            if len(group)
        )

    def flattened(self) -> Array:
        """One base in place of all the layers."""
        nodes = self.take(np.arange(self.size), spare=len(self.entries))
        nodes[self.size :] = self.entries
        return nodes

    def joined(self, first: int) -> Patch:
        """One patch in place of those from this number on."""
        numbers = np.flatnonzero(self.places >> ROW_BITS > first).astype(np.uint32)
        return Patch(self.take(numbers), numbers, self.entries)

    def edge_lists(self) -> tuple[Array, Array]:
        """The neighbours of every node, and its next copy."""
        every, first = np.arange(self.size), layout.words_before_edges(self.dim)
        lists = self.take(every, slice(first, first + DEGREE))
        lists &= ROW_MASK
        following = self.take(every, slice(layout.NEXT_COPY, layout.NEXT_COPY + 1))
        return lists.view(np.int32), following.ravel().view(np.int32)

    def entry_points(self) -> Array:
        """The nodes that the entry nodes lead to, once each and in their order."""
        first = layout.words_before_edges(self.dim)
        numbers = (self.entries[:, first : first + DEGREE] & ROW_MASK).ravel().astype(np.int32)
        return numbers[np.sort(np.unique(numbers, return_index=True)[1])]

    def verify(self) -> None:
        (lists, following), fresh = self.edge_lists(), self.entry_points()
        copies = following[following != 0]
        require(lists < self.size, "every edge leads to a node")
        require(
            np.append(fresh, copies.view(np.uint32)) < self.size, "entries and copies are nodes"
        )
        require(len(np.unique(copies)) == len(copies), "a node is in one chain of copies")
        reached = np.zeros(self.size, np.bool_)
        while len(fresh):
            reached[fresh], marks = True, np.zeros(self.size, np.bool_)
            marks[lists[fresh]] = True
            fresh = np.flatnonzero(marks & ~reached)
        reached[copies] = True
        require(reached, "every node can be reached from an entry node")
