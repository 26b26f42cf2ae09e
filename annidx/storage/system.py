"""All that differs between operating systems. No other module knows which one this is.

Windows, as Microsoft documents it:

- A lock binds reads and writes through every other handle, but not through maps.
- A folder can be neither locked nor synced, and a file that is open cannot be replaced.
- A mapped file can only be marked, and goes with its last handle. Until then its name is listed,
  and opening it is refused.
- A map is sure to see what is written through another map, but not through a handle.
"""

import atexit
import ctypes
import errno
import math
import mmap
import os
import platform
import signal
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line's help uses this module, and must not wait for NumPy.
    import numpy as np
    from numpy.typing import NDArray

WRITER = "annidx.writer"
"""The file that is locked in place of its folder, where that cannot be."""

if sys.platform == "win32":
    import msvcrt
    import time

    import pywintypes
    import win32file
    import winerror
    from portalocker import AlreadyLocked, LockException, LockFlags
    from portalocker.portalocker import Win32Locker

    STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGBREAK
    PAGER = 0
    _PATIENCE_SECONDS = 5.0
    _locker = Win32Locker()  # The default one gives up after ten tries, a second apart.

    @contextmanager
    def _os_errors(path: Path | str) -> Iterator[None]:
        try:
            yield
        except pywintypes.error as error:
            raise OSError(0, error.strerror, str(path), error.winerror) from None

    def map_file(descriptor: int, size: int) -> "NDArray[np.uint8]":
        import numpy as np

        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)

    def advise(content: "NDArray[np.uint8]", advice: str) -> None:
        pass

    def give_away(path: Path | int, owner: int, group: int) -> bool:
        return True  # A file takes its permissions from its folder.

    def open_file(path: Path | str, flags: int, mode: int = 0o666) -> int:
        """A descriptor. The file can be removed meanwhile only if it is just for reading."""
        if flags & (os.O_WRONLY | os.O_RDWR):
            return os.open(path, flags | os.O_BINARY, 0o666)
        shares = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
        shares |= win32file.FILE_SHARE_DELETE
        how = win32file.OPEN_ALWAYS if flags & os.O_CREAT else win32file.OPEN_EXISTING
        with _os_errors(path):
            handle = win32file.CreateFileW(str(path), win32file.GENERIC_READ, shares, None, how, 0)
        return msvcrt.open_osfhandle(handle.Detach(), os.O_RDONLY | os.O_NOINHERIT)

    def address_space() -> float:
        return math.inf

    def folder_lock(folder: Path) -> tuple[Path, int]:
        return folder / WRITER, os.O_RDONLY | os.O_CREAT

    def lock(descriptor: int, *, shared: bool, wait: bool) -> bool:
        flags = LockFlags.SHARED if shared else LockFlags.EXCLUSIVE
        try:
            _locker.lock(descriptor, flags if wait else flags | LockFlags.NON_BLOCKING)
        except AlreadyLocked:
            return False
        except LockException as error:
            raise OSError(errno.ENOLCK, error.strerror) from error
        return True

    def unlock(descriptor: int) -> None:
        with suppress(LockException):
            _locker.unlock(descriptor)

    def read_start(descriptor: int, size: int) -> bytes:
        with mmap.mmap(descriptor, size, access=mmap.ACCESS_READ) as view:
            return view[:]

    def write_start(descriptor: int, content: bytes) -> None:
        with mmap.mmap(descriptor, len(content)) as view:
            view[:] = content

    def flush(descriptor: int) -> None:
        os.fsync(descriptor)

    def sync(path: Path) -> None:
        if not path.is_dir():  # A file's name is flushed with it, and `replace` writes through.
            # Ctrl-C can leak a bare descriptor, and the file could then never be replaced.
            with path.open("r+b", buffering=0) as file:
                flush(file.fileno())

    def replace(source: Path, target: Path) -> None:
        flags = win32file.MOVEFILE_REPLACE_EXISTING | win32file.MOVEFILE_WRITE_THROUGH
        in_use = winerror.ERROR_ACCESS_DENIED, winerror.ERROR_SHARING_VIOLATION
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with _os_errors(target):
            while True:
                try:
                    win32file.MoveFileExW(str(source), str(target), flags)
                    return
                except pywintypes.error as error:
                    # A virus scanner, or just a `stat`, has the file open for a moment.
                    if error.winerror not in in_use or time.monotonic() > deadline:
                        raise
                time.sleep(0.01)

    def remove(path: Path) -> None:
        # Unlike `unlink`, this is not refused for a file that is mapped.
        os.close(os.open(path, os.O_RDONLY | os.O_TEMPORARY))

    def signal_self(number: int) -> None:
        signal.raise_signal(number)  # `os.kill` would end the process on the spot.

    def is_closed_pipe(error: BaseException) -> bool:
        is_invalid = type(error) is OSError and error.errno == errno.EINVAL and not error.filename
        return is_invalid or isinstance(error, BrokenPipeError)

