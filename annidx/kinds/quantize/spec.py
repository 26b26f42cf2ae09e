"""Choosing the rotation, and how much of it to code, from a sample of the rows.

A few sampled rows act as queries on the rest, which shows how many rows would survive each number
of coordinates. The spec is the one that would move the fewest bytes.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.metrics import Metric
from annidx.kinds.quantize.layout import BLOCK, LEVEL_DIM
from annidx.kinds.quantize.transform import Transform, embed, extent, make_transform

_SAMPLE_ROWS, _SAMPLE_VALUES, _TRIAL_QUERIES = 8192, 1 << 24, 48
_MOST_AXES, _ROWS_PER_AXIS = 1024, 8
_OUTLIER = 100.0  # Times the 90th percentile of squared distance from the median.
_TYPICAL_K = 10
_TYPICAL_ERROR = 0.09  # Of a coarse code, as a share of the distance to a neighbour.
# Costs, in bytes of sequential reading that would take as long.
_RANDOM_READ, _SCATTERED_BYTE, _ROTATION_VALUE = 900.0, 8.0, 2.0
_CACHE_BYTES, _CACHED_COST = 192 << 20, 1 / 8  # Scattered reads of less data cost less.


class QuantizerSpec(NamedTuple):
    transform: Transform
    coarse_dim: int
    levels: int


def centred_sample(
    metric: Metric, vectors: Array, longest: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A centre that outliers do not move, and float32 rows around it with norms near 1."""
    count = min(len(vectors), _SAMPLE_ROWS, _SAMPLE_VALUES // vectors.shape[1])
    sample = embed(metric, vectors[rng.choice(len(vectors), count, replace=False)], longest)
    offsets = sample - np.median(sample[:256], axis=0)
    squares = np.einsum("ij,ij->i", offsets, offsets)
    typical = np.quantile(squares, 0.9, method="higher")
    sample = sample[squares <= _OUTLIER * typical]
    origin = sample.mean(axis=0)
    sample -= origin
    return origin, (sample / (np.abs(sample).max() or 1.0)).astype(np.float32)


def _principal_axes(sample: Array, count: int, rng: np.random.Generator) -> Array:
    if 2 * count >= sample.shape[1]:
        return np.linalg.eigh(sample.T @ sample)[1].T[::-1][:count]
    basis = rng.standard_normal((sample.shape[1], count), np.float32)
    for _ in range(2):  # Subspace iteration spares the whole covariance matrix.
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    return _principal_axes(sample @ basis, count, rng) @ basis.T


def _survivors(sample: Array, queries: Array, axes: Array, rows: int) -> tuple[Array, float]:
    """Rows left per query after each 16 axes, and after all the unrotated coordinates."""
    norms, own_norms = (np.einsum("ij,ij->i", part, part) for part in (sample, queries))
    squares = np.maximum(own_norms[:, None] + norms - 2 * queries @ sample.T, 1e-30)
    # The full data is denser than the sample: extend the sample's growth of distance with rank.
    near, far = np.sqrt(np.partition(squares, (1, 19), axis=1)[:, [1, 19]]).T
    growth = np.median(np.log10(far / near))
    reach = near[:, None] * (_TYPICAL_K * len(sample) / rows / 2) ** growth
    allowed = (reach * (1 + _TYPICAL_ERROR)) ** 2
    weight = rows / squares.size

    rotated, own, partial, left = sample @ axes.T, queries @ axes.T, np.zeros_like(squares), []
    for start in range(0, len(axes), BLOCK):
        part, own_part = rotated[:, start : start + BLOCK], own[:, start : start + BLOCK]
        used, own_used = (
            np.einsum("ij,ij->i", part, part),
            np.einsum("ij,ij->i", own_part, own_part),
        )
        partial += own_used[:, None] + used - 2 * own_part @ part.T
        norms, own_norms = np.maximum(norms - used, 0), np.maximum(own_norms - own_used, 0)
        gaps = np.sqrt(own_norms)[:, None] - np.sqrt(norms)
        left.append(np.count_nonzero(partial + gaps * gaps <= allowed) * weight)
    return np.array(left), np.count_nonzero(squares <= allowed) * weight


def choose_spec(metric: Metric, vectors: Array, rng: np.random.Generator) -> QuantizerSpec:
    longest, rows = extent(metric, vectors), len(vectors)
    origin, sample = centred_sample(metric, vectors, longest, rng)
    width = len(origin)
    most = min(width, _MOST_AXES, len(sample) // 2, rows // _ROWS_PER_AXIS)
    axes, coarse_dim, levels = np.empty((0, width)), width + -width % BLOCK, 0
    if width > BLOCK and most >= BLOCK and len(sample) > 2 * _TRIAL_QUERIES:
        queries, sample = sample[:_TRIAL_QUERIES], sample[_TRIAL_QUERIES:]
        principal = _principal_axes(sample, most, rng)
        left, left_at_last = _survivors(sample, queries, principal, rows)
        widths = BLOCK * np.arange(1, len(left) + 1)
        uncached = min(1.0, max(_CACHED_COST, vectors.nbytes / _CACHE_BYTES))
        random_read = _RANDOM_READ * max(0.5, uncached)
        true_distance = random_read + _SCATTERED_BYTE * uncached * vectors.strides[0]
        cheapest = rows * (coarse_dim / 2 + 4) + left_at_last * true_distance
        for candidate in widths.tolist():
            stages = np.minimum(np.arange(candidate, most + LEVEL_DIM, LEVEL_DIM), most)
            alive = np.interp(stages, widths, left)
            costs = (np.cumsum(alive) - alive) * random_read + alive * true_distance
            costs += rows * (candidate / 2 + 4) + stages * width * _ROTATION_VALUE
            if costs.min() < cheapest:
                cheapest, coarse_dim, levels = costs.min(), candidate, int(costs.argmin())
                axes = principal[: stages[levels]]
    return QuantizerSpec(make_transform(metric, longest, origin, axes), coarse_dim, levels)
