"""File locks that exclude other threads and processes alike, and that a forked child lets go."""

import errno
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from annidx.errors import LockTimeoutError, StorageError
from annidx.jit.forks import register_at_fork
from annidx.storage import system

_POLL_SECONDS = 0.001
# NFS gives the first to a writer, whose lock is on a descriptor that is only for reading. That is
# as well: its lock on the folder would not reach other machines, nor its commits their maps.
_REFUSALS = errno.EBADF, errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP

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


register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_release_in_child
)


@contextmanager
def locked(
    path: Path,
    flags: int = os.O_RDONLY,
    *,
    shared: bool = False,
    deadline: float | None = None,
    mode: int = 0o666,
) -> Iterator[int]:
    """Open a file or folder, lock it, and yield its descriptor.

    The wait ends with a `LockTimeoutError` when `time.monotonic` passes the deadline.
    """
    use = threading.get_ident(), path, object()
    try:
        with no_fork:
            descriptor = _held[use] = system.open_file(path, flags, mode)
        _wait_for_lock(path, descriptor, shared, deadline)
        try:
            yield descriptor
        finally:
            _release(use)
    except BaseException:  # This also covers Ctrl-C during the release above.
        _release(use)
        raise


def locked_folder(folder: Path, deadline: float) -> AbstractContextManager[int]:
    return locked(*system.folder_lock(folder), deadline=deadline)


def check_not_own(folder: Path) -> None:
    """A thread that waited for its own lock would stop whatever is to release it."""
    own = threading.get_ident(), system.folder_lock(folder)[0]
    if any(use[:2] == own for use in list(_held)):
        raise LockTimeoutError(f"another writer on this thread holds {folder}; let it finish")


def _release(use: _Use) -> None:
    if use in _held:
        system.unlock(_held[use])
        with no_fork:
            os.close(_held.pop(use))


def _wait_for_lock(path: Path, descriptor: int, shared: bool, deadline: float | None) -> None:
    try:
        while not system.lock(descriptor, shared=shared, wait=deadline is None):
            if deadline is not None and time.monotonic() >= deadline:
                raise LockTimeoutError(
                    f"another writer holds {path}",
                    remedy="try again, or open with a longer lock_timeout",
                )
            time.sleep(_POLL_SECONDS)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        raise StorageError(
            errno.ENOLCK,
            f"the file system refuses to lock {path}, as a network file system such as NFS may; "
            "work on a copy of the index on a local disk",
        ) from error
