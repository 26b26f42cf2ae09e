"""Growth

From 100,000 rows of sift to ten independently jittered copies of all of it. Each index is built on
one thread from a memory map, and is of the kind that `auto` picks.
"""

import re
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import annidx
from bench.harness.data import Array
from bench.harness.errors import BenchError
from bench.harness.report import Table, at_most
from bench.harness.run import Run
from bench.harness.timing import Searcher, time_queries
from bench.harness.truth import K, distances

COPIES = 10
JITTER = 0.1
"""The noise added to each copy, as a share of the standard deviation of the values."""

_CHECKED_QUERIES, _ROWS_PER_STEP = 20, 100_000
_STATUS = Path("/proc/self/status")


def tables(run: Run) -> Iterator[Table]:
    sift = run.load("sift")
    size, queries = len(sift.train), sift.test
    vectors = _jittered(sift.train, run.folder / "vectors.npy")
    annidx.build(vectors[:20_000], threads=1)  # Compiles the kernels.
    counts = {"part of sift": min(100_000, size // 2), "sift": size, "ten times": COPIES * size}
    rows, seconds, searchers = [], {}, {}
    for name, count in counts.items():
        path, largest = run.folder / name, count == len(vectors)
        build = partial(annidx.build, vectors[:count], path=path, threads=1)
        seconds[name], memory = _cost(build)
        opening = statistics.median(_cost(partial(annidx.open, path))[0] for _ in range(9))
        index = annidx.open(path)
        _check(index, vectors[:count], queries[:_CHECKED_QUERIES])
        searchers[name] = Searcher(partial(index.search, k=K, threads=1), queries, True)
        rows.append(
            [
                name,
                count,
                index.info()["segments"],
                seconds[name],
                at_most(seconds[name] / seconds["sift"], 15) if largest else None,
                memory and at_most(memory / 2**30, 4 if largest else None),
                index.info()["bytes"] / 2**30,
                at_most(opening * 1e3, 50 if largest else None),
            ]
        )
    yield Table(
        "Building and opening",
        "By the clock. The build's own memory is the growth of the process's anonymous memory, "
        "sampled every 5 ms; it leaves out mapped files, which the system can drop at any time.",
        ["set", "rows", "segments", "build, s", "÷ sift", "memory, GiB", "files, GiB", "open, ms"],
        rows,
    )

    one, batch = (time_queries(searchers, size, run.seconds) for size in (1, 200))
    by_recall = {
        name: searcher._replace(search=partial(searcher.search, recall=0.95))
        for name, searcher in searchers.items()
    }
    probable = time_queries(by_recall, 1, run.seconds)
    yield Table(
        "Searching",
        f"µs a query, k = {K}, one thread.",
        ["set", "rows", "exact, one query", "exact, batch of 200", "recall=0.95, one query"],
        [[name, count, one[name], batch[name], probable[name]] for name, count in counts.items()],
    )


def _jittered(train: Array, path: Path) -> Array:
    """A map of the copies, one after another."""
    rng, spread = np.random.default_rng(0), JITTER * train[:_ROWS_PER_STEP].std()
    copies = np.lib.format.open_memmap(path, "w+", train.dtype, (COPIES, *train.shape))
    for copy in copies:
        copy[:] = train + spread * rng.standard_normal(train.shape, train.dtype)
    copies.flush()
    return copies.reshape(-1, train.shape[1])


def _cost(work: Callable[[], object]) -> tuple[float, int | None]:
    """Seconds, and the most that anonymous memory grew by, which is known only on Linux."""

    def anonymous() -> int:
        return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", _STATUS.read_text())[0])

    def watch(before: int) -> int:
        peak = before
        while not done.wait(0.005):
            peak = max(peak, anonymous())
        return peak - before

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        growth = pool.submit(watch, anonymous()) if _STATUS.exists() else None
        start = time.perf_counter()
        try:
            work()
            seconds = time.perf_counter() - start
        finally:
            done.set()
    return seconds, growth and growth.result()


def _check(index: annidx.Index, vectors: Array, queries: Array) -> None:
    """Against a float64 scan, a block at a time."""
    nearest = []
    for start in range(0, len(vectors), _ROWS_PER_STEP):
        block = vectors[start : start + _ROWS_PER_STEP].astype(np.float64)
        scores = np.vecdot(block, block) / 2 - queries @ block.T
        shortlist = np.argpartition(scores, 2 * K)[:, : 2 * K]
        nearest.append(distances("l2", queries[:, None], block[shortlist]))
    true = np.sort(np.hstack(nearest))[:, :K]
    if not np.allclose(index.search(queries, K).distances, true, rtol=1e-9):
        raise BenchError(f"an answer over {len(vectors):,} rows is wrong")
