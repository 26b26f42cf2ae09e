"""Which rows have found which, gathered group by group and given back in order of row.

They take about a kilobyte a row, so this is a distribution sort through a spool. A *pair* is an
int64: twice a row, plus 1 if it was the one found, above 32 bits of the other row.
"""

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.scratch import Spool

_FEWEST_ROWS_PER_RANGE, _MOST_RANGES = 1 << 14, 1024
_PAIR_BYTES = 8


def _distinct(pairs: Array) -> Array:
    pairs.sort()
    return pairs[np.append(True, pairs[1:] != pairs[:-1])] if len(pairs) else pairs


class Candidates:
    def __init__(self, size: int) -> None:
        step = max(_FEWEST_ROWS_PER_RANGE, -(-size // _MOST_RANGES))
        self.bounds = np.append(np.arange(0, size, step), size)
        """Where each range of rows begins, and the last ends."""
        self._spool, self._runs = Spool(), list[Array]()

    def add(self, rows: Array, found: Array) -> None:
        """Record that each row has found some others. It may repeat them, and name itself."""
        own = rows.astype(np.int64)[:, None]
        pairs = _distinct((own << 33 | found)[own != found])
        backwards = (pairs & 0xFFFFFFFF) << 33 | 1 << 32 | pairs >> 33
        backwards.sort()
        for run in pairs, backwards:
            offsets = _PAIR_BYTES * run.searchsorted(self.bounds << 33)
            self._runs.append(self._spool.append(run) + offsets)

    def of_range(self, number: int) -> tuple[Array, Array]:
        """`starts` and `others`, for the rows of one range.

        Its row i has found `others[starts[2i] : starts[2i + 1]]`, and was found by those from
        there up to `starts[2i + 2]`.
        """
        spans = sorted((run.item(number), run.item(number + 1)) for run in self._runs)
        content = bytearray().join(self._spool.read(start, stop - start) for start, stop in spans)
        pairs, (first, end) = _distinct(np.frombuffer(content, np.int64)), self.bounds[number:][:2]
        return pairs.searchsorted(np.arange(2 * first, 2 * end + 1) << 32), pairs.astype(np.int32)

    def close(self) -> None:
        self._spool.close()
