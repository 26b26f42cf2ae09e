"""A folder of collections, each an index that is open only while it is in use or was lately.

Closing one loses nothing but what its searches have prepared, so any number of processes may serve
the same folder, and the library may write to a collection meanwhile.
"""

import errno
import gc
import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from fastapi import HTTPException

import annidx
from annidx.api import folders
from annidx.api.folders import LOCK_TIMEOUT
from annidx.kernels.resources import usable_memory
from annidx.server import names
from annidx.storage import system

__all__ = ["LOCK_TIMEOUT", "CollectionFolder", "no_such_collection"]

MOST_OPEN = 512
"""Each has a map for every file, and on Windows a handle, of which a process has only so many."""
FEWEST_OPEN = 8
"""These stay whatever their size. The system can take back the pages of a large one by itself."""
MEMORY_SHARE = 1 / 4
IDLE_SECONDS = 300.0

_WARMED = 8
_SHORTAGES = errno.EMFILE, errno.ENFILE, errno.ENOMEM
_logger = logging.getLogger("annidx.server")


def no_such_collection(name: str) -> HTTPException:
    return HTTPException(404, f"there is no collection {name!r} that this request may use")


@dataclass(slots=True, eq=False)
class _Entry:
    index: annidx.Index | None = None
    size: int = 0
    users: int = 0
    last_used: float = 0.0
    was_written: bool = False
    opening: threading.Lock = field(default_factory=threading.Lock)


