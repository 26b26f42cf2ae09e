"""What a build may use, and how far it has come. A kind finds both in the context of its call."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from annidx.kernels.blas import blas_limited
from annidx.kernels.resources import host_cpus, usable_cpus
from annidx.kernels.threads import in_slices


@dataclass
class _Build:
    threads: int | None = None
    bar: Any = None
    finished: int = 0


_current: ContextVar[_Build | None] = ContextVar("build", default=None)


@contextmanager
def building(rows: int, threads: int | None, progress: bool) -> Iterator[None]:
    """Index this many rows in the block, with at most so many threads and perhaps a bar."""
    with ExitStack() as stack:
        if (most := min(threads or host_cpus(), usable_cpus())) < host_cpus():
            stack.enter_context(blas_limited(most))
        bar = (
            stack.enter_context(tqdm(total=rows, desc="Indexing", unit=" rows"))
            if progress
            else None
        )
        stack.callback(_current.reset, _current.set(_Build(threads, bar)))
        try:
            yield
        except MemoryError as error:
            raise MemoryError(
                f"too little memory for {rows:,} rows ({error}); nothing was changed. "
                "An index with a path needs far less than one in memory"
            ) from error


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


def report_stage(name: str, rows: int) -> None:
    """The bar starts again, for further work on this many rows."""
    if (build := _current.get()) and build.bar is not None:
        build.finished = 0
        build.bar.set_description(name, refresh=False)
        build.bar.reset(rows)
