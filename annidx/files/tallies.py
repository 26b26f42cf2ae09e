"""What a whole column of a table holds, counted as it is read."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

_MOST_COMPARED = 10_000
_TOO_MANY_REPEATS_TO_MISS = 10
"""Where chance would give this many equal pairs, it gives none once in 20,000 files."""


class Tally(Counter[str]):
    """How many of a column's cells are of each sort.

    A cell may be "filled", and then also:
    - "text" in a typed file, "short texts", "booleans", "objects" or a spreadsheet's "errors";
    - "numbers", of which some are "whole", "integers" by their spelling, or "codes";
    - "amounts", which are numbers with a currency or percent sign;
    - "vectors" in brackets, of which some are "integer vectors";
    - "runs" of numbers without brackets, or each in quotes;
    - "wrapped vectors", which are Spark's or as Python prints them.
    """

    sum = last = 0.0
    """Of its numbers."""
    least = np.inf
    _distinct: NDArray[np.float64] | None = np.empty(0)
    """Its first numbers, sorted, for as long as they are whole and all differ."""

    def add(self, values: NDArray[np.float64], seen: Counter[str]) -> None:
        """Count in a batch, as `Column.survey` describes it."""
        self.update(seen)
        self.last = float(values[-1])
        if seen["numbers"]:
            with np.errstate(all="ignore"):
                self.sum += float(values.sum())
            self.least = min(self.least, float(np.fmin.reduce(values)))
        if seen["whole"] < len(values):
            self._distinct = None
        elif self._distinct is not None and (room := _MOST_COMPARED - len(self._distinct)):
            joined = np.sort(np.concatenate([self._distinct, values[:room]]))
            self._distinct = None if (joined[1:] == joined[:-1]).any() else joined

    def only(self, sort: str) -> bool:
        return self[sort] == self["filled"]

    @property
    def is_unique(self) -> bool:
        """Whether its first rows all have different whole numbers."""
        return self._distinct is not None and len(self._distinct) > 1

    @property
    def is_unique_by_design(self) -> bool:
        """Whether they also lie so close together that measurements would have repeated."""
        if self._distinct is None or not self.is_unique:
            return False
        count, span = len(self._distinct), self._distinct[-1] - self._distinct[0] + 1
        return bool(count * (count - 1) / 2 / span >= _TOO_MANY_REPEATS_TO_MISS)