class CollectionFolder:
    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        writable: bool = False,
        resident: bool | None = None,
        workers: int = 1,
    ) -> None:
        self.root, self.is_writable = Path(root).expanduser().absolute(), writable
        self._resident, self._is_shared = resident, workers > 1
        self._room = MEMORY_SHARE * min(usable_memory() / workers, system.address_space())
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        """From the least recently used on."""
        self._size, self._lock = 0, threading.Lock()
        self._timer: threading.Timer | None = None
        self._closer = ThreadPoolExecutor(1, "annidx-closer")
        self._check_root()

    def _check_root(self) -> None:
        if folders.holds_index(self.root):
            problem = f"{self.root} is an index itself, and not a folder of them"
            raise annidx.InputError(problem, argument="path", remedy="serve its parent")
        if self.is_writable and not self.root.exists():
            self.root.mkdir(0o700, parents=True, exist_ok=True)
        if not self.root.is_dir():
            raise annidx.IndexNotFoundError(f"there is no folder at {self.root}")
        if self.is_writable:
            folders.remove_leftovers(self.root)

    def prepare(self) -> None:
        """Say which indexes cannot be served, and warm the kernels of a few that can."""
        for path in self.root.iterdir():
            is_served = names.is_name(path.name) and not path.is_symlink()
            if not (is_served or path.name.startswith(".")) and folders.holds_index(path):
                reason = "it is a link" if path.is_symlink() else names.RULE
                _logger.warning("%s is not served: %s", path, reason)
        for name in islice(self._names(lambda _: True), _WARMED):
            # A damaged collection is for its own requests to report.
            with suppress(annidx.AnnidxError, HTTPException), self.opened(name, False) as index:
                annidx.warm(index, writes=self.is_writable)

    def list(self, is_visible: Callable[[str], bool]) -> list[str]:
        return sorted(self._names(is_visible))

    def create(self, name: str, settings: dict[str, Any]) -> None:
        """`annidx.create`, whose errors are put without the server's paths."""
        try:
            if (path := self.root / name).is_symlink():
                raise annidx.IndexExistsError(name)
            annidx.create(path=path, **settings).close()
        except annidx.IndexExistsError:
            raise HTTPException(409, f"the name {name!r} is taken") from None
        except annidx.InputError as error:
            problem = str(error).replace(f"the index at {path}", f"the collection {name!r}")
            raise annidx.InputError(problem, argument=error.argument) from None
        self._forget(name)

    def delete(self, name: str) -> None:
        with self._unless_gone(name):
            folders.remove_index(self._path_of(name))
        self._forget(name)
        folders.remove_leftovers(self.root)  # Windows keeps a folder while its files are mapped.
        if self._is_shared:  # Until then, another worker may still answer from its maps.
            sleep(folders.TRUST_SECONDS)

    @contextmanager
    def opened(self, name: str, writes: bool) -> Iterator[annidx.Index]:
        with self._lock:
            if (entry := self._entries.get(name)) is None:
                entry = self._entries[name] = _Entry()
            self._entries.move_to_end(name)
            entry.users += 1
        size = None
        try:
            with self._unless_gone(name):
                is_new = entry.index is None
                index = self._open(name, entry) if entry.index is None else entry.index
                entry.was_written |= writes
                yield index
                if is_new or writes:
                    with suppress(annidx.AnnidxError):  # The request has had its answer.
                        size = index.info()["bytes"]
        finally:
            self._release(name, entry, size)

    @property
    def open_count(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        """Close every collection that no request uses, and finish their merges."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
        self._close_while(lambda entry: True)
        self._closer.shutdown()

    def _names(self, is_visible: Callable[[str], bool]) -> Iterator[str]:
        with os.scandir(self.root) as entries:
            for entry in entries:
                is_wanted = names.is_name(entry.name) and is_visible(entry.name)
                if is_wanted and self._holds(entry.name):
                    yield entry.name

    def _holds(self, name: str) -> bool:
        """A link is no collection, since it could lead out of the root or to another's files."""
        return not (path := self.root / name).is_symlink() and folders.holds_index(path)

    def _path_of(self, name: str) -> Path:
        if not self._holds(name):
            raise no_such_collection(name)
        return self.root / name

    @contextmanager
    def _unless_gone(self, name: str) -> Iterator[None]:
        """A collection that is deleted under a request looks damaged to it."""
        try:
            yield
        except OSError as error:
            if not isinstance(error, annidx.IndexNotFoundError) and self._holds(name):
                raise
            self._forget(name)
            raise no_such_collection(name) from None

    def _open(self, name: str, entry: _Entry) -> annidx.Index:
        def attempt() -> annidx.Index:
            if (path := self.root / name).is_symlink():
                raise no_such_collection(name)
            return annidx.open(path, writable=self.is_writable, resident=self._resident)

        with entry.opening:
            if entry.index is None:
                try:
                    entry.index = attempt()
                except OSError as error:
                    if error.errno not in _SHORTAGES:
                        raise
                    self._close_while(lambda entry: True)
                    gc.collect()
                    entry.index = attempt()
            return entry.index

    def _release(self, name: str, entry: _Entry, size: int | None) -> None:
        with self._lock:
            entry.users, entry.last_used = entry.users - 1, monotonic()
            if self._entries.get(name) is not entry:
                return
            if entry.index is None and not entry.users:
                del self._entries[name]
            elif size is not None:
                self._size, entry.size = self._size + size - entry.size, size
            if self._timer is None:
                self._look_later()
        if self._is_crowded():
            self._close_while(lambda entry: self._is_crowded())

    def _is_crowded(self) -> bool:
        return len(self._entries) > (FEWEST_OPEN if self._size > self._room else MOST_OPEN)

    def _forget(self, name: str) -> None:
        """Requests that have it go on with it. It owes no merges, since its files are gone."""
        with self._lock:
            if entry := self._entries.pop(name, None):
                self._size -= entry.size

    def _close_while(self, is_due: Callable[[_Entry], bool]) -> None:
        """From the least recently used on, passing over those in use."""
        while True:
            with self._lock:
                idle = ((name, entry) for name, entry in self._entries.items() if not entry.users)
                name, entry = next(idle, ("", None))
                if entry is None or not is_due(entry):
                    return
                del self._entries[name]
                self._size -= entry.size
            if entry.index is not None and entry.was_written:  # Its merges must hold up no request.
                self._closer.submit(entry.index.close)

    def _look_later(self) -> None:
        self._timer = threading.Timer(IDLE_SECONDS / 5, self._close_idle)
        self._timer.daemon = True
        self._timer.start()

    def _close_idle(self) -> None:
        self._close_while(lambda entry: monotonic() - entry.last_used >= IDLE_SECONDS)
        with self._lock:
            self._timer = None
            if self._entries:
                self._look_later()
