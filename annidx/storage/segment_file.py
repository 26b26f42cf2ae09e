"""Arrays as a write-once file, which readers map and use in place.

The catalog records where each array lies. Each starts on a block of `annidx.kernels.checksums`, and
the checksums of all blocks follow the last. Formats 1 and 2 have one checksum for each array.
"""

import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from annidx.errors import CorruptIndexError
from annidx.kernels.checksums import BLOCK_BYTES, Blocks, checksums
from annidx.kernels.memory import ALIGNMENT
from annidx.kernels.pieces import Pieces
from annidx.storage import disk, system
from annidx.storage.arrays import Array, Arrays, NewArrays
from annidx.storage.locks import locked
from annidx.storage.permissions import Permissions

NAME = re.compile(r"[0-9a-f]{32}\.segment")
# A journaling file system can make a small commit's sync wait for all that others have written.
_SYNC_BYTES = 4 << 20


class SegmentFile(Arrays):
    """A mapped file. The map lasts as long as any of its arrays, even once the file is removed."""

    blocks: Blocks
    _is_placed = False

    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        self.entry = entry
        """What the catalog records about the file."""
        self.name: str = entry["name"]
        self._path, self._places = folder / self.name, entry["arrays"]
        self.content = _map(self._path, entry["size"])
        self.unchecked = {
            name: np.ndarray(place["shape"], place["dtype"], self.content, place["offset"])
            for name, place in self._places.items()
        }
        self._checked: set[str] = set()
        if not self.is_outdated:
            end = BLOCK_BYTES * entry["blocks"]
            fail = partial(_damage_at, self._path, self._places)
            self.blocks = Blocks(
                self.content[:end], self.content[end:].view("<u4"), _salt(self.name), fail
            )

    def __str__(self) -> str:
        return str(self._path)

    @property
    def identity(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return len(self.content)

    def checked(self, name: str) -> Array:
        if name not in self._checked:
            self._check(name)
            self._checked.add(name)
        return self.unchecked[name]

    def check_rows(self, name: str, rows: Array) -> None:
        if name not in self._checked or not self.is_resident:
            self.blocks.check_rows(
                self._places[name]["offset"], self.unchecked[name].strides[0], rows
            )

    def check_spans(self, name: str, starts: Array, stops: Array) -> None:
        if name not in self._checked or not self.is_resident:
            offset = np.int64(self._places[name]["offset"])
            self.blocks.check_spans(
                offset + starts.astype(np.int64), offset + stops.astype(np.int64)
            )

    def place(self, resident: bool) -> None:
        if self._is_placed and resident == self.is_resident:
            return
        self._is_placed, self.is_resident = True, resident
        self.blocks.pager = 0 if resident else system.PAGER
        # Looking up small pages takes a third of a search that jumps about. But a fault then reads
        # megabytes, which pays only if the file can stay in memory.
        for advice in ("NORMAL", "HUGEPAGE") if resident else ("RANDOM", "NOHUGEPAGE"):
            system.advise(self.content, advice)

    def span_checker(self, name: str) -> Callable[[int, int], None] | None:
        return self.blocks.span_checker(self._places[name]["offset"])

    def only(self, names: Iterable[str]) -> Arrays:
        return self  # All share one map.

    def verify(self) -> None:
        self.blocks.check(again=True)

    def _check(self, name: str) -> None:
        offset = self._places[name]["offset"]
        self.blocks.check(offset, offset + self.unchecked[name].nbytes)


class _OutdatedFile(SegmentFile):
    """A file of format 1 or 2, whose arrays can only be checked whole."""

    is_outdated = True
    check_rows, check_spans = Arrays.check_rows, Arrays.check_spans
    span_checker = Arrays.span_checker

    def place(self, resident: bool) -> None:
        if resident:
            system.advise(self.content, "HUGEPAGE")

    def verify(self) -> None:
        checksum = start = 0
        for name, place in sorted(
            self._places.items(), key=lambda item: (item[1]["offset"], item[1]["bytes"])
        ):
            self._check(name)
            checksum = zlib.crc32(self.content[start : place["offset"]].data, checksum)
            start = place["offset"] + place["bytes"]
        if zlib.crc32(self.content[start:].data, checksum) != self.entry["rest_crc"]:
            raise disk.damaged(self._path, "the bytes between its arrays fail their checksum")

    def _check(self, name: str) -> None:
        if zlib.crc32(self.unchecked[name].data) != self._places[name]["crc"]:
            raise disk.damaged(self._path, f"the array {name!r} fails its checksum")


def open_segment_file(folder: Path, entry: dict[str, Any]) -> SegmentFile:
    return (SegmentFile if "blocks" in entry else _OutdatedFile)(folder, entry)


def write_segment_file(
    folder: Path, arrays: NewArrays, held: ExitStack, permissions: Permissions
) -> SegmentFile:
    """Write and sync a new file, which is locked, and so safe from sweeps, until `held` closes."""
    path, descriptor = _new_claimed_file(folder, held, permissions)
    places, sums, size, synced = {}, [], 0, 0
    # On Windows only the descriptor that holds the lock may write.
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        for name, array in arrays.items():
            places[name] = {"dtype": array.dtype.str, "shape": array.shape, "offset": size}
            for piece in _in_blocks(array):
                if size - synced >= _SYNC_BYTES:
                    os.fsync(descriptor)
                    synced = size
                numbers = np.arange(len(piece)) + size // BLOCK_BYTES
                sums.append(checksums(piece, numbers, _salt(path.name)))
                size += file.write(piece.data)
        blocks = size // BLOCK_BYTES
        size += file.write(np.concatenate(sums).data)
    system.flush(descriptor)
    return SegmentFile(
        folder, {"name": path.name, "size": size, "blocks": blocks, "arrays": places}
    )


def _in_blocks(array: Array | Pieces) -> Iterable[Array]:
    """Its bytes as rows of a block each. Zeros follow, since a kernel may load past its end."""
    rest = np.empty(0, np.uint8)
    for run in array.runs() if isinstance(array, Pieces) else [array]:
        content = np.ascontiguousarray(run).reshape(-1).view(np.uint8)
        content = np.concatenate([rest, content]) if len(rest) else content
        whole = len(content) - len(content) % BLOCK_BYTES
        for start in range(0, whole, _SYNC_BYTES):
            yield content[start : min(whole, start + _SYNC_BYTES)].reshape(-1, BLOCK_BYTES)
        rest = content[whole:].copy()
    last = np.zeros((1 + (len(rest) + ALIGNMENT > BLOCK_BYTES), BLOCK_BYTES), np.uint8)
    last.ravel()[: len(rest)] = rest
    yield last


def _new_claimed_file(folder: Path, held: ExitStack, permissions: Permissions) -> tuple[Path, int]:
    while True:
        path, flags = folder / f"{uuid.uuid4().hex}.segment", os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = held.enter_context(locked(path, flags, mode=permissions.file_mode))
        if path.exists():  # A sweep can come between making it and locking it.
            permissions.apply(path)
            return path, descriptor


def _salt(name: str) -> int:
    return int(name[:8], 16) | 1


def _damage_at(path: Path, places: dict[str, Any], offset: int) -> CorruptIndexError:
    name = [name for name, place in places.items() if place["offset"] <= offset][-1]
    return disk.damaged(
        path, f"the array {name!r} fails its checksum, at byte {offset:,} of the file"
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
        return system.map_file(file.fileno(), size)
