"""A live store

What writes cost, and what they and filters cost later searches. Everything runs on one thread, on
stored indexes of the kind that `auto` picks.
"""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lancedb
import lmdb
import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

import annidx
from bench.harness.data import HIGH, LOW, Array, Dataset
from bench.harness.errors import BenchError
from bench.harness.peers import ours
from bench.harness.report import Table, at_least, at_most
from bench.harness.run import Run
from bench.harness.timing import Side, race, time_queries
from bench.harness.truth import K, distances

BATCH = 1000
ADDS = 1000


def tables(run: Run) -> Iterator[Table]:
    with threadpool_limits(1):
        yield _single_adds(run)
        yield _streaming(run)
        yield _replacing(run)
        yield _filtering(run)


def _seconds(call: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def _writable_copy(run: Run, data: Dataset) -> annidx.Index:
    path = run.folder / "copy"
    shutil.rmtree(path, ignore_errors=True)
    return annidx.open(shutil.copytree(run.build(data)[0], path), writable=True)


def _single_adds(run: Run) -> Table:
    sift, rows = run.load("sift"), []
    bare = lmdb.open(str(run.folder / "bare"), map_size=1 << 30)

    def commit(number: int, vector: Array) -> None:
        with bare.begin(write=True) as transaction:
            transaction.put(b"%08d" % number, vector.tobytes())

    for data in sift.head(1000), sift:
        index, adds, commits = _writable_copy(run, data), [], []
        os.sync()  # Or else the first add would wait for the copy to reach the disk.
        for number, vector in enumerate(data.test[:ADDS]):
            commits.append(_seconds(commit, number, vector) * 1e3)
            adds.append(_seconds(index.add, vector[None]) * 1e3)
        if index.search(data.test[:ADDS], k=1).distances.any():
            raise BenchError("an added row was not found")
        index.close()
        add, bare_commit = statistics.median(adds), statistics.median(commits)
        share = at_most(add / bare_commit, round(3 + 1 / bare_commit, 1))  # 3 commits and 1 ms.
        rows.append([f"{len(data.train):,} rows", bare_commit, add, share, max(adds)])
    return Table(
        "Adding one row",
        f"{ADDS:,} durable adds to an index of sift, alternating with bare synced LMDB commits of "
        "the same vectors. The worst add is one that flushes the write buffer.",
        ["index", "LMDB commit, ms", "median add, ms", "÷ commit", "worst add, ms"],
        rows,
    )


def _streaming(run: Run) -> Table:
    data = run.load("sift")
    run.build(data)
    bulk = _seconds(partial(annidx.build, path=run.folder / "bulk"), data.train)
    index = annidx.create(path=run.folder / "stream")
    batches = np.split(data.train, range(BATCH, len(data.train), BATCH))
    adds = [_seconds(index.add, batch) for batch in batches]
    whole = sum(adds) + _seconds(index.close)
    index = annidx.open(run.folder / "stream")
    searchers = {"bulk": ours(run.index(data), data), "stream": ours(index, data)}
    each = time_queries(searchers, 1, run.seconds)
    ratio, slower = at_most(whole / bulk, 6), each["stream"] / each["bulk"]
    return Table(
        "Streaming",
        f"Adding all rows in durable batches of {BATCH:,} and closing, against one build, by the "
        "clock. The last column compares the time of one exact query afterwards.",
        ["set", "build, s", "stream, s", "÷ build", "worst batch, s", "segments", "search ÷ built"],
        [[data.name, bulk, whole, ratio, max(adds), index.info()["segments"], slower]],
    )


def _replacing(run: Run) -> Table:
    rows = []
    for data in map(run.load, HIGH + LOW):
        index = _writable_copy(run, data)
        chosen = np.random.default_rng(0).permutation(len(data.train))[: len(data.train) // 5]
        for ids in np.split(chosen, range(BATCH, len(chosen), BATCH)):
            index.upsert(data.train[ids], ids=ids)
        index.close()  # Finishes the merges.
        index = annidx.open(run.folder / "copy", writable=True)
        replaced = index.snapshot()
        index.compact()
        indexes = {"fresh": run.index(data), "replaced": replaced, "compacted": index}
        searchers = {name: ours(each, data) for name, each in indexes.items()}
        for mode, batch in ("one query", 1), ("batch", data.batch):
            fresh, *later = time_queries(searchers, batch, run.seconds).values()
            ratios = at_most(later[0] / fresh, 2), at_most(later[1] / fresh, 1.1)
            rows.append([data.name, mode, fresh, replaced.info()["segments"], *ratios])
    return Table(
        "Searching after a fifth of the rows are replaced",
        f"A random fifth is upserted again in batches of {BATCH:,}, which deletes each row from "
        f"its segment and adds it to another. Exact, k = {K}.",
        ["set", "calls", "fresh, µs", "segments", "replaced ÷ fresh", "compacted ÷ fresh"],
        rows,
    )


def _filtering(run: Run) -> Table:
    data, rng = run.load("glosses"), np.random.default_rng(0)
    count, slots = len(data.train), rng.permutation(len(data.train))
    by_slot = slots.argsort()
    payloads = ({"slot": slot} for slot in slots.tolist())
    index = annidx.build(data.train, path=run.folder / "slots", metric="cosine", payloads=payloads)
    vectors = pa.FixedSizeListArray.from_arrays(data.train.ravel(), data.dim)
    table = lancedb.connect(run.folder / "lance").create_table(
        "glosses", pa.table({"vector": vectors, "slot": slots})
    )

    def by_where(query: Array, low: int, high: int) -> Array:
        return index.search(query, K, where={"slot": {"$gte": low, "$lt": high}}).distances

    def by_among(query: Array, low: int, high: int) -> Array:
        return index.search(query, K, among=by_slot[low:high]).distances

    def by_lance(query: Array, low: int, high: int) -> Array:
        search = table.search(query).distance_type("cosine").limit(K).select(["slot", "_distance"])
        found = search.where(f"slot >= {low} AND slot < {high}", prefilter=True).to_arrow()
        return found["_distance"].to_numpy()

    rows, unfiltered = [], ours(index, data).side(1)
    for share in 0.5, 0.01, 0.0001:
        kept = round(share * count)
        lows = rng.integers(count - kept, size=len(data.test)).tolist()
        cases = [(query, low, low + kept) for query, low in zip(data.test, lows, strict=True)]
        sides = {"unfiltered": unfiltered}
        for search in by_where, by_among, by_lance:
            for query, low, high in cases[:3]:
                eligible = data.train[(low <= slots) & (slots < high)]
                true = np.sort(distances("cosine", query, eligible))[:K]
                tolerance = 1e-5 if search is by_lance else 1e-9
                if not np.allclose(search(query, low, high), true, 0, tolerance):
                    raise BenchError(f"{search.__name__} is wrong when keeping {share:.2%}")
            sides[search.__name__] = Side(lambda case, search=search: search(*case), cases)
        plain, where, among, lance = (each * 1e6 for each in race(sides, run.seconds).values())
        ratios = at_most(where / plain, 2), at_most(among / plain, 2), at_least(lance / where, 15)
        rows.append([f"{share * 100:g}%", plain, where, among, lance, *ratios])
    ratio_names = "where ÷ none", "among ÷ none", "LanceDB ÷ where"
    return Table(
        "Filtered search",
        f"Exact, k = {K}, on glosses, one query a call, in µs. Each row has a random rank as its "
        "payload, and each query keeps another range of ranks, given as `where` or as the ids for "
        "`among`. LanceDB has no vector index, filters first, and may use every core.",
        ["kept", "none", "where", "among", "LanceDB", *ratio_names],
        rows,
    )