else:
    import fcntl
    import resource

    STOP_SIGNALS = signal.SIGINT, signal.SIGTERM

    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    PAGER = ctypes.cast(_libc.madvise, ctypes.c_void_p).value or 0
    """As in `annidx.kernels.paging`."""

    class _Map:
        """Before Python 3.13, each `mmap.mmap` holds a descriptor, of which a process has few."""

        def __init__(self, descriptor: int, size: int) -> None:
            start = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
            if start == -1:
                raise OSError(number := ctypes.get_errno(), os.strerror(number))
            # At exit a merge may still be reading it.
            weakref.finalize(self, _libc.munmap, start, size).atexit = False
            self.__array_interface__ = {
                "data": (start, True),
                "shape": (size,),
                "typestr": "|u1",
                "version": 3,
            }

    def map_file(descriptor: int, size: int) -> "NDArray[np.uint8]":
        """A file's bytes, which stay mapped for as long as any view of them lives."""
        import numpy as np

        return np.asarray(_Map(descriptor, size))

    def advise(content: "NDArray[np.uint8]", advice: str) -> None:
        """Tell the system how a map will be read, if it knows that `MADV_` advice."""
        if (number := getattr(mmap, f"MADV_{advice}", None)) is not None:
            _libc.madvise(content.ctypes.data, len(content), number)

    def give_away(path: Path | int, owner: int, group: int) -> bool:
        """Give a file this owner and group, if allowed. Returns whether it has the group."""
        for user in owner, -1:
            with suppress(OSError):
                os.chown(path, user, group)
                return True
        return False

    def open_file(path: Path | str, flags: int, mode: int = 0o666) -> int:
        """A descriptor, which no child process inherits."""
        return os.open(path, flags, mode)

    def address_space() -> float:
        """The bytes that this process may map or allocate, as `ulimit -v` sets them."""
        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        return math.inf if limit == resource.RLIM_INFINITY else limit

    def folder_lock(folder: Path) -> tuple[Path, int]:
        """What the one writer of a folder locks, and the flags to open it with."""
        return folder, os.O_RDONLY

    def lock(descriptor: int, *, shared: bool, wait: bool) -> bool:
        """Whether the lock was taken. It excludes other descriptors, of this process too."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        """Let go of its lock, if it has one."""
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def read_start(descriptor: int, size: int) -> bytes:
        return os.pread(descriptor, size, 0)

    def write_start(descriptor: int, content: bytes) -> None:
        """Overwrite a file's first bytes, so that every map of it sees them at once."""
        os.pwrite(descriptor, content, 0)

    def flush(descriptor: int) -> None:
        """Make what was written survive a power cut."""
        # On macOS `fsync` stops at the drive's cache. LMDB's commits do the same as this.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            try:
                fcntl.fcntl(descriptor, full_sync)
                return
            except OSError as error:  # Not every file system has it.
                if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                    raise
        os.fsync(descriptor)

    def sync(path: Path) -> None:
        """Make a file's contents, or a folder's names, survive a power cut."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)

    def replace(source: Path, target: Path) -> None:
        """Rename atomically. It is durable once the folder is synced."""
        source.replace(target)

    def remove(path: Path) -> None:
        """Remove a file. Whoever has mapped it keeps its contents."""
        path.unlink()

    def signal_self(number: int) -> None:
        """From any thread, have the main one handle this signal."""
        os.kill(os.getpid(), number)

    def is_closed_pipe(error: BaseException) -> bool:
        return isinstance(error, BrokenPipeError)


def share_heaps() -> None:
    """glibc would give each thread an arena, and reserve 64 MB of address space for every one."""
    if platform.libc_ver()[0] == "glibc":
        arena_max = -8  # M_ARENA_MAX
        ctypes.CDLL(None).mallopt(arena_max, 2)


@contextmanager
def temporary_path(suffix: str = "") -> Iterator[Path]:
    """An empty file that can be opened by its name, and may stay mapped after the block."""
    descriptor, name = tempfile.mkstemp(suffix)
    os.close(descriptor)
    path = Path(name)
    try:
        yield path
    finally:
        if not _try_to_unlink(path):  # On Windows, NumPy's maps forbid it.
            atexit.register(_try_to_unlink, path)


def _try_to_unlink(path: Path) -> bool:
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
        return True
    return False
