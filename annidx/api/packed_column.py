"""A column of vectors in a few arrays, for callers that have too many for a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from annidx.engine.field_types import FIELD_TYPES, find_type
from annidx.engine.limits import MAX_SPARSE_DIM
from annidx.kinds.multi.rows import TokenRows
from annidx.kinds.ragged.rows import starts_of
from annidx.kinds.sparse.rows import SparseRows
from annidx.storage.arrays import Array

__all__ = ["FIELD_TYPES", "MAX_SPARSE_DIM", "PackedColumn", "SparseRows", "TokenRows", "starts_of"]


@dataclass(frozen=True)
class PackedColumn:
    """`build`, `add`, `upsert` and `set_vectors` take one as they do a list with None in it."""

    vectors: Any
    """A matrix, `SparseRows` or `TokenRows`, with a row for each item that has a vector."""
    present: Array
    """A mask of those items."""

    @classmethod
    def whole(cls, vectors: Any) -> Self:
        return cls(vectors, np.ones(len(vectors), np.bool_))

    @classmethod
    def empty(cls, items: int) -> Self:
        return cls(np.empty((0, 0)), np.zeros(items, np.bool_))

    @classmethod
    def join(cls, columns: Sequence[Self]) -> Self:
        present = np.concatenate([column.present for column in columns])
        if not (filled := [column for column in columns if len(column.vectors)]):
            return cls.empty(len(present))
        return cls(find_type(filled[0].type).join([own.vectors for own in filled]), present)

    @property
    def type(self) -> str:
        if isinstance(self.vectors, SparseRows):
            return "sparse"
        return "multi" if isinstance(self.vectors, TokenRows) else "dense"

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, items: Array) -> Self:
        """Those of the items with these numbers."""
        present, rows = self.present[items], self._rows[items]
        return type(self)(self.vectors[rows[present]], present)

    @cached_property
    def _rows(self) -> Array:
        return starts_of(self.present)
