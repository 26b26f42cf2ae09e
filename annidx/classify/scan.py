"""An exact search in NumPy alone, for jobs that are too short to repay an index and its kernels.

A block of queries is compared with every row in float32: by one matrix product or, under l1 and
linf, axis by axis. Less an allowance for rounding, that is a lower bound on each distance. Only the
rows whose bounds are within reach are then measured in float64, as an index would measure them.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from typing import NamedTuple

import numpy as np

from annidx.classify.features import Array
from annidx.kernels.blas import blas_limited
from annidx.kernels.threads import in_slices

_ROUNDING, _UNDERFLOW = 2.0**-24, 1e-30
_SAME_DIRECTION = 1e-14
_LARGEST, _SMALLEST_NORM, _MOST_DIM = 1e100, 1e-90, 65_536
_FARTHEST_QUERY = 1e12  # In units of the rows' spread. Beyond it, float32 could overflow.
_VALUES_AT_ONCE = 1 << 17
_MOST_IN_A_GROUP = 32
_BY_AXIS = "l1", "linf"

# Seconds on one core.
_CALL, _PREPARED_VALUE, _MEASURED_VALUE, _MEASURED_ROW = 3e-4, 5e-9, 4e-9, 2e-7
_PAIR, _PRODUCT, _READ_VALUE, _AXIS_GAP = 6e-10, 2.3e-11, 4e-10, 5e-10
_TINY, _WORTH_A_THREAD = 0.002, 0.01


class GaveUp(Exception):
    """The scan cannot answer these queries, or an index would answer them sooner."""


class Hits(NamedTuple):
    """Flat arrays, sorted by query, then by distance, then by row."""

    queries: Array
    distances: Array
    rows: Array


def can_scan(vectors: object, metric: str) -> bool:
    """Whether the vectors are plainly valid. An index serves the rest, or names their fault."""
    if not isinstance(vectors, np.ndarray):  # They are sparse.
        return False
    if metric == "hamming" or not vectors.size or vectors.shape[1] > _MOST_DIM:
        return False
    if not -_LARGEST <= float(vectors.min()) <= float(vectors.max()) <= _LARGEST:
        return False
    if metric == "haversine":
        return vectors.shape[1] == 2 and bool((abs(vectors) <= (math.pi / 2, 2 * math.pi)).all())
    if metric == "cosine":
        sizes = np.maximum(vectors.max(axis=1), -vectors.min(axis=1).astype(np.float64))
        return bool((sizes > _SMALLEST_NORM).all())
    return True


def setup_seconds(rows: int, dim: int) -> float:
    return _CALL + rows * dim * _PREPARED_VALUE


def scan_seconds(metric: str, rows: int, dim: int, queries: int, k: int) -> float:
    """About how long one thread takes, once the scan is set up."""
    each_value = _AXIS_GAP if metric in _BY_AXIS else _PRODUCT
    blocks = -(-queries // _block_size(metric, rows, dim))
    measured = 2 * min(k, rows) * (_MEASURED_ROW + dim * _MEASURED_VALUE)
    each_query = rows * (_PAIR + dim * each_value) + dim * _PREPARED_VALUE + measured
    return queries * each_query + blocks * (_CALL + rows * dim * _READ_VALUE)


def _block_size(metric: str, rows: int, dim: int) -> int:
    """Wide products need many queries to reach their speed. All else is quickest in the cache."""
    pairs = 1 << 17 if metric in _BY_AXIS else min(max(dim << 15, 1 << 20), 1 << 25)
    return max(1, pairs // rows)


class Scan:
    """Valid rows, with a float32 copy that is centred and scaled into the unit cube."""

    def __init__(self, vectors: Array, metric: str) -> None:
        self._vectors, self._metric = vectors, metric
        sample = _points(vectors[:: 1 + len(vectors) // 1024], metric)
        dim = sample.shape[1]
        self._centre = np.zeros(dim) if metric == "ip" else sample.mean(axis=0)
        self._allowance = 3 * (dim + 8) * _ROUNDING
        self._unit = 2.0
        if metric not in ("cosine", "haversine"):
            ends = np.stack([vectors.min(axis=0), vectors.max(axis=0)])
            self._unit = max(float(abs(ends - self._centre).max()), _SMALLEST_NORM)

        # The last column lets the product itself add each row's own term of the bound.
        shape = len(vectors), dim + 1
        self._table = np.empty(shape, np.float32, "F" if metric in _BY_AXIS else "C")
        for some in _pieces(len(vectors), dim):
            self._table[some, :-1] = scaled = self._scaled(vectors[some])
            squares = np.einsum("ij,ij->i", scaled, scaled)
            own_term = np.sqrt(squares) if metric == "ip" else (1 - self._allowance) * squares
            self._table[some, -1] = own_term

    def search(
        self,
        queries: Array,
        k: int | None,
        radius: float,
        threads: int,
        should_give_up: Callable[[float], bool],
    ) -> Hits:
        """The k nearest rows to each valid query or, if k is None, those within the radius.

        `should_give_up` is told of the seconds that ties and loose bounds are about to add.
        """
        rows, dim = self._vectors.shape
        seconds = scan_seconds(self._metric, rows, dim, len(queries), k or 1)
        found: dict[int, Hits] = {}

        def search_block(some: slice) -> None:
            hits = self._search(queries[some], k, radius, should_give_up)
            found[some.start] = hits._replace(queries=hits.queries + some.start)

        block = _block_size(self._metric, rows, dim)
        # Finding BLAS takes longer than a tiny scan does.
        with blas_limited(1) if seconds > _TINY else nullcontext():
            in_slices(
                search_block, len(queries), block, threads if seconds > _WORTH_A_THREAD else 1
            )
        return Hits(*map(np.concatenate, zip(*(found[at] for at in sorted(found)), strict=True)))

    def _search(
        self, queries: Array, k: int | None, radius: float, should_give_up: Callable[[float], bool]
    ) -> Hits:
        scaled, (count, dim) = self._scaled(queries), self._vectors.shape
        if abs(scaled).max() > _FARTHEST_QUERY:
            raise GaveUp
        # Rows are dealt into groups, and one pass finds the least bound of each group.
        depth = max(1, min(_MOST_IN_A_GROUP, count // (16 * (k or 1))))
        width = -(-count // depth)
        bounds = np.empty((len(queries), depth * width), np.float32)
        bounds[:, count:] = np.inf
        self._fill_bounds(scaled, bounds[:, :count])
        bounds = bounds.reshape(len(queries), depth, width)
        least = bounds.min(axis=1)

        reach = np.full(len(queries), radius)
        if k is not None:  # The farthest of any k rows is a reach, and these k are promising.
            asking = np.arange(len(queries)).repeat(k)
            groups = np.argpartition(least, k - 1, axis=1)[:, :k].ravel()
            rows = bounds[asking, :, groups].argmin(axis=1) * width + groups
            reach = self._measure(queries, asking, rows).reshape(-1, k).max(axis=1)
        limits = np.minimum(self._limits(scaled, reach), np.finfo(np.float32).max)
        asking, groups = np.nonzero(least <= limits[:, None])
        hit, layers = np.nonzero(bounds[asking, :, groups] <= limits[asking, None])
        surplus = len(hit) - 2 * len(queries) * (k or 0)
        if surplus > 0 and should_give_up(surplus * (_MEASURED_ROW + dim * _MEASURED_VALUE)):
            raise GaveUp
        asking, rows = asking[hit], layers * width + groups[hit]

        distances = self._measure(queries, asking, rows)
        order = np.lexsort((rows, distances, asking))
        if k is None:
            order = order[distances[order] <= radius]
        else:
            order = order[np.arange(len(asking)) - np.searchsorted(asking, asking) < k]
        return Hits(asking[order], distances[order], rows[order])

    def _scaled(self, vectors: Array) -> Array:
        points = _points(vectors, self._metric)
        points -= self._centre
        points /= self._unit
        return points

    def _fill_bounds(self, scaled: Array, bounds: Array) -> None:
        if self._metric in _BY_AXIS:
            combine, gaps = np.add if self._metric == "l1" else np.maximum, np.empty_like(bounds)
            bounds[:] = 0
            for of_queries, of_rows in zip(scaled.T.astype("f4"), self._table.T, strict=False):
                np.subtract(of_queries[:, None], of_rows, out=gaps)
                combine(bounds, np.abs(gaps, out=gaps), out=bounds)
            return
        if self._metric == "ip":
            factors = -scaled, -self._allowance * np.linalg.norm(scaled, axis=1)
        else:
            factors = -2 * scaled, np.ones(len(scaled))
        np.matmul(np.column_stack(factors).astype(np.float32), self._table.T, out=bounds)

    def _limits(self, scaled: Array, reach: Array) -> Array:
        """For each query, the largest bound that a row within its reach can have."""
        metric, allowance = self._metric, self._allowance
        if metric == "ip":
            return reach / self._unit / self._unit + _UNDERFLOW * (1 + abs(scaled).max(axis=1))
        if metric == "cosine":
            reach = np.sqrt(2 * reach) + 10 * _SAME_DIRECTION
        elif metric == "haversine":
            reach = 2 * np.sin(np.minimum(reach, math.pi) / 2) + 10 * _SAME_DIRECTION
        reach = np.minimum(reach, _LARGEST * self._unit) / self._unit
        if metric in _BY_AXIS:
            norms = np.linalg.norm(scaled, 1 if metric == "l1" else np.inf, axis=1)
            return (reach + allowance * norms) * (1 + allowance) + _UNDERFLOW
        squares = np.einsum("ij,ij->i", scaled, scaled)
        return reach * reach - (1 - allowance) * squares + _UNDERFLOW

    def _measure(self, queries: Array, asking: Array, rows: Array) -> Array:
        distances, points = np.empty(len(rows)), _points(queries, self._metric)
        for some in _pieces(len(rows), queries.shape[1]):
            stored = _points(self._vectors[rows[some]], self._metric)
            distances[some] = _distances(stored, points[asking[some]], self._metric)
        return distances


def _pieces(count: int, dim: int) -> list[slice]:
    step = 1 + _VALUES_AT_ONCE // dim
    return [slice(start, start + step) for start in range(0, count, step)]


def _points(vectors: Array, metric: str) -> Array:
    """A float64 copy, which is on the unit sphere under cosine and haversine."""
    points = vectors.astype(np.float64, "C")
    if metric == "cosine":
        points *= 1.0 / np.sqrt(_sums(points * points))[:, None]
    elif metric == "haversine":
        (ring, across), (up, along) = np.cos(points.T), np.sin(points.T)
        points = np.column_stack([ring * across, ring * along, up])
    return points


def _distances(a: Array, b: Array, metric: str) -> Array:
    if metric == "ip":
        return 0.0 - _sums(a * b)
    if metric in _BY_AXIS:
        return _sums(abs(a - b)) if metric == "l1" else abs(a - b).max(axis=1)
    squares = _sums(np.square(a - b))
    if metric == "l2":
        return np.sqrt(squares)
    if metric == "cosine":
        return np.where(squares < _SAME_DIRECTION**2, 0.0, np.minimum(2.0, 0.5 * squares))
    chords, opposites = np.sqrt(squares), np.sqrt(_sums(np.square(a + b)))
    return np.where(chords < _SAME_DIRECTION, 0.0, 2.0 * np.arctan2(chords, opposites))


def _sums(terms: Array) -> Array:
    """Each row's sum, added in the kernels' order so that an index sees the same ties."""
    whole = terms.shape[1] & -16
    lanes = terms[:, :whole].reshape(len(terms), whole // 16, 16).sum(axis=1)
    for half in 8, 4, 2, 1:
        lanes = lanes[:, :half] + lanes[:, half:]
    return reduce(np.add, terms.T[whole:], lanes[:, 0])
