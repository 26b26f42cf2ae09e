"""A segment's arrays as a write-once file, which readers map and use in place.

The catalog records where each array lies, and readers look at nothing else. So it does not matter
to them that format 1 wrapped the arrays in an LMDB file.
"""

import mmap
import os
import re
import uuid
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from annidx.storage import disk, system
from annidx.storage.arrays import ALIGNMENT, Array, Arrays
from annidx.storage.locks import locked

NAME = re.compile(r"[0-9a-f]{32}\.segment")
# A journaling file system can make a small commit's sync wait for all that others have written.
_SYNC_BYTES = 4 << 20


class SegmentFile(Arrays):
    """A mapped file. The map lasts as long as any of its arrays, even once the file is removed."""

    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        self.entry = entry
        """What the catalog records about the file."""
        self.name: str = entry["name"]
        self._path = folder / self.name
        self._bytes = _map(self._path, entry["size"])
        self._checked: set[str] = set()
        super().__init__(
            {
                name: np.ndarray(place["shape"], place["dtype"], self._bytes, place["offset"])
                for name, place in entry["arrays"].items()
            }
        )

    def __str__(self) -> str:
        return str(self._path)

    @property
    def identity(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return len(self._bytes)

    def checked(self, name: str) -> Array:
        if name not in self._checked:
            self._check(name)
        return self.unchecked[name]

    def only(self, names: Iterable[str]) -> Arrays:
        return self  # All share one map.

    def verify(self) -> None:
        for name in self.unchecked:
            self._check(name)
        if _checksum_between(self._bytes, self.entry["arrays"]) != self.entry["rest_crc"]:
            raise disk.damaged(self._path, "the bytes between its arrays fail their checksum")

    def _check(self, name: str) -> None:
        if zlib.crc32(self.unchecked[name].data) != self.entry["arrays"][name]["crc"]:
            raise disk.damaged(self._path, f"the array {name!r} fails its checksum")
        self._checked.add(name)


def _new_claimed_file(folder: Path, held: ExitStack) -> tuple[Path, int]:
    while True:
        path = folder / f"{uuid.uuid4().hex}.segment"
        descriptor = held.enter_context(locked(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        if path.exists():  # A sweep can come between making it and locking it.
            return path, descriptor


def write_segment(folder: Path, arrays: dict[str, Array], held: ExitStack) -> SegmentFile:
    """Write and sync a new file, which is locked, and so safe from sweeps, until `held` closes.

    Each array starts on a cache line, with zeros around it.
    """
    path, descriptor = _new_claimed_file(folder, held)
    places, size = {}, ALIGNMENT
    # On Windows only the descriptor that holds the lock may write.
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        for name, array in arrays.items():
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            places[name] = {
                "dtype": array.dtype.str,
                "shape": array.shape,
                "bytes": len(content),
                "crc": zlib.crc32(content),
                "offset": size,
            }
            file.seek(size)
            for start in range(0, len(content), _SYNC_BYTES):
                if start:
                    os.fsync(descriptor)
                file.write(content[start : start + _SYNC_BYTES])
            size += len(content) + -len(content) % ALIGNMENT + ALIGNMENT
        file.truncate(size)
    system.flush(descriptor)
    rest_crc = _checksum_between(_map(path, size), places)
    return SegmentFile(
        path.parent, {"name": path.name, "size": size, "arrays": places, "rest_crc": rest_crc}
    )


def _map(path: Path, size: int) -> Array:
    """The file's bytes. Touching a map past the end of its file would kill the process."""
    try:
        file = open(path, "rb", buffering=0, opener=system.open_file)  # noqa: SIM115
    except FileNotFoundError:
        raise disk.lost(path) from None
    with file:
        found = os.fstat(file.fileno()).st_size
        if found != size:
            raise disk.damaged(path, f"it has {found:,} bytes instead of {size:,}")
        mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    system.prefer_huge_pages(mapped)
    return np.frombuffer(mapped, np.uint8)


def _checksum_between(content: Array, places: dict[str, dict[str, Any]]) -> int:
    """The checksum of every byte that belongs to no array."""
    checksum = start = 0
    for offset, size in sorted((place["offset"], place["bytes"]) for place in places.values()):
        checksum, start = zlib.crc32(content[start:offset].data, checksum), offset + size
    return zlib.crc32(content[start:].data, checksum)
