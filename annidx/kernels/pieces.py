"""Arrays that are made a run of rows at a time, and so can go to a file without being held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annidx.kernels.memory import aligned_empty

_RUN_BYTES = 16 << 20


@dataclass(frozen=True)
class Pieces:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Callable[[int, NDArray[Any]], object]
    """Takes the number of a row, and writes it and those after it into the array."""

    def runs(self, whole: NDArray[Any] | None = None) -> Iterator[NDArray[Any]]:
        """Each is overwritten by the next, unless there is an array for the `whole`."""
        count, rest = self.shape[0], self.shape[1:]
        step = 1 + _RUN_BYTES // (self.dtype.itemsize * int(np.prod(rest)))
        room = aligned_empty((min(count, step), *rest), self.dtype) if whole is None else whole
        for first in range(0, count, step):
            run = room[: count - first] if whole is None else whole[first : first + step]
            self.fill(first, run)
            yield run


def whole(array: NDArray[Any] | Pieces) -> NDArray[Any]:
    if not isinstance(array, Pieces):
        return array
    filled = aligned_empty(array.shape, array.dtype)
    for _ in array.runs(filled):
        pass
    return filled
