"""Holding BLAS to fewer threads during a build, and leaving it as it was found."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from annidx.jit.forks import register_at_fork

_RETRY_SECONDS = 0.01


@cache
def find_blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. NumPy's is loaded from the start."""
    return ThreadpoolController().select(user_api="blas")


def _has_one_limit(library: Any) -> bool:
    """Whether its limit is the whole process's. The others have one for each thread."""
    return library.internal_api != "mkl" and getattr(library, "threading_layer", "") != "openmp"


def _set_threads(library: Any, threads: int) -> bool:
    """Whether it took effect: threadpoolctl ignores all threads but the one that controls BLAS."""
    with find_blas().select(user_api=[]).limit():  # Leaving any limit gives up that control.
        library.set_num_threads(threads)
    return bool(library.num_threads == threads)


class _ProcessLimits:
    """The libraries whose one limit builds have lowered. The last build to end restores them."""

    def __init__(self) -> None:
        self._lock, self._builds = threading.Lock(), 0
        self._lowered: dict[Any, tuple[int, int]] = {}
        """For each library, the threads that it had and those that it was given."""

    def enter(self, libraries: list[Any], threads: int) -> None:
        with self._lock:
            self._builds += 1
            for library in libraries:
                original, _ = self._lowered.get(library, (library.num_threads, threads))
                if _set_threads(library, threads):
                    self._lowered[library] = original, threads

    def leave(self) -> None:
        with self._lock:
            self._builds = max(0, self._builds - 1)  # A fork inside a build has reset the count.
        if not self._restore():
            with suppress(RuntimeError):
                threading.Thread(target=self._restore_later, daemon=True).start()

    def after_fork(self) -> None:
        self._lock, self._builds = threading.Lock(), 0
        self._restore()

    def _restore(self) -> bool:
        """Whether nothing is left to do. A limit that the user has changed meanwhile is theirs."""
        with self._lock:
            for library, (original, given) in list(self._lowered.items()):
                if not self._builds and (
                    library.num_threads != given or _set_threads(library, original)
                ):
                    del self._lowered[library]
            return bool(self._builds) or not self._lowered

    def _restore_later(self) -> None:
        """The user is inside a limit of their own, whose end will put ours back."""
        while not self._restore():
            time.sleep(_RETRY_SECONDS)


_process = _ProcessLimits()
register_at_fork(after_in_child=_process.after_fork)


@contextmanager
def blas_limited(threads: int) -> Iterator[None]:
    """Let BLAS use at most this many threads in the block."""
    above = [library for library in find_blas().lib_controllers if library.num_threads > threads]
    own = [library.filepath for library in above if not _has_one_limit(library)]
    with ExitStack() as stack:
        if own:
            stack.enter_context(find_blas().select(filepath=own).limit(limits=threads))
        stack.callback(_process.leave)
        _process.enter(list(filter(_has_one_limit, above)), threads)
        yield
