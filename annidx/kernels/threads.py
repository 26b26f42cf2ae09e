"""Spreading a batch over threads, which kernels let run side by side, and limiting a build's."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import pairwise

from threadpoolctl import ThreadpoolController

_MAX_THREADS = 256
_pool: ThreadPoolExecutor


class _BlasLimit:
    """BLAS has one limit for the whole process, so the last build to end restores the first's."""

    def __init__(self) -> None:
        self.lock, self.builds, self.undo = threading.Lock(), 0, ExitStack()


_blas: _BlasLimit


def _start_afresh() -> None:
    global _pool, _blas
    _pool = ThreadPoolExecutor(_MAX_THREADS, "annidx")  # It starts threads only as they are needed.
    _blas = _BlasLimit()


_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)  # A child inherits the pool but not its threads.


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds. NumPy's BLAS is among them from the start."""
    return ThreadpoolController()


@contextmanager
def blas_limited(threads: int) -> Iterator[None]:
    """Let BLAS use at most this many threads in the block."""
    blas = _blas
    with blas.lock:
        limit = _libraries().limit(limits=min(threads, usable_cpus()))
        if not blas.builds:
            blas.undo.enter_context(limit)
        blas.builds += 1
    try:
        yield
    finally:
        with blas.lock:
            blas.builds -= 1
            if not blas.builds:
                blas.undo.close()


def in_slices(work: Callable[[slice], None], count: int, longest: int, threads: int) -> None:
    """Call `work` on equal slices of `range(count)`, the same number for each thread.

    The calling thread takes its share, so it notices Ctrl-C after at most one slice.
    """
    if count == 0:
        return
    threads = min(threads, count, _MAX_THREADS)
    slices = min(count, threads * -(-count // (threads * longest)))
    waiting = deque(pairwise(count * number // slices for number in range(slices + 1)))

    def drain() -> None:
        try:
            while True:
                try:
                    start, stop = waiting.popleft()
                except IndexError:
                    return
                work(slice(start, stop))
        finally:
            waiting.clear()  # After a failure, the other threads stop too.

    def assist(outcome: Future[None]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                drain()
            except BaseException as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

    # When no thread can start, `submit` gives no future, yet an older thread may do the work.
    helpers: list[Future[None]] = [Future() for _ in range(threads - 1)]
    with suppress(RuntimeError):
        for helper in helpers:
            _pool.submit(assist, helper)
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
