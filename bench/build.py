"""Building.

Times are CPU seconds on one thread. annidx's include calibrating and writing its files, and the
peers' include neither. The approximate peers take minutes, so each is built once and kept with the
data; its figures date from that build.
"""

from collections.abc import Iterator
from pathlib import Path

from bench.harness import (
    EMBEDDINGS,
    LOW,
    Dataset,
    Run,
    Table,
    at_least,
    cost_of,
    peers,
)
from bench.harness.approximate import IvfRabitq, SymphonyQG
from bench.harness.timing import Cost

TAKES_OWN_DATA = True


def tables(run: Run) -> Iterator[Table]:
    rows = []
    for data in run.datasets(*EMBEDDINGS, *LOW):
        for kind, (name, file, theirs) in rivals(data).items():
            (path, cost), raw = run.build(data, kind), data.train.nbytes
            speed = at_least(theirs.seconds / cost.seconds, 2 if kind == "graph" else 0.5)
            sizes = bytes_in(path) / raw, file and bytes_in(file) / raw
            peaks = (peak and peak / raw for peak in (cost.peak_bytes, theirs.peak_bytes))
            rows.append(
                [data.name, f"`{kind}`", name, cost.seconds, theirs.seconds, speed, *sizes, *peaks]
            )
    yield Table(
        "Time, size and memory",
        "Files and memory are multiples of the raw vectors. Memory is the peak growth of what is "
        "resident, beyond the input.",
        [
            "Set",
            "Kind",
            "Peer",
            "Time",
            "Its time",
            "×",
            "Files",
            "Its file",
            "Memory",
            "Its memory",
        ],
        rows,
    )


def rivals(data: Dataset) -> dict[str, tuple[str, Path | None, Cost]]:
    """For each kind that suits the data: a peer's name, its file if it has one, and its cost."""
    if data.is_low_dimensional and data.metric == "l2":
        return {"bbd": ("pynanoflann", None, cost_of(lambda: peers.nanoflann_tree(data))[1])}
    if data.metric not in peers.DOT_METRICS:
        return {}
    built = {"graph": SymphonyQG(data), "cluster": IvfRabitq(data)}
    return {kind: (peer.name, peer.path, peer.cost) for kind, peer in built.items()}


def bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
