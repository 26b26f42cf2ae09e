"""Streaming into a live index

How evenly writes return while merges run beside them, what that costs a reader in another process,
and how much memory payloads take to build. Writers and merges may use every core.
"""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import annidx
from bench.harness import (
    Array,
    BenchError,
    Dataset,
    K,
    Plot,
    Run,
    Table,
    at_least,
    at_most,
    cost_of,
    time_queries,
)
from bench.harness.approximate import DynamicVamana
from bench.harness.tuning import tune

TAKES_OWN_DATA = True
ROWS, BATCH, RECALL = 200_000, 500, 0.95
THROTTLE = 5
"""A paced stream takes this many times as long as a bulk build."""

_QUERIES, _READER_PAUSE = 50, 9
_ADDRESS_SPACE = 6 << 30
_SHAPES: dict[str, tuple[int, Callable[[int], dict[str, Any]]]] = {
    "300 integers a row": (30_000, lambda n: {"n": [(n * at) % 50_000 for at in range(300)]}),
    "1,000 bytes of text a row": (30_000, lambda n: {"text": f"{n:09} " * 100}),
    "another key in every row": (100_000, lambda n: {f"key {n}": n}),
}


class _Stream(NamedTuple):
    adds: Array
    """The seconds of each."""
    seconds: float
    """Of the whole, with `close()`."""
    reads: list[tuple[float, ...]]
    """For each look of the reader: when, its CPU seconds a query, and its recall."""


def tables(run: Run) -> Iterator[Table | Plot]:
    for data in run.datasets("passages"):
        yield from _streaming(run, data if run.own else data.head(ROWS))
    if not run.own:
        yield _memory(run)


def _processes() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def _streaming(run: Run, data: Dataset) -> Iterator[Table | Plot]:
    paced_rows, free_rows, reader_rows, panels = [], [], [], {}
    speeds: dict[str, Any] = {}
    recalls: dict[str, Any] = {}
    for kind in "cluster", "graph":
        settings: dict[str, Any] = {"kind": kind, "metric": data.metric, "overwrite": True}
        bulk_path, queries = run.folder / "bulk", data.test[:_QUERIES]
        with annidx.build(data.train[:5000], path=bulk_path, **settings) as small:  # Compiles.
            small.add(data.train[:BATCH])
            _look(small, queries)
        start = time.perf_counter()
        annidx.build(data.train, path=bulk_path, **settings).close()
        bulk = time.perf_counter() - start
        streams = {
            "paced": _stream(run, data, settings, THROTTLE * bulk, queries),
            "unthrottled": _stream(run, data, settings, 0, queries),
        }
        with annidx.open(bulk_path) as index:
            compacted = statistics.median(_look(index, queries)[0] for _ in range(9))

        median, p99, worst = np.percentile(streams["paced"].adds, [50, 99, 100]).tolist()
        evenness = at_most(p99 / median, 5), at_most(worst / median, 30)
        paced_rows.append([kind, median * 1e3, p99 * 1e3, worst * 1e3, *evenness])
        adds, whole, _ = streams["unthrottled"]
        shares = at_most(100 * float(adds.max()) / bulk, 5), at_most(whole / bulk, 4)
        free_rows.append([kind, bulk, whole, float(adds.max()) * 1e3, *shares])
        for name, stream in streams.items():
            if stream.reads:
                times, *measured = np.transpose(stream.reads)
                for plotted, values in zip(
                    (speeds, recalls), (1e6 * measured[0], measured[1]), strict=True
                ):
                    points = zip((times - times[0]).tolist(), values.tolist(), strict=True)
                    plotted.setdefault(kind, {})[name] = list(points)
                lasted = np.diff(times, append=times[-1] + 0.05)  # Early looks are more frequent.
                seconds, recall = np.average(measured, 1, lasted).tolist()
                marks = at_most(seconds / compacted, 3), at_least(recall, RECALL - 0.015)
                reader_rows.append([kind, name, len(stream.reads), seconds * 1e6, *marks])
        panels[kind] = {
            name: [(n * BATCH, each * 1e3) for n, each in enumerate(streams[name].adds.tolist())]
            for name in ("unthrottled", "paced")
        }
    peer = tune(DynamicVamana(data, BATCH), RECALL)
    theirs = time_queries({"": peer.searcher}, 1, run.seconds)[""]
    late = float(
        np.mean(
            [micros for _, micros in speeds["graph"]["paced"]][
                -len(speeds["graph"]["paced"]) // 5 :
            ]
        )
    )
    stream_of = f"{len(data.train):,} rows of {data.name} in durable batches of {BATCH}"
    yield Table(
        "A paced stream",
        f"{stream_of}, held to a fifth of the rate of a bulk build, beside a reader.",
        ["kind", "median add, ms", "99th, ms", "worst, ms", "99th ÷ median", "worst ÷ median"],
        paced_rows,
    )
    yield Table(
        "An unthrottled stream",
        f"{stream_of}, as fast as they are taken, and then `close()`, beside a reader.",
        ["kind", "build, s", "stream, s", "worst add, ms", "worst, % of build", "stream ÷ build"],
        free_rows,
    )
    yield Table(
        "A reader meanwhile",
        f"Another process asks {_QUERIES} queries, one a call, with k = {K} and recall={RECALL}, "
        "and then pauses, so as to use a tenth of a core. Its CPU time includes opening new "
        "segments. Its recall is against an exact search of the same snapshot. Both are means over "
        "the stream, and the time is compared with that on the bulk build, which is compact.",
        ["kind", "stream", "looks", "query, µs", "÷ compacted", "recall"],
        reader_rows,
    )
    yield Table(
        "That reader beside SVS",
        "The last fifth of its looks during the paced stream into `graph`. The peer is SVS's "
        "`DynamicVamana` (degree 32), given the same batches and then timed at rest.",
        ["Rows", "`graph`, µs", "SVS, µs", "Its window", "Its recall", "×"],
        [
            [
                f"{len(data.train):,}",
                late,
                theirs,
                peer.setting,
                peer.recall,
                at_least(theirs / late, 1),
            ]
        ],
    )
    yield Plot("Write latency over the stream", "rows before the add", "ms", panels)
    yield Plot("The reader's time over the stream", "seconds", "µs a query", speeds)
    yield Plot(
        "The reader's recall over the stream", "seconds", "recall", recalls, y_scale="linear"
    )


