"""Choosing a kind.

Every kind on every set, in microseconds a query.
"""

from collections.abc import Iterator

import annidx
from annidx.kinds.registry import find_kind
from bench.harness import HIGH, LOW, Run, Table, at_most, peers, time_queries

TAKES_OWN_DATA = True

KINDS = ("flat", "cluster", "bbd", "ring")
HOPELESS = 10


def tables(run: Run) -> Iterator[Table]:
    rows = []
    for data in run.datasets(*HIGH, *LOW):
        chosen = annidx.diagnose(data.train, metric=data.metric).kind
        kinds = [kind for kind in KINDS if data.metric in find_kind(kind).metrics]
        searchers = {kind: peers.ours(run.index(data, kind), data) for kind in kinds}
        for mode, batch in data.modes.items():
            times = time_queries(searchers, batch, run.seconds / 2)
            best = min(times.values())
            loss = at_most(times[chosen] / best, 1.2)
            rows.append([data.name, mode, *map(times.get, KINDS), f"`{chosen}`", loss])
            searchers = {
                kind: searcher
                for kind, searcher in searchers.items()
                if kind == chosen or times[kind] < HOPELESS * best
            }
    yield Table(
        "`auto` against the fastest kind",
        f"`auto` is the kind that `diagnose` names. A kind {HOPELESS} times slower than the best "
        "for one query is not timed on batches.",
        ["Set", "Call", *(f"`{kind}`" for kind in KINDS), "`auto`", "Its time over the best"],
        rows,
    )
