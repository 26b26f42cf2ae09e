"""Where the newest snapshot lives, and how one writer at a time replaces it."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from annidx.engine.snapshot import Snapshot
from annidx.errors import ClosedError, LockTimeoutError
from annidx.storage.arrays import Array, Arrays

LOCK_TIMEOUT = 30.0
_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


@dataclass(slots=True)
class Draft:
    """What a transaction has written so far. A write replaces the snapshot, once it has worked."""

    snapshot: Snapshot
    thread: int


class Store(ABC):
    path: Path | None = None

    def __init__(self, lock_timeout: float) -> None:
        self.lock_timeout = lock_timeout
        self._draft: Draft | None = None
        _stores.add(self)

    def read(self) -> Snapshot:
        """The newest snapshot, or the draft of this thread's transaction."""
        draft = self._draft
        if draft is not None and draft.thread == threading.get_ident():
            return draft.snapshot
        return self._newest()

    @contextmanager
    def transaction(self) -> Iterator[Draft]:
        draft, thread = self._draft, threading.get_ident()
        if draft is not None and draft.thread == thread:
            before = draft.snapshot
            try:
                yield draft
            except BaseException:
                draft.snapshot = before
                raise
            return
        with self._writing() as before:
            try:
                draft = self._draft = Draft(before, thread)
                yield draft
                # A child that was forked inside the block leaves the commit to its parent.
                if self._draft is draft and draft.snapshot is not before:
                    self._commit(before, draft.snapshot)
            finally:
                self._draft = None

    def verify(self) -> None:
        self._newest().verify()

    def size(self, snapshot: Snapshot) -> int:
        """The bytes that it takes here."""
        return sum(part.segment.arrays.size for part in snapshot.parts)

    def after_fork(self) -> None:
        self._draft = None

    @abstractmethod
    def keep(self, arrays: dict[str, Array]) -> Arrays:
        """Within a transaction, give a new segment's arrays their home."""

    @abstractmethod
    def _newest(self) -> Snapshot: ...

    @abstractmethod
    def _writing(self) -> AbstractContextManager[Snapshot]:
        """Wait to be the only writer, and yield the newest snapshot."""

    @abstractmethod
    def _commit(self, old: Snapshot, new: Snapshot) -> None: ...


class MemoryStore(Store):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._writer = snapshot, threading.Lock()
        super().__init__(LOCK_TIMEOUT)

    def after_fork(self) -> None:
        super().after_fork()
        self._writer = threading.Lock()

    def keep(self, arrays: dict[str, Array]) -> Arrays:
        return Arrays(arrays)

    def _newest(self) -> Snapshot:
        return self._snapshot

    @contextmanager
    def _writing(self) -> Iterator[Snapshot]:
        writer, acquired = self._writer, list[bool]()
        try:
            # One call both takes the lock and records that, so Ctrl-C cannot come between the two.
            acquired.extend(map(writer.acquire, [True], [self.lock_timeout]))
            if acquired != [True]:
                raise LockTimeoutError(
                    f"another thread has been writing to the index for {self.lock_timeout:g} s"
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


os.register_at_fork(after_in_child=_after_fork)
