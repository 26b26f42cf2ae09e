"""Collections.

One worker serves them. It is asked in JSON over loopback, by clients light enough that the server
is what gets measured.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

import annidx
from bench import _http
from bench.harness import BenchError, Dataset, K, Run, Table, at_most

ROWS, DISTINCT, QUERIES, CLIENTS = 1000, 50, 20, 8
MEMORY_CAP, DESCRIPTORS = 2_000_000_000, 1024
INGESTED_AT_ONCE, PAUSE_SECONDS = 1000, 0.002

_CAPS = f"""
import os, pathlib, resource
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_CAP}, {MEMORY_CAP}))
resource.setrlimit(resource.RLIMIT_NOFILE, ({DESCRIPTORS}, {DESCRIPTORS}))
pathlib.Path(root, ".pid").write_text(str(os.getpid()))
"""
_SERVER = """
import annidx.server
annidx.server.serve(root, port=port, collections=True, writable=True)
"""
# It writes from one line of its input to the next, and then says how many rows it has written.
_INGESTER = f"""
import itertools, select, sys, annidx, numpy as np
index, rows = annidx.connect(sys.argv[1]), np.load(sys.argv[2])
batches = itertools.cycle(np.split(rows, len(rows) // {INGESTED_AT_ONCE}))
payloads = [dict(source=f"file {{n // 20}}", page=n % 20) for n in range({INGESTED_AT_ONCE})]
while sys.stdin.readline():
    while not select.select([sys.stdin], [], [], 0)[0]:
        index.add(next(batches), payloads=payloads)
    sys.stdin.readline()
    print(len(index), flush=True)
"""


class Tenants:
    """Searches collections on one connection, and checks each answer."""

    def __init__(self, port: int, bodies: list[str], truth: Any) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=120)
        self._bodies, self._truth, self.failures = bodies, truth, 0

    def search(self, number: int, query: int) -> float:
        """The seconds that it took."""
        route, start = f"/collections/t{number}/search", time.perf_counter()
        try:
            self._connection.request("POST", route, self._bodies[query], _http.JSON)
            content = self._connection.getresponse().read()
            seconds = time.perf_counter() - start
            expected = self._truth[number % DISTINCT, query]
            self.failures += not np.allclose(json.loads(content)["distances"], expected)
        except (OSError, KeyError):
            self.failures, seconds = self.failures + 1, time.perf_counter() - start
            self._connection.close()
        return seconds

    def close(self) -> None:
        self._connection.close()


def tables(run: Run) -> Iterator[Table]:
    data, root = run.load("sift"), run.folder / "tenants"
    count = 1000 if run.quick else 10_000
    truth = _fill(root, data, count)
    bodies = [json.dumps({"vector": query, "k": K}) for query in data.test[:QUERIES].tolist()]

    def client() -> Any:
        return closing(Tenants(port, bodies, truth))

    with _http.server(f"root = {str(root)!r}{_CAPS}{_SERVER}") as port:
        yield _at_random(client, count, Path("/proc", (root / ".pid").read_text()))
        yield _first_and_next(client, count)
    with (
        _http.server(f"root = {str(root)!r}{_SERVER}") as port,
        _ingester(root, data, port) as busy,
    ):
        yield _beside_ingest(client, busy, 4 if run.quick else 10)


def _fill(root: Path, data: Dataset, count: int) -> Any:
    """Returns the true distances, for each distinct collection and each query."""
    truth, queries = [], data.test[:QUERIES].astype(np.float64)
    payloads = [{"source": f"file {row // 20}", "page": row % 20} for row in range(ROWS)]
    for number in range(DISTINCT):
        rows = data.train.take(range(number * ROWS, (number + 1) * ROWS), 0, mode="wrap")
        annidx.build(rows, path=root / f"t{number}", payloads=payloads).close()
        truth.append(np.sort(np.linalg.norm(rows - queries[:, None], axis=2))[:, :K])

    def share(source: str, target: str) -> None:
        (os.link if source.endswith(".segment") else shutil.copyfile)(source, target)

    for number in range(DISTINCT, count):
        shutil.copytree(root / f"t{number % DISTINCT}", root / f"t{number}", copy_function=share)
    return np.array(truth)


def _at_random(client: Any, count: int, process: Path) -> Table:
    def search(seed: int) -> tuple[list[float], int]:
        wanted = np.random.default_rng(seed).integers(
            [count, QUERIES], size=(2 * count // CLIENTS, 2)
        )
        with client() as tenants:
            return [tenants.search(*pair) for pair in wanted.tolist()], tenants.failures

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        latencies, failures = zip(*pool.map(search, range(CLIENTS)), strict=True)
    seconds, searches = time.perf_counter() - start, np.size(latencies)
    status = (process / "status").read_text()
    peaks = [
        int(re.findall(rf"{name}:\s*(\d+)", status)[0]) // 1000 for name in ("VmHWM", "VmPeak")
    ]
    descriptors = len(list((process / "fd").iterdir()))
    return Table(
        f"{count:,} collections of {ROWS:,} rows, searched at random",
        f"The server has {MEMORY_CAP / 1e9:g} GB of address space and {DESCRIPTORS:,} descriptors. "
        f"{CLIENTS} clients make exact searches (k = {K}) in 128 dimensions, and every answer is "
        f"checked. The collections are hard links to the segments of {DISTINCT} distinct ones, so "
        "their files are in the page cache.",
        [
            "searches",
            "a second",
            "failed",
            "peak resident MB",
            "peak mapped MB",
            "descriptors after",
        ],
        [[f"{searches:,}", searches / seconds, at_most(sum(failures), 0), *peaks, descriptors]],
    )


def _first_and_next(client: Any, count: int) -> Table:
    with client() as tenants:
        for number in range(count - 600, count):  # These push all the others out.
            tenants.search(number, 0)
        times = [[tenants.search(number, query) for query in (0, 1)] for number in range(300)]
        _check(tenants)
    first, second = 1e3 * np.median(times, axis=0)
    return Table(
        "The first search of a closed collection",
        "Medians over 300 collections. The first search also closes another collection.",
        ["", "first ms", "next ms", "ratio"],
        [["one client", first, second, at_most(first / second, 10)]],
    )


@contextmanager
def _ingester(root: Path, data: Dataset, port: int) -> Iterator[Any]:
    rows = data.train[: min(200_000, len(data.train)) // INGESTED_AT_ONCE * INGESTED_AT_ONCE]
    np.save(file := root / ".rows.npy", rows)
    annidx.build(rows[:ROWS], path=root / "busy").close()
    url = f"http://127.0.0.1:{port}/collections/busy"
    command = [sys.executable, "-c", _INGESTER, url, str(file)]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent, **pipes) as process:
        try:
            yield lambda: _ingesting(process, url)
        finally:
            process.kill()


@contextmanager
def _ingesting(process: Any, url: str) -> Iterator[list[int]]:
    """It ends when the merges have too, and empties the collection. Its list then has the rows."""
    process.stdin.write("\n")
    yield (rows := list[int]())
    process.stdin.write("\n")
    rows.append(int(process.stdout.readline()))
    with annidx.connect(url) as index:
        while index.info()["merging"]:
            time.sleep(0.05)
        index.clear()


def _beside_ingest(client: Any, ingesting: Any, turns: int) -> Table:
    def searches(tenants: Tenants, seconds: float) -> list[float]:
        stop, taken = time.monotonic() + seconds, list[float]()
        while time.monotonic() < stop:
            taken.append(tenants.search(0, len(taken) % QUERIES))
            time.sleep(PAUSE_SECONDS)
        return taken

    quiet, busy, rows = list[float](), list[float](), list[int]()
    with client() as tenants, ingesting():  # The server loads the kernels of merges.
        searches(tenants, 2)
    for _ in range(turns):
        with client() as tenants:
            quiet += searches(tenants, 1)
            with ingesting() as added:
                busy += searches(tenants, 1)
            rows += added
            _check(tenants)
    figures = [1e3 * np.percentile(taken, [50, 99]) for taken in (quiet, busy)]
    return Table(
        "A collection while its neighbour ingests",
        f"One client searches, with pauses of {1e3 * PAUSE_SECONDS:g} ms. In {turns} turns of a "
        f"second, another process adds {INGESTED_AT_ONCE:,} rows a call to an empty collection as "
        f"fast as it can ({sum(rows) // turns:,} a second), and the server merges "
        "them. In the turns between, nothing else runs. All share the machine's cores.",
        ["neighbour", "searches", "p50 ms", "p99 ms", "of the quiet p99"],
        [
            ["quiet", len(quiet), *figures[0], None],
            ["ingests", len(busy), *figures[1], at_most(figures[1][1] / figures[0][1], 5)],
        ],
    )


def _check(tenants: Tenants) -> None:
    if tenants.failures:
        raise BenchError(f"{tenants.failures} searches failed, or were answered wrongly")
