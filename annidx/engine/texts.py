"""Many byte strings as two arrays: string i is `text[starts[i] : starts[i + 1]]`."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from annidx.storage.arrays import Array

Reader: TypeAlias = Callable[[int], bytes]
"""Gives a string from its number. Each is decoded in Python anyway, so it is also found there."""


def pack(strings: Collection[bytes]) -> tuple[Array, Array]:
    """`text` and `starts`."""
    starts = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=starts[1:])
    return np.frombuffer(b"".join(strings), np.uint8), starts


def reader(text: Array, starts: Array) -> Reader:
    content, places = text.data, starts.data
    return lambda number: content[places[number] : places[number + 1]].tobytes()


def chained(readers: Sequence[Reader], bases: list[int]) -> Reader:
    """One reader for several, whose first strings take these numbers."""

    def read(number: int) -> bytes:
        at = bisect_right(bases, number) - 1
        return readers[at](number - bases[at])

    return readers[0] if len(readers) == 1 else read
