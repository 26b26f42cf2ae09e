"""Working memory for a build, which goes to unnamed files where it would be too much.

The files lie in the folder of the index, since a temporary folder is often itself in memory. An
index that has no folder works in memory alone.
"""

import io
import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from annidx.kernels.memory import ALIGNMENT, aligned_empty
from annidx.kernels.resources import usable_memory

HELD_SHARE = 1 / 4  # Of the memory: the most that one array may take.
SPOOLED_BYTES = 64 << 20  # A spool of up to this size stays in memory.
_ZEROS_AT_ONCE = 4 << 20


class _Place(NamedTuple):
    folder: Path | None
    explained: Callable[[], AbstractContextManager[None]]
    """Turns a refusal by the file system into the error that the caller should see."""


_IN_MEMORY = _Place(None, nullcontext)
_place: ContextVar[_Place] = ContextVar("scratch", default=_IN_MEMORY)


@contextmanager
def spilling_to(
    folder: Path, explained: Callable[[], AbstractContextManager[None]]
) -> Iterator[None]:
    token = _place.set(_Place(folder, explained))
    try:
        yield
    finally:
        _place.reset(token)


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """`aligned_empty`, but a large one is a map of a file, whose pages the system can evict."""
    (folder, explained), size = _place.get(), math.prod(shape) * np.dtype(dtype).itemsize
    if folder is None or size <= HELD_SHARE * usable_memory():
        return aligned_empty(shape, dtype)
    with explained(), tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        # A full disk must show now. Later, a write to the map would kill the process.
        for start in range(0, size + ALIGNMENT, _ZEROS_AT_ONCE):
            file.write(bytes(min(_ZEROS_AT_ONCE, size + ALIGNMENT - start)))
        file.flush()
        content = mmap.mmap(file.fileno(), 0)
    if hasattr(mmap, "MADV_RANDOM"):
        content.madvise(mmap.MADV_RANDOM)
    return np.ndarray(shape, dtype, content)


class Spool:
    """Bytes that threads append, and later read back in any order."""

    def __init__(self) -> None:
        folder, self._explained = _place.get()
        self._lock, self._file = threading.Lock(), _spool_file(folder)
        self._most = usable_memory() if folder is None else math.inf
        weakref.finalize(self, _close_quietly, self._file)

    def append(self, array: NDArray[Any]) -> int:
        """Returns where its bytes begin."""
        with self._lock, self._explained():
            start = self._file.seek(0, io.SEEK_END)
            if start + array.nbytes > self._most / 2:
                raise MemoryError("without a path, the rows must fit in memory, and these do not")
            self._file.write(array.data)
            self._file.flush()
        return start

    def read(self, start: int, size: int) -> bytes:
        with self._lock, self._explained():
            self._file.seek(start)
            return self._file.read(size)

    def close(self) -> None:
        _close_quietly(self._file)


def _close_quietly(file: IO[bytes]) -> None:
    with suppress(OSError):  # It still holds what a full disk has refused.
        file.close()


def _spool_file(folder: Path | None) -> IO[bytes]:
    if folder is None:
        return io.BytesIO()
    return tempfile.SpooledTemporaryFile(SPOOLED_BYTES, dir=str(folder), prefix=".")
