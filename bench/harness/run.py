"""What a suite is given: its settings, its data, and indexes of that data."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import annidx
from bench.harness import data as datasets
from bench.harness.data import Dataset
from bench.harness.timing import Cost, cost_of

QUICK_ROWS, LOTS = 20_000, 10_000
_WARM_UP_ROWS = 17_000


@dataclass(frozen=True)
class Run:
    folder: Path
    """Empty, and removed when the suite ends."""
    shared: Path
    """Holds the indexes that the suites of one command share."""
    quick: bool = False
    own: Dataset | None = None

    @property
    def seconds(self) -> float:
        """How long to time each side of a comparison."""
        return 0.1 if self.quick else 1.5

    def load(self, name: str) -> Dataset:
        """One of the real sets; only its first rows in a quick run."""
        return self._sized(datasets.load(name))

    def datasets(self, *names: str) -> Iterator[Dataset]:
        """These sets, one at a time, or the user's own instead."""
        return iter([self._sized(self.own)]) if self.own else map(self.load, names)

    def _sized(self, data: Dataset) -> Dataset:
        return data.head(QUICK_ROWS) if self.quick else data

    def once(self, name: str, write: Callable[[Path], Cost]) -> tuple[Path, Cost]:
        """A shared path and what it cost, written by the first suite to ask for it."""
        path, receipt = self.shared / name, self.shared / f"{name}.json"
        if not receipt.exists():
            receipt.write_text(json.dumps(write(path)))
        return path, Cost(*json.loads(receipt.read_text()))

    def build(self, data: Dataset, kind: str = "auto") -> tuple[Path, Cost]:
        """A stored index whose ids are row numbers, and the cost of building it on one thread."""
        settings: dict[str, Any] = {"kind": kind, "metric": data.metric, "threads": 1}

        settings["sample_queries"] = data.sample

        def write(path: Path) -> Cost:
            annidx.build(data.train[:_WARM_UP_ROWS], **settings).close()  # Compiles the kernels.
            if kind == "graph":  # For the filters.
                settings["payloads"] = _payloads(data)
            return cost_of(
                lambda: annidx.build(data.train, path=path, overwrite=True, **settings).close()
            )[1]

        return self.once(f"{data.fingerprint}-{kind}.annidx", write)

    def index(self, data: Dataset, kind: str = "auto") -> annidx.Index:
        """That index, opened for reading."""
        return in_memory(self.build(data, kind)[0])


def _payloads(data: Dataset) -> Iterator[dict[str, int]]:
    """Each row is in one of `LOTS` by its number, and in one by its place along the main axis."""
    some = data.train[:: 1 + len(data.train) // 5000]
    axis = np.linalg.svd(some - some.mean(axis=0), full_matrices=False)[2][0]
    heights = (data.train @ axis).argsort().argsort() * LOTS // len(data.train)
    return ({"lot": row % LOTS, "height": height} for row, height in enumerate(heights.tolist()))


def in_memory(path: Path) -> annidx.Index:
    """The index, opened for reading and read whole, as the peers' loading does."""
    index = annidx.open(path)
    for file in index._store.read().files:
        file.verify()
    return index
