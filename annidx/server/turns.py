"""Threads that collections share, so that no one of them can keep all to itself."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from annidx.server.refusals import busy

MOST_WAITING_BYTES = 16 << 20
"""Of the bodies of one collection's requests. They come out of the memory that all share."""


class _Task(NamedTuple):
    work: Callable[[], Any]
    size: int
    future: Future[Any]


@dataclass(slots=True)
class _Queue:
    running: int = 0
    waiting: deque[_Task] = field(default_factory=deque)
    size: int = 0


class Turns:
    """Each collection has at most `each` threads at work for it, and its other requests wait."""

    def __init__(self, threads: Executor, each: int) -> None:
        self._threads, self._each = threads, each
        self._queues: dict[str, _Queue] = {}
        self._lock = threading.Lock()

    def submit(self, name: str, work: Callable[[], Any], size: int) -> Future[Any]:
        task = _Task(work, size, Future())
        with self._lock:
            queue = self._queues.get(name) or self._queues.setdefault(name, _Queue())
            if queue.running == self._each:
                if queue.waiting and queue.size + size > MOST_WAITING_BYTES:
                    raise busy("too many requests wait for this collection")
                queue.waiting.append(task)
                queue.size += size
                return task.future
            queue.running += 1
        self._threads.submit(self._run, name, queue, task)
        return task.future

    def _run(self, name: str, queue: _Queue, task: _Task) -> None:
        try:
            if task.future.set_running_or_notify_cancel():
                task.future.set_result(task.work())
        except BaseException as error:
            task.future.set_exception(error)
        with self._lock:
            if not queue.waiting:
                queue.running -= 1
                if not queue.running:
                    del self._queues[name]
                return
            task = queue.waiting.popleft()
            queue.size -= task.size
        self._threads.submit(self._run, name, queue, task)  # Behind the other collections'.
