"""The cluster tree, in an index that also keeps one proximity graph over all its segments.

Whatever needs a proof is the tree's, and so is any search for which the graph would be dearer.
"""

from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.graph.layout import MOST_DIM
from annidx.kinds.quantize.search.tree import QuantizedTree

# With fewer rows or dimensions, the tree is about as quick.
FEWEST_ROWS, FEWEST_DIM = 16_384, 17


def suits(dim: int) -> bool:
    return FEWEST_DIM <= dim <= MOST_DIM


class Graph(Cluster):
    name = "graph"
    metrics = frozenset({"l2", "cosine", "ip"})

    def is_worth_calibrating(self) -> bool:
        """Not if it is sure to join a graph, which leaves the tree only the hardest queries."""
        size, dim = self.vectors.shape
        return not (size >= FEWEST_ROWS and suits(dim)) and super().is_worth_calibrating()

    @property
    def tree(self) -> QuantizedTree:
        return self._tree
