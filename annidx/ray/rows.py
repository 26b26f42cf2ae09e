"""Rows on their way from the input to their shards."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from annidx.api.packed_column import PackedColumn
from annidx.payloads.frames import FrameRows


class Rows(NamedTuple):
    numbers: NDArray[np.int64]
    """Where each stood in the input."""
    vectors: dict[str, PackedColumn]
    ids: NDArray[Any]
    payloads: Sequence[Any] | None

    def take(self, rows: NDArray[np.intp]) -> "Rows":
        payloads = None if self.payloads is None else [self.payloads[row] for row in rows.tolist()]
        vectors = {name: column[rows] for name, column in self.vectors.items()}
        return Rows(self.numbers[rows], vectors, self.ids[rows], payloads)


class Shape(NamedTuple):
    """What all the input's vectors of one field have in common."""

    type: str
    dim: int
    """0 if it has none."""
    dtype: np.dtype[Any]
    columns: list[Any] | None = None
    """The names of a vector's values, if they have any."""

    @staticmethod
    def of(column: PackedColumn, columns: list[Any] | None = None) -> "Shape":
        rows = column.vectors
        return Shape(column.type, rows.shape[1] if len(rows) else 0, rows.dtype, columns)


class Source(NamedTuple):
    """The input of a build."""

    blocks: list[Any]
    """References to `Rows`, which together are all of it."""
    fields: dict[str, Shape]
    has_names: bool
    """Whether the caller named the fields."""


def column_names(vectors: object) -> list[Any] | None:
    columns = getattr(vectors, "column_names", getattr(vectors, "columns", None))  # Arrow, pandas.
    return None if columns is None else list(columns)


def payload_rows(payloads: Any) -> Any:
    """The rows of a data frame, which would itself iterate over its columns, or else the same."""
    return payloads if column_names(payloads) is None else list(FrameRows(payloads))


def picked(column: Any, rows: Any) -> Any:
    """Some of a column of `Items.named_vectors`."""
    if isinstance(column, np.ndarray):
        return column[rows]
    return [column[row] for row in rows]


def framed(vectors: Any, columns: list[Any] | None) -> Any:
    """The vectors under their names again, so that the shard records or checks them."""
    if columns is None or isinstance(vectors, list):
        return vectors
    import pandas as pd

    return pd.DataFrame(vectors, columns=columns, copy=False)
