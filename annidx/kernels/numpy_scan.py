"""The exact search in NumPy, which stands in for the search kernel of every kind."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from annidx.jit.decorators import Array
from annidx.jit.fallback import with_fallback
from annidx.kernels.checksums import check_in_numpy
from annidx.kernels.collector import BYTES, DISTANCES, FOUND, THRESHOLD, TIGHTENS, Collector
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE, IP, L2
from annidx.kernels.numpy_distances import TINY_SQUARE, angles, distances, on_globe

_Function = TypeVar("_Function", bound=Callable[..., Any])

_VALUES_AT_ONCE = 1 << 16
_ERROR, _UNDERFLOW = 1e-10, 1e-290  # Far more than float64 loses in a sum of products.
# In seconds. A value is estimated if its metric allows, and otherwise measured.
_CALL, _QUERY, _ROW, _ESTIMATED_VALUE, _MEASURED_VALUE = 1e-3, 2e-4, 3e-8, 1.5e-9, 1e-8
_AXIS = 4e-6  # For each query, however few rows are measured.
_ESTIMATED = L2, COSINE, IP, HAVERSINE


def _bounds(metric: int, vectors: Array, queries: Array) -> Iterator[tuple[Array, Array]]:
    """For each query, a floor and a ceiling to the distance of every row."""
    if metric == HAVERSINE:
        points = on_globe(vectors.astype(np.float64), np)
        for query in queries:
            estimates = angles(points, query, np)
            yield estimates - _ERROR, estimates + _ERROR
        return
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64) + _UNDERFLOW
    for query in queries:
        products, own = np.einsum("ij,j->i", vectors, query), np.square(query).sum() + _UNDERFLOW
        if metric == L2:
            sums, errors = squares + own - 2.0 * products, _ERROR * (squares + own) + 4 * _UNDERFLOW
            yield np.sqrt(np.maximum(sums - errors, 0.0)), np.sqrt(sums + errors)
            continue
        if metric == IP:
            estimates, errors = -products, _ERROR * np.sqrt(squares) * np.sqrt(own)
        else:
            estimates = 1.0 - products / np.sqrt(squares)
            errors = np.where(squares >= TINY_SQUARE, _ERROR, np.inf)
        yield estimates - errors, estimates + errors


def _candidates(
    metric: int, vectors: Array, rows: Array, queries: Array, best: Collector
) -> Iterator[Array]:
    """For each query, those of the rows that may enter its answer or tie with it."""
    k, is_few = best.rows.shape[1], 4 * len(rows) < len(vectors)
    if metric not in _ESTIMATED or len(rows) <= k:
        yield from [rows] * len(queries)
        return
    source, own = (vectors[rows], slice(None)) if is_few else (vectors, rows)
    for tally, (floors, ceilings) in zip(best.tally, _bounds(metric, source, queries), strict=True):
        reach = tally[THRESHOLD]
        if tally[TIGHTENS]:
            reach = np.fmin(reach, np.partition(ceilings[own], k - 1)[k - 1])
        yield rows[~(floors[own] > reach)]


def _measured(metric: int, vectors: Array, rows: Array, query: Array) -> Array:
    step = 1 + _VALUES_AT_ONCE // vectors.shape[1]
    parts = (vectors[rows[at : at + step]] for at in range(0, len(rows), step))
    return np.concatenate([np.empty(0), *(distances(metric, part, query) for part in parts)])


def scan_in_numpy(
    metric: int, vectors: Array, eligible: Array, queries: Array, best: Collector
) -> None:
    """Offer the eligible rows, given as a mask or a list, to every query."""
    rows = eligible
    if eligible.dtype == np.bool_:
        rows = np.flatnonzero(eligible) if len(eligible) else np.arange(len(vectors))
    check_in_numpy(best.guard, vectors, rows)
    k, after = best.rows.shape[1], [array.copy() for array in best[:3]]
    candidates = _candidates(metric, vectors, rows, queries, best)
    for query, near, heap, heap_rows, tally in zip(queries, candidates, *after, strict=True):
        gaps = _measured(metric, vectors, near, query)
        within, held = gaps < tally[THRESHOLD], min(k, int(tally[FOUND]))
        tally[FOUND] += np.count_nonzero(within)
        tally[DISTANCES] += len(rows)
        tally[BYTES] += len(rows) * vectors.strides[0]
        gaps = np.append(heap[:held], gaps[within])
        near = np.append(heap_rows[:held], best.base + near[within].astype(np.int64))
        order = np.lexsort((near, gaps))
        if tally[TIGHTENS] and len(order) >= k > 0:
            tally[THRESHOLD] = np.nextafter(gaps[order[k - 1]], np.inf)
        order = order[:k][::-1]  # Largest first is a heap.
        heap[: len(order)], heap_rows[: len(order)] = gaps[order], near[order]
    for array, new in zip(best[:3], after, strict=True):
        array[...] = new


def scanned_until_compiled(price: float) -> Callable[[_Function], _Function]:
    """Let `scan_in_numpy` stand in for a search kernel, whose arguments it finds by their names.

    The fallback returns how many queries it has answered, which is all of them.
    """

    def parts(named: dict[str, Any]) -> tuple[int, Array, Any, Array, Collector]:
        metric, eligible = named.get("metric", HAMMING), named.get("eligible", named.get("rows"))
        return metric, named["vectors"], eligible, named["queries"], named["best"]

    def cost(call: Any) -> float:
        metric, vectors, eligible, queries, best = parts(vars(call))
        rows = len(vectors if eligible.dtype == np.bool_ else eligible)
        estimated = rows * (metric in _ESTIMATED)
        measured = min(rows, best.rows.shape[1]) if estimated else rows
        values = vectors.shape[1] * (
            _AXIS + estimated * _ESTIMATED_VALUE + measured * _MEASURED_VALUE
        )
        return _CALL + len(queries) * (_QUERY + rows * _ROW + values)

    def attach(kernel: _Function) -> _Function:
        names = list(inspect.signature(kernel).parameters)

        def search(*arguments: Any) -> int:
            given = parts(dict(zip(names, arguments, strict=True)))
            scan_in_numpy(*given)
            return len(given[3])

        return with_fallback(search, cost, price)(kernel)

    return attach
