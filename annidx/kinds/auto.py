"""What `kind="auto"` picks."""

from annidx.kernels.compiler import Array
from annidx.kinds.contract import Kind
from annidx.kinds.registry import find_kind
from annidx.metrics import Metric


def choose_kind(vectors: Array, metric: Metric) -> type[Kind]:
    """The kind that should search these valid rows fastest."""
    return find_kind("flat")
