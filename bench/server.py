"""The HTTP server.

Clients search the towns over loopback, one query a request, while a writer changes the index.
Clients, writer and server share the machine's cores.
"""

import json
import re
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import annidx
from annidx.kernels.resources import usable_cpus
from annidx.server import bodies
from annidx.server.launch import GC_THRESHOLD
from bench import _http
from bench.harness import BenchError, Dataset, K, Run, Table, at_least, at_most, check_answers
from bench.harness.truth import CHECKED_QUERIES

CLIENTS = 32
WRITES_A_SECOND = 10
HEAVY_AT_ONCE, MEMORY_CAP = 8, 2_000_000_000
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
_CAPPED_SERVER = f"""
import os, pathlib, resource
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_CAP}, {MEMORY_CAP}))
pathlib.Path({{!r}}).write_text(str(os.getpid()))
import annidx.server
annidx.server.serve({{!r}}, port=port, writable=True)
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
    if sys.platform == "linux" and not run.quick:
        yield heaviest_requests(run.folder)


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


def heaviest_requests(folder: Path) -> Table:
    rng, ids = np.random.default_rng(0), list(range(bodies.MAX_BATCH))
    wide, narrow = folder / "wide.annidx", folder / "narrow.annidx"
    dim = bodies.MAX_NUMBERS // bodies.MAX_BATCH
    annidx.build(rng.random((20, dim), np.float32), path=wide, kind="flat").close()
    payloads = [{"text": "x" * 200}] * len(ids)
    annidx.build(np.array(ids, float)[:, None], path=narrow, payloads=payloads).close()

    def written(payload: Any) -> dict[str, Any]:
        return {"ids": ids, "vectors": [[id_] for id_ in ids], "payloads": [payload] * len(ids)}

    most, junk = [[1] * dim] * len(ids), {"where": {"a": [[]] * 20_000_000}}
    keys = {"where": dict.fromkeys(range(1_990_000), 0)}
    cases = {
        wide: [
            ("20 million numbers", "/search/batch", {"vectors": most}, 200),
            ("20 million numbers", "/items/upsert", {"ids": ids, "vectors": most}, 200),
            ("a reply of 20 million numbers", "/items/get", {"ids": ids}, 200),
            ("80 MB written again", "/items/update", {"ids": ids, "payloads": payloads}, 200),
        ],
        narrow: [
            ("a million neighbours, 220 MB", "/search/batch", {"ids": ids, "k": 100}, 200),
            ("a million pairs", "/search/pairs", {"radius": 100}, 200),
            ("a million ids", "/search", {"id": 0, "among": list(range(10**6))}, 200),
            ("20 million arrays", "/items/count", junk, 413),
            ("2 million keys in an object", "/items/count", keys, 413),
            ("4 million values", "/items/upsert", written({"a": [[0.5] * 8] * 40}), 200),
            ("64 MB of text", "/items/upsert", written({"text": "x" * 6600}), 200),
            ("a reply past 256 MiB", "/search/batch", {"ids": ids, "k": 100}, 422),
        ],
    }
    rows = []
    for path, requests in cases.items():
        pid_file = folder / "pid"
        with _http.server(_CAPPED_SERVER.format(str(pid_file), str(path))) as port:
            for name, route, body, expected in requests:
                answered, slowest = _all_at_once(port, route, body, expected)
                status = Path("/proc", pid_file.read_text(), "status").read_text()
                peaks = re.findall(r"Vm(?:Peak|HWM):\s*(\d+)", status)
                megabytes = [int(kib) * 1024 / 1e6 for kib in peaks]
                rows.append([route, name, expected, answered, slowest, *megabytes])
    return Table(
        "The heaviest requests",
        f"Each is sent {HEAVY_AT_ONCE} times at once to a worker whose address space is capped at "
        "2 GB, while /health is asked ten times a second. A request that does not get the status "
        "shown must get a 503 with `Retry-After`. The peaks are the worker's since it started; the "
        "first four rows have one worker and the rest another.",
        ["route", "request", "status", "got it", "slowest /health s", "mapped MB", "resident MB"],
        rows,
    )


def _all_at_once(port: int, route: str, body: Any, expected: int) -> tuple[int, float]:
    """How many got the expected status, and the longest that /health took meanwhile."""
    text, slowest = json.dumps(body, separators=(",", ":")).encode(), 0.0

    def send() -> bool:
        with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
            connection.request("POST", route, text, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            if reply.status != expected and not reply.getheader("Retry-After"):
                raise BenchError(f"{route} got {reply.status}: {reply.read(300)!r}")
            while reply.read(1 << 20):
                pass
            return reply.status == expected

    with ThreadPoolExecutor(HEAVY_AT_ONCE) as pool:
        sent = [pool.submit(send) for _ in range(HEAVY_AT_ONCE)]
        while wait(sent, timeout=0.1).not_done:
            start = time.perf_counter()
            if _http.call(port, "/health")[0] != 200:
                raise BenchError(f"/health failed beside {route}")
            slowest = max(slowest, time.perf_counter() - start)
    return sum(each.result() for each in sent), slowest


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
