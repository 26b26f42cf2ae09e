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
from annidx.kinds.graph.search import keep_walk, scan_codes, walk_graph
from annidx.kinds.graph.walk import ALL_ELIGIBLE, NONE_ELIGIBLE, Walk, new_walk

_KERNELS: dict[np.dtype[Any], Callable[..., int]] = {}
"""`walk_graph` by the dtype of the rows. Calling it so spares a check of the types."""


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
        self._idle: list[tuple[Array, Walk]] = []

    def walk(
        self, segments: Segments, guide: Array, settings: Array, queries: Array, best: Collector
    ) -> list[int]:
        """Returns the queries that were given up."""
        code, like = self.metric.code, segments.like
        if (run := _KERNELS.get(like.dtype)) is None:
            nothing = (
                code,
                np.empty(KEPT_BYTES, np.uint8),
                segments.table,
                like,
                guide,
                settings,
                queries,
                best,
            )
            walk_graph(*nothing, len(queries))  # The searches in its place count towards compiling.
            if (run := entry_for(walk_graph, *nothing, 0)) is None:
                return list(range(len(queries)))
            _KERNELS[like.dtype] = run
        room = self._take_room()
        fixed = code, room[0], segments.table, like, guide, settings
        given_up, done = [], run(*fixed, queries, best, 0)
        while done < len(queries):
            given_up.append(done)
            done = run(*fixed, queries, best, done + 1)
        self._idle.append(room)
        return given_up

    def can_scan(self, segments: Segments) -> bool:
        """A scan of codes is not worth compiling before walks are."""
        return segments.like.dtype in _KERNELS or is_insisted_on()

    def scan(self, segments: Segments, numbers: Array, queries: Array, best: Collector) -> None:
        """Search just these eligible nodes, of which there are more than k."""
        room, floors = self._take_room(), np.empty(len(numbers), np.float32)
        scan_codes(
            self.metric.code, room[0], segments.table, segments.like, numbers, queries, best, floors
        )
        self._idle.append(room)

    def _take_room(self) -> tuple[Array, Walk]:
        try:
            return self._idle.pop()
        except IndexError:
            walk = new_walk(self.layers.for_kernels(self.items), self.layers.size)
        if self._absent is not None:
            bits = np.packbits(self._absent, bitorder="little")
            walk.visited.view(np.uint8)[: len(bits)] = bits
        room = aligned_empty((KEPT_BYTES,), np.uint8)
        keep_walk(room, walk)
        return room, walk
