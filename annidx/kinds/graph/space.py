"""The space of a graph's points: centred, scaled to norms near 1, and rotated at random.

Signs and 4-bit codes need every coordinate to vary alike, which any rotation that mixes them
gives. This one treats a point as a matrix of 64 columns and turns it from both sides, at a small
part of the cost of a dense matrix.

A walk compares *scores*, ‖query‖² + bias − 2⟨query, point⟩. That is a squared distance, but under
ip the bias is 1 and the query a unit vector. There, queries may share a few directions that drown
the rest. Shrinking queries along those and stretching rows alike keeps every product, and spends
the codes' precision where it counts (after LeanVec: Tepper et al., 2024).
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.distances import dot, prepare
from annidx.kernels.metrics import COSINE, IP, Metric
from annidx.kinds.graph.layout import CHUNK

_SAMPLE_ROWS, _SAMPLE_VALUES = 8192, 1 << 22
_FARTHEST = 1e9  # Keeps float32 finite. What lies beyond is only ever ranked wrongly.
_MOST_SHARED, _SHARED_FROM = 16, 8.0  # Directions, and their energy over the mean of the others.


class Space(NamedTuple):
    origin: Array
    unit: Array
    """One number: the length that becomes 1."""
    shared: Array
    """The directions along which to stretch, as rows."""
    stretches: Array
    left: Array
    right: Array


def _shared_directions(queries: Array, rows: Array) -> tuple[Array, Array]:
    """The directions, and stretches that make queries and centred rows alike along them."""
    norms = np.linalg.norm(queries, axis=1, keepdims=True)
    _, spreads, axes = np.linalg.svd(queries / np.where(norms > 0, norms, 1), full_matrices=False)
    rest = max(np.sum(spreads[_MOST_SHARED:] ** 2) / queries.shape[1], 1e-8 * len(queries))
    axes = axes[: np.count_nonzero(spreads[:_MOST_SHARED] ** 2 > _SHARED_FROM * rest)].copy()
    along = np.mean((rows @ axes.T) ** 2, axis=0) / (np.mean(rows**2) or 1.0)
    stretches = (spreads[: len(axes)] ** 2 / rest / np.maximum(along, 1e-2)) ** 0.25
    return axes, np.maximum(stretches, 1.0)


def choose_space(
    metric: Metric, vectors: Array, queries: Array | None, rng: np.random.Generator
) -> Space:
    """`vectors` need only give its shape, and rows by their numbers."""
    dim = vectors.shape[1]
    count = min(len(vectors), _SAMPLE_ROWS, _SAMPLE_VALUES // dim)
    rows = prepare(metric, vectors[rng.choice(len(vectors), count, replace=False)])
    # Outliers must not move the centre.
    lengths = np.linalg.norm(rows - np.median(rows[:256], axis=0), axis=1)
    origin = rows[lengths <= 10 * np.median(lengths)].mean(axis=0)
    shared, stretches = np.empty((0, dim)), np.empty(0)
    rows -= origin
    if metric.code == IP and queries is not None:
        shared, stretches = _shared_directions(prepare(metric, queries), rows)
    rows += (rows @ shared.T * (stretches - 1)) @ shared
    unit = np.quantile(np.linalg.norm(rows, axis=1), 0.999 if metric.code == IP else 0.5)
    left, right = (
        np.linalg.qr(rng.standard_normal((side, side)))[0].astype(np.float32, "C")
        for side in (-(-dim // CHUNK), CHUNK)
    )
    return Space(origin, np.array([max(unit, 1e-150)]), shared, stretches, left, right)


@helper
def _stretch(space: Space, values: Array, is_query: bool) -> None:
    for i in range(len(space.shared)):
        axis, factor = space.shared[i], space.stretches[i]
        step = dot(axis, values) * ((1 / factor if is_query else factor) - 1)
        _add_multiple(values, axis, step)


@helper
def _add_multiple(values: Array, other: Array, factor: float) -> None:
    whole = len(values) & -16
    for j in range(0, whole, 16):
        part = simd.load(other, j, 16) * simd.splat(factor, 16)
        simd.store(values, j, simd.load(values, j, 16) + part)
    for j in range(whole, len(values)):
        values[j] += other[j] * factor


@helper
def _combine(weights: Array, rows: Array) -> simd.Lanes:
    total = simd.splat(np.float32(0), CHUNK)
    for j in range(len(weights)):
        row = simd.load(rows, j * CHUNK, CHUNK)
        total = simd.multiply_add(simd.splat(weights[j], CHUNK), row, total)
    return total


@routine
def place(
    metric: int, space: Space, values: Array, is_query: bool, spare: Array, point: Array
) -> tuple[float, float]:
    """Write the point for a prepared row or query, whose `values` are padded with zeros and spoilt.

    For a query, returns what to multiply a true distance by and what to add, to make it a score.
    Under l2 it is the distance's square that is multiplied.
    """
    own, unit = values[: len(space.origin)], space.unit[0]
    is_ip_query = metric == IP and is_query
    at_origin = dot(own, space.origin) if is_ip_query else 0.0
    if not is_ip_query:
        _add_multiple(own, space.origin, -1.0)
    _stretch(space, own, is_query)
    length = max(math.sqrt(dot(own, own)), 1e-150)
    scale = 1 / (length if is_ip_query else max(unit, length / _FARTHEST))
    for j in range(0, len(point), 16):
        scaled = simd.load(values, j, 16) * simd.splat(scale, 16)
        simd.store(point, j, simd.convert(scaled, np.float32))
    for at in range(0, len(point), CHUNK):
        simd.store(spare, at, _combine(point[at : at + CHUNK], space.right))
    for i in range(len(space.left)):
        simd.store(point, i * CHUNK, _combine(space.left[i], spare))
    if metric == IP:
        return 2 * scale / unit, 2 + 2 * at_origin * scale / unit
    return (2.0 if metric == COSINE else 1.0) / (unit * unit), 0.0
