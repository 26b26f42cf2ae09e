"""Many byte strings as two arrays: string i is `text[starts[i] : starts[i + 1]]`."""

from collections.abc import Collection

import numpy as np

from annidx.storage.arrays import Array


def pack(strings: Collection[bytes]) -> tuple[Array, Array]:
    """`text` and `starts`."""
    starts = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=starts[1:])
    return np.frombuffer(b"".join(strings), np.uint8), starts


def take(text: Array, starts: Array, rows: Array) -> list[bytes]:
    view, spans = text.data, zip(starts[rows].tolist(), starts[1:][rows].tolist(), strict=True)
    return [view[start:stop].tobytes() for start, stop in spans]
