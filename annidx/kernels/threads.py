"""Spreading a batch over threads, which kernels let run side by side."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

from annidx.jit.forks import register_at_fork

_MAX_THREADS = 256
_pool: ThreadPoolExecutor


def _start_afresh() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "annidx")  # It starts threads only as they are needed.


_start_afresh()
register_at_fork(after_in_child=_start_afresh)  # A child inherits the pool but not its threads.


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
