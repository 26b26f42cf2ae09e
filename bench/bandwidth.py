"""Memory bandwidth.

One query in high dimensions is bound by the bytes that it reads. This is how fast the kernels read
them, beside the machine's own threshold.
"""

from collections.abc import Iterator

import numpy as np

import annidx
from annidx.kernels.collector import BYTES, DISTANCES, new_collector
from annidx.kernels.distances import prepare
from annidx.search.plan import plan_for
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
            rate, threshold = read / times["search"], STREAMED_BYTES / times["stream"]
            figures = computed, read / 1e3, times["search"] * 1e6, rate / 1e9, threshold / 1e9
            rows.append([data.name, f"`{kind}`", *figures, f"{rate / threshold:.0%}"])
    yield Table(
        "Bytes read by one exact query",
        "The kernels count the bytes of rows, codes and nodes that they read. The threshold is one "
        "thread's rate through a 1 GiB array, measured alongside. Data that stays in the "
        "processor's caches can pass it; a tree in low dimensions waits on latency instead.",
        ["Set", "Kind", "True distances", "kB read", "µs", "GB/s", "Limit, GB/s", "Share"],
        rows,
    )


def tally(index: annidx.Index, query: Array) -> Array:
    """The work of one search, which the public API does not tell."""
    snapshot, best = index._store.read(), new_collector(1, K)
    plan_for(snapshot, None, None).run(
        prepare(snapshot.settings.metric, query[None]), best, 0.0, None
    )
    return best.tally[0]
