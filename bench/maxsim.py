"""Multi-vectors

On the unit token states of all-MiniLM-L6-v2 for 25,000 of the glosses, in 384 dimensions, under ip,
stored, on one thread and with one query a call. The queries are held-out glosses, cut to 20
tokens for the sake of maxsim-cpu, and, to be unlike the rows, the words that stored glosses define.
"""

import os
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

import annidx
from bench.harness import Array, BenchError, K, Run, Side, Table, at_least, cost_of
from bench.harness.ragged_data import gloss_tokens
from bench.harness.run import in_memory
from bench.harness.timing import micros

os.environ["RAYON_NUM_THREADS"] = "1"  # For maxsim-cpu.

QUERIES, CHECKED, RECALL, RERANKED = 300, 30, 0.95, 200
_QUICK_ROWS = 3000
_LONGEST = 20  # In this dimension, maxsim-cpu 0.1 gets ever more rows wrong with longer queries.


class _Scans:
    """The best rows, from the scores of all in float32."""

    def __init__(self, rows: list[Array]) -> None:
        import maxsim_cpu

        self._rows, self._peer, lengths = rows, maxsim_cpu, np.array(list(map(len, rows)))
        self.tokens, self._starts = np.vstack(rows), np.cumsum(lengths) - lengths
        self._order = np.argsort(lengths, kind="stable")
        groups = groupby(map(rows.__getitem__, self._order), len)
        self._by_length = [np.stack(list(alike)) for _, alike in groups]

    def scores(self, query: Array) -> Array:
        return np.maximum.reduceat(query @ self.tokens.T, self._starts, axis=1).sum(axis=0)

    def by_numpy(self, query: Array) -> Array:
        return np.argpartition(-self.scores(query), K)[:K]

    def by_peer(self, query: Array) -> Array:
        scores = np.concatenate([self._peer.maxsim_scores(query, own) for own in self._by_length])
        return self._order[np.argpartition(-scores, K)[:K]]

    def rerank(self, query: Array, among: list[int]) -> Array:
        scores = self._peer.maxsim_scores_variable(query, [self._rows[row] for row in among])
        return np.argpartition(-scores, K)[:K]


def tables(run: Run) -> Iterator[Table]:
    data, path = gloss_tokens(), run.folder / "ours"
    rows = data.train[: _QUICK_ROWS if run.quick else None]
    cost = cost_of(lambda: annidx.build(rows, metric="ip", path=path, threads=1).close())[1]
    index, scans = in_memory(path), _Scans(rows)
    sets = {
        "glosses": [own[:_LONGEST] for own in data.test[:QUERIES]],
        "words": data.words[:QUERIES],
    }
    exact, probable = zip(*(_race(run, index, scans, *own) for own in sets.items()), strict=True)
    yield Table(
        "Exact MaxSim",
        f"k = {K}, in ms, over {len(scans.tokens):,} tokens. The index took {cost.seconds:.0f} CPU "
        f"seconds to build, and is {index.info()['bytes'] / scans.tokens.nbytes:.2f} times their "
        "size. maxsim-cpu gets the rows grouped by length, which is quicker than its call for rows "
        "of any length. NumPy's scan is one matrix product in float32.",
        ["queries", "tokens a query", "annidx", "maxsim-cpu", "NumPy", "maxsim-cpu ÷ annidx"],
        exact,
    )
    yield Table(
        f"MaxSim at recall {RECALL}",
        "In ms, beside the quicker of those two full scans.",
        ["queries", "annidx", "its recall", "full scan", "scan ÷ annidx"],
        probable,
    )
    yield _reranking(run, index, scans, sets["glosses"])


def _race(
    run: Run, index: annidx.Index, scans: _Scans, name: str, queries: list[Array]
) -> tuple[list[Any], list[Any]]:
    true, probably = index.search(queries, threads=1), partial(index.search, recall=RECALL)
    for at, query in enumerate(queries[:CHECKED]):
        scores = scans.scores(query)
        found = scores[true.ids[at]], np.sort(scores)[: -K - 1 : -1]
        if not np.allclose(found, -true.distances[at], 1e-5):
            raise BenchError(f"the answer to query {at} of the {name} is not NumPy's")
    distances = np.array([probably(query).distances for query in queries])
    recall = float(np.mean(distances <= true.distances[:, -1:]))
    sides = (
        Side(call, queries) for call in (index.search, probably, scans.by_peer, scans.by_numpy)
    )
    ours, quick, peer, plain = (each / 1000 for each in micros(3 * run.seconds, *sides))
    length, scan = float(np.mean(list(map(len, queries)))), min(peer, plain)
    return (
        [name, length, ours, peer, plain, at_least(peer / ours, 1.5)],
        [name, quick, at_least(recall, RECALL - 0.015), scan, at_least(scan / quick, 20)],
    )


def _reranking(run: Run, index: annidx.Index, scans: _Scans, queries: list[Array]) -> Table:
    lists = index.search(queries, RERANKED, recall=0.5, threads=1).ids.tolist()
    cases = list(zip(queries, lists, strict=True))
    ours, theirs = micros(
        run.seconds,
        Side(lambda case: index.search(case[0], among=case[1]), cases),
        Side(lambda case: scans.rerank(*case), cases),
    )
    return Table(
        "Reranking by MaxSim",
        f"The exact best {K} of {RERANKED} near candidates, given to `among`, in µs.",
        ["queries", "annidx", "maxsim-cpu", "maxsim-cpu ÷ annidx"],
        [["glosses", ours, theirs, theirs / ours]],
    )
