"""Search within a factor.

What a larger eps buys, and what it costs in recall. Every answer is checked against its guarantee.
"""

from collections.abc import Iterator

from annidx.kinds.registry import find_kind
from bench.harness import HIGH, LOW, Plot, Run, Table, peers, recall_of, time_queries
from bench.harness.report import show

TAKES_OWN_DATA = True

EPSILONS = (0.0, 0.1, 0.5, 1.0, 2.0, 4.0)
TREES = {"cluster": HIGH, "bbd": LOW, "ring": ("fashion", *LOW)}


def tables(run: Run) -> Iterator[Table | Plot]:
    rows, speed_ups, recalls = [], {}, {}
    for kind, names in TREES.items():
        for data in run.datasets(*names):
            if data.metric not in find_kind(kind).metrics:
                continue
            index = run.index(data, kind)
            searchers = {eps: peers.ours(index, data, eps=eps) for eps in EPSILONS}
            mode = "batch" if data.is_low_dimensional else "one"
            times = time_queries(searchers, data.modes[mode], run.seconds / 2)
            gain = {eps: times[0.0] / times[eps] for eps in EPSILONS}
            recall = {
                eps: recall_of(data, searcher.search(data.test[:500]).ids)
                for eps, searcher in searchers.items()
            }
            cells = [f"{show(gain[eps])} at {recall[eps]:.3f}" for eps in EPSILONS[1:]]
            rows.append([f"`{kind}`", data.name, mode, times[0.0], *cells])
            speed_ups[f"{kind}, {data.name}"] = list(gain.items())
            recalls[f"{kind}, {data.name}"] = list(recall.items())
    yield Table(
        "Speed and recall against eps",
        "Each cell is the speed-up over exact search, at the recall of 500 queries.",
        ["Kind", "Set", "Call", "Exact, µs", *(f"eps {eps:g}" for eps in EPSILONS[1:])],
        rows,
    )
    panels = {"speed-up over exact search": speed_ups, "recall": recalls}
    yield Plot("What eps trades", "eps", "", panels, y_scale="linear")
