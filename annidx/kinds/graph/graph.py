"""A graph over the rows of some segments, ready to search."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from annidx.jit.decorators import Array
from annidx.jit.fallback import entry_for, is_insisted_on
from annidx.jit.reference import KEPT_BYTES
from annidx.kernels.collector import Collector
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import Metric
from annidx.kinds.graph.layers import Layers
from annidx.kinds.graph.layout import DEGREE
from annidx.kinds.graph.risk import SIGNS
from annidx.kinds.graph.search import GO_ON, keep_walk, scan_codes, walk_graph
from annidx.kinds.graph.sketch import sketch_shape
from annidx.kinds.graph.walk import ALL_ELIGIBLE, MOST_ASIDE, NONE_ELIGIBLE, Walk, new_walk

_KERNELS: dict[np.dtype[Any], Callable[..., int]] = {}
"""`walk_graph` by the dtype of the rows. Calling it so spares a check of the types."""


FEWEST_SKETCHED = 2048
_NO_SIGNS, _NO_SKETCH = np.empty((0, SIGNS)), np.empty((0, 0), np.uint32)
_Room = tuple[Array, Walk, Walk]
"""What the kernels take in place of a walk and its detour, and those, which own the arrays."""


class Trail:
    """Holds one query's walk from one search to the next, which goes on with it for a larger k."""

    room: _Room | None = None
    idle: list[_Room]
    """Where the room goes back to."""

    def __del__(self) -> None:
        if self.room:
            self.idle.append(self.room)


class Scanned:
    """Some nodes to scan. If they are many and will be scanned `again`, they get a sketch."""

    def __init__(self, numbers: Array, *, again: bool) -> None:
        self.numbers = numbers
        self.sketch = None if again and len(numbers) >= FEWEST_SKETCHED else _NO_SKETCH


class Segments:
    """The segments of a graph's items, and which of their rows one search may return."""

    def __init__(
        self,
        vectors: Sequence[Array],
        bases: Sequence[int],
        guards: Sequence[int],
        masks: Sequence[Array | None],
    ) -> None:
        """An empty mask admits every row, and None admits none."""
        self.like, self._kept_alive = vectors[0], (vectors, masks)
        addresses = [
            NONE_ELIGIBLE if mask is None else mask.ctypes.data if len(mask) else ALL_ELIGIBLE
            for mask in masks
        ]
        starts = [own.ctypes.data for own in vectors]
        self.table = np.array([addresses, starts, bases, guards], np.int64).T.copy()


class ProximityGraph:
    def __init__(
        self, layers: Layers, items: Array, metric: Metric, absent: Array | None = None
    ) -> None:
        """Walks pass over the `absent` nodes as if they had never been stored."""
        self.layers, self.items, self.metric, self._absent = layers, items, metric, absent
        self._idle: list[_Room] = []

    def walk(
        self,
        segments: Segments,
        guide: Array,
        settings: Array,
        queries: Array,
        best: Collector,
        trail: Trail | None = None,
        signs: Array = _NO_SIGNS,
    ) -> list[int]:
        """Returns the queries that were given up."""
        code, like, table = self.metric.code, segments.like, segments.table
        if (run := _KERNELS.get(like.dtype)) is None:
            nothing = (
                code,
                np.empty(2 * KEPT_BYTES, np.uint8),
                table,
                like,
                guide,
                settings,
                signs,
                queries,
                best,
            )
            walk_graph(*nothing, len(queries))  # The searches in its place count towards compiling.
            if (run := entry_for(walk_graph, *nothing, 0)) is None:
                return list(range(len(queries)))
            _KERNELS[like.dtype] = run
        if trail and trail.room:
            room, start, trail.room = trail.room, GO_ON, None
        else:
            room, start = self._take_room(), 0
        given_up = []
        while (
            done := run(code, room[0], table, like, guide, settings, signs, queries, best, start)
        ) < len(queries):
            given_up.append(done)
            start = done + 1
        if trail and not given_up:
            trail.room, trail.idle = room, self._idle
        else:
            self._idle.append(room)
        return given_up

    def can_scan(self, segments: Segments) -> bool:
        """A scan of codes is not worth compiling before walks are."""
        return segments.like.dtype in _KERNELS or is_insisted_on()

    def scan(self, segments: Segments, nodes: Scanned, queries: Array, best: Collector) -> None:
        """Search just these eligible nodes, of which there are more than k."""
        room, numbers, sketch = self._take_room(), nodes.numbers, nodes.sketch
        is_filled = sketch is not None
        if sketch is None:
            sketch = aligned_empty(sketch_shape(len(numbers), self.layers.dim), np.uint32)
        given = segments.table, segments.like, numbers, sketch, is_filled
        spare = np.empty((2, len(numbers) + DEGREE), np.int32)
        scan_codes(self.metric.code, room[0], *given, queries, best, spare)
        nodes.sketch = sketch
        self._idle.append(room)

    def _take_room(self) -> _Room:
        try:
            return self._idle.pop()
        except IndexError:
            graph, size = self.layers.for_kernels(self.items), self.layers.size
        room = aligned_empty((2 * KEPT_BYTES,), np.uint8)
        walks = new_walk(graph, size), new_walk(graph, size, MOST_ASIDE)
        for at, walk in enumerate(walks):
            if self._absent is not None:
                bits = np.packbits(self._absent, bitorder="little")
                walk.visited.view(np.uint8)[: len(bits)] = bits
            keep_walk(room[at * KEPT_BYTES :], walk)
        return room, *walks
