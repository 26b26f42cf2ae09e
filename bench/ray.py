"""Shards on Ray.

A local Ray cluster searches sift in two shards, beside one process that has all of it.
"""

import math
import time
from collections.abc import Iterator

from bench._local_ray import local_cluster
from bench.harness import K, Run, Side, Table, at_least, check_answers, race

SHARDS = 2
BILLION = 10**9
NODE_CORES = 32
NODE_CACHE_BYTES = 200e9


def tables(run: Run) -> Iterator[Table]:
    data = run.load("sift")
    rows, queries = len(data.train), data.test[: data.batch]
    whole = run.index(data)
    with local_cluster(cpus=SHARDS):
        import annidx.ray

        start = time.perf_counter()
        sharded = annidx.ray.build(data.train, path=run.folder / "sift", shards=SHARDS, threads=1)
        build_seconds = time.perf_counter() - start
        row_bytes = sharded.info()["bytes"] / rows

        sides = {}
        for name, index in (("one process", whole), ("two shards", sharded)):
            check_answers(data, index.search(queries, K, threads=1))

            def search(some, index=index):
                return index.search(some, K, threads=1)

            sides[name, "batch"] = Side(search, [queries])
            sides[name, "one"] = Side(search, list(queries))
        seconds = race(sides, 3 * run.seconds)

    speedup = seconds["one process", "batch"] / seconds["two shards", "batch"]
    yield Table(
        "Two shards against one process",
        f"Exact search of {rows:,} rows, k = {K}, on one thread in each process. The shards' times "
        "include the round trip and the merge.",
        ["index", f"µs a query, batch of {len(queries):,}", "batch speed", "µs for a lone query"],
        [
            [name, seconds[name, "batch"] / len(queries) * 1e6, ratio, seconds[name, "one"] * 1e6]
            for name, ratio in (("one process", 1.0), ("two shards", at_least(speedup, 1.3)))
        ],
    )

    row_build = build_seconds * SHARDS / rows
    row_search = seconds["two shards", "batch"] / len(queries) * SHARDS / rows
    nodes = math.ceil(BILLION * row_bytes / NODE_CACHE_BYTES)
    cores = nodes * NODE_CORES
    yield Table(
        "A billion vectors: an estimate",
        "Only the costs a row are measured; the build's includes starting Ray's workers. The rest "
        f"is an estimate for rows like sift's, on nodes of {NODE_CORES} such cores with "
        f"{NODE_CACHE_BYTES / 1e9:.0f} GB of page cache, one shard a core. It takes costs to grow "
        "in step with the rows. Larger shards prune better than that, but cores that share memory "
        "and a network do worse.",
        ["what", "measured, a row", "estimate for a billion rows"],
        [
            ["storage", f"{row_bytes:.0f} bytes", f"{BILLION * row_bytes / 1e9:,.0f} GB"],
            [
                "cluster",
                None,
                f"{nodes} nodes, {cores} shards of {BILLION / cores / 1e6:.0f} million",
            ],
            [
                "build",
                f"{row_build * 1e6:.1f} core-µs",
                f"{BILLION * row_build / cores / 60:.0f} min",
            ],
            [
                "exact search, in batches",
                f"{row_search * 1e9:.2f} core-ns",
                f"{cores / (BILLION * row_search):,.0f} queries a second",
            ],
        ],
    )
