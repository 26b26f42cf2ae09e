"""The flat index: every row is looked at."""

from collections.abc import Mapping
from typing import Any

from annidx.kernels.best import Best
from annidx.kernels.compiler import Array
from annidx.kernels.scan import scan
from annidx.kinds.contract import Kind
from annidx.metrics import METRICS, Metric


class Flat(Kind):
    name = "flat"
    metrics = frozenset(METRICS)

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        return None, {}

    def search(self, queries: Array, best: Best, eligible: Array, eps: float) -> None:
        scan(self.metric.code, self.vectors, eligible, queries, best)
