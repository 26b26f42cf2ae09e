"""Where the newest snapshot lives, and how one writer at a time replaces it."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from annidx.engine.claims import Claims, MemoryClaims
from annidx.engine.snapshot import Snapshot
from annidx.engine.transaction import Draft, drafting, own_draft
from annidx.errors import ClosedError, LockTimeoutError
from annidx.jit.forks import register_at_fork
from annidx.storage.arrays import Arrays, NewArrays

LOCK_TIMEOUT = 30.0
_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store(ABC):
    path: Path | None = None
    origin: Path | None = None
    """The folder that its data is in or came from, whose permissions a copy inherits."""
    resident: bool | None = None
    """What the caller of `open` expects."""

    def __init__(self, lock_timeout: float) -> None:
        self.lock_timeout = lock_timeout
        self.drafts: list[Draft] = []
        _stores.add(self)

    @abstractmethod
    def read(self) -> Snapshot:
        """The newest snapshot, or the draft of the caller's transaction."""

    def write(
        self, timeout: float, committed: Callable[[Snapshot, Snapshot], None] | None = None
    ) -> AbstractContextManager[Draft]:
        """One atomic write, which is part of the caller's transaction if there is one.

        If it commits to the store, `committed` gets the snapshots before and after, under the lock.
        """

        def commit(old: Snapshot, new: Snapshot) -> None:
            self._commit(old, new)
            if committed:
                committed(old, new)

        return drafting(self.drafts, partial(self._writing, timeout), commit)

    @abstractmethod
    def claims(self) -> Claims:
        """An empty set of them, for one rebuild."""

    @abstractmethod
    def reread(self) -> Snapshot:
        """The committed snapshot, with nothing taken on trust from earlier reads."""

    def size(self, snapshot: Snapshot) -> int:
        """The bytes that it takes here."""
        buffers = [table.buffer.segment for table in snapshot.tables.values() if table.buffer]
        buffered = [file for buffer in buffers for file in buffer.files]
        return sum(file.size for file in snapshot.files + buffered)

    def is_resident(self, snapshot: Snapshot) -> bool:
        """Whether it is expected to stay in memory."""
        return all(file.is_resident for file in snapshot.files)

    def spilling(self) -> AbstractContextManager[None]:
        """A block in which a rebuild may keep large working arrays in files."""
        return nullcontext()

    def after_fork(self) -> None:
        self.drafts.clear()

    @abstractmethod
    def write_arrays(self, arrays: NewArrays) -> Arrays:
        """Within a write, store some arrays of a new component."""

    @abstractmethod
    def _writing(self, timeout: float) -> AbstractContextManager[Snapshot]:
        """Wait to be the only writer, and yield the newest snapshot."""

    @abstractmethod
    def _commit(self, old: Snapshot, new: Snapshot) -> None: ...


class MemoryStore(Store):
    def __init__(self, snapshot: Snapshot, origin: Path | None = None) -> None:
        self.origin = origin
        self._snapshot, self._writer = snapshot, threading.Lock()
        self._owners: dict[Hashable, Claims] = {}
        super().__init__(LOCK_TIMEOUT)

    def after_fork(self) -> None:
        super().after_fork()
        self._writer, self._owners = threading.Lock(), {}

    def claims(self) -> Claims:
        return MemoryClaims(self._owners)

    def write_arrays(self, arrays: NewArrays) -> Arrays:
        return Arrays(arrays)

    def read(self) -> Snapshot:
        if self.drafts and (draft := own_draft(self.drafts)):
            return draft.snapshot
        return self._snapshot

    def reread(self) -> Snapshot:
        return self._snapshot

    @contextmanager
    def _writing(self, timeout: float) -> Iterator[Snapshot]:
        writer, acquired = self._writer, list[bool]()
        try:
            # One call both takes the lock and records that, so Ctrl-C cannot come between the two.
            acquired.extend(map(writer.acquire, [True], [timeout]))
            if acquired != [True]:
                raise LockTimeoutError(
                    f"another thread has been writing to the index for {timeout:g} s"
                )
            yield self._snapshot
        finally:
            if acquired == [True]:
                writer.release()

    def _commit(self, old: Snapshot, new: Snapshot) -> None:
        self._snapshot = new


class ClosedStore:
    """Takes the place of a store, so that no call has to check whether its index is open."""

    def __getattr__(self, name: str) -> object:
        raise ClosedError("the index is closed")


def _after_fork() -> None:
    for store in _stores:
        store.after_fork()


register_at_fork(after_in_child=_after_fork)
