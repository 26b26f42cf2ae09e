"""Rows that have a vector for each of their tokens."""

from itertools import pairwise
from typing import Self

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.metrics import COSINE
from annidx.kinds.ragged.rows import Ragged


def widened(tokens: Array, metric: int) -> Array:
    """Valid tokens in float64, and of length 1 under cosine."""
    wide = tokens.astype(np.float64, copy=False)
    return wide / np.sqrt(np.square(wide).sum(axis=1, keepdims=True)) if metric == COSINE else wide


class TokenRows(Ragged):
    """`TokenRows(dim, starts, tokens)`, where the tokens are a matrix. No row is empty."""

    __slots__ = ()
    names = "token_starts", "tokens"

    def tolist(self) -> list[Array]:
        return [self.values[start:stop].copy() for start, stop in pairwise(self.starts.tolist())]

    def prepared(self, metric: int) -> Self:
        return self.with_values(widened(self.values, metric))
