"""Building.

Times are CPU seconds on one thread. annidx's include writing its files, and the peers' do not.
"""

from collections.abc import Iterator
from pathlib import Path

import annidx
from bench.harness import HIGH, LOW, Cell, Dataset, Run, Table, at_least, at_most, cost_of, peers
from bench.harness.data import usual_kind
from bench.harness.timing import Cost

TAKES_OWN_DATA = True

# Times the peer's speed of building.
TARGETS = {"pynanoflann": 0.5, "fast-scan": 0.5, "hnswlib": 3}


def tables(run: Run) -> Iterator[Table]:
    times, sizes, memory = [], [], []
    for data in run.datasets(*HIGH, *LOW):
        kind = annidx.diagnose(data.train, metric=data.metric).kind if run.own else usual_kind(data)
        path, cost = run.build(data, kind)
        others = build_peers(run, data)
        for name, (_, theirs) in others.items():
            ratio = at_least(theirs.seconds / cost.seconds, TARGETS[name])
            times.append([data.name, name, f"`{kind}`", cost.seconds, theirs.seconds, ratio])

        label, raw, size = [data.name, f"`{kind}`"], data.train.nbytes, bytes_in(path)
        overhead = at_most(size / raw, 1.5 if kind == "cluster" else None)
        sizes.append([*label, raw / 1e6, size / 1e6, overhead])
        memory.append([*label, megabytes(cost.peak_bytes), megabytes(searching(path, data))])
        for name in "fast-scan", "hnswlib":
            file, theirs = others.get(name, (None, None))
            sizes[-1].append(file and bytes_in(file) / raw)
            memory[-1].append(theirs and megabytes(theirs.peak_bytes))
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


def build_peers(run: Run, data: Dataset) -> dict[str, tuple[Path | None, Cost]]:
    """The file, if there is one, and the cost of each peer that suits the data."""
    if data.is_low_dimensional and data.metric == "l2":
        return {"pynanoflann": (None, cost_of(lambda: peers.nanoflann_tree(data))[1])}
    if data.metric not in peers.DOT_METRICS:
        return {}
    built = {"fast-scan": peers.FastScan(run, data), "hnswlib": peers.Hnsw(data)}
    return {name: (peer.path, peer.cost) for name, peer in built.items()}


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
