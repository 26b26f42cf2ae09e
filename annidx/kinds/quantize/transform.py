"""The Euclidean space in which codes live, and the way there for rows, queries and thresholds.

1. *Embed.* Cosine and haversine use the unit sphere. Inner product is lifted onto one: a row x
   becomes (x/N, √(1 − ‖x/N‖²)) for the longest norm N, and a query (q/‖q‖, 0).
2. *Centre and scale* by a power of two, so that float32 neither overflows nor underflows.
3. *Rotate* by a 16-bit matrix R, shrunk until it stretches nothing. Rv together with a rest of
   norm √(‖v‖² − ‖Rv‖²) is then an isometry, however R was rounded. An empty R rotates nothing.

All of that is float64. Rounding the result to float32 moves a point by a small share of its norm,
and a row near a query has nearly the query's norm, so one margin for each query covers both.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd
from annidx.kernels.distances import dot, from_chord, prepare, squared_gap, to_chord
from annidx.kernels.metrics import COSINE, HAVERSINE, IP, L2, Metric
from annidx.kinds.quantize.layout import LEVEL_DIM, ROUNDING

EUCLIDEAN = frozenset({"l2", "cosine", "ip", "haversine"})

STORED_TRANSFORM = "origin", "rotation", "constants"
SCALE, SHRINK, LONGEST, DRIFT = range(4)  # The entries of `Transform.constants`.
ROTATION_LANES = 32  # Rows of the rotation are padded to a multiple of this.

_LARGEST_ROW, _LARGEST_QUERY = 2.0**30, 2.0**55  # Squares of either fit in float32.
_UNDERFLOW = 1e-12  # Gaps this small have squares that float32 can lose.
_LIFT_ERROR = 1e-10  # In squared distance, from the rounding of lifted norms.
_CHUNK_VALUES = 1 << 19


class Transform(NamedTuple):
    origin: Array
    rotation: Array
    constants: Array


class Scratch(NamedTuple):
    """Zeroed room for `place_query`, as wide as the padded rotation."""

    centred: Array
    residue: Array
    high: Array  # With the next, the query as a sum of two int16 vectors.
    low: Array


def chunks(count: int, width: int) -> Iterator[slice]:
    """Runs of rows whose float64 copies stay in cache."""
    step = max(256, _CHUNK_VALUES // width)
    return (slice(start, start + step) for start in range(0, count, step))


def extent(metric: Metric, vectors: Array) -> float:
    """No coordinate of a row exceeds this; under ip, no norm does."""
    if metric.code in (COSINE, HAVERSINE):
        return 1.0
    largest = max(float(vectors.max()), -float(vectors.min())) or 1.0
    if metric.code != IP:
        return largest
    parts = (vectors[part].astype(np.float64) / largest for part in chunks(*vectors.shape))
    norm = math.sqrt(max(np.einsum("ij,ij->i", part, part).max() for part in parts))
    return math.nextafter(largest * max(norm, 1.0), math.inf)


def embed(metric: Metric, rows: Array, longest: float) -> Array:
    points = prepare(metric, rows)
    if metric.code != IP:
        return points
    points /= longest
    lift = np.sqrt(np.maximum(0.0, 1.0 - np.einsum("ij,ij->i", points, points)))
    return np.column_stack([points, lift])


def make_transform(metric: Metric, longest: float, origin: Array, axes: Array) -> Transform:
    """The space centred on `origin` whose coordinates follow the orthonormal rows of `axes`."""
    count, width = len(axes), len(origin)
    rotation = np.zeros((count, width + -width % ROTATION_LANES), np.int16)
    rotation[:, :width] = np.rint(np.clip(axes, -1, 1) * 32767)
    exact = rotation.astype(np.float64)
    stretch = np.linalg.eigvalsh(exact @ exact.T)[-1] if count else 1.0

    widest = 2 * math.sqrt(width) * (longest if metric.code == L2 else 1.0)
    scale = 2.0 ** min(500, math.frexp(_LARGEST_ROW)[1] - math.frexp(widest)[1])
    # Float32 storage, plus the root of the float64 error in the squared rest norm.
    drift = 2.0**-21 + math.sqrt(4 * width * math.sqrt(count + 1) * 2.0**-53)
    return Transform(origin, rotation, np.array([scale, (1 - 1e-9) / stretch**0.5, longest, drift]))


def project(transform: Transform, metric: Metric, rows: Array, width: int) -> tuple[Array, Array]:
    """The first `width` coordinates of each row, padded with zeros, and its whole squared norm."""
    points = embed(metric, rows, transform.constants[LONGEST])
    points -= transform.origin
    points *= transform.constants[SCALE]
    squares = np.einsum("ij,ij->i", points, points)
    if len(transform.rotation):
        points = (
            points
            @ (transform.rotation[:width, : len(transform.origin)] * transform.constants[SHRINK]).T
        )
    if points.shape[1] < width:
        points = np.pad(points, ((0, 0), (0, width - points.shape[1])))
    return points, squares


@helper
def _split_off(values: Array, whole: Array) -> float:
    """Move most of `values` into int16, and return the unit. Products with an axis fit in int32."""
    unit = max(math.sqrt(dot(values, values)), _UNDERFLOW) / 32000
    units, inverses = simd.splat(-unit, ROTATION_LANES), simd.splat(1 / unit, ROTATION_LANES)
    for j in range(0, len(values), ROTATION_LANES):
        part = simd.load(values, j, ROTATION_LANES)
        rounded = simd.convert(part * inverses, np.int32)
        simd.store(whole, j, simd.convert(rounded, np.int16))
        simd.store(values, j, simd.multiply_add(simd.convert(rounded, np.float64), units, part))
    return unit


@helper
def _widened(values: Array, position: int) -> simd.Lanes:
    return simd.convert(simd.load(values, position, ROTATION_LANES), np.int32)


@helper
def _add_products(
    sums: tuple[simd.Lanes, simd.Lanes], axis: Array, j: int, high: Array, low: Array
) -> tuple[simd.Lanes, simd.Lanes]:
    weights = _widened(axis, j)
    return (
        sums[0] + simd.pair_sums(weights * _widened(high, j)),
        sums[1] + simd.pair_sums(weights * _widened(low, j)),
    )


@helper
def _rotate(
    rotation: Array, high: Array, low: Array, units: tuple[float, float], rotated: Array
) -> None:
    """Rotate two int16 parts exactly. Four axes go together, since each sum waits on itself."""
    last, zero = len(rotation) - 1, simd.splat(np.int32(0), 16)
    for first in range(0, len(rotation), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a = b = c = d = zero, zero
        for j in range(0, len(high), ROTATION_LANES):
            a = _add_products(a, rotation[first], j, high, low)
            b = _add_products(b, rotation[second], j, high, low)
            c = _add_products(c, rotation[third], j, high, low)
            d = _add_products(d, rotation[fourth], j, high, low)
        rotated[first] = simd.total(a[0]) * units[0] + simd.total(a[1]) * units[1]
        rotated[second] = simd.total(b[0]) * units[0] + simd.total(b[1]) * units[1]
        rotated[third] = simd.total(c[0]) * units[0] + simd.total(c[1]) * units[1]
        rotated[fourth] = simd.total(d[0]) * units[0] + simd.total(d[1]) * units[1]


@helper
def place_query(
    metric: int,
    transform: Transform,
    query: Array,
    scratch: Scratch,
    point: Array,
    rest_norms: Array,
) -> tuple[float, float]:
    """Fill a zeroed `point` (coarse, then 64 places a level) and the rest norm after each.

    Returns the margin for rounding, which is negative if the query does not fit in the space, and
    the score that a squared distance of 2 stands for under ip.
    """
    origin, rotation, constants = transform.origin, transform.rotation, transform.constants
    centred, residue, high, low = scratch.centred, scratch.residue, scratch.high, scratch.low
    length = math.sqrt(dot(query, query)) if metric == IP else 1.0
    if length < 1e-100 or (metric == IP and length * constants[LONGEST] < 1e-250):
        return -1.0, 0.0
    inverse, scale = 1.0 / length, constants[SCALE]
    for j in range(len(query)):
        centred[j] = residue[j] = (query[j] * inverse - origin[j]) * scale
    if metric == IP:
        centred[len(query)] = residue[len(query)] = -origin[len(query)] * scale
    rest = dot(centred, centred)
    if not rest < _LARGEST_QUERY * _LARGEST_QUERY:
        return -1.0, 0.0
    margin = 2.0 * constants[DRIFT] * math.sqrt(rest) + _UNDERFLOW

    if len(rotation):
        # Two int16 parts rotate exactly and fast. The query moves to their sum, a known distance.
        high_unit = _split_off(residue, high) * constants[SHRINK]
        low_unit = _split_off(residue, low) * constants[SHRINK]
        margin += math.sqrt(dot(residue, residue))
        rest = squared_gap(residue, 1.0, centred)
        _rotate(rotation, high, low, (high_unit, low_unit), centred)

    axes = len(rotation) if len(rotation) else len(origin)
    coarse_dim, axis = len(point) - 64 * (len(rest_norms) - 1), 0
    for stage in range(len(rest_norms)):
        start = coarse_dim + 64 * (stage - 1) if stage else 0
        for at in range(start, start + min(LEVEL_DIM if stage else coarse_dim, axes - axis)):
            point[at] = centred[axis]
            rest -= centred[axis] * centred[axis]
            axis += 1
        rest_norms[stage] = math.sqrt(max(rest, 0.0))
    return margin, length * constants[LONGEST]


@helper
def to_radius(
    metric: int, transform: Transform, margin: float, score: float, threshold: float
) -> float:
    """A stored point farther than this from the query is at least `threshold` away in truth."""
    if metric == IP:
        gap = math.sqrt(max(0.0, 2.0 + 2.0 * threshold / score) + _LIFT_ERROR)
    elif threshold <= 0.0:
        return -1.0
    else:
        gap = to_chord(metric, threshold)
    return gap * transform.constants[SCALE] * (1.0 + ROUNDING + transform.constants[DRIFT]) + margin


@helper
def from_radius(
    metric: int, transform: Transform, margin: float, score: float, bound: float
) -> float:
    """The true distance that a stored point at least `bound` from the query cannot be under."""
    stretch = transform.constants[SCALE] * (1.0 + ROUNDING + transform.constants[DRIFT])
    gap = max(0.0, bound - margin) / stretch
    if metric == IP:
        return (0.5 * (gap * gap - _LIFT_ERROR) - 1.0) * score
    return from_chord(metric, gap)
