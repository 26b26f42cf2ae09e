"""A graph's nodes as immutable layers: a base, and patches that add nodes and replace others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.kernels.memory import aligned_empty, frozen
from annidx.kernels.paging import PAGE_BYTES, request_from_python
from annidx.kernels.pieces import Pieces
from annidx.kernels.scratch import scratch_array
from annidx.kinds.graph import layout
from annidx.kinds.graph.build import with_entries
from annidx.kinds.graph.layout import CHUNK, DEGREE
from annidx.kinds.graph.space import Space
from annidx.kinds.graph.walk import SHELF_BITS, Graph

SAME_NUMBERS = frozen(np.empty(0, np.uint32))
"""The `places` or `items` of a graph in which they are the nodes' own numbers."""
_NODES_AT_ONCE = 1 << 14


class Patch(NamedTuple):
    nodes: Array
    numbers: Array
    entries: Array
    """All the entry nodes, which replace the earlier ones."""


class Base(NamedTuple):
    space: Space
    nodes: Array
    size: int
    """Its own entry nodes follow so many."""
    number_bits: int
    pager: int = 0
    """As in `annidx.kernels.paging`."""


def shelves_of(nodes: Array) -> Array:
    """The address of each shelf of one layer."""
    return nodes.ctypes.data + nodes.strides[0] * np.arange(0, len(nodes), 1 << SHELF_BITS)


class Layers:
    """Each starts on a new shelf, and a node's *place* is its position on all the shelves."""

    def __init__(
        self, base: Base, patches: Sequence[Patch], size: int, earlier: "Layers | None" = None
    ) -> None:
        """`earlier` may have the same base and the first of these patches, which saves work."""
        self.base, self.patches, self.size = base, patches, size
        self.space, self.number_bits = base.space, base.number_bits
        self.dim = CHUNK * len(base.space.left)
        self.arrays = [base.nodes, *(patch.nodes for patch in patches)]
        self.entries = patches[-1].entries if patches else base.nodes[base.size :]
        self._shelves: list[Array] = earlier._shelves.copy() if earlier else []
        self._shelves += map(shelves_of, self.arrays[len(self._shelves) :])
        self.shelves = frozen(np.concatenate(self._shelves))
        self._firsts = np.cumsum([0, *map(len, self._shelves)]) << SHELF_BITS
        self.places = SAME_NUMBERS
        if patches:
            known = earlier.places if earlier else SAME_NUMBERS
            places = aligned_empty((size,), np.uint32)
            places[: len(known) or base.size] = (
                known if len(known) else np.arange(base.size, dtype=np.uint32)
            )
            for layer in range(len(earlier.arrays) if earlier else 1, len(self.arrays)):
                numbers = patches[layer - 1].numbers
                places[numbers] = np.arange(len(numbers)) + self._firsts[layer]
            self.places = frozen(places)

    def for_kernels(self, items: Array) -> Graph:
        base = self.base
        return Graph(
            self.size,
            base.number_bits,
            base.pager,
            self.shelves,
            self.places,
            items,
            self.entries,
            base.space,
        )

    def take(self, numbers: Array, words: slice = slice(None)) -> Array:
        """A copy of some words of these nodes."""
        found = scratch_array((len(numbers), self.entries[:0, words].shape[1]), np.uint32)
        self._copy(numbers, words, found)
        return found

    def by_layer(self, numbers: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each layer with some of these nodes: its number, which they are, and their rows."""
        places = self.places[numbers] if self.patches else numbers
        layers = (self._firsts.searchsorted(places, "right") - 1).astype(np.uint16)
        groups = np.split(layers.argsort(kind="stable"), np.bincount(layers).cumsum()[:-1])
        return (
            (layer, group, places[group] - self._firsts[layer])
            for layer, group in enumerate(groups)
            if len(group)
        )

    def flattened(self) -> Pieces:
        """One base in place of all the layers."""
        return with_entries(
            self.size,
            lambda first, run: self._copy(np.arange(len(run)) + first, slice(None), run),
            self.entries,
        )

    def joined(self, first: int) -> Patch:
        """One patch in place of those from this number on."""
        numbers = np.flatnonzero(self.places >= self._firsts[first + 1]).astype(np.uint32)
        return Patch(self.take(numbers), numbers, self.entries)

    def edge_lists(self) -> tuple[Array, Array]:
        """The neighbours of every node, and its next copy."""
        lists, following = (
            scratch_array((self.size, DEGREE), np.int32),
            np.empty(self.size, np.int32),
        )
        for some, nodes in self._heads(np.arange(self.size)):
            lists[some], following[some] = self._neighbours(nodes), nodes[:, layout.NEXT_COPY]
        return lists, following

    def entry_points(self) -> Array:
        """The nodes that the entry nodes lead to, once each and in their order."""
        numbers = self._neighbours(self.entries).ravel().astype(np.int32)
        return numbers[np.sort(np.unique(numbers, return_index=True)[1])]

    def verify(self) -> None:
        following = []
        for _, nodes in self._heads(np.arange(self.size)):
            require(self._neighbours(nodes) < self.size, "every edge leads to a node")
            following.append(nodes[nodes[:, layout.NEXT_COPY] != 0, layout.NEXT_COPY])
        copies, fresh = np.concatenate(following), self.entry_points()
        require(np.append(fresh, copies) < self.size, "entries and copies are nodes")
        require(len(np.unique(copies)) == len(copies), "a node is in one chain of copies")
        reached = np.zeros(self.size, np.bool_)
        while len(fresh):
            reached[fresh], marks = True, np.zeros(self.size, np.bool_)
            for _, nodes in self._heads(fresh):
                marks[self._neighbours(nodes)] = True
            fresh = np.flatnonzero(marks & ~reached)
        reached[copies] = True
        require(reached, "every node can be reached from an entry node")

    def _neighbours(self, nodes: Array) -> Array:
        first = layout.words_before_edges(self.dim)
        return nodes[:, first : first + DEGREE] & (1 << self.number_bits) - 1

    def _heads(self, numbers: Array) -> Iterator[tuple[slice, Array]]:
        """These nodes without their signs, a run at a time."""
        words = slice(layout.words_before_edges(self.dim) + DEGREE)
        for start in range(0, len(numbers), _NODES_AT_ONCE):
            some = slice(start, start + _NODES_AT_ONCE)
            yield some, self.take(numbers[some], words)

    def _copy(self, numbers: Array, words: slice, found: Array) -> None:
        for start in range(0, len(numbers), _NODES_AT_ONCE):
            for layer, positions, rows in self.by_layer(numbers[start : start + _NODES_AT_ONCE]):
                if self.base.pager:
                    self._request(self.arrays[layer], np.sort(rows))
                found[start + positions] = self.arrays[layer][rows, words]

    def _request(self, nodes: Array, rows: Array) -> None:
        size, address = nodes.strides[0], nodes.ctypes.data
        for run in np.split(rows, np.flatnonzero(np.diff(rows) * size > size + 2 * PAGE_BYTES) + 1):
            first, end = run.item(0), run.item(-1) + 1
            request_from_python(self.base.pager, address + first * size, (end - first) * size)
