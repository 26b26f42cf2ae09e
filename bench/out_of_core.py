"""Larger than memory.

All on `graph`, at `recall=0.95` with k = 10, unless a table says otherwise. A *cold* call follows
the eviction of the index's own files from the page cache, on an index opened with
`resident=False`. Pages that are mapped cannot be evicted, so the index is opened anew, and given
one other call, before every three. Bytes are those of the process's own counter. Linux only.
"""

import gc
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import annidx
from annidx.kernels import resources
from bench.harness import (
    Array,
    Cell,
    Dataset,
    Plot,
    Run,
    Searcher,
    Table,
    at_least,
    at_most,
    recall_of,
    time_queries,
)
from bench.harness.data import passage_texts
from bench.harness.on_disk import (
    DiskPeer,
    LanceIvfRq,
    ZvecDiskAnn,
    bytes_read,
    evict,
    unevictable_peak,
)
from bench.harness.run import LOTS, in_memory
from bench.harness.timing import Cost, cost_of
from bench.harness.tuning import tune
from bench.recall import TOLERANCE, ours

RECALL, PEER_ROWS, REFINE_FACTORS = 0.95, 200_000, (3, 10)
WIDE_LIMIT, GROWTH_LIMIT, GROWTH_DIM = 2 << 30, 2 << 30, 128
SIZES = (50_000, 500_000, 5_000_000)
_ROUNDS, _CALLS = 20, 3

Call = Callable[[Any, int], object]
"""Is given an open index and the number of a query."""


class _Cold(NamedTuple):
    first_megabytes: float
    """Read by opening and the first call."""
    megabytes: float
    milliseconds: float


class _Build(NamedTuple):
    path: Path
    seconds: float
    held: float
    """In GB."""


def tables(run: Run) -> Iterator[Table | Plot]:
    passages = run.load("passages")
    yield against_peers(run, passages.head(PEER_ROWS))
    yield other_searches(run, passages.head(PEER_ROWS))
    yield from growth(run, passages)
    rows = [cold_row("passages", run.build(passages, "graph")[0], passages.test, 1)]
    del passages
    wide = run.load("wide")
    yield bounded_build(run, wide, builds := wide_builds(run, wide))
    yield Table(
        "Cold queries",
        "Megabytes read, and milliseconds.",
        ["Set", "Index, MB", "Opening and the first query", "A further query", "Its time"],
        [*rows, cold_row("wide", builds[0].path, wide.test, 2)],
    )


def cold(
    path: Path,
    reopen: Callable[[], Any],
    close: Callable[[], object],
    call: Call,
    rounds: int = _ROUNDS,
) -> _Cold:
    call(reopen(), 0)  # Loads the code.
    firsts, later = [], []
    for number in range(1, rounds * (_CALLS + 1), _CALLS + 1):
        index = None
        close()
        evict(path)
        before = bytes_read()
        call(index := reopen(), number)
        firsts.append(bytes_read() - before)
        for query in range(number + 1, number + _CALLS + 1):
            evict(path)
            before, start = bytes_read(), time.perf_counter()
            call(index, query)
            later.append((bytes_read() - before, time.perf_counter() - start))
    size, seconds = np.mean(later, axis=0).tolist()
    return _Cold(float(np.mean(firsts)) / 1e6, size / 1e6, seconds * 1e3)


def cold_index(path: Path, call: Call, rounds: int = _ROUNDS) -> _Cold:
    return cold(path, partial(annidx.open, path, resident=False), gc.collect, call, rounds)


def by_recall(queries: Array, **options: Any) -> Call:
    return lambda index, at: index.search(queries[at], recall=RECALL, **options)


def cold_row(name: str, path: Path, queries: Array, most: float) -> list[Cell]:
    found, size = cold_index(path, by_recall(queries)), annidx.open(path).info()["bytes"]
    sizes = at_most(found.first_megabytes, 30), at_most(found.megabytes, most)
    return [name, size / 1e6, *sizes, found.milliseconds]


