"""Sparse rows for the classifier and the estimators, which index them as they would a matrix.

Unlike SciPy's, a batch of one of these rows is still a batch.
"""

from typing import Any, cast

import numpy as np

from annidx.api.checks.sparse import SparseVectors
from annidx.engine.field_types import find_type
from annidx.kinds.ragged.rows import starts_of
from annidx.kinds.sparse.rows import SparseRows
from annidx.storage.arrays import Array

METRICS = find_type("sparse").metrics


def read_sparse(given: Any) -> SparseRows:
    """Checked rows from a SciPy matrix or a list of dicts. They may share its values."""
    return cast(SparseRows, SparseVectors(given, or_one=True).whole())


def from_dense(matrix: Array) -> SparseRows:
    rows, columns = matrix.nonzero()
    starts = starts_of(np.bincount(rows, minlength=len(matrix)))
    return SparseRows(matrix.shape[1], starts, columns.astype(np.uint32), matrix[rows, columns])


def to_dense(rows: SparseRows) -> Array:
    matrix = np.zeros(rows.shape, rows.dtype)
    matrix[np.arange(len(rows)).repeat(rows.lengths), rows.columns] = rows.values
    return matrix
