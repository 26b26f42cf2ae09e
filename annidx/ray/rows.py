"""Rows on their way from the input to their shards."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annidx.payloads.frames import FrameRows


class Rows(NamedTuple):
    numbers: NDArray[np.int64]
    """Where each stood in the input."""
    vectors: NDArray[Any]
    ids: NDArray[Any]
    payloads: Sequence[Any] | None

    def take(self, rows: NDArray[np.intp]) -> "Rows":
        payloads = None if self.payloads is None else [self.payloads[row] for row in rows.tolist()]
        return Rows(self.numbers[rows], self.vectors[rows], self.ids[rows], payloads)


class Source(NamedTuple):
    """The input of a build."""

    blocks: list[Any]
    """References to `Rows`, which together are all of it."""
    dim: int
    dtype: np.dtype[Any]
    columns: list[Any] | None
    """The names of the vector's values, if they have any."""


def column_names(vectors: object) -> list[Any] | None:
    columns = getattr(vectors, "column_names", getattr(vectors, "columns", None))  # Arrow, pandas.
    return None if columns is None else list(columns)


def payload_rows(payloads: Any) -> Any:
    """The rows of a data frame, which would itself iterate over its columns, or else the same."""
    return payloads if column_names(payloads) is None else list(FrameRows(payloads))


def framed(vectors: NDArray[Any], columns: list[Any] | None) -> Any:
    """The vectors under their names again, so that the shard records or checks them."""
    if columns is None:
        return vectors
    import pandas as pd

    return pd.DataFrame(vectors, columns=columns, copy=False)
