"""Other settings.

Exact search by `cluster` against faiss's scan, and by `bbd` against pynanoflann, with one setting
changed at a time.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from unittest.mock import patch

from bench.harness import (
    HIGH,
    LOW,
    Cell,
    Dataset,
    K,
    Run,
    Table,
    at_least,
    machine,
    peers,
    time_modes,
    time_queries,
)
from bench.harness.data import usual_kind

ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
COLUMNS = ["Set", "Setting", "One, µs", "Peer", "One, ×", "Batch, µs", "Peer", "Batch, ×"]


def tables(run: Run) -> Iterator[Table]:
    rows = []
    for data in run.datasets(*HIGH, *LOW):
        rows += [compare(run, data, f"k = {k}", k) for k in (1, 100)]
        if data.name in HIGH:
            rows.append(compare(run, replace(data, metric="ip"), "ip"))
    yield Table("k and the inner product", "The peer for ip is `IndexFlatIP`.", COLUMNS, rows)

    if machine.has("avx2"):
        # These libraries choose their instructions as they load, so this needs a new process.
        with (
            patch.dict(os.environ, ONLY_AVX2),
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            rows = pool.submit(compare_on_avx2, run).result()
        yield Table("AVX2", "Numba, faiss and OpenBLAS are all held to AVX2.", COLUMNS, rows)

    yield Table(
        "Two threads",
        "annidx alone, on batches. The turns are long, since shared cores vary in speed.",
        ["Set", "One thread, µs", "Two threads, µs", "Speed-up"],
        [two_threads(run, data) for data in run.datasets(*HIGH, *LOW)],
    )


def compare(run: Run, data: Dataset, setting: str, k: int = K) -> list[Cell]:
    peer = peers.faiss_flat if data.name in HIGH else peers.nanoflann
    searchers = [peers.ours(run.index(data, usual_kind(data)), data, k), peer(data, k)]
    row: list[Cell] = [data.name, setting]
    for _, (ours, theirs) in time_modes(searchers, data, run.seconds / 2):
        row += [ours, theirs, theirs / ours]
    return row


def compare_on_avx2(run: Run) -> list[list[Cell]]:
    return [compare(run, data, "AVX2") for data in run.datasets(*HIGH, *LOW)]


def two_threads(run: Run, data: Dataset) -> list[Cell]:
    index = run.index(data, usual_kind(data))
    searchers = {threads: peers.ours(index, data, threads=threads) for threads in (1, 2)}
    one, two = time_queries(searchers, data.batch, 8 * run.seconds).values()
    return [data.name, one, two, at_least(one / two, 1.7 if data.name in HIGH else None)]
