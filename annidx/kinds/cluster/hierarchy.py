"""The shape of a cluster tree: leaves first, then branches over their means.

Splitting from the top leaves rows on the wrong side of early cuts. Letting them move to a nearer
leaf next door saves a third of the rows that a search by recall must read.

A node codes its members on a grid that spans them all, so one outlier would blur the rest. Outliers
therefore get leaves and branches of their own, which meet the others only at the top.
"""

import numpy as np

from annidx.jit.decorators import Array
from annidx.kinds.cluster.kmeans import divide, nearest_means
from annidx.kinds.quantize.layout import FAN_OUT, Shape
from annidx.kinds.quantize.transform import chunks

_SETTLING_ROUNDS, _NEIGHBOURING_LEAVES = 3, 48
# Settling compares every pair of leaves, and takes a few NumPy calls for each leaf.
_MOST_LEAVES_TO_SETTLE, _FEWEST_ROWS_TO_SETTLE = 1 << 14, 16
_OUTLIER = 25.0  # Times the 90th percentile of squared distance from the centre.


def _leaves(points: Array, leaf_size: int, rng: np.random.Generator) -> list[Array]:
    order, shape, _ = divide(points, leaf_size, rng)
    return np.split(order, np.sort(shape.starts[shape.child_counts == 0])[1:])


def _means(points: Array, leaves: list[Array]) -> Array:
    means = np.empty((len(leaves), points.shape[1]), np.float32)
    for mean, rows in zip(means, leaves, strict=True):
        members = points.take(rows, axis=0)
        mean[:] = np.ones(len(members), np.float32) @ (members - members[0]) / len(members)
        mean += members[0]
    return means


def _settle(points: Array, leaves: list[Array], means: Array) -> list[Array]:
    """One round of k-means, in which a row chooses among the leaves near its own."""
    count, labels = min(_NEIGHBOURING_LEAVES, len(leaves)), np.empty(len(points), np.uint16)
    half_squares = 0.5 * np.einsum("ij,ij->i", means, means)
    for part in chunks(len(means), len(means)):
        remoteness = half_squares - means[part] @ means.T
        neighbours = np.argpartition(remoteness, count - 1, axis=1)[:, :count]
        for rows, mean, near in zip(leaves[part], means[part], neighbours, strict=True):
            labels[rows] = near[nearest_means(points.take(rows, axis=0) - mean, means[near] - mean)]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [rows for rows in groups if len(rows)]


def _tiers(points: Array) -> list[Array]:
    """The ordinary rows, then the outliers, then the outliers among those, and so on."""
    squares = np.einsum("ij,ij->i", points, points, dtype=np.float64)
    rows, tiers = np.arange(len(points)), []
    while len(rows):
        is_outlier = squares[rows] > _OUTLIER * np.quantile(squares[rows], 0.9, method="higher")
        tiers.append(rows[~is_outlier])
        rows = rows[is_outlier]
    return tiers


def _settled_leaves(points: Array, leaf_size: int, rng: np.random.Generator) -> list[Array]:
    leaves = _leaves(points, leaf_size, rng)
    if 1 < len(leaves) <= min(_MOST_LEAVES_TO_SETTLE, len(points) // _FEWEST_ROWS_TO_SETTLE):
        for _ in range(_SETTLING_ROUNDS):
            leaves = _settle(points, leaves, _means(points, leaves))
        oversized = [rows for rows in leaves if len(rows) > leaf_size]
        leaves = [rows for rows in leaves if len(rows) <= leaf_size]
        for rows in oversized:
            leaves += [rows[part] for part in _leaves(points[rows], leaf_size, rng)]
    return leaves


def grow(points: Array, leaf_size: int, rng: np.random.Generator) -> tuple[Array, Shape, Array]:
    """An order for the centred float32 points, the tree over that order, and each node's mean."""
    leaves: list[Array] = []
    tiers: list[int] = []
    for tier, rows in enumerate(_tiers(points)):
        own = points if len(rows) == len(points) else points.take(rows, axis=0)
        leaves += [rows[part] for part in _settled_leaves(own, leaf_size, rng)]
        tiers += [tier] * (len(leaves) - len(tiers))
    means = _means(points, leaves)
    ranking, top, top_means = divide(means, FAN_OUT, rng, np.array(tiers))
    edges = np.cumsum([0, *(len(leaves[leaf]) for leaf in ranking)])
    lowest, none = top.child_counts == 0, np.zeros(len(leaves), np.int64)
    shape = Shape(
        np.append(np.where(lowest, len(lowest) + top.starts, top.first_children), none),
        np.append(np.where(lowest, top.stops - top.starts, top.child_counts), none),
        np.append(edges[top.starts], edges[:-1]),
        np.append(edges[top.stops], edges[1:]),
    )
    order = np.concatenate([leaves[leaf] for leaf in ranking])
    return order, shape, np.concatenate([top_means, means[ranking]])
