"""What a build may use, and how far it has come. A kind finds both in the context of its call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from annidx.jit.forks import register_at_fork
from annidx.kernels.threads import in_slices, usable_cpus


@dataclass
class _Build:
    threads: int | None = None
    bar: Any = None
    finished: int = 0


class _BlasLimit:
    """BLAS has one limit for the whole process, so the last build to end restores the first's."""

    def __init__(self) -> None:
        self.lock, self.builds, self.undo = threading.Lock(), 0, ExitStack()


_current: ContextVar[_Build | None] = ContextVar("build", default=None)
_blas = _BlasLimit()
register_at_fork(after_in_child=_blas.__init__)  # type: ignore[misc]


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds. NumPy's BLAS is among them from the start."""
    return ThreadpoolController()


@contextmanager
def blas_limited(threads: int) -> Iterator[None]:
    """Let BLAS use at most this many threads in the block."""
    with _blas.lock:
        limit = _libraries().limit(limits=min(threads, usable_cpus()))
        if not _blas.builds:
            _blas.undo.enter_context(limit)
        _blas.builds += 1
    try:
        yield
    finally:
        with _blas.lock:
            _blas.builds -= 1
            if _blas.builds <= 0:  # Below 0 in a child that was forked inside the block.
                _blas.builds = 0
                _blas.undo.close()


@contextmanager
def building(rows: int, threads: int | None, progress: bool) -> Iterator[None]:
    """Index this many rows in the block, with at most so many threads and perhaps a bar."""
    with ExitStack() as stack:
        if threads:
            stack.enter_context(blas_limited(threads))
        bar = (
            stack.enter_context(tqdm(total=rows, desc="Indexing", unit=" rows"))
            if progress
            else None
        )
        stack.callback(_current.reset, _current.set(_Build(threads, bar)))
        yield


def in_parallel(
    work: Callable[[slice], None], count: int, longest: int, share: float = 0.0
) -> None:
    """`in_slices` on the build's threads. The work is this share of that on `count` rows."""
    build = _current.get() or _Build()

    def reported(some: slice) -> None:
        work(some)
        if build.bar is not None:
            build.bar.update(int(share * (some.stop - some.start)))

    in_slices(reported, count, longest, build.threads or usable_cpus())


def report_finished(rows: int) -> None:
    """A segment of this many rows is done, including whatever `in_parallel` has reported of it."""
    if (build := _current.get()) and build.bar is not None:
        build.finished += rows
        build.bar.update(build.finished - build.bar.n)
