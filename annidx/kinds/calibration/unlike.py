"""Queries made to be unlike the rows, for a segment that has no sample.

They tell what budget a doubtful query needs. Real queries can also be harder than the rows while
showing no sign of it, and these sets tell how much of a margin that calls for.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import COSINE, HAVERSINE, IP, Metric
from annidx.kinds.calibration.query_sets import CalibrationSet, answer_queries
from annidx.kinds.quantize.search.tree import QuantizedTree
from annidx.kinds.quantize.transform import LONGEST

# By k: the most queries.
_RESIDUALS, _MIDPOINTS = {1: 256, 10: 256, 100: 16}, {1: 192, 10: 192, 100: 16}
_RANDOM = {1: 64, 10: 32, 100: 8}
_RESIDUAL_LENIENCE = 1.05  # A residual is an extreme: real queries keep some of their leaf.
_ROWS_PER_MEAN = 64


class UnlikeSet(NamedTuple):
    query_set: CalibrationSet
    lenience: float
    """These queries may miss this many times what was asked."""


def _unit(points: Array) -> Array:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return points / np.where(lengths, lengths, 1.0)


def _prepared(metric: Metric, points: Array) -> Array:
    return _unit(points) if metric.code in (COSINE, HAVERSINE) else points


def _turned(metric: Metric, queries: Array, centre: Array, directions: Array) -> Array:
    lengths = np.linalg.norm(queries - centre, axis=1, keepdims=True)
    return _prepared(metric, centre + _unit(directions) * lengths)


def midpoints(metric: Metric, queries: Array) -> Array:
    """Halfway from each prepared query to the next, which is far from it in a random order."""
    return _prepared(metric, (queries[1:] + queries[:-1]) / 2)


def means(metric: Metric, queries: Array, count: int, rng: np.random.Generator) -> Array:
    """Each is the mean of so many prepared queries, as a user's profile is of unrelated items."""
    return _prepared(metric, np.mean([rng.permutation(queries) for _ in range(count)], axis=0))


def noisy(metric: Metric, queries: Array, centre: Array, rng: np.random.Generator) -> Array:
    """Each prepared query, moved at random by as much as it is far from the centre."""
    lengths = np.linalg.norm(queries - centre, axis=1, keepdims=True)
    return _prepared(metric, queries + _unit(rng.standard_normal(queries.shape)) * lengths)


def residuals(metric: Metric, queries: Array, own_means: Array, centre: Array) -> Array:
    """Each prepared query less the mean of its cluster, at its old distance from the centre.

    Like a short text, such a query shares only details with its neighbours, and not their cluster.
    """
    return _turned(metric, queries, centre, queries - own_means)


def random_directions(
    metric: Metric, queries: Array, centre: Array, rng: np.random.Generator
) -> Array:
    """Points as far from the centre as the prepared queries are."""
    return _turned(metric, queries, centre, rng.standard_normal(queries.shape))


def _centre(tree: QuantizedTree) -> Array:
    origin, constants = tree.transform.origin, tree.transform.constants
    return origin[:-1] * constants[LONGEST] if tree.metric.code == IP else origin


def _leaf_residuals(tree: QuantizedTree, rows: Array) -> Array:
    queries, own_means = prepare(tree.metric, tree.vectors[rows]), []
    for first, count in tree.leaves[np.searchsorted(tree.leaves[:, 0], rows, "right") - 1]:
        members = tree.vectors[first : first + count : 1 + count // _ROWS_PER_MEAN]
        own_means.append(prepare(tree.metric, members).mean(axis=0))
    return residuals(tree.metric, queries, np.array(own_means), _centre(tree))


def unlike_sets(
    tree: QuantizedTree, ordinary: CalibrationSet, rng: np.random.Generator
) -> list[UnlikeSet]:
    """The residuals and the midpoints of the hidden rows, and random directions."""
    eligible = ordinary.eligible
    apart = _leaf_residuals(tree, rng.permutation(np.flatnonzero(~eligible))[: _RESIDUALS[1]])
    between = midpoints(tree.metric, ordinary.queries)
    some = ordinary.queries[: _RANDOM[1]]
    random = random_directions(tree.metric, some, _centre(tree), rng)
    return [
        UnlikeSet(answer_queries(tree, apart, eligible, _RESIDUALS), _RESIDUAL_LENIENCE),
        UnlikeSet(answer_queries(tree, between, eligible, _MIDPOINTS), 1.0),
        UnlikeSet(answer_queries(tree, random, eligible, _RANDOM), np.inf),
    ]
