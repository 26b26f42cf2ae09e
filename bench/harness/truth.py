"""Ground truth from a float64 scan, and the checks of answers against it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.harness.data import Array, Dataset, cached
from bench.harness.errors import BenchError

K = 10
CHECKED_QUERIES = 2000
"""The truth is known for this many of the first queries."""

_DEEPEST = 100
_VALUES_PER_STEP = 1 << 26


def distances(metric: str, queries: Array, rows: Array) -> Array:
    """Distances along the last axis, in float64; the other axes broadcast."""
    if metric == "hamming":
        return np.bitwise_count(queries ^ rows).sum(axis=-1, dtype=np.float64)
    queries, rows = _embed(metric, queries), _embed(metric, rows)
    if metric == "ip":
        return -np.vecdot(queries, rows)
    gap = np.linalg.norm(queries - rows, {"l1": 1, "linf": np.inf}.get(metric, 2), axis=-1)
    if metric == "haversine":
        return 2 * np.arcsin(np.minimum(gap / 2, 1))
    return gap**2 / 2 if metric == "cosine" else gap


def _embed(metric: str, vectors: Array) -> Array:
    """In float64, placed so that cosine, haversine and hamming rank as Euclidean distance does."""
    if metric == "hamming":
        return np.unpackbits(vectors, axis=-1).astype(np.float64)
    vectors = vectors.astype(np.float64)
    if metric == "cosine":
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    if metric == "haversine":
        north, east = vectors[..., 0], vectors[..., 1]
        flat = np.cos(north)
        return np.stack([flat * np.cos(east), flat * np.sin(east), np.sin(north)], axis=-1)
    return vectors


def _scorer(metric: str, train: Array) -> Callable[[Array], Array]:
    """Scores every row for some queries, in the order of the distances."""
    rows = _embed(metric, train)
    if metric in ("l1", "linf"):
        from scipy.spatial.distance import cdist

        return lambda queries: cdist(queries, rows, "cityblock" if metric == "l1" else "chebyshev")
    if metric == "ip":
        return lambda queries: -_embed(metric, queries) @ rows.T
    centre = rows.mean(axis=0)
    rows -= centre
    halves = np.vecdot(rows, rows) / 2
    return lambda queries: halves - (_embed(metric, queries) - centre) @ rows.T


def _scan(data: Dataset) -> Array:
    """Scores pick twice as many rows as are needed, and distances taken directly settle them."""
    score, queries = _scorer(data.metric, data.train), data.test[:CHECKED_QUERIES]
    kept = min(2 * _DEEPEST, len(data.train))
    step = max(1, _VALUES_PER_STEP // max(len(data.train), kept * data.dim))
    found = []
    for some in np.split(queries, range(step, len(queries), step)):
        shortlist = np.argpartition(score(some), kept - 1)[:, :kept]
        found.append(np.sort(distances(data.metric, some[:, None], data.train[shortlist])))
    return np.vstack(found)[:, :_DEEPEST]


def true_distances(data: Dataset) -> Array:
    """The distances of the 100 nearest rows to each of the first queries, ascending."""
    return np.load(cached(f"truth/{data.fingerprint}.npy", lambda path: np.save(path, _scan(data))))


def _measure(data: Dataset, rows: Array) -> tuple[Array, Array]:
    """The distances of the rows found, and the true ones of those ranks."""
    truth = true_distances(data)[: len(rows), : rows.shape[1]]
    rows, queries = rows[: len(truth)].astype(np.int64), data.test[: len(truth)]
    found = np.array(
        [distances(data.metric, q, data.train[some]) for q, some in zip(queries, rows, strict=True)]
    )
    ranked = np.sort(rows)
    if ((ranked[:, 1:] == ranked[:, :-1]) & (ranked[:, 1:] >= 0)).any():
        raise BenchError(f"an answer on {data.name} holds a row twice")
    found[rows < 0] = np.inf  # faiss pads with -1.
    return found, truth


def _rounding(gaps: Array) -> Array:
    return 1e-9 * np.abs(gaps) + 1e-12


def recall_of(data: Dataset, rows: Array) -> float:
    """The share of these rows, k for each of the first queries, no farther than the true k-th."""
    found, truth = _measure(data, rows)
    return float(np.mean(found <= (truth + _rounding(truth))[:, -1:]))


def check_answers(data: Dataset, result: Any, eps: float = 0.0, k: int = K) -> None:
    """Raise unless annidx's result for the first queries keeps the guarantee, within this eps.

    Its ids must be row numbers of `data.train`. For a search by `recall`, give an infinite eps.
    """
    if result.ids.shape[1] != k:
        raise BenchError(f"an answer on {data.name} has {result.ids.shape[1]} rows, not {k}")
    found, truth = _measure(data, result.ids)
    given, proved = result.distances[: len(truth)], result.eps[: len(truth), None]
    factor = 1 + np.minimum(proved, 1e30)  # 0 × infinity is undefined.
    allowed = np.maximum(truth, truth / factor) if data.metric == "ip" else truth * factor
    promises = {
        "distances are true": np.abs(given - found) <= _rounding(found),
        "what was proved holds": (found <= allowed + _rounding(allowed)) | np.isinf(proved),
        f"eps is at most {eps}": proved <= eps,
    }
    for promise, holds in promises.items():
        if not holds.all():
            query = holds.all(axis=1).argmin()
            raise BenchError(f"on {data.name}, query {query} breaks the promise that {promise}")
