"""Sparse rows, in compressed sparse row form."""

import math
from itertools import pairwise
from typing import Self

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.metrics import COSINE
from annidx.kinds.ragged.rows import Ragged


class SparseRows(Ragged):
    """`SparseRows(dim, starts, columns, values)`. A row's uint32 columns ascend."""

    __slots__ = ()
    names = "row_starts", "row_columns", "row_values"

    @property
    def columns(self) -> Array:
        return self.arrays[1]

    def sums(self, terms: Array) -> Array:
        """Of a number for each entry, over each row. It adds from left to right, as kernels do."""
        return np.bincount(np.arange(len(self)).repeat(self.lengths), terms, len(self)) + 0.0

    def squares(self) -> Array:
        """The squared norm of each row."""
        return self.sums(np.square(self.values, dtype=np.float64))

    def tolist(self) -> list[dict[int, float]]:
        starts, columns, values = (array.tolist() for array in self.arrays)
        return [dict(zip(columns[a:b], values[a:b], strict=True)) for a, b in pairwise(starts)]

    def prepared(self, metric: int) -> Self:
        if metric != COSINE and self.dtype == np.float64:
            return self
        values = self.values.astype(np.float64, copy=False)
        if metric == COSINE and len(self) == 1:  # The same sum, in fewer calls.
            values = values * (1.0 / math.sqrt((values * values).cumsum()[-1]))
        elif metric == COSINE:
            values = values * (1.0 / np.sqrt(self.squares())).repeat(self.lengths)
        return self.with_values(values)
