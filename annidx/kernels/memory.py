"""Arrays that start on a cache line, so that no vector load spans two."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view of the array, or of a copy if it is laid out otherwise."""
    if not array.flags.c_contiguous or array.ctypes.data % ALIGNMENT:
        scattered, array = array, aligned_empty(array.shape, array.dtype)
        array[...] = scattered
    view = array.view()
    view.flags.writeable = False
    return view
