"""Arrow's lists of numbers, which a model's output often wraps in further lists: [[1, 2]]."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.errors import InputError

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
SEVERAL_VECTORS = "the cell holds several vectors, which only a multi-vector field takes"


def is_number(of: pa.DataType) -> bool:
    return pa.types.is_integer(of) or pa.types.is_floating(of)


def element_type(of: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in these lists, at any depth. None if they are anything else."""
    of = getattr(of, "storage_type", of)  # Tensors are lists underneath.
    if not isinstance(of, _LISTS):
        return None
    inner = of.value_type
    return inner if is_number(inner) or pa.types.is_decimal(inner) else element_type(inner)


def lengths(lists: pa.Array) -> NDArray[np.integer]:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def unnested(lists: pa.Array) -> pa.Array:
    """Each cell as one list. A matrix is refused, unless it has one row or one column."""
    while isinstance(lists.type.value_type, _LISTS):
        inner, counts = lists.flatten(), lengths(lists)
        starts, sizes = np.cumsum(np.r_[0, counts]), lengths(inner)
        rows = np.repeat(np.arange(len(lists)), counts)
        if (wrong := rows[(counts[rows] > 1) & (sizes != 1)]).size:
            raise InputError.at_row(wrong[0], f": {SEVERAL_VECTORS}")
        lists = pa.LargeListArray.from_arrays(np.cumsum(np.r_[0, sizes])[starts], inner.flatten())
    return lists
