"""Memory bandwidth.

One query in high dimensions is bound by the bytes that it reads. This is how fast the kernels read
them, beside the machine's own limit.
"""

from collections.abc import Iterator

import numpy as np

import annidx
from annidx.kernels.best import BYTES, DISTANCES, new_best
from annidx.kernels.distances import prepare
from bench.harness import HIGH, LOW, Array, K, Run, Side, Table, peers, race
from bench.harness.data import usual_kind

STREAMED_BYTES = 1 << 30
COUNTED_QUERIES = 500


def tables(run: Run) -> Iterator[Table]:
    stream = Side(np.max, [np.ones(STREAMED_BYTES // 4, np.int32)])
    rows = []
    for data in run.datasets(*HIGH, *LOW):
        for kind in usual_kind(data), "flat":
            index = run.index(data, kind)
            times = race({"search": peers.ours(index, data).side(1), "stream": stream}, run.seconds)
            work = [tally(index, query) for query in data.test[:COUNTED_QUERIES]]
            read, computed = np.mean(work, axis=0)[[BYTES, DISTANCES]]
            rate, limit = read / times["search"], STREAMED_BYTES / times["stream"]
            figures = computed, read / 1e3, times["search"] * 1e6, rate / 1e9, limit / 1e9
            rows.append([data.name, f"`{kind}`", *figures, f"{rate / limit:.0%}"])
    yield Table(
        "Bytes read by one exact query",
        "The kernels count the bytes of rows, codes and nodes that they read. The limit is one "
        "thread's rate through a 1 GiB array, measured alongside. Data that stays in the "
        "processor's caches can pass it; a tree in low dimensions waits on latency instead.",
        ["Set", "Kind", "True distances", "kB read", "µs", "GB/s", "Limit, GB/s", "Share"],
        rows,
    )


def tally(index: annidx.Index, query: Array) -> Array:
    """The work of one search, which the public API does not tell."""
    snapshot, best = index._store.read(), new_best(1, K)
    snapshot.whole_plan.run(prepare(snapshot.settings.metric, query[None]), best, 0.0, None)
    return best[2][0]
