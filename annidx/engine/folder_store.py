"""A store in a folder, which any number of processes share."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import cast

from annidx.engine import records
from annidx.engine.claims import Claims, FolderClaims
from annidx.engine.segment import SegmentWriter
from annidx.engine.snapshot import Snapshot
from annidx.engine.store import LOCK_TIMEOUT, Store
from annidx.engine.transaction import own_draft
from annidx.errors import StorageError
from annidx.kernels.scratch import spilling_to
from annidx.storage import catalog, disk, folder
from annidx.storage.arrays import Arrays, NewArrays, fit_in_memory
from annidx.storage.interrupts import interruptible
from annidx.storage.permissions import Permissions, permissions_of
from annidx.storage.segment_file import SegmentFile, write_segment_file

# How long a folder that was replaced from outside can go unnoticed by reads.
TRUST_SECONDS = 0.05
# Opening replays the whole log.
LONGEST_LOG = 256


@dataclass(frozen=True, slots=True)
class _State:
    snapshot: Snapshot
    position: catalog.Position
    watch: catalog.Watch
    home: Path
    """The real folder, which stays the same if the path is a link that is redirected."""
    first_token: bytes
    """That of the catalog found on opening. Damage that reading does not notice can make LMDB
    abort in a write, so that one is replaced rather than appended to."""
    is_resident: bool


class FolderStore(Store):
    """Threads replace `_state` without a lock: a stale one fails its next check of the counter."""

    path: Path
    _held: tuple[catalog.Watch, Path]

    def __init__(self, path: Path, lock_timeout: float, resident: bool | None = None) -> None:
        self.path = self.origin = path
        self.resident = resident
        self._state, self._trusted_until = self._load(None), 0.0
        super().__init__(lock_timeout)

    def reread(self) -> Snapshot:
        return self._load(None).snapshot

    def size(self, snapshot: Snapshot) -> int:
        with disk.explained("read", self.path):
            rest = (self.path / catalog.CATALOG).stat().st_size
        return rest + sum(file.size for file in snapshot.files)

    def is_resident(self, snapshot: Snapshot) -> bool:
        return self._state.is_resident

    def write_arrays(self, arrays: NewArrays) -> Arrays:
        return _write_file(self._held_state().home, None, arrays)

    def spilling(self) -> AbstractContextManager[None]:
        return _spilling(self._state.home)

    def claims(self) -> Claims:
        return FolderClaims(self._state.home)

    def read(self) -> Snapshot:
        if self.drafts and (draft := own_draft(self.drafts)):
            return draft.snapshot
        state = self._state
        if state.watch.words[0] == state.position.counter and monotonic() < self._trusted_until:
            return state.snapshot
        return self._refresh().snapshot

    def _refresh(self) -> _State:
        state, now = self._state, monotonic()
        if not (state.watch.watches(self.path) and state.watch.watches(state.home)):
            state = self._state = self._load(None)
        elif state.watch.words[0] != state.position.counter:
            state = self._state = self._load(state)
        self._trusted_until = now + TRUST_SECONDS
        return state

    def _load(self, known: _State | None) -> _State:
        with disk.explained("read", self.path):
            home = known.home if known else folder.find(self.path)
            watch = known.watch if known else catalog.Watch(home)
            position, checkpoint, log = catalog.read(home, known.position if known else None)
        is_resident = self._place(position)
        if known and is_resident != known.is_resident:
            return self._load(None)  # Segments have prepared for the one or the other.
        if known and checkpoint is None:
            snapshot = known.snapshot
        else:
            tables = known.snapshot.tables.values() if known else ()
            reusable = [part for table in tables for part in table.flushed]
            snapshot = records.from_checkpoint(checkpoint, position.files, reusable)
        first_token = known.first_token if known else position.token
        snapshot = records.apply_changes(snapshot, log)
        return _State(snapshot, position, watch, home, first_token, is_resident)

    def _place(self, position: catalog.Position) -> bool:
        """Decide whether these files stay in memory, and tell them."""
        is_resident = fit_in_memory(position.files) if self.resident is None else self.resident
        for file in position.files:
            file.place(is_resident)
        return is_resident

    @contextmanager
    def _writing(self, timeout: float) -> Iterator[Snapshot]:
        process, state = os.getpid(), self._refresh()
        with folder.writing(state.home, timeout):
            self._held = state.watch, state.home
            try:
                yield self._held_state().snapshot
            finally:
                # Only the catalog knows whether an interrupted commit happened.
                with suppress(OSError):
                    if os.getpid() == process:
                        folder.sweep(state.home, self._held_state().position.names)

    def _held_state(self) -> _State:
        """The newest state of the folder whose writer this thread is."""
        watch, home = self._held
        state = self._refresh()
        if state.home != home or not watch.watches(home):
            raise StorageError(f"the folder {self.path} was replaced in the middle of a write")
        return state

    def _commit(self, old: Snapshot, new: Snapshot) -> None:
        state = self._held_state()
        position = state.position
        may_append = position.log_length < LONGEST_LOG and position.token != state.first_token
        change = records.to_change(old, new) if may_append else None
        if change is None:
            position = _checkpoint(state.home, None, new)
            if self._place(position) != state.is_resident:
                position = position._replace(counter=-1)  # The next read loads it again.
        else:
            with disk.explained("write to", state.home):
                position = catalog.append(state.home, position, change)
        self._state = replace(state, snapshot=new, position=position)


@interruptible
def publish(
    path: Path, make: Callable[[SegmentWriter], Snapshot], overwrite: bool, most: Permissions
) -> None:
    """Store a new index, all at once or not at all, with at `most` these permissions."""
    with (
        folder.claiming(path, overwrite, LOCK_TIMEOUT, most) as (home, permissions),
        _spilling(home),
    ):
        _checkpoint(home, permissions, make(partial(_write_file, home, permissions)))


def spilling_beside(path: Path) -> AbstractContextManager[None]:
    """For an index that is yet to be made: on the same disk, in the nearest folder that exists."""
    real = Path(os.path.realpath(path))
    return _spilling(next(folder for folder in (real, *real.parents) if folder.is_dir()))


def _spilling(home: Path) -> AbstractContextManager[None]:
    return spilling_to(home, partial(disk.explained, "write to", home))


def _write_file(home: Path, permissions: Permissions | None, arrays: NewArrays) -> Arrays:
    with disk.explained("write to", home), ExitStack() as held:
        return write_segment_file(home, arrays, held, permissions or permissions_of(home))


def _checkpoint(
    home: Path, permissions: Permissions | None, snapshot: Snapshot
) -> catalog.Position:
    files, record = cast(list[SegmentFile], snapshot.files), records.to_checkpoint(snapshot)
    with disk.explained("write to", home):
        return catalog.replace(home, files, record, permissions or permissions_of(home))
