"""The folder of an index: telling it from other folders, its one writer, and its leftovers."""

import os
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from annidx.errors import IndexExistsError, IndexNotFoundError, LockTimeoutError, Remedy
from annidx.storage import catalog, disk, segment_file, system
from annidx.storage.catalog import CATALOG, CHANGES, NEXT_CATALOG
from annidx.storage.interrupts import clear_our_frames
from annidx.storage.locks import check_not_own, locked, locked_folder
from annidx.storage.permissions import Permissions, permissions_of

_QUEUE = "annidx.queue"
# With hidden files, these are what a system puts on a fresh volume or in a folder that it shows.
_NOT_DATA = {
    system.WRITER,
    "lost+found",
    "$RECYCLE.BIN",
    "System Volume Information",
    "Thumbs.db",
    "desktop.ini",
}


def _names(folder: Path) -> set[str]:
    names = set(os.listdir(folder))  # noqa: PTH208 (several times faster, and on every write)
    return {name for name in names if name not in _NOT_DATA and not name.startswith(".")}


def _segments(names: set[str]) -> set[str]:
    return set(filter(segment_file.NAME.fullmatch, names))


def _holds_index(names: set[str]) -> bool:
    """Even a damaged one. A first build makes NEXT_CATALOG first, and publishes by renaming it."""
    return CATALOG in names or (CHANGES in names and NEXT_CATALOG not in names)


def find(path: Path) -> Path:
    """The real folder of the index at this path, which a link may lead to."""
    folder = Path(os.path.realpath(path))
    names = _names(folder) if folder.is_dir() else set()
    if not _holds_index(names):
        raise IndexNotFoundError(f"there is no index at {path}")
    if CHANGES not in names:
        raise disk.lost(folder / CHANGES)
    return folder


@contextmanager
def writing(folder: Path, timeout: float) -> Iterator[None]:
    """Be the only writer of an existing index."""
    check_not_own(folder)
    deadline = time.monotonic() + timeout
    with ExitStack() as held:
        # Whoever waits for the folder holds the queue, so a busy writer cannot keep jumping it.
        with disk.explained("write to", folder):
            if not (folder / _QUEUE).exists():
                permissions_of(folder).create(folder / _QUEUE)
            with locked(folder / _QUEUE, os.O_RDONLY | os.O_CREAT, deadline=deadline):
                held.enter_context(locked_folder(folder, deadline))
        yield


def sweep(folder: Path, keep: Collection[str]) -> None:
    """As the writer, remove unpublished files, and all segments but these and the claimed."""
    names = _names(folder)
    unwanted = _segments(names).difference(keep) | (names & {NEXT_CATALOG})
    is_synced = False
    for name in unwanted:
        # On Windows a file that is removed stays listed while it is mapped, and cannot be opened.
        with (
            suppress(LockTimeoutError, FileNotFoundError, PermissionError),
            locked(folder / name, shared=True, deadline=0),
        ):
            if not is_synced:
                system.sync(folder)  # Or a power cut may bring back a catalog that wants the file.
                is_synced = True
            system.remove(folder / name)


@contextmanager
def claiming(
    path: Path, overwrite: bool, timeout: float, most: Permissions
) -> Iterator[tuple[Path, Permissions]]:
    """Be the only writer of a folder, in which the block makes an index with `catalog.replace`.

    Yields the folder and the permissions for its files, which are at `most` those. If the block
    fails before that, the path is left as it was found.
    """
    folder = Path(os.path.realpath(path))
    with ExitStack() as held:
        with disk.explained("create", folder):
            _check_free(folder, overwrite)
            absent = [each for each in (folder, *folder.parents) if not each.exists()]
            held.callback(_remove_empty, absent)
            made = _lock_or_make(folder, time.monotonic() + timeout, held, most)
            _check_free(folder, overwrite)  # Another build may have finished meanwhile.
            before = _names(folder)
            held.callback(_tidy, folder, before, made)
            permissions = (
                permissions_of(folder) if _holds_index(before) else Permissions()
            ).within(most)
            permissions.create(folder / NEXT_CATALOG)
            if not _holds_index(before):
                _remove(folder, _segments(before))
            catalog.mend_changes(folder, permissions)
            if made:
                system.sync(folder.parent)
        yield folder, permissions


def _remove(folder: Path, names: Collection[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError, PermissionError):
            system.remove(folder / name)


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _check_free(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise IndexExistsError(
            f"{folder} is a file, not an index", argument="path", remedy="choose another path"
        )
    names = _names(folder)
    if _holds_index(names):
        if not overwrite:
            raise IndexExistsError(
                f"there is an index at {folder}", argument="path", remedy=Remedy.OVERWRITE
            )
    elif names and NEXT_CATALOG not in names:
        raise IndexExistsError(
            f"{folder} holds other files and no index",
            argument="path",
            remedy="choose another path",
        )


def _lock_or_make(folder: Path, deadline: float, held: ExitStack, permissions: Permissions) -> bool:
    """Lock the folder, and tell whether it had to be made."""
    check_not_own(folder)
    while True:
        if made := not folder.exists():
            folder.mkdir(permissions.folder_mode, parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                permissions.apply(folder)
        # A build that fails removes its folder, perhaps while this one waits for it.
        with suppress(FileNotFoundError):
            descriptor = held.enter_context(locked_folder(folder, deadline))
            if os.path.samestat(os.fstat(descriptor), system.folder_lock(folder)[0].stat()):
                return made


def _tidy(folder: Path, before: set[str], made: bool) -> None:
    """After a claim, remove the old index if the new one was published, or else the new one."""
    with suppress(OSError):  # The next writer sweeps what is left.
        names = _names(folder)
        if CATALOG in names and NEXT_CATALOG not in names:
            sweep(folder, catalog.read(folder, None).position.names)
        elif _holds_index(before):
            sweep(folder, before)
        else:
            _remove(folder, _segments(names))
            if _segments(_names(folder)):  # Windows keeps those that the failed calls still map.
                clear_our_frames(sys.exception())
            if _segments(_names(folder)):
                return  # It stays marked as an unfinished build, which the next one may take over.
            for name in CHANGES, NEXT_CATALOG, system.WRITER:
                (folder / name).unlink(missing_ok=True)
            if made:
                folder.rmdir()
