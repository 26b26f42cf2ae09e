"""Runs the application under uvicorn, in one process or several."""

import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp

import annidx
from annidx.errors import InputError
from annidx.protocol.access import is_loopback
from annidx.server.app import worker_app
from annidx.server.collection_folder import CollectionFolder
from annidx.server.monitoring import SHARED_FOLDER_VARIABLE
from annidx.server.sites import Collections, OneIndex, Site
from annidx.server.tokens import Tokens
from annidx.storage import system

# uvicorn starts each worker afresh, with nothing but a function's name and the environment.
_SETTINGS_VARIABLE = "ANNIDX_WORKER_SETTINGS"
# Requests that wait for a thread hold enough objects to keep Python's collector busy for nothing.
GC_THRESHOLD = 20_000
# /health needs the GIL dozens of times, and each time waits this long for every busy thread.
SWITCH_SECONDS = 0.001
SHUTDOWN_SECONDS = 5  # Docker allows ten before it kills.

_UVICORN: dict[str, Any] = {
    "http": "annidx.server.connection:Connection",
    "ws": "none",
    "access_log": False,
    "server_header": False,
    "proxy_headers": False,  # Nothing here reads the client's address or scheme.
    "timeout_graceful_shutdown": SHUTDOWN_SECONDS,
    # uvicorn kills a worker that is silent for this long, as one may be while it imports Numba.
    "timeout_worker_healthcheck": 60,
}


class _Settings(NamedTuple):
    """All that a worker needs, as JSON can hold it."""

    path: str
    token: str | None
    tokens_file: str | None
    collections: bool
    writable: bool
    resident: bool | None
    workers: int

    def read_tokens(self) -> Tokens | None:
        is_open = self.token is None and self.tokens_file is None
        return None if is_open else Tokens(self.token, self.tokens_file)

    def application(self, undo: ExitStack) -> ASGIApp:
        site: Site
        if self.collections:
            folder = CollectionFolder(
                self.path, writable=self.writable, resident=self.resident, workers=self.workers
            )
            undo.callback(folder.close)
            folder.prepare()
            site = Collections(folder)
        else:
            index = annidx.open(self.path, writable=self.writable, resident=self.resident)
            site = OneIndex(undo.enter_context(index), self.writable)
        return worker_app(site, self.read_tokens(), self.workers)


def serve(
    path: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    writable: bool = False,
    workers: int = 1,
    resident: bool | None = None,
    collections: bool = False,
    tokens: str | os.PathLike[str] | None = None,
) -> None:
    """Serve an index, or a folder of them, until interrupted.

    Args:
        path: The index's folder or, with `collections`, the folder that holds the indexes.
        host: The address to listen on. Any but loopback needs a token.
        port: The port to listen on.
        token: A bearer token that may do everything.
        writable: Whether to accept writes.
        workers: How many processes answer requests. Each imports your main module again, so call
            `serve` under `if __name__ == "__main__":`.
        resident: As in `annidx.open`.
        collections: Whether to serve each index in the folder, under /collections/NAME.
        tokens: A JSON file that says which collections each further token may use.

    Examples:
        >>> annidx.server.serve("towns.annidx", port=8000)  # doctest: +SKIP
    """
    if tokens is not None and not collections:
        problem = "a file of tokens is for a server of collections"
        raise InputError(problem, argument="tokens", remedy="one index takes one token")
    settings = _Settings(
        os.fspath(path),
        token,
        None if tokens is None else os.fspath(tokens),
        collections,
        writable,
        resident,
        workers,
    )
    if settings.read_tokens() is None and not is_loopback(host):
        raise InputError(
            f"refusing to listen on {host!r} without a token, since other machines could reach "
            "the index: set a token, or listen on 127.0.0.1"
        )
    if not 0 <= port <= 65535:
        raise InputError(f"the port must be from 0 to 65535, not {port}")
    if workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")

    # Without `workers`, uvicorn would go by WEB_CONCURRENCY.
    listening: dict[str, Any] = _UVICORN | {"host": host, "port": port, "workers": workers}
    with ExitStack() as undo:
        # With several workers this goes unused, but compiles the kernels once for all of them.
        app = settings.application(undo)
        if workers == 1:
            undo.callback(gc.set_threshold, *gc.get_threshold())
            undo.callback(sys.setswitchinterval, sys.getswitchinterval())
            _tune_process()
            uvicorn.run(app, **listening)
            return
    with TemporaryDirectory(prefix="annidx-metrics-") as metrics, ExitStack() as undo:
        for name, value in (
            (_SETTINGS_VARIABLE, json.dumps(settings)),
            (SHARED_FOLDER_VARIABLE, metrics),
        ):
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            undo.callback(os.environ.pop, name)
            os.environ[name] = value
        uvicorn.run(f"{__name__}:_start_worker", factory=True, **listening)


def _tune_process() -> None:
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(SWITCH_SECONDS)
    system.share_heaps()


def _stop_with_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        system.signal_self(signal.SIGTERM)


def _start_worker() -> ASGIApp:
    _tune_process()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    return _Settings(*json.loads(os.environ[_SETTINGS_VARIABLE])).application(ExitStack())
