"""Threads that do the work, so that the event loop only moves bytes.

`run_in_executor` does the same, but its locks and second future cost more than a search of a
low-dimensional index does.
"""

import asyncio
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

_Job = tuple[Callable[[], bytes], asyncio.Future[bytes]]


class Threads:
    def __init__(self, count: int) -> None:
        self._count = count
        self._process: int | None = None

    def run(self, work: Callable[[], bytes]) -> asyncio.Future[bytes]:
        if self._process != os.getpid():  # On first use, and again in a forked worker.
            self._start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    def _start(self) -> None:
        jobs: SimpleQueue[_Job | None] = SimpleQueue()
        for _ in range(self._count):
            Thread(target=_work, args=(jobs,), name="annidx-server", daemon=True).start()
            weakref.finalize(self, jobs.put, None)
        self._jobs, self._process = jobs, os.getpid()


def _work(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        _do(*job)
        del job  # An idle thread must not keep a request, or the application, alive.


def _do(work: Callable[[], bytes], future: asyncio.Future[bytes]) -> None:
    outcome: bytes | Exception
    try:
        outcome = work()
    except Exception as error:
        outcome = error
    with suppress(RuntimeError):  # The loop has closed meanwhile.
        future.get_loop().call_soon_threadsafe(_settle, future, outcome)


def _settle(future: asyncio.Future[bytes], outcome: bytes | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
