"""Building.

Times are CPU seconds on one thread. annidx's include writing its files, and the peers' do not.
"""

from collections.abc import Iterator
from pathlib import Path

import annidx
from bench.harness import HIGH, LOW, Cell, Dataset, Run, Table, at_least, at_most, cost_of, peers
from bench.harness.data import usual_kind

TAKES_OWN_DATA = True


def tables(run: Run) -> Iterator[Table]:
    times, sizes, memory = [], [], []
    for data in run.datasets(*HIGH, *LOW):
        kind = annidx.diagnose(data.train, metric=data.metric).kind if run.own else usual_kind(data)
        path, cost = run.build(data, kind)
        raw, size = data.train.nbytes, bytes_in(path)
        label = [data.name, f"`{kind}`"]
        sizes.append([*label, raw / 1e6, size / 1e6])
        sizes[-1].append(at_most(size / raw, 1.5 if kind == "cluster" else None))
        memory.append([*label, megabytes(cost.peak_bytes), megabytes(searching(path, data))])
        rivals, peer_sizes, peer_peaks = [], [None, None], [None, None]
        if data.is_low_dimensional and data.metric == "l2":
            rivals = [
                ("pynanoflann", cost_of(lambda data=data: peers.nanoflann_tree(data))[1], 0.5)
            ]
        elif data.metric in peers.DOT_METRICS:
            both = scan, graph = peers.FastScan(run, data), peers.Hnsw(data)
            rivals = [("fast-scan", scan.cost, 0.5), ("hnswlib", graph.cost, 3)]
            peer_sizes = [bytes_in(peer.path) / raw for peer in both]
            peer_peaks = [megabytes(peer.cost.peak_bytes) for peer in both]
        sizes[-1] += peer_sizes
        memory[-1] += peer_peaks
        for name, theirs, goal in rivals:
            ratio = at_least(theirs.seconds / cost.seconds, goal)
            times.append([data.name, name, f"`{kind}`", cost.seconds, theirs.seconds, ratio])
    yield Table(
        "Build time",
        "hnswlib takes minutes, so its index is built once and kept with the data; its figures "
        "date from that build. The peers' settings are those under probably correct search.",
        ["Set", "Peer", "Kind", "annidx", "Its time", "×"],
        times,
    )
    yield Table(
        "File size",
        "The last three columns are multiples of the raw vectors.",
        ["Set", "Kind", "Vectors, MB", "Files, MB", "annidx", "fast-scan", "hnswlib"],
        sizes,
    )
    yield Table(
        "Memory",
        "The peak growth of resident memory, in MB, beyond the input. Searching is opening the "
        "index and answering one batch; most of that is mapped file, which processes share. The "
        "peers hold their whole file in each process.",
        ["Set", "Kind", "Building", "Searching", "Building fast-scan", "Building hnswlib"],
        memory,
    )


def bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))


def megabytes(size: int | None) -> Cell:
    return None if size is None else size / 1e6


def searching(path: Path, data: Dataset) -> int | None:
    def search() -> None:
        with annidx.open(path) as index:
            index.search(data.test[: data.batch], threads=1)

    search()  # Loads the kernels.
    return cost_of(search)[1].peak_bytes
