"""A stored coded tree, ready to search."""

from collections.abc import Mapping

import numpy as np

from annidx.kernels.best import Best
from annidx.kernels.compiler import Array
from annidx.kernels.scan import scan
from annidx.kinds.coded import walk
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, IS_LEAF, Codes
from annidx.kinds.coded.space import Space
from annidx.kinds.coded.state import GAUGES, MARGIN
from annidx.metrics import Metric

BULK = frozenset({"blocks", "lines"})

_CODE_BYTES_PER_CALL = 1 << 33
_SEEN_FLAGS_PER_CALL = 1 << 24
_QUERIES_PER_CALL = 256  # Enough to share each leaf, and few enough for all to stay in cache.


def stored_arrays(space: Space, codes: Codes) -> dict[str, Array]:
    return space._asdict() | codes._asdict()


class CodedTree:
    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        self.vectors, self.metric = vectors, metric
        self.space = Space(*(arrays[name] for name in Space._fields))
        self.codes = Codes(*(arrays[name] for name in Codes._fields))
        self.head = (self.codes.frames.shape[1] - BLOCK) // 2
        nodes = self.codes.nodes
        largest_leaf = int(nodes[nodes[:, IS_LEAF] == 1, COUNT].max())
        # Plain tuples, which are the cheapest to dispatch.
        parts = tuple(self.space), tuple(self.codes)
        self._fixed = (metric.code, *parts, self._count_levels(), largest_leaf, vectors)
        self.batch_size = max(
            1,
            min(
                _QUERIES_PER_CALL,
                _SEEN_FLAGS_PER_CALL // len(nodes),
                _CODE_BYTES_PER_CALL // self.codes.blocks.nbytes,
            ),
        )

    def _count_levels(self) -> int:
        """Nodes are numbered level by level, so a level's children end with its last branch's."""
        nodes, levels, start, stop = self.codes.nodes, 1, 0, 1
        while len(branches := np.flatnonzero(nodes[start:stop, IS_LEAF] == 0)):
            last = nodes[start + branches[-1]]
            levels, start, stop = levels + 1, stop, last[FIRST] + last[COUNT]
        return levels

    def search(
        self,
        queries: Array,
        best: Best,
        eligible: Array,
        eps: float = 0.0,
        width: float = -1.0,
        tail_cosine: float = 1.0,
    ) -> None:
        """Search to within eps or, given a width, only the nearest leaves (see `walk`)."""
        gauges = np.empty((len(queries), GAUGES))
        placed = walk.search(*self._fixed, eligible, queries, best, gauges, eps, width, tail_cosine)
        if placed < len(queries):
            for query in np.flatnonzero(gauges[:, MARGIN] < 0):
                one = slice(query, query + 1)
                own = best[0][one], best[1][one], best[2][one], best[3]
                scan(self.metric.code, self.vectors, eligible, queries[one], own)
