"""The cluster tree, with a proximity graph (`annidx.kinds.graph`) for search by recall.

Whatever needs a proof is the tree's, and so is any search for which the graph would be dearer.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.metrics import Metric
from annidx.kinds.calibration.query_sets import CalibrationSet
from annidx.kinds.calibration.tables import Method, tabulate
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.graph.build import build_nodes
from annidx.kinds.graph.graph import NODES, STORED_SPACE, ProximityGraph
from annidx.kinds.graph.layout import MOST_DIM
from annidx.kinds.graph.space import choose_space

# With fewer rows or dimensions, the tree is about as quick.
FEWEST_ROWS, FEWEST_DIM = 16_384, 17
_ROWS_PER_NEIGHBOUR = 16  # Below this, most of the rows of a scan would be reranked anyway.


class Graph(Cluster):
    name = "graph"
    metrics = frozenset({"l2", "cosine", "ip"})
    lazily_checked = Cluster.lazily_checked | {NODES}  # No proof rests on the nodes.
    has_graph = True

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        self._graph = ProximityGraph(vectors, arrays, metric) if NODES in arrays else None
        super().__init__(vectors, arrays, metric)

    def _methods(self) -> dict[str, Method]:
        return super()._methods() | ({"walks": self._graph.method} if self._graph else {})

    def link(self, queries: Array | None, options: Mapping[str, Any]) -> dict[str, Array]:
        (size, dim), rng = self.vectors.shape, np.random.default_rng(options["seed"])
        if size < FEWEST_ROWS or not FEWEST_DIM <= dim <= MOST_DIM:
            return {}
        space = choose_space(self.metric, self.vectors, queries, rng)
        nodes = build_nodes(self.metric, space, self.vectors, self._tree.leaves, rng)
        return {NODES: nodes, **dict(zip(STORED_SPACE, space, strict=True))}

    def _tabulate(self, query_sets: list[CalibrationSet]) -> dict[str, Array]:
        walks = tabulate("walks", self._graph.climb, query_sets) if self._graph else {}
        return super()._tabulate(query_sets) | walks

    def search_rows_probably(
        self, queries: Array, best: Collector, rows: Array, recall: float
    ) -> bool | None:
        k = best.rows.shape[1]
        # The codes are fine enough for these rows if walking by them has been seen to pay.
        if (
            self._graph
            and len(rows) > _ROWS_PER_NEIGHBOUR * k
            and self._planner.pays("walks", k, recall)
        ):
            self._graph.scan(queries, best, rows)
            return False
        return super().search_rows_probably(queries, best, rows, recall)

    def verify(self) -> None:
        super().verify()
        if self._graph:
            self._graph.verify()
