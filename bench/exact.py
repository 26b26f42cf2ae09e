"""Exact search.

Times are microseconds a query.
"""

from collections.abc import Iterator
from dataclasses import replace

from bench.harness import HIGH, LOW, Dataset, Run, Table, at_least, peers, time_modes
from bench.harness.data import as_angles, as_sign_bits

TAKES_OWN_DATA = True

# Times the speed of faiss's scan or of pynanoflann.
TARGETS = {
    "fashion": {"one": 60, "batch": 6},
    "glosses": {"one": 12, "batch": 3},
    "sift": {"one": 15, "batch": 4},
    "cities": {"one": 1, "batch": 1.5},
    "pixels": {"one": 1.5, "batch": 3},
}


def tables(run: Run) -> Iterator[Table]:
    if run.own:
        yield own_data(run, *run.datasets())
        return
    yield high_dimensions(run)
    yield low_dimensions(run)
    yield other_metrics(run)


def high_dimensions(run: Run) -> Table:
    rows = []
    for data in run.datasets(*HIGH):
        searchers = [
            peers.ours(run.index(data, "cluster"), data),
            peers.ours(run.index(data, "flat"), data),
            peers.faiss_flat(data),
            peers.faiss_panorama(data),
        ]
        for mode, times in time_modes(searchers, data, run.seconds):
            cluster, flat, scan, panorama = times
            ratios = [
                at_least(scan / cluster, TARGETS[data.name][mode]),
                at_least(panorama / cluster, 1),
                at_least(scan / flat, 0.9),
            ]
            rows.append([data.name, mode, *times, *ratios])
    times = ["`cluster`", "`flat`", "faiss", "Panorama"]
    return Table(
        "High dimensions",
        "faiss is `IndexFlatL2`. Panorama is faiss's PCA and `IndexFlatL2Panorama`, with 8 levels; "
        "it takes a batch query by query, so its batches are of 200.",
        ["Set", "Call", *times, "`cluster` × faiss", "`cluster` × Panorama", "`flat` × faiss"],
        rows,
    )


def low_dimensions(run: Run) -> Table:
    rows = []
    for data in run.datasets(*LOW):
        searchers = [peers.ours(run.index(data, "bbd"), data)]
        searchers += [tree(data) for tree in peers.KD_TREES.values()]
        for mode, (bbd, *others) in time_modes(searchers, data, run.seconds):
            goals = TARGETS[data.name][mode], 1, 1
            ratios = [at_least(peer / bbd, goal) for peer, goal in zip(others, goals, strict=True)]
            rows.append([data.name, mode, bbd, *others, *ratios])
    return Table(
        "Low dimensions",
        "The three kd-trees have their default settings.",
        ["Set", "Call", "`bbd`", *peers.KD_TREES, *(f"× {name}" for name in peers.KD_TREES)],
        rows,
    )


def other_metrics(run: Run) -> Table:
    cases = [
        (as_angles(run.load("cities")), "ring", "`BallTree`", peers.ball_tree, 5),
        (replace(run.load("pixels"), metric="l1"), "ring", "`BallTree`", peers.ball_tree, 5),
        (as_sign_bits(run.load("glosses")), "auto", "`IndexBinaryFlat`", peers.faiss_flat, 1),
    ]
    rows = []
    for data, kind, name, peer, goal in cases:
        searchers = [peers.ours(run.index(data, kind), data), peer(data)]
        for mode, (ours, theirs) in time_modes(searchers, data, run.seconds):
            ratio = at_least(theirs / ours, goal)
            rows.append(
                [f"{data.name}, {data.metric}", mode, f"`{kind}`", ours, name, theirs, ratio]
            )
    return Table(
        "Other metrics",
        "`BallTree` is scikit-learn's, timed on batches of 1,000, and `IndexBinaryFlat` is "
        "faiss's. Under haversine the towns are latitudes and longitudes; under hamming the "
        "glosses are their 384 sign bits.",
        ["Set", "Call", "Kind", "annidx", "Peer", "Its time", "×"],
        rows,
    )


def own_data(run: Run, data: Dataset) -> Table:
    others = (
        {"BallTree": peers.ball_tree} if data.metric == "haversine" else {"faiss": peers.faiss_flat}
    )
    if data.metric == "l2" and data.dim <= 16:
        others |= peers.KD_TREES
    searchers = [peers.ours(run.index(data), data), *(peer(data) for peer in others.values())]
    rows = [
        [name, mode, ours, theirs, theirs / ours]
        for mode, (ours, *times) in time_modes(searchers, data, run.seconds)
        for name, theirs in zip(others, times, strict=True)
    ]
    method = f"{len(data.train):,} × {data.dim} under {data.metric}, with the kind `auto`."
    return Table(data.name, method, ["Peer", "Call", "annidx", "Its time", "×"], rows)
