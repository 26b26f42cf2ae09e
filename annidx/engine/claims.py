"""A rebuild's hold on the segments that it reads and writes, while it has no writer's lock."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from annidx.errors import LockTimeoutError
from annidx.storage import disk
from annidx.storage.arrays import Arrays, NewArrays
from annidx.storage.locks import locked
from annidx.storage.permissions import permissions_of
from annidx.storage.segment_file import write_segment_file


class Claims(ExitStack, ABC):
    """They only spare others from doing the same work, or from sweeping it away. Whether a
    rebuild still applies is decided when it is published. Closing lets go of all."""

    @abstractmethod
    def take(self, identity: Hashable) -> bool:
        """Claim a segment, unless another rebuild has it."""

    @abstractmethod
    def write_arrays(self, arrays: NewArrays) -> Arrays:
        """Store some arrays of a new component."""

    def are_in(self, home: Path | None) -> bool:
        """Whether all that was written is still in this folder."""
        return True


class MemoryClaims(Claims):
    def __init__(self, owners: dict[Hashable, Claims]) -> None:
        super().__init__()
        self._owners = owners

    def take(self, identity: Hashable) -> bool:
        if self._owners.get(identity, self) is self:
            self.callback(self._let_go, identity)
            return self._owners.setdefault(identity, self) is self
        return False

    def write_arrays(self, arrays: NewArrays) -> Arrays:
        return Arrays(arrays)

    def _let_go(self, identity: Hashable) -> None:
        if self._owners.get(identity) is self:
            del self._owners[identity]


class FolderClaims(Claims):
    """Each is a lock on the segment's file, and so ends with its process."""

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._home, self._made = home, list[str]()

    def take(self, identity: Hashable) -> bool:
        with disk.explained("merge", self._home):
            try:
                self.enter_context(locked(self._home / cast(str, identity), deadline=0))
            except LockTimeoutError:
                return False
            except (FileNotFoundError, PermissionError):  # The second is Windows' word for it.
                pass  # The newest snapshot tells whether it was merged away.
        return True

    def write_arrays(self, arrays: NewArrays) -> Arrays:
        with disk.explained("write to", self._home):
            file = write_segment_file(self._home, arrays, self, permissions_of(self._home))
        self._made.append(file.name)
        return file

    def are_in(self, home: Path | None) -> bool:
        return home is not None and all((home / name).exists() for name in self._made)
