"""The base of the kinds that search ragged rows."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kinds.contract import Kind


class RaggedKind(Kind):
    """Its vectors and its queries are `Ragged`. It scans, unless a subclass builds an index."""

    vectors: Any
    lazily_checked = frozenset({"vectors"})
    takes_narrow_rows = True

    @classmethod
    def build(
        cls, vectors: Any, metric: Any, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        return None, {}

    def search(self, queries: Any, best: Collector, eligible: Array, eps: float) -> None:
        self.search_rows(queries, best, self.listed(eligible))

    @abstractmethod
    def search_rows(self, queries: Any, best: Collector, rows: Array) -> None:
        """The exact search of these rows, which are distinct and ascend."""

    def search_rows_probably(
        self, queries: Any, best: Collector, rows: Array, recall: float
    ) -> bool | None:
        self.search_rows(queries, best, rows)
        return True

    def listed(self, eligible: Array) -> Array:
        return eligible.nonzero()[0] if len(eligible) else self._all_rows

    @cached_property
    def _all_rows(self) -> Array:
        return np.arange(len(self.vectors))
