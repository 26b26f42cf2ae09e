"""Stored indexes as whole folders, for a caller that keeps many."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from annidx.engine.folder_store import TRUST_SECONDS
from annidx.engine.store import LOCK_TIMEOUT
from annidx.errors import CorruptIndexError, IndexNotFoundError
from annidx.storage import disk, folder, system
from annidx.storage.catalog import CATALOG

__all__ = ["LOCK_TIMEOUT", "TRUST_SECONDS", "holds_index", "remove_index", "remove_leftovers"]

_REMOVED = ".annidx-removed-"


def holds_index(path: Path) -> bool:
    """Even a damaged one. Nothing is opened."""
    try:
        if not (path / CATALOG).exists():  # This settles the usual case, ten times as fast.
            folder.find(path)
    except (IndexNotFoundError, FileNotFoundError):
        return False
    except (CorruptIndexError, PermissionError):
        pass
    return True


def remove_index(path: Path) -> None:
    """Take an index away in one step, between two writes. A read that has begun keeps its rows."""
    aside, is_aside = path.with_name(_REMOVED + uuid.uuid4().hex), False
    with disk.explained("remove", path):
        with folder.writing(path, LOCK_TIMEOUT), suppress(PermissionError):
            path.rename(aside)
            is_aside = True
        if not is_aside:  # On Windows, the lock itself keeps the folder in place.
            path.rename(aside)
        system.sync(path.parent)
    shutil.rmtree(aside, ignore_errors=True)


def remove_leftovers(parent: Path) -> None:
    """The files of removals in this folder that were cut short."""
    for leftover in parent.glob(f"{_REMOVED}*"):
        shutil.rmtree(leftover, ignore_errors=True)