def _stream(
    run: Run, data: Dataset, settings: dict[str, Any], seconds: float, queries: Array
) -> _Stream:
    """Add all rows, spread over at least this long, under a reader."""
    path, flag = run.folder / "stream", run.folder / "reading"
    batches = np.split(data.train, range(BATCH, len(data.train), BATCH))
    index, adds = annidx.create(path=path, **settings), []
    with _processes() as pool:
        reader = pool.submit(_read, path, run.folder / "bulk", flag, queries)
        while not (flag.exists() or reader.done()):
            time.sleep(0.05)
        try:
            start = time.perf_counter()
            for number, batch in enumerate(batches):
                time.sleep(max(0, start + seconds * number / len(batches) - time.perf_counter()))
                before = time.perf_counter()
                index.add(batch)
                adds.append(time.perf_counter() - before)
            failures = index.info()["merge_failures"]
            index.close()
            whole = time.perf_counter() - start
        finally:
            flag.unlink(missing_ok=True)
        reads = reader.result()
    info = annidx.open(path).info()
    if failures or info["unindexed"] or info["count"] != len(data.train):
        raise BenchError(f"the stream had {failures} failed merges, and left {info}")
    return _Stream(np.array(adds), whole, reads)


def _read(path: Path, like: Path, flag: Path, queries: Array) -> list[tuple[float, ...]]:
    """Make the flag once the kernels are loaded, and read until it is removed."""
    with annidx.open(like) as built, annidx.create(kind=built.kind, metric=built.metric) as small:
        _look(built, queries)
        with small.transaction():
            small.add(built.get(range(BATCH)).vectors)
            small.add(queries)
            _look(small, queries)
    index, reads = annidx.open(path), []
    flag.touch()
    while flag.exists():
        start = time.thread_time()
        if len(index):
            reads.append((time.monotonic(), *_look(index, queries)))
        time.sleep(max(0.05, _READER_PAUSE * (time.thread_time() - start)))
    return reads


def _look(index: annidx.Index, queries: Array) -> tuple[float, float]:
    start = time.thread_time()
    with index.snapshot() as view:
        found = np.array([view.search(query, K, recall=RECALL).distances for query in queries])
        seconds = time.thread_time() - start
        kth = view.search(queries, K, threads=1).distances[:, -1:]
    return seconds / len(queries), float(np.mean(found <= kth))


def _memory(run: Run) -> Table:
    rows = []
    for shape, (usual, _) in _SHAPES.items():
        for count in (usual // 10,) if run.quick else (usual, 10 * usual):
            with _processes() as pool:
                seconds, memory, stored = pool.submit(_build, run.folder, shape, count).result()
            share = at_most(memory / stored, 4)
            rows.append([shape, f"{count:,}", stored / 1e6, memory / 1e6, seconds, share])
    return Table(
        "Memory for payloads",
        "What payloads from a generator add to the files and to the peak resident memory of a "
        f"build of 4-dimensional rows, in a new process with {_ADDRESS_SPACE >> 30} GiB of address "
        "space. Mapped files count as memory. Linux only.",
        ["payloads", "rows", "stored, MB", "memory, MB", "CPU, s", "memory ÷ stored"],
        rows,
    )


def _build(folder: Path, shape: str, count: int) -> tuple[float, int, int]:
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    vectors = np.random.default_rng(0).random((count, 4), np.float32)
    annidx.build(vectors[:5000], kind="flat", threads=1)

    def cost(payloads: Any) -> Array:
        settings: dict[str, Any] = {"kind": "flat", "threads": 1, "overwrite": True}
        size, (seconds, peak) = cost_of(
            lambda: annidx.build(vectors, path=folder / "m", payloads=payloads, **settings).info()
        )
        return np.array([seconds, peak or 0, size["bytes"]])

    without = cost(None)
    seconds, memory, stored = cost(map(_SHAPES[shape][1], range(count))) - without
    return float(seconds), int(memory), int(stored)
