"""Many byte strings as two arrays: string i is `text[starts[i] : starts[i + 1]]`."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from annidx.kernels.memory import aligned_empty
from annidx.storage.arrays import Array

Reader: TypeAlias = Callable[[int], bytes]
"""Gives a string from its number. Each is decoded in Python anyway, so it is also found there."""

_JOINED_AT_ONCE = 1 << 18


def pack(strings: Collection[bytes]) -> tuple[Array, Array]:
    """`text` and `starts`."""
    starts = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=starts[1:])
    if len(strings) + starts[-1] <= _JOINED_AT_ONCE:
        return np.frombuffer(b"".join(strings), np.uint8), starts
    # One join would take 80 bytes a string, and its result would be copied again to align it.
    text = aligned_empty((int(starts[-1]),), np.uint8)
    content, start = text.data, 0
    for string in strings:
        content[start : (start := start + len(string))] = string
    text.flags.writeable = False
    return text, starts


def reader(text: Array, starts: Array) -> Reader:
    content, places = text.data, starts.data
    return lambda number: content[places[number] : places[number + 1]].tobytes()


def chained(readers: Sequence[Reader], bases: list[int]) -> Reader:
    """One reader for several, whose first strings take these numbers."""

    def read(number: int) -> bytes:
        at = bisect_right(bases, number) - 1
        return readers[at](number - bases[at])

    return readers[0] if len(readers) == 1 else read
