"""File locks that exclude other threads and processes alike, and that a forked child lets go."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from annidx.errors import LockTimeoutError

_POLL_SECONDS = 0.001

no_fork = threading.RLock()
"""Held while a catalog is open. py-lmdb refuses to open a file twice in one process, and a child
that was forked meanwhile could never open it again."""

_Use = tuple[int, Path, object]
_held: dict[_Use, int] = {}
"""The descriptor of each use of `locked` that is under way in this process, by thread and path."""


def _release_in_child() -> None:
    # Closing a copy leaves the parent's lock alone, and lets it end when the parent does.
    while _held:
        os.close(_held.popitem()[1])
    no_fork.release()


os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_release_in_child
)


@contextmanager
def locked(
    path: Path, flags: int = os.O_RDONLY, *, shared: bool = False, deadline: float | None = None
) -> Iterator[int]:
    """Open a file or folder, lock it, and yield its descriptor.

    The wait ends with a `LockTimeoutError` when `time.monotonic` passes the deadline.
    """
    use = threading.get_ident(), path, object()
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        with no_fork:
            descriptor = _held[use] = os.open(path, flags, 0o666)
        if deadline is None:
            fcntl.flock(descriptor, mode)
        elif not _poll(descriptor, mode, deadline):
            raise LockTimeoutError(
                f"another writer holds {path}",
                remedy="try again, or open with a longer lock_timeout",
            )
        try:
            yield descriptor
        finally:
            _release(use)
    except BaseException:  # This also covers Ctrl-C during the release above.
        _release(use)
        raise


def check_not_own(path: Path) -> None:
    """A thread that waited for its own lock would stop whatever is to release it."""
    if any(use[:2] == (threading.get_ident(), path) for use in list(_held)):
        raise LockTimeoutError(f"another writer on this thread holds {path}; let it finish")


def _release(use: _Use) -> None:
    if use in _held:
        fcntl.flock(_held[use], fcntl.LOCK_UN)
        with no_fork:
            os.close(_held.pop(use))


def _poll(descriptor: int, mode: int, deadline: float) -> bool:
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
