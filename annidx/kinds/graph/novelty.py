"""How unlike the calibration's queries a query is, which is one sign of a walk's risk.

Its *signs* are the logarithms of its point's squared norm, and of the shares of that which lie on
and off the axes along which the rows vary most. Its *novelty* is the Mahalanobis distance
of its signs from those of ordinary queries, in units that leave most of those under 1.

A *guide* holds those axes as rows, and in one more the affine map that makes the signs standard.
"""

import math

import numpy as np

from annidx.jit.decorators import Array, kernel, routine
from annidx.kernels.memory import frozen
from annidx.kinds.graph.encode import point_dot
from annidx.kinds.graph.layout import CHUNK
from annidx.kinds.graph.space import Space, place

NO_GUIDE = frozen(np.empty((0, 0), np.float32))
_ORDINARY_SHARE = 0.92
_AXES, _SIGNS, _LEAST = 16, 3, 1e-3
_LEAST_DEVIATION = 0.02  # Of a sign. A smaller change makes no query harder.


@routine
def novelty(guide: Array, point: Array, square: float) -> float:
    if not len(guide):
        return 0.0
    along, whole, total = 0.0, square + _LEAST, 0.0
    for axis in range(len(guide) - 1):
        along += point_dot(guide[axis], point) ** 2
    size, on = math.log(whole), math.log(along / whole + _LEAST)
    off, terms = math.log(max(0.0, 1 - along / whole) + _LEAST), guide[-1]
    for at in range(0, _SIGNS * (_SIGNS + 1), _SIGNS + 1):
        total += (terms[at] * size + terms[at + 1] * on + terms[at + 2] * off + terms[at + 3]) ** 2
    return math.sqrt(total)


@kernel
def _place_queries(metric: int, space: Space, queries: Array, points: Array) -> None:
    values = np.zeros(points.shape[1])
    for query in range(len(queries)):
        for j in range(queries.shape[1]):
            values[j] = queries[query, j]
        place(metric, space, values, True, points[-1], points[query])


def place_queries(metric: int, space: Space, queries: Array) -> Array:
    """The points of these prepared queries."""
    points = np.empty((len(queries) + 1, CHUNK * len(space.left)), np.float32)
    _place_queries(metric, space, queries, points)
    return points[:-1]


def _standardising(fitted: Array) -> Array:
    covariance = np.cov(fitted.T) + _LEAST_DEVIATION**2 * np.eye(_SIGNS)
    matrix = np.linalg.inv(np.linalg.cholesky(covariance))
    return np.column_stack([matrix, -matrix @ fitted.mean(axis=0)])


def learn_guide(rows: Array, queries: Array) -> Array:
    """From the points of some rows, which give the axes, and of ordinary queries.

    No query may be among the rows, or it would lie along the axes more than a fresh one does.
    """
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    axes = np.linalg.svd(rows / (lengths + _LEAST), full_matrices=False)[2][:_AXES]
    whole = np.einsum("ij,ij->i", queries, queries, dtype=np.float64) + _LEAST
    along = np.sum((queries @ axes.T) ** 2, axis=1) / whole
    signs = np.log([whole, along + _LEAST, np.maximum(0, 1 - along) + _LEAST]).T
    terms, padded = _standardising(signs), np.column_stack([signs, np.ones(len(signs))])
    # Outliers among them would widen what counts as ordinary.
    norms = np.linalg.norm(padded @ terms.T, axis=1)
    terms = _standardising(signs[norms <= np.quantile(norms, 0.995)])
    terms /= max(1.0, np.quantile(np.linalg.norm(padded @ terms.T, axis=1), _ORDINARY_SHARE))
    last = np.pad(terms.ravel(), (0, rows.shape[1] - terms.size))
    return frozen(np.vstack([axes, last]).astype(np.float32))
