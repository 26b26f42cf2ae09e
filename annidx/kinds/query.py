"""The collector as plain Python, for plug-in kinds that have no kernels of their own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from annidx.jit.decorators import Array, kernel
from annidx.kernels.collector import THRESHOLD, Collector, discard, relax, threshold
from annidx.kernels.scan import scan_rows


@kernel
def _skip(metric: int, best: Collector, bound: float, eps: float) -> bool:
    if bound >= relax(metric, threshold(best, 0), eps):
        discard(best, 0, bound)
        return True
    return False


@dataclass(eq=False, repr=False)
class Query:
    """One query of a search. Provisional, like the rest of the contract."""

    _metric: int
    _vectors: Array
    _queries: Array
    _best: Collector
    _eligible: Array
    _eps: float

    @property
    def point(self) -> Array:
        """In float64, and on the unit sphere under cosine and haversine; bytes under hamming."""
        return self._queries[0]

    @property
    def k(self) -> int:
        """How many rows are wanted."""
        return self._best.rows.shape[1]

    @property
    def limit(self) -> float:
        """Rows at this distance or beyond cannot enter the answer. It falls as rows are offered."""
        return float(self._best.tally[0, THRESHOLD])

    def offer(self, rows: ArrayLike) -> None:
        """Measure those of the rows that are eligible, and keep the nearest. Offer a row once."""
        numbers = np.ravel(rows)
        if not len(numbers):
            return
        if (
            numbers.dtype.kind not in "iu"
            or numbers.min() < 0
            or numbers.max() >= len(self._vectors)
        ):
            raise IndexError(f"rows must be whole numbers from 0 to {len(self._vectors) - 1}")
        if len(self._eligible):
            numbers = numbers[self._eligible[numbers]]
        scan_rows(self._metric, self._vectors, numbers.astype(np.int64), self._queries, self._best)

    def skip(self, bound: float) -> bool:
        """Whether rows that are at least this far may be left out, given the threshold and eps.

        If so, the bound is recorded for the result's certificate.
        """
        return _skip(self._metric, self._best, float(bound), self._eps)
