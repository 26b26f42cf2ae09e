"""Sparse vectors

On unit TF-IDF rows of the text of passages, under ip, stored, and on one thread. In the heavier
set a row is ten passages joined. The queries are made alike from held-out passages.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn import neighbors

import annidx
import annidx.sklearn
from bench.harness import BenchError, K, Run, Side, Table, at_least, cost_of
from bench.harness.ragged_data import SparseSet, tf_idf
from bench.harness.ragged_peers import Bmp, Seismic, cheapest_settings
from bench.harness.run import QUICK_ROWS, in_memory
from bench.harness.timing import micros

QUERIES, GRAPH_ROWS, RECALL = 500, 20_000, 0.95
_SEISMIC_FINALISTS = 3


class _Truth:
    """Each query's best scores, by SciPy in float64."""

    def __init__(self, data: SparseSet) -> None:
        self._train, self._test = (own.astype(np.float64) for own in (data.train, data.test))
        columns = self._train.T.tocsr()
        found = ((self._test[[at]] @ columns).data for at in range(self._test.shape[0]))
        padded = (np.append(scores, np.zeros(K)) for scores in found)
        self.best = np.array([np.sort(np.partition(-own, K - 1)[:K]) for own in padded]) * -1

    def scores(self, at: int, rows: Sequence[int]) -> Any:
        return (self._train[list(rows)] @ self._test[[at]].T).toarray().ravel()

    def recall(self, answers: Sequence[Sequence[int]]) -> float:
        hits = (
            self.scores(at, rows) >= self.best[at, -1] - 1e-9 for at, rows in enumerate(answers)
        )
        return float(np.mean([np.count_nonzero(own) / K for own in hits]))


def tables(run: Run) -> Iterator[Table]:
    sets = [tf_idf(joined) for joined in (1, 10)]
    head = slice(QUICK_ROWS if run.quick else None)
    sets = [data._replace(train=data.train[head], test=data.test[:QUERIES]) for data in sets]
    exact, probable, builds = zip(*(_searches(run, data) for data in sets), strict=True)
    yield Table(
        "Exact sparse search",
        f"k = {K}, in µs, with one dict a call on both sides. BMP has blocks of 32 and its safe "
        "setting. It stores 8-bit weights, and rounds those of the query, so its answers are "
        "not the true ones. Every score of annidx equals that of SciPy.",
        ["set", "annidx", "BMP", "BMP's recall", "BMP ÷ annidx"],
        exact,
    )
    yield Table(
        f"Sparse search at recall {RECALL}",
        "In µs, with one query a call. annidx answers exactly. Seismic is built at its defaults, "
        "and searched with the quickest `query_cut` and `heap_factor` that reach the recall.",
        ["set", "annidx", "Seismic", "its setting", "its recall", "Seismic ÷ annidx"],
        probable,
    )
    yield Table(
        "Building a sparse index",
        "CPU seconds, and the stored size with the rows.",
        ["set", "rows", "non-zeros a row", "annidx", "MB", "Seismic", "its MB"],
        builds,
    )
    yield Table(
        "A graph of sparse neighbours",
        f"`NearestNeighbors(n_neighbors={K}, metric='cosine', n_jobs=1).fit(X).kneighbors_graph()` "
        "on the first rows of each set, in CPU seconds. The distances agree.",
        ["set", "rows", "annidx", "scikit-learn", "scikit-learn ÷ annidx"],
        [_graph(data, GRAPH_ROWS // (10 if run.quick else 1)) for data in sets],
    )


def _searches(run: Run, data: SparseSet) -> tuple[list[Any], ...]:
    path, truth, count = run.folder / data.fingerprint, _Truth(data), data.train.shape[0]
    cost = cost_of(lambda: annidx.build(data.train, metric="ip", path=path, threads=1).close())[1]
    index, queries = in_memory(path), data.queries_as_dicts()
    probably = partial(index.search, recall=RECALL)
    for search in index.search, probably:
        for at, (distances, ids) in enumerate(map(search, queries)):
            if not np.allclose([truth.best[at], truth.scores(at, ids)], -distances, 1e-9, 1e-12):
                raise BenchError(f"the answer to query {at} of {data.name} is not SciPy's")

    bmp = Bmp(data)
    ours, theirs = micros(4 * run.seconds, Side(index.search, queries), bmp.side)
    exact = [data.name, ours, theirs, truth.recall(bmp.rows()), at_least(theirs / ours, 1)]
    del bmp

    seismic = Seismic(data)
    finalists = cheapest_settings(seismic, truth.recall, RECALL)[:_SEISMIC_FINALISTS]
    sides = (seismic.side(*setting) for setting, _ in finalists)
    ours, *times = micros(2 * run.seconds, Side(probably, queries), *sides)
    theirs, ((cut, factor), reached) = min(zip(times, finalists, strict=True))
    probable = [data.name, ours, theirs, f"{cut}, {factor}", reached, at_least(theirs / ours, 0.7)]
    sizes = cost.seconds, index.info()["bytes"] / 1e6, seismic.cost.seconds, seismic.size / 1e6
    return exact, probable, [data.name, count, data.train.nnz / count, *sizes]


def _graph(data: SparseSet, count: int) -> list[Any]:
    def graph(module: Any, rows: Any) -> Any:
        model = module.NearestNeighbors(n_neighbors=K, metric="cosine", n_jobs=1)
        return model.fit(rows).kneighbors_graph(mode="distance")

    graph(annidx.sklearn, data.train[:1000])  # Loads the kernels.
    (ours, our_cost), (theirs, their_cost) = (
        cost_of(partial(graph, module, data.train[:count]))
        for module in (annidx.sklearn, neighbors)
    )
    if not np.allclose(ours.data, theirs.data, atol=1e-5):
        raise BenchError(f"the graph of {data.name} is not scikit-learn's")
    seconds = our_cost.seconds, their_cost.seconds
    return [data.name, count, *seconds, at_least(seconds[1] / seconds[0], 1)]
