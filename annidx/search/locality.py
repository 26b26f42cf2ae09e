"""An order of queries in which each finds most of what it reads still in the processor's cache."""

import numpy as np

from annidx.jit.decorators import Array, kernel

MOST_QUERIES = 1 << 16

# In more dimensions the curve keeps few neighbours together. A small index stays in cache anyway.
_MOST_DIMENSIONS, _FEWEST_QUERIES, _FEWEST_ROWS = 8, 1024, 1 << 15
_KEY_BITS = 30


def is_ever_ordered(dim: int) -> bool:
    return dim <= _MOST_DIMENSIONS


def is_worth_ordering(queries: int, dim: int, rows: int) -> bool:
    return is_ever_ordered(dim) and queries >= _FEWEST_QUERIES and rows >= _FEWEST_ROWS


def z_order(queries: Array) -> Array:
    """The numbers of up to MOST_QUERIES prepared queries, along a Z curve through their cube."""
    keys = np.zeros(len(queries), np.int64)
    _fill_keys(np.ascontiguousarray(queries.T, np.float64), keys)
    keys.sort()
    return keys & (MOST_QUERIES - 1)


def scatter(rows: Array, places: Array, into: Array) -> None:
    """`into[places] = rows`, for any items of eight bytes, and quicker for short rows."""
    _copy_rows(rows.reshape(-1).view(np.int64), places, into.reshape(-1).view(np.int64))


@kernel
def _copy_rows(values: Array, places: Array, into: Array) -> None:
    width = len(values) // len(places)
    for row, place in enumerate(places):
        for at in range(width):
            into[place * width + at] = values[row * width + at]


@kernel
def _fill_keys(axes: Array, keys: Array) -> None:
    """Interleave the bits of each query's cell, above its number."""
    dim, bits = len(axes), _KEY_BITS // len(axes)
    lowest, side = np.empty(dim), 1e-200
    for axis in range(dim):
        least = most = axes[axis, 0]
        for value in axes[axis]:
            least, most = min(least, value), max(most, value)
        lowest[axis], side = least, max(side, most - least)
    scale, cells = ((1 << bits) - 1) / side, np.empty(len(keys), np.int64)
    for axis in range(dim):
        for at in range(len(keys)):
            cells[at] = (axes[axis, at] - lowest[axis]) * scale
        for bit in range(bits):
            for at in range(len(keys)):
                keys[at] |= (cells[at] >> bit & 1) << (bit * dim + axis)
    for at in range(len(keys)):
        keys[at] = keys[at] * MOST_QUERIES + at
