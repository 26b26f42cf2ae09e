"""How hard some rows are to search, judged from the distances within a sample of them."""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import finish, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import COSINE, HAMMING, IP, METRICS, Metric
from annidx.kernels.scan import ALL_ROWS, scan

_NEIGHBOURS = 16
_OTHERS = 64  # The rows to which typical distances are measured.
_NEAR_SHARE = 0.1


class Survey(NamedTuple):
    nearest: Array
    """From each probe to its nearest other point. Empty if there is only one point."""
    typical: Array
    """From the probes to random other points."""
    fine_dim: float
    """The d for which the points within r of a probe number about r^d, among its neighbours."""
    coarse_dim: float
    """The same, from the neighbours out to a tenth of all points. It is low for tight clusters,
    however many dimensions each fills."""


def sample_rows(rows: int, most: int) -> Array:
    """Ascending row numbers, drawn at random but always alike."""
    return np.sort(np.random.default_rng(0).choice(rows, min(most, rows), replace=False))


def survey(sample: Array, metric: Metric, probes: int) -> Survey:
    """Measure from a few of these valid rows to the rest. Copies of a row count as one point."""
    if metric.code == IP:
        metric = METRICS["l2"]  # Scores have no ratios, so take the geometry of the same points.
    distinct = np.unique(sample.view(f"V{sample[0].nbytes}").ravel(), return_index=True)[1]
    points = sample[np.random.default_rng(0).permutation(np.sort(distinct))]
    points.flags.writeable = False
    queries = prepare(metric, points[:probes])
    near = _ascending(points, metric, queries, _NEIGHBOURS + 1)
    typical = _ascending(points[-_OTHERS:], metric, queries, _OTHERS)

    # Zeros are the probes themselves and, on the sphere, other spellings of the same point.
    near, typical = near[near[:, -1] > 0], typical[typical > 0]
    if not (len(near) and len(typical)):
        return Survey(np.empty(0), np.empty(0), 0.0, 0.0)
    nearest = near.min(axis=1, where=near > 0, initial=np.inf)
    power = 0.5 if metric.code == COSINE else 1.0  # Cosine distance is a square.
    most = min(len(points) - 1, sample.shape[1] * (8 if metric.code == HAMMING else 1))

    def dimension(log_of_counts: float, log_of_distances: float) -> float:
        rate = log_of_counts / (power * log_of_distances) if log_of_distances > 0 else math.inf
        return float(min(rate if rate > 0 else math.inf, most))

    # Levina and Bickel's maximum-likelihood estimate, pooled over the probes.
    probe, rank = np.nonzero(near[:, :-1])
    ratios = np.log(near[probe, -1]) - np.log(near[probe, rank])
    fine = dimension(len(ratios), ratios.sum())
    coarse = dimension(
        math.log(_NEAR_SHARE * len(points) / _NEIGHBOURS),
        math.log(np.quantile(typical, _NEAR_SHARE)) - math.log(np.median(near[:, -1])),
    )
    return Survey(nearest, typical, fine, coarse)


def _ascending(points: Array, metric: Metric, queries: Array, k: int) -> Array:
    """The distances from each query to its k nearest points."""
    best = new_collector(len(queries), min(k, len(points)))
    scan(metric.code, points, ALL_ROWS, queries, best)
    finish(metric.code, best, 0.0, np.empty(len(queries)))
    return best.distances
