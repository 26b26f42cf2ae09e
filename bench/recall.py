"""Search by recall.

annidx is given only `recall=`, and on nextword a sample of 1,000 other queries. The peers have the
advantage of tuning on the test queries: each one's setting is swept in steps of about 12%, for the
least that reaches the recall asked, or what `graph` delivered if that is lower. A peer that is
still short at 3 ms a query is shown with the recall that it had reached. Recall is that of 1,000
queries, and times are microseconds a query.

SymphonyQG and IVF-RaBitQ are rabitqlib's, the second with 2√n lists; both keep the float32 rows.
ScaNN has 2√n leaves and 4 bits for two dimensions, and reorders 20 k rows. It is slow to
build and well behind, so it is left out on vocabulary and sift. The indexes of wide do not fit in
memory together, so that set is only in the next section.
"""

import sys
from collections.abc import Iterator
from functools import partial

import annidx
from bench.harness import (
    EMBEDDINGS,
    Cell,
    Dataset,
    K,
    Plot,
    Run,
    Table,
    at_least,
    peers,
    recall_of,
    time_queries,
)
from bench.harness.approximate import IvfRabitq, Peer, Scann, SymphonyQG
from bench.harness.report import show
from bench.harness.tuning import Tuned, delivered, tune

TAKES_OWN_DATA = True

RECALLS = 0.8, 0.9, 0.95, 0.99
TOLERANCE = 0.015
PEERS = SymphonyQG, IvfRabitq, Scann
WITHOUT_SCANN = "vocabulary", "sift"


def tables(run: Run) -> Iterator[Table | Plot]:
    everyone, panels = [], {}
    for data in run.datasets(*(name for name in EMBEDDINGS if name != "wide")):
        if data.metric not in peers.DOT_METRICS:
            print(f"The approximate peers do not serve {data.metric}", file=sys.stderr)
            return
        indexes = {kind: run.index(data, kind) for kind in ("graph", "cluster")}
        has_scann = data.name not in WITHOUT_SCANN
        others = [peer(data) for peer in PEERS if has_scann or peer is not Scann]
        lines = panels[data.name] = {}
        for asked in RECALLS:
            sides = {kind: ours(index, data, asked) for kind, index in indexes.items()}
            wanted = min(asked, sides["graph"].recall)
            sides |= {peer.name: tune(peer, wanted) for peer in others}
            times = time_queries(
                {name: side.searcher for name, side in sides.items()}, 1, run.seconds / 3
            )
            for name, side in sides.items():
                lines.setdefault(name, []).append((side.recall, 1e6 / times[name]))
            cells = (f"{show(times[name])} at {side.recall:.3f}" for name, side in sides.items())
            everyone.append([data.name, f"{asked}", *cells, *[None] * (not has_scann)])

    yield Table(
        "All kinds and peers",
        "One query a call, in shorter turns. Each cell is a time at the recall reached.",
        ["Set", "Asked", "`graph`", "`cluster`", *(peer.name for peer in PEERS)],
        everyone,
    )
    yield Plot("Recall against speed", "recall", "queries a second, one a call", panels)


def ours(index: annidx.Index, data: Dataset, asked: float, k: int = K, batch: int = 1) -> Tuned:
    searcher = peers.ours(index, data, k, recall=asked)
    return Tuned(searcher, delivered(searcher, batch, partial(recall_of, data)))


def race(
    run: Run, data: Dataset, index: annidx.Index, peer: Peer, k: int, asked: float, mode: str
) -> list[Cell]:
    own = ours(index, data, asked, k, data.modes[mode])
    other = tune(peer, min(asked, own.recall), k)
    # The peer takes a batch query by query.
    sides = {"own": own.searcher, "other": other.searcher._replace(longest_batch=200)}
    mine, theirs = time_queries(sides, data.modes[mode], run.seconds).values()
    recall = at_least(own.recall, round(asked - TOLERANCE, 3))
    figures = recall, mine, theirs, other.setting, other.recall, at_least(theirs / mine, 1.2)
    return [data.name, f"{k}", f"{asked}", mode, *figures]
