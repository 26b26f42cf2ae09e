"""The cluster tree, in an index that also keeps one proximity graph over all its segments.

Whatever needs a proof is the tree's, and so is any search for which the graph would be dearer.
"""

from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.quantize.search.tree import QuantizedTree

# With fewer rows or dimensions, the tree is about as quick.
FEWEST_ROWS, FEWEST_DIM = 16_384, 17


class Graph(Cluster):
    name = "graph"
    metrics = frozenset({"l2", "cosine", "ip"})

    @property
    def tree(self) -> QuantizedTree:
        return self._tree
