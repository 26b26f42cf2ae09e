"""Servers on loopback, and clients light enough that the server is what gets measured."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

JSON = {"Content-Type": "application/json"}
_START_SECONDS = 300  # Enough to compile every kernel on a busy machine.
_REPLY_SECONDS = 60


@contextmanager
def server(code: str) -> Iterator[int]:
    """Run Python code that listens on `port`. Gives the port once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-c", f"port = {port}\n{code}"]
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the server did not start")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def _is_healthy(port: int) -> bool:
    with suppress(OSError):
        return call(port, "/health")[0] == 200
    return False


def call(port: int, route: str, body: Any = None, **headers: str) -> tuple[int, bytes]:
    """The status and body of one request, on a connection of its own."""
    connection = HTTPConnection("127.0.0.1", port, timeout=_REPLY_SECONDS)
    try:
        if body is None:
            connection.request("GET", route, headers=headers)
        else:
            headers["Content-Type"] = "application/json"
            connection.request("POST", route, json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def request(route: str, body: Any = None) -> bytes:
    if body is None:
        return f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    text = json.dumps(body)
    return (
        f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(text)}\r\n\r\n{text}"
    ).encode()


@dataclass
class Load:
    latencies: list[float] = field(default_factory=list)
    """Seconds, for each request that succeeded."""
    replies: set[tuple[int, bytes]] = field(default_factory=set)
    """Every different reply, with the position of its request."""
    failures: int = 0


def apply_load(port: int, requests: Sequence[bytes], clients: int, seconds: float) -> Load:
    """Each client sends the next request as soon as its last is answered, until time is up."""
    import uvloop

    load, deadline = Load(), time.perf_counter() + seconds

    async def client(position: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            while (start := time.perf_counter()) < deadline:
                position %= len(requests)
                writer.write(requests[position])
                head = await reader.readuntil(b"\r\n\r\n")
                length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
                body = await reader.readexactly(int(length))
                if head.startswith(b"HTTP/1.1 200"):
                    load.latencies.append(time.perf_counter() - start)
                    load.replies.add((position, body))
                else:
                    load.failures += 1
                position += clients
        except (OSError, EOFError):
            load.failures += 1
        finally:
            writer.close()

    async def all_clients() -> None:
        async with asyncio.timeout(seconds + _REPLY_SECONDS):
            await asyncio.gather(*map(client, range(clients)))

    uvloop.run(all_clients())
    return load