def cold_peer(peer: DiskPeer) -> tuple[float, _Cold]:
    tuned = tune(peer, RECALL, within=(peer.data, partial(recall_of, peer.data)))

    def search(_: object, at: int) -> None:
        peer.search(peer.queries[at : at + 1], 10, tuned.setting or 0)

    found = cold(peer.path, lambda: peer.index, peer.close, search)
    peer.close()
    return tuned.recall, found


def with_text(run: Run, data: Dataset) -> Path:
    def write(path: Path) -> Cost:
        texts = passage_texts("train", len(data.train))
        payloads = ({"lot": row % LOTS, "text": text} for row, text in enumerate(texts))
        settings = {"kind": "graph", "metric": data.metric, "text_fields": ["text"]}
        make = partial(annidx.build, data.train, path=path, payloads=payloads, overwrite=True)
        return cost_of(lambda: make(**settings).close())[1]

    return run.once(f"{data.fingerprint}-text.annidx", write)[0]


def against_peers(run: Run, data: Dataset) -> Table:
    path = with_text(run, data)
    recall = ours(annidx.open(path), data, RECALL).recall
    own, rows = cold_index(path, by_recall(data.test)), []
    for peer in ZvecDiskAnn(data), *(LanceIvfRq(data, factor) for factor in REFINE_FACTORS):
        reached, other = cold_peer(peer)
        ratio = at_least(other.milliseconds / own.milliseconds, 1)
        rows.append([peer.name.replace("/", ", "), reached, *other, ratio])
    return Table(
        "Cold queries beside peers",
        f"On the first {len(data.train):,} rows of passages. Each peer has its default index and "
        "its own caches, and is tuned for the least setting that reaches the recall.",
        ["Index", "Recall", "Opening and first, MB", "A query, MB", "ms", "÷ annidx"],
        [["annidx", recall, *own, None], *rows],
    )


