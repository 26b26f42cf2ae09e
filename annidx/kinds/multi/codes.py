"""The compressed tokens of a segment: 8-bit codes with a known error, and centroids.

A token, of length 1 under cosine, is about `centre + unit · scale · codes`. Its *residual* is what
that leaves out. The centroids are coded likewise, and follow the tokens in the first three arrays,
which end with a tile of zeros.

| Array | Holds |
|---|---|
| `codes` | int8, padded to a multiple of four columns. |
| `scales` | That of each token. |
| `biases` | −`ZERO` times the sum of a token's codes, which cancels the `ZERO` in a query's. |
| `errors` | For each row: its longest residual and `scale · codes`, in units, rounded up. |
| `labels` | The centroid of each token. A small segment has none. |
| `centre`, `unit` | Those of the segment. |
| `longest` | The most tokens in a row. |
| `radius` | A length, in units, that few centroids exceed. |
| `usual` | A row whose second error exceeds this is an *outlier*: it has an unusually long token. |
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import COSINE
from annidx.kinds.cluster.kmeans import divide
from annidx.kinds.multi.rows import TokenRows, widened
from annidx.kinds.quantize.transform import chunks

TILE, ZERO = 8, 64
FEWEST_ROWS_FOR_CENTROIDS = 512
_MOST_CENTROIDS, _SAMPLE = 1 << 16, 4096
# If over a fifth of the rows have long tokens, a search meets enough of those anyway.
_USUAL_SHARE, _USUAL_MARGIN = 0.8, 1.15


class Codes(NamedTuple):
    codes: Array
    scales: Array
    biases: Array
    errors: Array
    labels: Array
    centre: Array
    unit: Array
    longest: Array
    radius: Array
    usual: Array


def _norms(points: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", points, points))


def _encoded(points: Array) -> tuple[Array, Array]:
    peaks = np.maximum(points.max(axis=1), -points.min(axis=1))
    scales = np.maximum(peaks / 127, 1e-30).astype(np.float32)
    return np.rint(points * (1.0 / scales.astype(np.float64))[:, None]).astype(np.int8), scales


def token_errors(points: Array, codes: Array, scales: Array) -> Array:
    """The two `errors` of each token alone, before they are rounded up."""
    decoded = codes[:, : points.shape[1]] * scales.astype(np.float64)[:, None]
    return np.column_stack([_norms(points - decoded), _norms(decoded)])


def row_errors(of_tokens: Array, starts: Array, centre_norm: float, slack: float = 1.0) -> Array:
    errors = np.maximum.reduceat(of_tokens, starts[:-1]) * (1 + slack * 1e-5)
    errors[:, 0] += slack * (2.0**-20 * errors[:, 1] + 1e-9 * centre_norm + 1e-30)
    return errors


def _centroids(points: Array, centre: Array, seed: int) -> tuple[Array, Array]:
    """Each point's label, and the means, made as long as their members so as to score like them."""
    leaf_size = max(16, math.isqrt(len(points)) // 4, len(points) >> 13)
    order, shape, means = divide(points, leaf_size, np.random.default_rng(seed))
    leaves = np.flatnonzero(shape.child_counts == 0)
    leaves = leaves[np.argsort(shape.starts[leaves])]
    starts, sizes = shape.starts[leaves], shape.stops[leaves] - shape.starts[leaves]
    labels = np.empty(len(points), np.uint16)
    labels[order] = np.arange(len(leaves)).clip(max=_MOST_CENTROIDS - 1).repeat(sizes)
    lengths = np.concatenate([_norms(points[some] + centre) for some in chunks(*points.shape)])
    means = means[leaves] + centre
    stretch = np.add.reduceat(lengths[order], starts) / sizes / (_norms(means) + 1e-30)
    return labels, means * stretch[:, None] - centre


def build_codes(rows: TokenRows, metric: int, seed: int) -> Codes:
    tokens, (count, dim) = rows.values, rows.values.shape
    centre = np.median(widened(tokens[:: 1 + count // _SAMPLE], metric), axis=0)
    unit = 1.0 if metric == COSINE else max(float(tokens.max()), -float(tokens.min()), 1e-200)
    has_centroids = len(rows) >= FEWEST_ROWS_FOR_CENTROIDS

    def points_at(some: slice) -> Array:
        return (widened(tokens[some], metric) - centre) * (1.0 / unit)

    labels, centroids = np.empty(0, np.uint16), np.empty((0, dim))
    if has_centroids:
        points = np.empty((count, dim), np.float32)
        for some in chunks(count, dim):
            points[some] = points_at(some)
        labels, centroids = _centroids(points, (centre / unit).astype(np.float32), seed)
        del points

    codes = aligned_empty((count + len(centroids) + TILE, dim + -dim % 4), np.int8)
    scales, errors = np.zeros(len(codes), np.float32), np.empty((count, 2))
    codes[:] = 0
    codes[count:-TILE, :dim], scales[count:-TILE] = _encoded(centroids)

    def encode(some: slice) -> None:
        points = points_at(some)
        codes[some, :dim], scales[some] = _encoded(points)
        errors[some] = token_errors(points, codes[some], scales[some])

    in_parallel(encode, count, next(chunks(count, dim)).stop)
    biases = -ZERO * codes.sum(axis=1, dtype=np.int32)
    errors = row_errors(errors, rows.starts, math.hypot(*centre / unit))
    longest = rows.lengths.max(keepdims=True)
    radius = np.quantile(_norms(centroids), [0.99]) if has_centroids else np.zeros(1)
    usual = _USUAL_MARGIN * np.quantile(errors[:, 1], [_USUAL_SHARE])
    return Codes(
        codes, scales, biases, errors, labels, centre, np.array([unit]), longest, radius, usual
    )


def is_sound(index: Codes, rows: TokenRows, metric: int) -> bool:
    """Whether the codes are as near to the tokens as their errors say, and safe to search."""
    (count, dim), unit = rows.values.shape, index.unit[0]
    measured = np.empty((count, 2))
    for some in chunks(count, dim):
        points = (widened(rows.values[some], metric) - index.centre) * (1.0 / unit)
        measured[some] = token_errors(points, index.codes[:count][some], index.scales[:count][some])
    least = row_errors(measured, rows.starts, math.hypot(*index.centre / unit), 0.5)
    return bool(
        (index.errors >= least).all()
        and np.array_equal(index.biases, -ZERO * index.codes.sum(axis=1, dtype=np.int32))
        and (index.labels < len(index.codes) - TILE - count).all()
        and index.longest[0] == rows.lengths.max()
    )
