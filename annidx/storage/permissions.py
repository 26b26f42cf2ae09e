"""Keeping each new file of an index, or of a copy, no more readable than the index is."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from annidx.storage import system

_GROUP = 0o070


class Permissions(NamedTuple):
    """The most that new files and folders may allow. The umask applies on top."""

    file_mode: int = 0o666
    folder_mode: int = 0o777
    owner: int = -1
    group: int = -1

    def within(self, other: "Permissions") -> "Permissions":
        """For a folder with these permissions, which is to hold a copy of one with the others."""
        is_same_group = other.group in (-1, self.group) or self.group == -1
        allowed = 0o777 if is_same_group else 0o777 & ~_GROUP | (other.file_mode & 0o007) << 3
        return Permissions(
            self.file_mode & other.file_mode & allowed,
            self.folder_mode & other.folder_mode,
            self.owner,
            other.group if self.group == -1 else self.group,
        )

    def apply(self, path: Path) -> None:
        """Give a new and still empty file or folder its owner and group."""
        if self.group == -1:
            return
        found = path.stat()
        if self.owner in (-1, found.st_uid) and self.group == found.st_gid:
            return
        if not system.give_away(path, self.owner, self.group):
            # Its group is another, whose members may have only what everybody has.
            mode = stat.S_IMODE(found.st_mode)
            path.chmod(mode & ~_GROUP | mode & (mode & 0o007) << 3)

    def create(self, path: Path) -> None:
        """Make an empty file, unless there is one."""
        if not path.exists():
            path.touch(self.file_mode)
            self.apply(path)


PRIVATE = Permissions(0o600, 0o700)


def permissions_of(folder: Path) -> Permissions:
    """What all the files that hold an index's data allow. A folder without any sets no limit."""
    mode, owner, group = 0o666, -1, -1
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".segment", ".catalog")):
                with suppress(FileNotFoundError, PermissionError):  # It has been merged away.
                    found = entry.stat()
                    mode &= found.st_mode | 0o600
                    if owner == -1 or entry.name.endswith(".catalog"):
                        owner, group = found.st_uid, found.st_gid
    return Permissions(mode, 0o777, owner, group)


def permissions_for_copy(folder: Path | None) -> Permissions:
    """For a copy of the index in this folder, or of one in memory. The copy is its maker's own."""
    if folder is None:
        return Permissions()
    try:
        files, folder_mode = permissions_of(folder), folder.stat().st_mode & 0o777 | 0o700
    except OSError:
        return PRIVATE
    # The copy may go into a folder that others can enter, so its files must keep them out too.
    can_enter = 0o700 | 0o070 * bool(folder_mode & 0o010) | 0o007 * bool(folder_mode & 0o001)
    return Permissions(files.file_mode & can_enter, folder_mode, -1, files.group)
