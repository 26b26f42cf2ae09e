"""Recursive k-means, with bounded fan-out and depth."""

import math

import numpy as np

from annidx.jit.decorators import Array
from annidx.kinds.quantize.layout import FAN_OUT, Shape
from annidx.kinds.quantize.transform import chunks

_ROUNDS = 6
_SAMPLES_PER_MEAN = 96
_LARGEST_SHARE = 0.75  # Of its parent's rows that a child may hold, which bounds the depth.


def nearest_means(points: Array, means: Array) -> Array:
    scores = points @ means.T
    scores -= 0.5 * np.einsum("ij,ij->i", means, means)
    return scores.argmax(axis=1)


def _k_means(sample: Array, count: int, rng: np.random.Generator) -> Array:
    means = sample[rng.choice(len(sample), min(count, len(sample)), replace=False)]
    for _ in range(_ROUNDS):
        members = nearest_means(sample, means) == np.arange(len(means))[:, None]
        sizes = members.sum(axis=1, dtype=np.float32)
        means = (members.astype(np.float32) @ sample)[sizes > 0] / sizes[sizes > 0, None]
    return means


def _fan_out(rows: int, leaf_size: int) -> int:
    """The same number of children on every level below, for leaves half full on average."""
    leaves = 2 * rows / leaf_size
    levels = math.ceil(math.log(leaves, 0.75 * FAN_OUT) - 1e-9)
    # One place is kept free for halving an oversized child.
    return min(FAN_OUT - 1, math.ceil(leaves ** (1 / levels)))


def _split(
    points: Array, rows: Array, count: int, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Two or more groups of the rows, each with its mean."""
    training = rows
    if len(training) > _SAMPLES_PER_MEAN * count:
        training = rng.choice(training, _SAMPLES_PER_MEAN * count, replace=False)
    # Centring keeps float32 products accurate in a tight cluster far from the origin.
    centre = points[training[0]]
    means = _k_means(points[training] - centre, count, rng)
    parts = chunks(len(rows), points.shape[1])
    labels = np.concatenate(
        [nearest_means(points.take(rows[part], axis=0) - centre, means) for part in parts]
    )
    ordered = rows[np.argsort(labels.astype(np.uint8), kind="stable")]
    groups = np.split(ordered, np.cumsum(np.bincount(labels, minlength=len(means)))[:-1])

    children = []
    for group, mean in zip(groups, means + centre, strict=True):
        if len(group) > _LARGEST_SHARE * len(rows):
            widest = np.ptp(points[group[:: 1 + len(group) // 1024]], axis=0).argmax()
            halves = np.array_split(group[np.argsort(points[group, widest], kind="stable")], 2)
            children += [(half, points[half].mean(axis=0, dtype=np.float64)) for half in halves]
        elif len(group):
            children.append((group, mean))
    return children


def divide(
    points: Array, leaf_size: int, rng: np.random.Generator, tiers: Array | None = None
) -> tuple[Array, Shape, Array]:
    """An order for the float32 points, the tree over that order, and each node's mean.

    Given a tier for each point, the lowest is parted from the others before any other split.
    """
    order = np.arange(len(points))
    spans, means, links = [(0, len(points))], [points.mean(axis=0, dtype=np.float64)], []
    for start, stop in spans:  # Grows as it goes, so nodes are numbered level by level.
        rows, children = order[start:stop].copy(), []
        if tiers is not None and (is_higher := tiers[rows] > tiers[rows].min()).any():
            groups = rows[~is_higher], rows[is_higher]
            children = [(group, points[group].mean(axis=0, dtype=np.float64)) for group in groups]
        elif len(rows) > leaf_size:
            children = _split(points, rows, _fan_out(len(rows), leaf_size), rng)
        links.append((len(spans), len(children)))
        for group, mean in children:
            order[start : start + len(group)] = group
            spans.append((start, start + len(group)))
            means.append(mean)
            start += len(group)
    return order, Shape(*np.column_stack([links, spans]).T.copy()), np.array(means, np.float32)
