"""Sparse rows as dense ones, with the same distances to the training rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import norm

from annidx.errors import InputError

_MOST_VALUES = 1 << 28
_MOST_COLUMNS = 65_536 - 3  # An index's dimension, less the axes that we may add.
_REMEDY = "reduce it first, as with TruncatedSVD"


def columns_to_keep(X: Any) -> NDArray[Any] | None:
    """Those that some training row uses, if the rows are sparse and too large to keep all."""
    if not sparse.issparse(X) or (
        X.shape[1] <= _MOST_COLUMNS and math.prod(X.shape) <= _MOST_VALUES
    ):
        return None
    used = np.unique(X.indices[X.data != 0])
    if len(used) > _MOST_COLUMNS:
        raise InputError(
            f"annidx makes sparse input dense, up to {_MOST_COLUMNS:,} columns that are not all "
            f"zero, but it has {len(used):,}",
            remedy=_REMEDY,
        )
    return used


def narrowed(X: Any, columns: NDArray[Any], metric: str) -> NDArray[Any]:
    """Those columns, and the norm of the others, which is all that they add to any distance."""
    rest = sparse.csr_array(X, dtype=np.result_type(X.dtype, np.float32), copy=True)
    kept = dense(rest[:, columns])
    rest.data[np.isin(rest.indices, columns)] = 0
    lengths = norm(rest.astype(np.float64), {"l1": 1, "linf": np.inf}.get(metric, 2), axis=1)
    return np.column_stack([kept, lengths.astype(kept.dtype)])


def dense(X: Any) -> NDArray[Any]:
    if math.prod(X.shape) > _MOST_VALUES:
        raise InputError(
            f"annidx makes sparse input dense, up to {_MOST_VALUES:,} values, but that would have "
            f"the shape {X.shape}",
            remedy=_REMEDY,
        )
    return X.toarray()
