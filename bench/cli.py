"""The command line

What `annidx build` adds to the library, and how it reads a large CSV file.
"""

import io
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import annidx
from annidx.files.items import FileItems, ReadRequest
from annidx.files.options import ReadOptions
from annidx.files.reading import read_items
from bench.harness.report import Table, at_most
from bench.harness.run import Run
from bench.harness.timing import Side, cost_of, race

_LIBRARY_CALL = """
import sys, numpy, annidx
annidx.build(numpy.load(sys.argv[1], mmap_mode="r"), path=sys.argv[2], overwrite=True).close()
"""
_PEAK_OF_READING = """
import sys, pathlib, pandas, bench.cli
from bench.harness.timing import cost_of
path = pathlib.Path(sys.argv[2])
read = pandas.read_csv if sys.argv[1] == "pandas" else bench.cli.read
print(cost_of(lambda: read(path))[1].peak_bytes or "nan")
"""


def tables(run: Run) -> Iterator[Table]:
    yield _building(run)
    yield _reading(run)
    yield _memory(run)


def _python(*arguments: object) -> str:
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


def _building(run: Run) -> Table:
    vectors = run.load("fashion").train[:15_000]
    file, ours, theirs = (run.folder / name for name in ("fashion.npy", "command", "library"))
    np.save(file, vectors)
    annidx.build(vectors).close()  # Compiles the kernels.
    sides = {
        "command": Side(lambda _: _python("-m", "annidx", "build", file, ours, "--overwrite")),
        "library": Side(lambda _: _python("-c", _LIBRARY_CALL, file, theirs)),
    }
    command, library = race(sides, 4 * run.seconds).values()
    with annidx.open(ours) as index:
        assert len(index) == len(vectors)
        assert np.array_equal(index.get(range(0, len(vectors), 97)).vectors, vectors[::97])
    return Table(
        "Building from .npy",
        "Seconds from the start of a process to its end, for `annidx build` and for a script that "
        "calls `annidx.build` on the mapped file. A short build shows the overhead most.",
        ["set", "command", "library", "ratio"],
        [[f"fashion, {len(vectors):,} rows", command, library, at_most(command / library, 1.2)]],
    )


def _write_table(path: Path, rows: int, numbers: int, text: bool) -> None:
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.normal(scale=50, size=rows).round(5) for n in range(numbers)}
    if text:
        columns["id"] = np.strings.add("item-", np.arange(rows).astype(str))
        columns["country"] = rng.choice(["Japan", "Côte d'Ivoire", "Peru", "Norway"], rows)
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def read(path: Path) -> FileItems:
    with redirect_stderr(io.StringIO()):
        return read_items(path, ReadRequest(ReadOptions(), payloads=True))


def _read_to_objects(path: Path) -> None:
    items = read(path)
    np.asarray(items.ids)
    deque(items.payloads or (), maxlen=0)


def _reading(run: Run) -> Table:
    rows, path, results = 50_000 if run.quick else 1_000_000, run.folder / "table.csv", []
    readers = [read, pd.read_csv, _read_to_objects]
    for name, numbers, text in [
        ("8 numbers", 8, False),
        ("id, 8 numbers, country", 8, True),
        ("id, 2 numbers, country", 2, True),
    ]:
        _write_table(path, rows, numbers, text)
        items, frame = read(path), pd.read_csv(path, float_precision="round_trip")
        assert np.array_equal(items.vectors, frame.iloc[:, :numbers])
        if text:
            assert items.ids.to_pylist() == frame["id"].tolist()
            assert [payload["country"] for payload in items.payloads] == frame["country"].tolist()
        del items, frame
        turns = [
            [cost_of(partial(reader, path))[1].seconds for reader in readers] for _ in range(3)
        ]
        ours, theirs, as_objects = map(min, zip(*turns, strict=True))
        elapsed = race({r: Side(r, [path]) for r in readers[:2]}, run.seconds).values()
        results.append([name, ours, theirs, at_most(ours / theirs, 4), as_objects, *elapsed])
    return Table(
        f"Reading a CSV file of {rows:,} rows",
        "CPU seconds until every cell is checked and converted, beside `pandas.read_csv`. Ids and "
        'payloads are then in columns, as in pandas; "with objects" includes making a Python '
        "object of each, as a build goes on to. pandas may use several threads and annidx uses "
        "one, so elapsed time is given too.",
        [
            "columns",
            "annidx",
            "pandas",
            "ratio",
            "with objects",
            "annidx, elapsed",
            "pandas, elapsed",
        ],
        results,
    )


def _memory(run: Run) -> Table:
    path, results = run.folder / "table.csv", []
    for rows in (50_000, 200_000) if run.quick else (500_000, 2_000_000):
        _write_table(path, rows, 8, False)
        peaks = [
            float(_python("-c", _PEAK_OF_READING, side, path)) for side in ("annidx", "pandas")
        ]
        results.append([f"{rows:,}", *(size / 1e6 for size in (path.stat().st_size, *peaks))])
    return Table(
        "Memory while reading a CSV file",
        "The growth of a new process's resident memory, in MB, for 8 numbers a row. Vectors and "
        "payloads wait in temporary files; ids are held, as the build needs them.",
        ["rows", "file", "annidx", "pandas.read_csv"],
        results,
    )
