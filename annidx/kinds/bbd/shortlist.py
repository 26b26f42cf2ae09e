"""The k smallest rdists so far, kept in order by SIMD, without a branch.

Most rows that enter the best k leave again. Holding them here until the walk is over spares them
a true distance and a trip through the collector's heap.

An entry is a *key*: an rdist whose lowest 31 bits have been given over to its row, so that
ordering keys carries the rows along. That moves it by less than one part in 2**21.
"""

from typing import Any

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.jit.intrinsics import intrinsic, pick
from annidx.kernels import simd

LONGEST = 512  # An insertion touches every entry, so beyond this the heap alone is quicker.
_LANES = 8
_ROW_BITS = (1 << 31) - 1


@helper
def to_key(rdist: float, row: int) -> float:
    bits = np.float64(rdist).view(np.int64)
    return np.int64(bits & ~_ROW_BITS | row).view(np.float64)


@helper
def row_of(key: float) -> int:
    return int(np.float64(key).view(np.int64)) & _ROW_BITS


@helper
def room_for(k: int) -> int:
    """The length of a list of k keys, in whole vectors."""
    return (k + _LANES - 1) & -_LANES


@helper
def clear(keys: Array, k: int) -> None:
    """Leave k vacancies. Zeros fill the front, so that the k-th key is always the last."""
    for at in range(len(keys)):
        keys[at] = np.inf if at >= len(keys) - k else 0.0


@intrinsic
def _admit(_: Any, before: Any, entries: Any, key: Any) -> Any:
    """What these entries become when the key enters the list, given the entries before them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        earlier, own, new = arguments
        moved = pick(builder, earlier, range(_LANES - 1, 2 * _LANES - 1), own)
        # Taking the minimum last would compile to a masked store, which stalls the next load.
        least = builder.select(builder.fcmp_ordered("<", own, new), own, new)
        return builder.select(builder.fcmp_ordered(">", moved, least), moved, least)

    return entries(before, entries, key), emit


@helper
def insert(keys: Array, key: float) -> float:
    """Put the key in its place, and return the one that falls off the end, which may be itself."""
    dropped = max(key, keys[-1]) if len(keys) else key
    before, new = simd.splat(0.0, _LANES), simd.splat(key, _LANES)
    for at in range(0, len(keys), _LANES):
        entries = simd.load(keys, at, _LANES)
        simd.store(keys, at, _admit(before, entries, new))
        before = entries
    return dropped
