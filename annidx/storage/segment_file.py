"""A segment's arrays as a write-once LMDB file, which readers map and use in place.

Each value is some padding and then an array's bytes. LMDB starts a value of a page or more 16
bytes into a page of its own, so the padding aligns the array. It is also random, which lets the
writer find where each array landed. Readers get the offsets from the catalog and need no LMDB.
"""

import mmap
import os
import re
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from annidx.storage import disk
from annidx.storage.arrays import ALIGNMENT, Array, Arrays

NAME = re.compile(r"[0-9a-f]{32}\.segment")
_PAGE_HEADER = 16
_PADDING = ALIGNMENT - _PAGE_HEADER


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


def write_segment(folder: Path, arrays: dict[str, Array]) -> SegmentFile:
    """Write and sync a new file. This empties `arrays`, so that each is freed once it is copied."""
    path = folder / f"{uuid.uuid4().hex}.segment"
    places: dict[str, dict[str, Any]] = {
        name: {"dtype": array.dtype.str, "shape": array.shape, "bytes": array.nbytes}
        for name, array in arrays.items()
    }
    paddings = {name: os.urandom(_PADDING) for name in arrays}
    with disk.open_lmdb(path, room=sum(array.nbytes for array in arrays.values())) as file:
        page = file.stat()["psize"]
        for name, place in places.items():
            value = _padded(paddings[name], arrays.pop(name), page)
            place["crc"] = zlib.crc32(value[_PADDING:][: place["bytes"]].data)
            # A transaction holds a copy of its values, so each array gets one of its own.
            with file.begin(write=True) as transaction:
                transaction.put(name.encode(), value.data)
    disk.sync(path)

    written = _map(path, path.stat().st_size)
    page_starts = written.reshape(-1, page)[:, _PAGE_HEADER:ALIGNMENT].copy().view(f"V{_PADDING}")
    for name, place in places.items():
        (number,) = np.flatnonzero(page_starts == np.void(paddings[name]))
        place["offset"] = int(number) * page + ALIGNMENT
    entry = {
        "name": path.name,
        "size": len(written),
        "arrays": places,
        "rest_crc": _checksum_between(written, places),
    }
    return SegmentFile(folder, entry)


def _padded(padding: bytes, array: Array, at_least: int) -> Array:
    value = np.zeros(max(_PADDING + array.nbytes, at_least), np.uint8)
    value[:_PADDING] = np.frombuffer(padding, np.uint8)
    np.ndarray(array.shape, array.dtype, value, _PADDING)[...] = array
    return value


def _map(path: Path, size: int) -> Array:
    """The file's bytes. Touching a map past the end of its file would kill the process."""
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        raise disk.lost(path) from None
    with file:
        found = os.fstat(file.fileno()).st_size
        if found != size:
            raise disk.damaged(path, f"it has {found:,} bytes instead of {size:,}")
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)


def _checksum_between(content: Array, places: dict[str, dict[str, Any]]) -> int:
    """The checksum of every byte that belongs to no array."""
    checksum = start = 0
    for offset, size in sorted((place["offset"], place["bytes"]) for place in places.values()):
        checksum, start = zlib.crc32(content[start:offset].data, checksum), offset + size
    return zlib.crc32(content[start:].data, checksum)
