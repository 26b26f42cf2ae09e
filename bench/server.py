"""The HTTP server.

Clients search the towns over loopback, one query a request, while a writer changes the index.
Clients, writer and server share the machine's cores.
"""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import annidx
from annidx.kernels.threads import usable_cpus
from annidx.server.launch import GC_THRESHOLD
from bench import _http
from bench.harness import BenchError, Dataset, K, Run, Table, at_least, at_most, check_answers
from bench.harness.truth import CHECKED_QUERIES

CLIENTS = 32
WRITES_A_SECOND = 10
SECOND_WORKER_SECONDS = 3  # The first to start answers /health.

_EMPTY_SERVER = f"""
import fastapi, gc, uvicorn
gc.set_threshold({GC_THRESHOLD})
app = fastapi.FastAPI()
@app.get("/health")
async def empty():
    return None
uvicorn.run(app, host="127.0.0.1", port=port, access_log=False)
"""


def tables(run: Run) -> Iterator[Table]:
    data, path = run.load("cities"), run.folder / "towns.annidx"
    assert data.train_labels is not None
    payloads = [{"country": country} for country in data.train_labels.tolist()]
    annidx.build(data.train, path=path, payloads=payloads).close()
    queries = data.test[:CHECKED_QUERIES].tolist()
    searches = [_http.request("/search", {"vector": query, "k": K}) for query in queries]
    seconds, turns = (6, 2) if run.quick else (60, 20)

    ours = f"import annidx.server as s; s.serve({str(path)!r}, port=port, writable=True)"
    with _http.server(ours) as port, _http.server(_EMPTY_SERVER) as empty_port:
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(_write, path, port, len(data.train), stop)
            try:
                load = _http.apply_load(port, searches, CLIENTS, seconds)
                sides = (port, searches), (empty_port, [_http.request("/health")])
                loads = [_http.apply_load(*side, CLIENTS, 1) for side in sides * turns]
            finally:
                stop.set()
        written = writer.result()
        reply = json.loads(_http.call(port, "/items/get", {"ids": written, "missing": "skip"})[1])
    found = zip(reply["ids"], reply["payloads"], strict=True)
    lost = len(written) - sum(payload == {"id": id_} for id_, payload in found)
    _check(data, load.replies.union(*(turn.replies for turn in loads[::2])), payloads)

    searched, empty = ([t for turn in loads[side::2] for t in turn.latencies] for side in (0, 1))
    failures = load.failures + sum(turn.failures for turn in loads[::2])
    share = at_least(len(searched) / len(empty), 0.5)
    faults = at_most(failures, 0), at_most(lost, 0)
    yield Table(
        f"{CLIENTS} clients beside a writer",
        f"One worker answers exact searches (k = {K}, with payloads) of {len(data.train):,} towns "
        f"for {seconds} s, and every reply is checked. Then it takes {turns} turns of a second "
        "with an empty `async` FastAPI route under the same settings. Throughout, "
        f"a writer commits up to {WRITES_A_SECOND} single items a second ({len(written):,} in "
        "all), by turns through the server and from another process.",
        ["route", "requests a second", "p50 ms", "p99 ms", "of the empty route", "failed", "lost"],
        [
            ["/search", *_speeds(load.latencies, seconds), None, *faults],
            ["/search, by turns", *_speeds(searched, turns), share, None, None],
            ["empty, by turns", *_speeds(empty, turns), None, None, None],
        ],
    )
    if failures or lost:
        raise BenchError(f"{failures} requests failed, and {lost} writes were lost")
    yield _workers(path, searches, turns // 2)


def _workers(path: Path, searches: list[bytes], turns: int) -> Table:
    code = f"import annidx.server as s; s.serve({str(path)!r}, port=port, workers=%d)"
    with _http.server(code % 1) as one, _http.server(code % 2) as two:
        _http.apply_load(two, searches, CLIENTS, SECOND_WORKER_SECONDS)
        loads = [_http.apply_load(port, searches, CLIENTS, 1) for port in (one, two) * turns]
    if failures := sum(turn.failures for turn in loads):
        raise BenchError(f"{failures} requests failed")
    alone, both = ([t for turn in loads[side::2] for t in turn.latencies] for side in (0, 1))
    gain, cpus = len(both) / len(alone), usable_cpus()
    return Table(
        "One worker against two",
        f"The same searches with no writer, in {turns} turns of a second each, on {cpus} CPUs. "
        "The clients run on those CPUs too.",
        ["workers", "requests a second", "p50 ms", "p99 ms", "of one worker"],
        [
            [1, *_speeds(alone, turns), None],
            [2, *_speeds(both, turns), at_least(gain, 1.6) if cpus > 2 else gain],
        ],
    )


def _write(path: Path, port: int, first_id: int, stop: threading.Event) -> list[int]:
    """The ids acknowledged. They lie far off the globe, so that the true answers stay the same."""
    written: list[int] = []
    with annidx.open(path, writable=True) as index:
        while not stop.wait(1 / WRITES_A_SECOND):
            id_ = first_id + len(written)
            item = {"vectors": [[9.0, 9.0, id_]], "ids": [id_], "payloads": [{"id": id_}]}
            if id_ % 2:
                index.upsert(**item)
            elif (reply := _http.call(port, "/items/upsert", item))[0] != 200:
                raise BenchError(f"a write failed: {reply}")
            written.append(id_)
    return written


def _check(data: Dataset, bodies: set[tuple[int, bytes]], payloads: list[dict[str, str]]) -> None:
    """Ties may give a query several replies. Each turn checks one for every query."""
    replies: dict[int, list[dict]] = {}
    for position, body in bodies:
        reply = json.loads(body)
        if reply["payloads"] != [payloads[id_] for id_ in reply["ids"]]:
            raise BenchError(f"query {position} got other items' payloads")
        replies.setdefault(position, []).append(reply)
    answered = next(position for position in range(len(replies) + 1) if position not in replies)
    for turn in range(max(map(len, replies.values()))):
        rows = [replies[query][turn % len(replies[query])] for query in range(answered)]
        arrays = {key: np.array([row[key] for row in rows]) for key in ("ids", "distances", "eps")}
        check_answers(data, SimpleNamespace(**arrays))


def _speeds(latencies: list[float], seconds: float) -> list[float]:
    return [len(latencies) / seconds, *(np.percentile(latencies, [50, 99]) * 1000).tolist()]
