"""The exact search of ragged rows in NumPy, which stands in for kernels until compiling pays."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from annidx.jit.decorators import Array
from annidx.jit.fallback import with_fallback
from annidx.kernels.checksums import check_in_numpy
from annidx.kernels.collector import Collector, offer, spend, threshold
from annidx.kinds.ragged.rows import Ragged, runs_of, starts_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Rows = TypeVar("_Rows", bound=Ragged)

_VALUES_AT_ONCE = 1 << 18
_QUERY, _OFFER = 2e-4, 1e-5  # In seconds.


def _scan(
    distances: Callable[[_Rows, _Rows], Array],
    vectors: _Rows,
    rows: Array,
    queries: _Rows,
    best: Collector,
) -> None:
    check_in_numpy(best.guard, vectors.starts, np.append(rows, rows + 1))
    step = 1 + _VALUES_AT_ONCE // max(1, vectors.values[:1].size)
    for run in runs_of(starts_of(vectors.starts[rows + 1] - vectors.starts[rows]), step):
        some = rows[run]
        for entries in vectors.arrays[1:] if best.guard else ():
            check_in_numpy(best.guard, entries, vectors.positions(some)[1])
        piece = vectors[some]
        for query in range(len(queries)):
            gaps = distances(piece, queries[query : query + 1])
            spend(best, query, len(some), piece.nbytes)
            for at in np.argsort(gaps, kind="stable"):
                if gaps[at] >= threshold(best, query):
                    break
                offer(best, query, gaps[at], some[at])


def scanned_until_compiled(
    row_type: type[_Rows],
    distances: Callable[[int, _Rows, _Rows], Array],
    seconds: Callable[[Array, tuple[Array, ...]], float],
    price: float,
) -> Callable[[_Function], _Function]:
    """Let NumPy stand in for a search kernel, whose arguments it finds by their names.

    `distances` measures rows from one query, to the same bits as the kernel. `seconds` is how long
    that takes for some stored values and the arrays of a batch. The fallback returns True.
    """

    def listed(named: dict[str, Any]) -> Array:
        if "rows" in named:
            return named["rows"]
        mask = named["eligible"]
        return np.flatnonzero(mask) if len(mask) else np.arange(len(named["vectors"][0]) - 1)

    def cost(call: Any) -> float:
        rows, best = len(listed(vars(call))), call.best
        share = rows / max(1, len(call.vectors[0]) - 1)
        each = _QUERY + _OFFER * min(rows, best.rows.shape[1] or rows)
        return share * seconds(call.vectors[-1], call.queries) + len(best.rows) * each

    def attach(kernel: _Function) -> _Function:
        names = list(inspect.signature(kernel).parameters)

        def search(*arguments: Any) -> bool:
            named = dict(zip(names, arguments, strict=True))
            vectors, queries = (row_type(0, *named[name]) for name in ("vectors", "queries"))
            metric, best = named["metric"], named["best"]
            _scan(lambda *pair: distances(metric, *pair), vectors, listed(named), queries, best)
            return True

        return with_fallback(search, cost, price)(kernel)

    return attach
