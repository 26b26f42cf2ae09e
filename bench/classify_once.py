"""A classifier in a new process.

Each figure is the wall time of a Python process that imports a classifier, reads its data, fits
with k = 5 and predicts, on all cores. The kernel cache is empty, or was filled by an earlier run
under `ANNIDX_COMPILE=always`. Wine and digits predict every fourth row, and fit the rest.
"""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_digits, load_wine

from bench.harness import BenchError, Cell, Run, Table, at_most
from bench.harness.timing import Cost

ROOT = Path(__file__).parents[1]
PEER = "scikit-learn"
IMPORTS = {
    PEER: "from sklearn.neighbors import KNeighborsClassifier as Model",
    "`KNNClassifier`": "from annidx import KNNClassifier as Model",
    "`annidx.sklearn`": "from annidx.sklearn import KNeighborsClassifier as Model",
}
PROGRAM = """
import sys, time, numpy as np
X, y, Q, truth = np.load(sys.argv[1]).values()
start = time.perf_counter()
guesses = Model(5).fit(X, y).predict(Q)
print(time.perf_counter() - start, np.mean(guesses == truth))
"""


def tables(run: Run) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    for name, load in ("wine", load_wine), ("digits", load_digits):
        X, y = load(return_X_y=True)
        test = np.arange(len(y)) % 4 == 0
        np.savez(file := run.folder / f"{name}.npz", X[~test], y[~test], X[test], y[test])
        rows += compare(file, {"empty": None}, 3)
    data, file = run.load("fashion"), run.folder / "fashion.npz"
    np.savez(file, data.train, data.train_labels, data.test, data.test_labels)

    def fill(cache: Path) -> Cost:
        return Cost(once("`KNNClassifier`", file, cache, "always")[0], None)

    rows += compare(file, {"empty": None, "filled": run.once("kernels", fill)[0]}, 2)
    yield Table(
        "Fitting and predicting once",
        "Seconds, as the median of three runs, or of two on Fashion-MNIST.",
        ["", "cache", "process", "fit and predict alone", "times scikit-learn's process"],
        rows,
    )


def compare(file: Path, caches: dict[str, Path | None], rounds: int) -> Iterator[list[Cell]]:
    sides = [(PEER, None), *((side, cache) for cache in caches for side in IMPORTS if side != PEER)]
    runs = defaultdict(list)
    for side, cache in sides * rounds:
        with TemporaryDirectory(dir=file.parent) as empty:
            runs[side, cache].append(once(side, file, caches.get(cache) or Path(empty), "auto"))
    medians = {
        key: [*map(statistics.median, zip(*each, strict=True))] for key, each in runs.items()
    }
    peer, _, accuracy = medians[PEER, None]
    for (side, cache), (process, work, right) in medians.items():
        if abs(right - accuracy) > 0.05:  # They differ only in how they break a tied vote.
            raise BenchError(f"{side} is right on {right:.1%} of {file.stem}, not {accuracy:.1%}")
        goal = {"empty": 1.5, "filled": 1 / 1.5}.get(cache)
        yield [f"{file.stem}, {side}", cache, process, work, at_most(process / peer, goal)]


def once(side: str, file: Path, cache: Path, compiling: str) -> tuple[float, ...]:
    """The seconds of the process, those of its fit and prediction, and its accuracy."""
    settings = {"NUMBA_CACHE_DIR": str(cache), "ANNIDX_COMPILE": compiling, "PYTHONPATH": str(ROOT)}
    command, start = [sys.executable, "-c", IMPORTS[side] + PROGRAM, file], time.perf_counter()
    printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    return time.perf_counter() - start, *map(float, printed.split())
