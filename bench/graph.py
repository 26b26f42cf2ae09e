"""The graph under other conditions.

All at `recall=0.95` and one query a call, unless a table says otherwise. Times are microseconds a
query, and peers are tuned as under search by recall.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np

from bench.harness import (
    Array,
    Cell,
    Dataset,
    Run,
    Searcher,
    Table,
    at_least,
    machine,
    peers,
    recall_of,
    time_queries,
)
from bench.harness.approximate import FaissHnsw, SymphonyQG
from bench.harness.run import LOTS
from bench.harness.tuning import delivered, tune
from bench.recall import race
from bench.variations import ONLY_AVX2

RECALL = 0.95
PERCENTAGES = (50, 10, 1)
SIZES = (100_000,)
RACE = ["Delivered", "`graph`", "SymphonyQG", "Its ef", "Its recall", "×"]


def tables(run: Run) -> Iterator[Table]:
    passages, glosses = run.load("passages"), run.load("glosses")
    peer = FaissHnsw(passages)
    yield Table(
        "Filters",
        "`where` admits a random share of passages. The peer is faiss's `IndexHNSWFlat` (M 32) "
        "with a bitmap selector.",
        ["Eligible", "Delivered", "`graph`", "faiss", "Its ef", "Its recall", "×"],
        [filtered(run, passages, peer, percentage) for percentage in PERCENTAGES],
    )
    del peer
    heads = [passages.head(rows) for rows in SIZES if rows < len(passages.train)]
    yield Table(
        "Growth",
        "The first rows of passages.",
        ["Rows", *RACE],
        [[f"{len(data.train):,}", *against_peer(run, data)] for data in (*heads, passages)],
    )
    if machine.has("avx2"):
        with (
            patch.dict(os.environ, ONLY_AVX2),
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            rows = pool.submit(on_avx2, run).result()
        method = "Only annidx is held to AVX2. SymphonyQG still uses all that the processor has."
        yield Table("The graph on AVX2", method, ["Set", *RACE], rows)
    yield Table(
        "The graph on two threads",
        "On batches.",
        ["Set", "One thread", "Two threads", "Speed-up"],
        [two_threads(run, data) for data in (passages, glosses)],
    )


def eligible_rows(data: Dataset, percentage: int) -> tuple[Array, Dataset]:
    mask = np.arange(len(data.train)) % LOTS < percentage * LOTS // 100
    return mask, replace(data, train=data.train[mask], train_labels=None)


def recall_within(mask: Array, part: Dataset, rows: Array) -> float:
    places = np.where(mask, np.cumsum(mask) - 1, -1)
    return recall_of(part, np.where(rows < 0, -1, places[rows]))


def filtered(run: Run, data: Dataset, peer: FaissHnsw, percentage: int) -> list[Cell]:
    mask, part = eligible_rows(data, percentage)
    score, where = partial(recall_within, mask, part), {"lot": {"$lt": percentage * LOTS // 100}}
    search = partial(run.index(data, "graph").search, recall=RECALL, where=where)
    own = Searcher(search, data.test, takes_vector=True)
    recall = delivered(own, 1, score)
    peer.restrict(mask)
    other = tune(peer, min(RECALL, recall), within=(part, score))
    mine, theirs = time_queries({"own": own, "other": other.searcher}, 1, run.seconds).values()
    ratio = at_least(theirs / mine, 2)
    return [f"{percentage}%", recall, mine, theirs, other.setting, other.recall, ratio]


def against_peer(run: Run, data: Dataset) -> list[Cell]:
    return race(run, data, run.index(data, "graph"), SymphonyQG(data), 10, RECALL, "one")[4:]


def on_avx2(run: Run) -> list[list[Cell]]:
    return [[data.name, *against_peer(run, data)] for data in run.datasets("passages", "glosses")]


def two_threads(run: Run, data: Dataset) -> list[Cell]:
    index = run.index(data, "graph")
    searchers = {n: peers.ours(index, data, recall=RECALL, threads=n) for n in (1, 2)}
    one, two = time_queries(searchers, data.batch, 3 * run.seconds).values()
    return [data.name, one, two, at_least(one / two, 1.8)]
