"""Start-up.

Kernels are compiled on first use and then cached on disk.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchError, Dataset, Run, Table, at_most
from bench.harness.truth import true_distances

CASES = {"flat": "fashion", "cluster": "fashion", "bbd": "cities", "ring": "cities"}
PROGRAM = "import annidx; print(annidx.open({path!r}).search({query}).distances[0])"


def tables(run: Run) -> Iterator[Table]:
    rows = []
    for kind, name in CASES.items():
        data = run.load(name)
        path, cache = run.build(data, kind)[0], run.folder / kind
        cold, *warm = (first_answer(path, data, cache) for _ in range(4))
        rows.append([f"`{kind}`", name, at_most(cold, 30), at_most(statistics.median(warm), 2)])
    yield Table(
        "Time to the first answer",
        "Seconds for a new Python process to import annidx, open a stored index, answer one query "
        "and exit. The index's files are in the page cache.",
        ["Kind", "Set", "Empty kernel cache", "Filled kernel cache"],
        rows,
    )


def first_answer(path: Path, data: Dataset, cache: Path) -> float:
    command = [sys.executable, "-c", PROGRAM.format(path=str(path), query=data.test[0].tolist())]
    start = time.perf_counter()
    printed = subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": str(cache)})
    seconds = time.perf_counter() - start
    if abs(float(printed) - true_distances(data)[0, 0]) > 1e-9 * float(printed):
        raise BenchError(f"the first answer on {data.name} is wrong")
    return seconds
