"""A stored graph, ready to search."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.jit.fallback import entry_for
from annidx.kernels.collector import Collector
from annidx.kernels.metrics import Metric
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.calibration.query_sets import CalibrationSet
from annidx.kinds.calibration.tables import FAR_SHORT, MOST_STEPS, Method, Trial
from annidx.kinds.graph import layout
from annidx.kinds.graph.layout import CHUNK, DEGREE
from annidx.kinds.graph.search import scan_codes, walk_graph
from annidx.kinds.graph.space import Space
from annidx.kinds.graph.walk import Walk, new_walk
from annidx.kinds.quantize.search.tree import distances_cost

NODES, STORED_SPACE = "graph", tuple(f"graph_{name}" for name in Space._fields)

_MOST_NODES = 1 << 15  # That one walk may take.
_SCATTERED_BYTE = 0.45  # Nanoseconds, as in `QuantizedTree.cost`.
_FIRST_BUDGET = 0.2


class ProximityGraph:
    def __init__(
        self, vectors: Array, arrays: Mapping[str, Array], metric: Metric, absent: Array = ALL_ROWS
    ) -> None:
        """Walks pass over the `absent` rows as if they had never been stored."""
        self._vectors, self._arrays, self._metric = vectors, arrays, metric
        self._nodes, self._space = arrays[NODES], Space(*(arrays[name] for name in STORED_SPACE))
        self._dim, self._absent = CHUNK * len(self._space.left), absent
        self._idle: list[Walk] = []
        self._walk_graph: Callable[..., int] | None = None  # Spares a check of the types.

    @property
    def method(self) -> Method:
        """Not kept, since a cycle would hold the segment's file until Python next collects."""
        cost = functools.partial(distances_cost, self._vectors, per_byte=_SCATTERED_BYTE)
        # A hidden row leaves a hole just where its query goes, which understates the recall.
        return Method(self.walk, cost, thinning=0.8, tolerance=0.01 if len(self._absent) else 0.0)

    def _new_walk(self) -> Walk:
        walk = new_walk(self._nodes, len(self._vectors), self._dim, _MOST_NODES)
        bits = np.packbits(self._absent, bitorder="little")
        walk.visited.view(np.uint8)[: len(bits)] = bits
        return walk

    def walk(
        self,
        queries: Array,
        best: Collector,
        eligible: Array,
        budget: float,
        most: float,
        fewest: float,
    ) -> list[int]:
        """Walk through at most `most` nodes, of which a share `fewest` must be eligible.

        Returns the queries that were given up.
        """
        try:
            walk = self._idle.pop()
        except IndexError:
            walk = self._new_walk()
        fixed = self._metric.code, self._space, walk, self._vectors
        if self._walk_graph is None:
            kernel: Any = walk_graph
            self._walk_graph = entry_for(kernel, *fixed, ALL_ROWS, queries, best, 0.0, 0, 0.0, 0)
        given_up, done, run = [], -1, self._walk_graph or walk_graph
        while True:
            done = run(*fixed, eligible, queries, best, budget, int(most), fewest, done + 1)
            if done == len(queries):
                break
            given_up.append(done)
        self._idle.append(walk)
        return given_up

    def scan(self, queries: Array, best: Collector, rows: Array) -> None:
        """Search just these rows, of which there are more than k."""
        walk = new_walk(self._nodes[:0], 0, self._dim, best.rows.shape[1])._replace(
            nodes=self._nodes
        )
        room = np.empty(len(rows), np.float32), np.empty(len(rows), np.int32)
        scan_codes(self._metric.code, self._space, walk, self._vectors, rows, queries, best, *room)

    def climb(self, query_set: CalibrationSet, k: int) -> Iterator[tuple[float, ...]]:
        """The rows of the table for `walk`."""
        tested = ProximityGraph(self._vectors, self._arrays, self._metric, ~query_set.eligible)
        trial, budget = Trial(tested.method, query_set, k), _FIRST_BUDGET * k**0.25
        most = min(_MOST_NODES, max(2 * k, trial.exact_cost / self._node_cost))
        for _ in range(MOST_STEPS):
            missed, (k_, doubted, cost, *_) = trial.step(budget, most, 0.0)
            yield k_, doubted, cost, budget, most, min(0.5, cost / trial.exact_cost)
            if trial.is_over(missed):
                return
            budget *= 2.0 if missed > FAR_SHORT else 1.5

    @property
    def _node_cost(self) -> float:
        return self._nodes.strides[0] * _SCATTERED_BYTE

    def verify(self) -> None:
        size, first = len(self._vectors), layout.words_before_edges(self._dim)
        edges = self._nodes[:, first : first + DEGREE] & layout.ROW_MASK
        copies = self._nodes[:size, layout.NEXT_COPY]
        require(edges < size, "every edge leads to a row")
        require((copies == 0) | (copies > np.arange(size)) & (copies < size), "copies ascend")
        reached, fresh = np.zeros(size, np.bool_), np.unique(edges[size:])
        while len(fresh):
            reached[fresh], marks = True, np.zeros(size, np.bool_)
            marks[edges[fresh]] = True
            fresh = np.flatnonzero(marks & ~reached)
        # Chains ascend, so each starts at a row that follows no other.
        reached[copies[copies > 0]] = True
        require(reached, "every row can be reached from an entry node")