def other_searches(run: Run, data: Dataset) -> Table:
    queries = data.test
    words = [" ".join(text.split()[:4]) for text in passage_texts("test", 100)]
    path = with_text(run, data)
    ids = np.random.default_rng(0).integers(len(data.train), size=(100, 10))
    calls: dict[str, Call] = {
        "`recall`, and the payloads": lambda index, at: by_recall(queries)(index, at).payloads,
        "`recall`, a batch of 100": lambda index, at: index.search(
            queries[100 * at :][:100], recall=RECALL
        ),
        "`recall`, where half match": by_recall(queries, where={"lot": {"$lt": LOTS // 2}}),
        "`recall`, where 0.1% match": by_recall(queries, where={"lot": {"$lt": LOTS // 1000}}),
        "Exact": lambda index, at: index.search(queries[at]),
        "Exact, a batch of 100": lambda index, at: index.search(queries[100 * at :][:100]),
        "`eps=0.5`": lambda index, at: index.search(queries[at], eps=0.5),
        "Text of four words": lambda index, at: index.search_text(words[at]),
        "`get` of ten ids": lambda index, at: index.get(ids[at]),
    }
    return Table(
        "Other cold calls",
        f"On the first {len(data.train):,} rows of passages with their text, which take "
        f"{annidx.open(path).info()['bytes'] / 1e6:,.0f} MB.",
        ["Call", "Opening and the first, MB", "A further one, MB", "ms"],
        [[name, *cold_index(path, call, 4)] for name, call in calls.items()],
    )


def _build_in_child(source: Callable[[], Any], path: Path, limit: int | None) -> Cost:
    if limit:  # The files in which a container states its limit.
        (group := path.with_suffix(".cgroup")).mkdir(exist_ok=True)
        (group / "memory.max").write_text(str(limit))
        resources._CGROUPS = group
        resources.usable_memory.cache_clear()
    settings: dict[str, Any] = {
        "kind": "graph",
        "metric": "cosine",
        "threads": 1,
        "overwrite": True,
    }
    annidx.build(np.random.default_rng(0).random((17_000, 32), np.float32), **settings)  # Compiles.
    with unevictable_peak() as peak:
        seconds = cost_of(lambda: annidx.build(source(), path=path, **settings).close())[1].seconds
    return Cost(seconds, peak[0])


def build(run: Run, name: str, source: Callable[[], Any], limit: int | None) -> _Build:
    def write(path: Path) -> Cost:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_build_in_child, source, path, limit).result()

    path, cost = run.once(f"{name}-within-{limit}.annidx", write)
    return _Build(path, cost.seconds, (cost.peak_bytes or 0) / 1e9)


def wide_builds(run: Run, data: Dataset) -> list[_Build]:
    np.save(file := run.folder / "wide.npy", data.train)
    source = partial(np.load, file, mmap_mode="r")
    builds = [build(run, data.fingerprint, source, limit) for limit in (None, WIDE_LIMIT)]
    file.unlink()
    return builds


def bounded_build(run: Run, data: Dataset, builds: list[_Build]) -> Table:
    sides = [ours(in_memory(own.path), data, RECALL) for own in builds]
    times = list(
        time_queries(dict(enumerate(side.searcher for side in sides)), 1, run.seconds).values()
    )
    names = "The machine's", f"{WIDE_LIMIT >> 30} GiB"
    return Table(
        "Building in little memory",
        "wide from a mapped `.npy` file, on one thread. The limit is given as a container gives "
        "it, in a file that annidx reads, but the system does not enforce it. Memory is the "
        "whole process's peak, less the pages that can be evicted. Searches are warm.",
        [
            "Limit",
            "Segments",
            "Memory, GB",
            "CPU, s",
            "÷ the first",
            "Recall",
            "Search, µs",
            "÷ the first",
        ],
        [
            [
                name,
                annidx.open(own.path).info()["segments"],
                at_most(own.held, 3),
                own.seconds,
                at_most(own.seconds / builds[0].seconds, 1.5),
                side.recall,
                micros,
                at_most(micros / times[0], 1.15),
            ]
            for name, own, side, micros in zip(names, builds, sides, times, strict=True)
        ],
    )


def mixed_rows(file: Path, count: int) -> Iterator[Array]:
    rows, rng = np.load(file, mmap_mode="r"), np.random.default_rng(0)
    for first in range(0, count, 10_000):
        own, other = (
            np.arange(first, min(count, first + 10_000)) % len(rows),
            rng.integers(len(rows), size=10_000),
        )
        yield rows[own] + 0.5 * rows[other[: len(own)]]


def growth_builds(run: Run, data: Dataset) -> dict[int, _Build]:
    np.save(file := run.folder / "parts.npy", data.train[:, :GROWTH_DIM])
    sizes = (20_000, 40_000) if run.quick else SIZES
    return {
        size: build(run, f"mixed-{size}", partial(mixed_rows, file, size), GROWTH_LIMIT)
        for size in sizes
    }


def growth(run: Run, data: Dataset) -> Iterator[Table | Plot]:
    queries, rows = np.ascontiguousarray(data.test[:, :GROWTH_DIM]), []
    for size, own in growth_builds(run, data).items():
        found, index = cold_index(own.path, by_recall(queries)), in_memory(own.path)
        kth = index.search(queries[:300]).distances[:, -1:]
        recall = float(np.mean(index.search(queries[:300], recall=RECALL).distances <= kth))
        searcher = Searcher(partial(index.search, recall=RECALL), queries, takes_vector=True)
        warm, stored = time_queries({"": searcher}, 1, run.seconds)[""], index.info()["bytes"] / 1e9
        rows.append(
            [size, stored, own.seconds, own.held, recall, warm, found.milliseconds, found.megabytes]
        )
    columns = [
        "Rows",
        "Index, GB",
        "Build, CPU s",
        "Memory, GB",
        "Recall",
        "Warm, µs",
        "Cold, ms",
        "Cold, MB",
    ]
    yield Table(
        "Up to five million rows",
        f"Each row is the first {GROWTH_DIM} values of a passage plus half those of another, "
        f"taken at random. The queries are plain passages. The rows come from an iterator, under a "
        f"stated limit of {GROWTH_LIMIT >> 30} GiB.",
        columns,
        [
            [f"{row[0]:,}", *row[1:4], at_least(row[4], RECALL - TOLERANCE), *row[5:]]
            for row in rows
        ],
    )
    panels = {columns[at]: {"graph": [(row[0], row[at]) for row in rows]} for at in (2, 3, 5, 6, 7)}
    yield Plot("Time, memory and bytes read against rows", "rows", "", panels, "log")
