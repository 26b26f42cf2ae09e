"""The client.

`annidx.connect` talks to `annidx serve` over loopback, and the two share the machine's cores.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import annidx
from bench import _http
from bench.harness import (
    BenchError,
    Dataset,
    K,
    Run,
    Side,
    Table,
    at_least,
    at_most,
    check_answers,
    race,
    recall_of,
)

BATCH, BATCH_ROWS, CHROMA_ROWS = 1000, 200_000, 50_000
_CHROMA_BATCH, _START_SECONDS = 5000, 120


def tables(run: Run) -> Iterator[Table]:
    passages = run.load("passages").head(BATCH_ROWS)
    sets = [passages, run.load("fashion"), run.load("cities")]
    small = passages.head(CHROMA_ROWS)
    for name, data in {"small": small, **{data.name: data for data in sets}}.items():
        path = run.folder / "served" / name
        annidx.build(data.train, path=path, metric=data.metric, payloads=_payloads(data)).close()
    root = str(run.folder / "served")
    code = f"import annidx.server as s; s.serve({root!r}, port=port, collections=True)"
    with _http.server(code) as port:
        url = f"http://127.0.0.1:{port}/collections"
        yield Table(
            f"A batch of {BATCH:,} exact searches",
            f"k = {K}, on one thread. Every reply carries the payloads, which the library reads "
            "only if asked. In few dimensions that takes longer than the search itself.",
            ["set", "rows", "in process ms", "through the client ms", "ratio"],
            [
                _batch(data, Path(root, data.name), f"{url}/{data.name}", run.seconds)
                for data in sets
            ],
        )
        with _chroma(run.folder / "chroma") as chroma, annidx.connect(f"{url}/small") as remote:
            yield _beside_chroma(small, remote, chroma, run.seconds)


def _payloads(data: Dataset) -> list[dict[str, Any]]:
    return [{"source": f"file {row // 20}", "page": row % 20} for row in range(len(data.train))]


def _batch(data: Dataset, path: Path, url: str, seconds: float) -> list[Any]:
    with annidx.open(path) as local, annidx.connect(url) as remote:
        searches = [partial(index.search, k=K, threads=1) for index in (local, remote)]
        for search in searches:
            check_answers(data, search(data.test[:200]))
        sides = {at: Side(search, [data.test[:BATCH]]) for at, search in enumerate(searches)}
        own, through = race(sides, 2 * seconds).values()
    return [data.name, len(data.train), 1e3 * own, 1e3 * through, at_most(through / own, 1.3)]


def _beside_chroma(data: Dataset, remote: Any, chroma: Any, seconds: float) -> Table:
    collection = chroma.create_collection(
        "passages", embedding_function=None, configuration={"hnsw": {"space": data.metric}}
    )
    payloads = _payloads(data)
    for start in range(0, len(data.train), _CHROMA_BATCH):
        some = slice(start, start + _CHROMA_BATCH)
        ids = list(map(str, range(len(data.train))[some]))
        collection.add(ids, data.train[some], payloads[some])

    def theirs(query: Any) -> list[int]:
        found = collection.query([query], n_results=K, include=["distances", "metadatas"])
        return list(map(int, found["ids"][0]))

    def ours(query: Any, **options: Any) -> list[int]:
        found = remote.search(query, K, **options)
        return found.payloads and found.ids.tolist()

    searches = {"Chroma": theirs, "annidx, exact": ours}
    searches["annidx, recall 0.99"] = partial(ours, recall=0.99)
    queries = list(data.test[:200])
    recalls = {
        name: recall_of(data, np.array(list(map(f, queries)))) for name, f in searches.items()
    }
    took = race({name: Side(search, queries) for name, search in searches.items()}, 2 * seconds)
    speeds = {name: at_least(took["Chroma"] / took[name], 1) for name in list(searches)[1:]}
    return Table(
        "One search, beside Chroma's client and server",
        f"k = {K} of {len(data.train):,} passages, with their payloads, one request at a time. "
        "Chroma has its default settings.",
        ["client and server", "recall", "µs", "times Chroma's speed"],
        [[name, recalls[name], 1e6 * took[name], speeds.get(name)] for name in searches],
    )


@contextmanager
def _chroma(path: Path) -> Iterator[Any]:
    """A client of a Chroma server on loopback. Neither reports to anyone."""
    os.environ["ANONYMIZED_TELEMETRY"] = "False"
    import chromadb

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-c", "from chromadb.cli.cli import app; app()", "run"]
    command += ["--path", str(path), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            else:
                raise BenchError("Chroma's server did not start")
            settings = chromadb.Settings(anonymized_telemetry=False)
            yield chromadb.HttpClient("127.0.0.1", port, settings=settings)
        finally:
            process.terminate()
