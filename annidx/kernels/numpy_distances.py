"""`distances` in NumPy, for many rows at once. It adds in the same order, so every bit agrees.

Under cosine, rows so small that their squares underflow are left to the kernels.
"""

import math
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from annidx.jit.decorators import Array
from annidx.jit.fallback import Declined, with_fallback
from annidx.kernels.distances import SAME_DIRECTION, to_sphere
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE, IP, L1, L2, LINF

TINY_SQUARE = 1e-190  # A little above where kernels enlarge a row.
# Kernels call the C library, as `math` does. NumPy's own functions may differ in the last bit.
_C_LIBRARY = SimpleNamespace(
    cos=np.vectorize(math.cos, [float]),
    sin=np.vectorize(math.sin, [float]),
    atan2=np.vectorize(math.atan2, [float]),
)


def _sums(terms: Array) -> Array:
    """Of each row: in sixteen lanes, which are folded in halves, and then what is left over."""
    lanes, whole = np.zeros((len(terms), 16)), terms.shape[1] & -16
    for at in range(0, whole, 16):
        lanes += terms[:, at : at + 16]
    for half in 8, 4, 2, 1:
        lanes = lanes[:, :half] + lanes[:, half:]
    return reduce(np.add, terms.T[whole:], lanes[:, 0])


def _squares(rows: Array) -> Array:
    return _sums(rows * rows)


def _directions(rows: Array) -> Array:
    squares = _squares(rows)
    if not (squares >= TINY_SQUARE).all():
        raise Declined
    return rows * (1.0 / np.sqrt(squares))[:, None]


def on_globe(rows: Array, library: Any = _C_LIBRARY) -> Array:
    latitudes, longitudes = rows.T
    rings = library.cos(latitudes)
    axes = rings * library.cos(longitudes), rings * library.sin(longitudes), library.sin(latitudes)
    return np.column_stack(axes)


def angles(points: Array, query: Array, library: Any = _C_LIBRARY) -> Array:
    chords, opposites = np.sqrt(_squares(points - query)), np.sqrt(_squares(points + query))
    return np.where(chords < SAME_DIRECTION, 0.0, 2.0 * library.atan2(chords, opposites))


def distances(metric: int, rows: Array, query: Array) -> Array:
    """From each stored row to a prepared query."""
    if metric == HAMMING:
        return np.bitwise_count(rows ^ query).sum(axis=1, dtype=np.float64)
    rows = rows.astype(np.float64)
    if metric == L2:
        return np.sqrt(_squares(rows - query))
    if metric == COSINE:
        chords = _squares(_directions(rows) - query)
        return np.where(chords < SAME_DIRECTION * SAME_DIRECTION, 0.0, np.fmin(2.0, 0.5 * chords))
    if metric == IP:
        return 0.0 - _sums(rows * query)
    if metric == L1:
        return _sums(np.abs(rows - query))
    if metric == LINF:
        return np.abs(rows - query).max(axis=1)
    return angles(on_globe(rows), query)


def _to_sphere(metric: int, rows: Array, points: Array) -> int:
    points[:] = on_globe(rows) if metric == HAVERSINE else _directions(rows)
    return -1


def _cost_to_sphere(call: Any) -> float:
    per_value = 3e-7 if call.metric == HAVERSINE else 3e-8
    return call.rows.shape[1] * (2e-6 + len(call.rows) * per_value)


with_fallback(_to_sphere, _cost_to_sphere, price=1.0)(to_sphere)
