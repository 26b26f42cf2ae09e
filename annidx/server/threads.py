"""Threads that do the work, so that the event loop only moves bytes.

Handing a job to a thread and back costs more than a search of a low-dimensional index. So while
jobs are brief, those that arrive together go to one thread as a *round*.
"""

import asyncio
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread, local
from time import thread_time
from typing import Any, TypeVar

BRIEF = 0.0003
"""Seconds of a thread's own work. Longer jobs gain from running side by side."""
PATIENCE = 0.02
"""The seconds after which other threads take over the rest of a round."""

_Value = TypeVar("_Value")


class _Round:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waiting: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self.timer: asyncio.TimerHandle | None = None
        self.is_late = False
        self._done: deque[tuple[asyncio.Future[Any], Any, Exception | None]] = deque()

    def work(self) -> bool:
        """Do jobs until none is left, as several threads may. Tells whether they were brief."""
        start, count = thread_time(), 0
        while True:
            try:
                job, future = self.waiting.popleft()
            except IndexError:
                return thread_time() - start < count * BRIEF
            try:
                self._done.append((future, job(), None))
            except Exception as error:
                self._done.append((future, None, error))
            except BaseException as panic:  # As from Pydantic's Rust, when memory runs out.
                self._done.append((future, None, RuntimeError(repr(panic))))
            count += 1
            if self.is_late or not self.waiting:
                with suppress(RuntimeError):  # The loop has closed meanwhile.
                    self.loop.call_soon_threadsafe(self.settle)

    def settle(self) -> None:
        """Pass on the outcomes so far, in the event loop."""
        if self.timer:
            self.timer.cancel()
        while self._done:
            future, outcome, error = self._done.popleft()
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
            else:
                future.set_result(outcome)


class _Crew:
    """What the threads share. It does not keep its `Threads` alive."""

    def __init__(self) -> None:
        self.rounds: SimpleQueue[_Round | None] = SimpleQueue()
        self.jobs_are_brief = False
        self.process = os.getpid()

    def serve(self) -> None:
        while round_ := self.rounds.get():
            self.jobs_are_brief = round_.work()
            del round_  # An idle thread must not keep a request, or the application, alive.


class Threads:
    def __init__(self, count: int) -> None:
        self._count = count
        self._crew: _Crew | None = None
        self._gathering = local()  # Each event loop has a thread of its own.

    def run(self, job: Callable[[], _Value]) -> asyncio.Future[_Value]:
        crew, loop = self._crew, asyncio.get_running_loop()
        if crew is None or crew.process != os.getpid():  # On first use, and in a forked worker.
            crew = self._crew = self._start()
        round_ = getattr(self._gathering, "round", None)
        if round_ is None or round_.loop is not loop or not crew.jobs_are_brief:
            round_ = self._gathering.round = _Round(loop)
            loop.call_soon(self._launch, crew, round_)
        future = loop.create_future()
        round_.waiting.append((job, future))
        return future

    def _launch(self, crew: _Crew, round_: _Round) -> None:
        self._gathering.round = None
        if len(round_.waiting) > 1:
            round_.timer = round_.loop.call_later(PATIENCE, self._hurry, crew, round_)
        crew.rounds.put(round_)

    def _hurry(self, crew: _Crew, round_: _Round) -> None:
        round_.is_late = True
        round_.settle()
        for _ in range(min(len(round_.waiting), self._count - 1)):
            crew.rounds.put(round_)

    def _start(self) -> _Crew:
        crew = _Crew()
        for _ in range(self._count):
            Thread(target=crew.serve, name="annidx-server", daemon=True).start()
            weakref.finalize(self, crew.rounds.put, None)
        return crew
