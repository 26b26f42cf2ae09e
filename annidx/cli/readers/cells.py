"""Columns of text in Arrow. A look at each cell's outer bytes often spares reading the rest."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def matches(text: pa.Array, pattern: str, initials: bytes = b"") -> NDArray[np.bool_]:
    """Which cells match. Given the bytes that a match can start with, others are not tried."""
    if not initials:
        found = pc.match_substring_regex(text, pattern)
        return (found.fill_null(False) if found.null_count else found).to_numpy(
            zero_copy_only=False
        )
    possible = np.zeros(256, bool)
    possible[list(initials)] = True
    data, offsets = buffers(text)
    tried = possible.take(data.take(offsets[:-1], mode="clip"))
    if tried.any():
        tried[tried] = matches(text.filter(tried), pattern)
    return tried


def first_bytes(text: pa.Array) -> set[int]:
    """Every byte that a cell starts with, and perhaps more."""
    data, offsets = buffers(text)
    return set(np.flatnonzero(np.bincount(data.take(offsets[:-1], mode="clip"))).tolist())


def trimmed(text: pa.Array) -> pa.Array:
    """Without spaces around the cells, and with null for an empty one."""
    if _is_trimmed(text):
        return text
    text = pc.utf8_trim_whitespace(text)
    filled = pc.binary_length(text).cast(pa.bool_())
    return pc.if_else(filled, text, None) if filled.false_count else text


def _is_trimmed(text: pa.Array) -> bool:
    """Whether every cell starts and ends with a visible ASCII character."""
    data, offsets = buffers(text)
    if (offsets[1:] == offsets[:-1]).any():
        return False
    signed = data.view(np.int8)
    return all((signed.take(edges) > ord(" ")).all() for edges in (offsets[:-1], offsets[1:] - 1))


def buffers(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The cells' bytes, and where each cell starts and the last one ends."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"\0", np.uint8), starts
