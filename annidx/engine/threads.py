"""Spreading a batch over threads. Kernels release the GIL, so they run side by side."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

_MAX_THREADS = 256
_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "annidx")  # It starts threads only as they are needed.


_new_pool()
os.register_at_fork(after_in_child=_new_pool)  # A child inherits the pool but not its threads.


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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

    helpers = []
    with suppress(RuntimeError):  # No thread can start while Python exits.
        for _ in range(threads - 1):
            helpers.append(_pool.submit(drain))
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
