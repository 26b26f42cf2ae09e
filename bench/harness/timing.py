"""Interleaved timing, and the cost of a build."""

import ctypes
import gc
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from bench.harness.data import Array, Dataset

_Name = TypeVar("_Name")
_Made = TypeVar("_Made")

ROUNDS = 15  # On a shared machine, single turns differ by a fifth.
_SLOW_ROUNDS = 3


class Side(NamedTuple):
    """A function to time, and the arguments to give it one after another."""

    call: Callable[[Any], object]
    inputs: Sequence[Any] = (None,)


def race(
    sides: Mapping[_Name, Side],
    seconds: float,
    threads: int = 1,
    clock: Callable[[], float] | None = None,
) -> dict[_Name, float]:
    """The median seconds a call of each side, each being timed for about `seconds` in all.

    The sides take turns, and each turn begins untimed so that the side's own data is back in the
    processor's caches. A call that outlasts a turn needs no such start. It is made at least
    three times, and no more once it has had four times its `seconds`.
    BLAS and OpenMP are held to `threads`. The `clock` is by default the wall's.
    """
    turn, mean_call = seconds / ROUNDS, partial(_mean_call, clock or time.perf_counter)
    inputs = {name: cycle(side.inputs) for name, side in sides.items()}
    samples: dict[_Name, list[float]] = {name: [] for name in sides}
    with threadpool_limits(threads):
        for _ in range(ROUNDS):
            for name, side in sides.items():
                taken = samples[name]
                if len(taken) >= _SLOW_ROUNDS and sum(taken) > 4 * seconds:
                    continue
                start = mean_call(side.call, inputs[name], turn / 3)
                taken.append(start if start > turn else mean_call(side.call, inputs[name], turn))
    return {name: statistics.median(taken) for name, taken in samples.items()}


def micros(seconds: float, *sides: Side) -> list[float]:
    """`race`, in microseconds."""
    return [each * 1e6 for each in race(dict(enumerate(sides)), seconds).values()]


def _mean_call(
    clock: Callable[[], float], call: Callable[[Any], object], inputs: Iterator[Any], seconds: float
) -> float:
    calls, start = 0, clock()
    while True:
        more = 1 + calls // 8  # Reading the clock after each call would weigh on the quickest.
        for argument in islice(inputs, more):
            call(argument)
        calls += more
        if (elapsed := clock() - start) >= seconds:
            return elapsed / calls


class Searcher(NamedTuple):
    """An index, ready to give (distances, rows) for any of these queries."""

    search: Callable[[Array], Any]
    queries: Array
    takes_vector: bool = False
    """Whether one query is passed as a vector, and not as a matrix of one row."""
    longest_batch: int = sys.maxsize
    """Shortens the batches of a slow peer that gains nothing from longer ones."""

    def side(self, batch: int) -> Side:
        if batch == 1 and self.takes_vector:
            return Side(self.search, list(self.queries))
        starts = range(0, len(self.queries) - batch + 1, batch)
        return Side(self.search, [self.queries[start : start + batch] for start in starts])


def time_queries(
    searchers: Mapping[_Name, Searcher], batch: int, seconds: float, threads: int = 1
) -> dict[_Name, float]:
    """Microseconds a query for each searcher, in calls of `batch` queries."""
    sizes = {name: min(batch, searcher.longest_batch) for name, searcher in searchers.items()}
    sides = {name: searcher.side(sizes[name]) for name, searcher in searchers.items()}
    return {name: each * 1e6 / sizes[name] for name, each in race(sides, seconds, threads).items()}


def time_modes(
    searchers: Sequence[Searcher], data: Dataset, seconds: float
) -> Iterator[tuple[str, list[float]]]:
    """Each searcher's microseconds a query: for one query a call, and then for batches."""
    for mode, batch in data.modes.items():
        yield mode, list(time_queries(dict(enumerate(searchers)), batch, seconds).values())


class Cost(NamedTuple):
    seconds: float
    """CPU time."""
    peak_bytes: int | None
    """The most that resident memory grew by, mapped files included. Known only on Linux."""


def cost_of(make: Callable[[], _Made]) -> tuple[_Made, Cost]:
    """Call `make` once, with BLAS and OpenMP held to one thread."""
    gc.collect()
    with threadpool_limits(1):
        before = _peak_bytes(reset=True)
        start = time.process_time()
        made = make()
        seconds = time.process_time() - start
        after = _peak_bytes()
    return made, Cost(seconds, after - before if before and after else None)


def _peak_bytes(reset: bool = False) -> int | None:
    try:
        if reset:
            ctypes.CDLL(None).malloc_trim(0)  # Reusing freed memory would hide growth.
            Path("/proc/self/clear_refs").write_text("5")
        status = Path("/proc/self/status").read_text()
    except (OSError, AttributeError):
        return None
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
