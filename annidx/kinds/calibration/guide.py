"""Learning what steers a probe: the order of the leaves, and the signs of an ordinary query."""

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.metrics import IP, METRICS
from annidx.kinds.calibration.query_sets import CalibrationSet
from annidx.kinds.quantize.encode import coarse_points
from annidx.kinds.quantize.layout import BLOCK, COUNT, FIRST
from annidx.kinds.quantize.search.novelty import LEAST_SHARE, LEAST_SQUARE, SIGNS, Guide
from annidx.kinds.quantize.search.tree import QuantizedTree

_VARIANCE_SHARES, _ORDERING_QUERIES = (0.0, 0.25, 0.5, 0.75), 192
_ROWS_PER_LEAF, _LEAVES_AT_ONCE = 128, 32
_ORDINARY_SHARE = 0.85  # Of the calibration's queries, that get a novelty under 1.
_FITTED_SHARE = 0.995  # The others may be outliers, which would widen what counts as ordinary.
_LEAST_DEVIATION = 0.02  # Of a sign. A smaller change makes no query harder.


def _leaf_moments(tree: QuantizedTree) -> tuple[Array, Array]:
    """The mean and the variance of each leaf, from some of its rows."""
    size, means, variances = min(_ROWS_PER_LEAF, tree.leaves[:, 1].max()), [], []
    for start in range(0, len(tree.leaves), _LEAVES_AT_ONCE):
        firsts, counts = tree.leaves[start : start + _LEAVES_AT_ONCE].T[:, :, None]
        rows = tree.vectors[(firsts + np.arange(size) * counts // size).ravel()]
        points = coarse_points(tree.transform, tree.metric, rows, tree.coarse_dim)
        points = points.reshape(len(firsts), size, -1)
        means.append(points.mean(axis=1))
        points -= means[-1][:, None]
        variances.append(np.einsum("nij,nij->n", points, points) / size)
    return np.concatenate(means).astype(np.float64), np.concatenate(variances)


def _leaf_handicaps(tree: QuantizedTree, query_sets: list[CalibrationSet]) -> Array:
    """That share of each leaf's variance which puts the fewest rows ahead of true neighbours.

    A leaf's rows are farther than its mean by their variance, on average and in squared distance.
    The nearest of them gain much of that back in few dimensions, and little in many.
    """
    (means, variances), (firsts, counts) = _leaf_moments(tree), tree.leaves.T
    lengths, costs = np.einsum("ij,ij->i", means, means), np.zeros(len(_VARIANCE_SHARES))
    for query_set in query_sets:
        neighbours, ahead = query_set.neighbours[:_ORDERING_QUERIES], np.ones_like(costs)
        points = query_points(tree, query_set.queries[: len(neighbours)])
        for point, leaves in zip(points, firsts.searchsorted(neighbours, "right") - 1, strict=True):
            keys = lengths - 2 * (means @ point) + np.outer(_VARIANCE_SHARES, variances)
            ahead += (keys[:, None] <= keys[:, leaves, None]).sum(axis=1) @ counts
        costs += np.log(ahead)
    return _VARIANCE_SHARES[costs.argmin()] * variances


def _handicaps(tree: QuantizedTree, query_sets: list[CalibrationSet]) -> Array:
    """A branch takes the handicap of its tighter children."""
    nodes, branches = tree.codes.nodes, len(tree.codes.nodes) - len(tree.leaves)
    handicaps, sizes = np.zeros(len(nodes) + BLOCK, np.float32), nodes[:, COUNT].copy()
    handicaps[branches : len(nodes)] = _leaf_handicaps(tree, query_sets)
    holds_most = np.zeros(len(handicaps), np.bool_)
    for branch in reversed(range(branches)):
        children = slice(nodes[branch, FIRST], nodes[branch, FIRST] + nodes[branch, COUNT])
        handicaps[branch] = np.sort(handicaps[children])[nodes[branch, COUNT] // 4]
        sizes[branch] = sizes[children].sum()
        holds_most[children] = children.start < branches and 2 * sizes[children] > sizes[branch]
    # Beside outliers, the code of such a branch's mean says nothing, so it is opened at once.
    handicaps[holds_most] = -np.inf
    return handicaps


def query_points(tree: QuantizedTree, queries: Array) -> Array:
    """The coarse coordinates and the rest norm, as `place_query` gives them."""
    if tree.metric.code == IP:
        lengths = np.linalg.norm(queries, axis=1, keepdims=True)
        queries = np.pad(queries / np.where(lengths, lengths, 1.0), ((0, 0), (0, 1)))
    with np.errstate(all="ignore"):  # A sample may hold queries that do not fit in float32.
        points = coarse_points(tree.transform, METRICS["l2"], queries, tree.coarse_dim)
    return np.nan_to_num(points).astype(np.float64)


def _whiten(signs: Array, fitted: Array) -> tuple[Array, Array]:
    """The affine map that makes the fitted signs standard, and the norms that it gives to all."""
    covariance = np.cov(fitted.T) + _LEAST_DEVIATION**2 * np.eye(SIGNS)
    matrix = np.linalg.inv(np.linalg.cholesky(covariance))
    offset = -matrix @ fitted.mean(axis=0)
    return np.column_stack([matrix, offset]), np.linalg.norm(signs @ matrix.T + offset, axis=1)


def learn_guide(tree: QuantizedTree, query_sets: list[CalibrationSet]) -> Guide:
    """The first set says what is ordinary. The order of the leaves is to suit them all."""
    points = query_points(tree, query_sets[0].queries)
    whole = np.einsum("ij,ij->i", points, points) + LEAST_SQUARE
    points /= np.sqrt(whole)[:, None]
    variances = points[:, :-1].var(axis=0) + LEAST_SQUARE
    variances = variances / variances.mean() + LEAST_SHARE
    weights = np.array([1 / variances, variances / np.mean(variances**2)], np.float32)
    shares = np.column_stack([points[:, -1] ** 2, points[:, :-1] ** 2 @ weights.T])
    signs = np.log(np.column_stack([whole, shares + LEAST_SHARE]))

    norms = _whiten(signs, signs)[1]
    whitening, norms = _whiten(signs, signs[norms <= np.quantile(norms, _FITTED_SHARE)])
    guide = Guide(
        _handicaps(tree, query_sets),
        weights,
        whitening / max(np.quantile(norms, _ORDINARY_SHARE), 1),
    )
    for array in guide:
        array.flags.writeable = False  # As they will be once stored, so kernels compile once.
    return guide
