"""The kind `tokens`, and the scan that stands in for it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from annidx.errors import CorruptIndexError
from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.metrics import Metric
from annidx.kinds.contract import SEED
from annidx.kinds.multi.codes import FEWEST_ROWS_FOR_CENTROIDS, Codes, build_codes, is_sound
from annidx.kinds.multi.distances import scan
from annidx.kinds.multi.search import EXACT, search
from annidx.kinds.multi.shortlist import may_stop_early, stopping_rule
from annidx.kinds.ragged.kind import RaggedKind

_ROWS_PER_WITNESS = 16  # With fewer, a shortlist would hold most of the rows.


class TokenScan(RaggedKind):
    field_type = "multi"
    metrics = frozenset({"ip", "cosine"})

    def search_rows(self, queries: Any, best: Collector, rows: Array) -> None:
        scan(self.metric.code, self.vectors.arrays, rows, queries.arrays, best)


class CodedTokens(TokenScan):
    """A scan of 8-bit codes, which ignores eps. A search by recall goes through centroids first."""

    name = "tokens"
    options = MappingProxyType({"seed": SEED})
    lazily_checked = frozenset({"vectors", "codes"})

    def __init__(self, vectors: Any, arrays: Mapping[str, Array], metric: Metric) -> None:
        super().__init__(vectors, arrays, metric)
        self._index = tuple(arrays[name] for name in Codes._fields)

    @classmethod
    def build(
        cls, vectors: Any, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        return None, build_codes(vectors, metric.code, options["seed"])._asdict()

    def search_rows(self, queries: Any, best: Collector, rows: Array) -> None:
        self._search(queries, best, rows, min(best.rows.shape[1] or 1, len(rows)), EXACT)

    def search_probably(
        self, queries: Any, best: Collector, eligible: Array, recall: float
    ) -> bool | None:
        return self.search_rows_probably(queries, best, self.listed(eligible), recall)

    def search_rows_probably(
        self, queries: Any, best: Collector, rows: Array, recall: float
    ) -> bool | None:
        if may_stop_early(best.rows.shape[1], recall):
            witnesses, most_late = stopping_rule(best.rows.shape[1], recall)
            if len(rows) >= max(FEWEST_ROWS_FOR_CENTROIDS, _ROWS_PER_WITNESS * witnesses):
                return self._search(queries, best, rows, witnesses, most_late)
        return super().search_rows_probably(queries, best, rows, recall)

    def verify(self) -> None:
        if not is_sound(Codes(*self._index), self.vectors, self.metric.code):
            raise CorruptIndexError("the codes do not match the tokens")

    def _search(
        self, queries: Any, best: Collector, rows: Array, witnesses: int, most_late: int
    ) -> bool:
        if not (len(rows) and len(queries)):
            return True
        code, vectors = self.metric.code, self.vectors.arrays
        return search(code, vectors, self._index, rows, queries.arrays, best, witnesses, most_late)
