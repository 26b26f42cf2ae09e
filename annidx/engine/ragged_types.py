"""The field types whose rows differ in length."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from annidx.engine.field_types import FieldType
from annidx.engine.limits import MAX_SPARSE_DIM
from annidx.engine.rows import objects
from annidx.kinds.contract import Kind
from annidx.kinds.multi.kind import CodedTokens, TokenScan
from annidx.kinds.multi.rows import TokenRows
from annidx.kinds.ragged.rows import Ragged, starts_of
from annidx.kinds.sparse.kind import Inverted, SparseScan
from annidx.kinds.sparse.rows import SparseRows
from annidx.storage.arrays import Array, Arrays


class _RaggedType(FieldType):
    dtypes = "float32", "float64", "float16"
    row_type: ClassVar[type[Ragged]]
    kind: ClassVar[type[Kind]]

    def plain_kind(self) -> type[Kind]:
        return self.kind

    def join(self, pieces: Sequence[Ragged]) -> Ragged:
        return self.row_type.join(pieces)

    def to_arrays(self, rows: Ragged) -> dict[str, Array]:
        return rows.to_arrays()

    def from_arrays(self, arrays: Mapping[str, Array], dim: int | None) -> Ragged:
        return self.row_type.from_arrays(arrays, dim or 0)

    def check_rows(self, file: Arrays, rows: Array) -> None:
        starts, *entries = self.arrays
        firsts, stops = file.at(starts, rows), file.at(starts, rows + 1)
        for name in entries:
            size = file.unchecked[name].strides[0]
            file.check_spans(name, firsts * size, stops * size)

    def to_user(self, rows: Ragged) -> Array:
        return objects(rows.tolist())


class Sparse(_RaggedType):
    name, metrics, most_dim = "sparse", ("ip", "cosine", "l2"), MAX_SPARSE_DIM
    row_type, arrays, kind, scan = SparseRows, SparseRows.names, Inverted, SparseScan

    def empty(self, dim: int | None, dtype: Any) -> SparseRows:
        return SparseRows(dim or 0, starts_of([]), np.empty(0, np.uint32), np.empty(0, dtype))


class Multi(_RaggedType):
    name, metrics, is_symmetric = "multi", ("ip", "cosine"), False
    row_type, arrays, kind, scan = TokenRows, TokenRows.names, CodedTokens, TokenScan

    def empty(self, dim: int | None, dtype: Any) -> TokenRows:
        return TokenRows(dim or 0, starts_of([]), np.empty((0, dim or 0), dtype))


SPARSE, MULTI = Sparse(), Multi()
