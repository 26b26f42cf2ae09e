"""What all files of an index share: opening LMDB, and explaining failures."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb

from annidx.errors import AnnidxError, CorruptIndexError, StorageError

_SPARE_MAP_BYTES = 16 << 20
_FULL_BELOW_BYTES = 1 << 20
_SHORTAGES = errno.EMFILE, errno.ENFILE, errno.ENOMEM
_RESTORE = "restore the index from a backup"


def open_lmdb(path: Path, *, room: int | None = None, sync: bool = False) -> Any:
    """An environment to close soon: read-only, or with room for a file of this many bytes.

    LMDB's own locks do not survive `fork`, so callers bring theirs.
    """
    return lmdb.open(
        os.fsencode(path),
        subdir=False,
        lock=False,
        readonly=room is None,
        # The stored size may be damaged, which would then read as a lack of memory.
        map_size=path.stat().st_size if room is None else 2 * room + _SPARE_MAP_BYTES,
        sync=sync,
        mode=0o666,
        lib_version=0,
    )


def put_records(path: Path, records: dict[bytes, bytes], *, sync: bool) -> None:
    """Add to an LMDB file in one commit, which never makes it shorter."""
    size = path.stat().st_size
    with open_lmdb(path, room=size + sum(map(len, records.values())), sync=sync) as file:
        with file.begin(write=True) as transaction:
            for key, record in records.items():
                transaction.put(key, record)
        size = max(size, (file.info()["last_pgno"] + 1) * file.stat()["psize"])
    # On Windows LMDB grows the file to the size of its map, which would double with each commit.
    with suppress(OSError):  # The commit stands.
        if path.stat().st_size > size:
            os.truncate(path, size)


def shortage(error: Exception) -> int | None:
    """The number of an error that is a lack of descriptors or memory. LMDB gives only its text."""
    return next((number for number in _SHORTAGES if str(error).endswith(os.strerror(number))), None)


def damaged(path: Path, problem: object) -> CorruptIndexError:
    return CorruptIndexError(f"{path} is damaged: {problem}", remedy=_RESTORE)


def lost(path: Path) -> CorruptIndexError:
    return CorruptIndexError(f"{path} is missing", remedy=_RESTORE)


def unsynced(folder: Path, error: Exception) -> StorageError:
    """For a failure after the step that commits."""
    return StorageError(
        getattr(error, "errno", None) or errno.EIO,
        f"the write may stand: the index at {folder} has it, but could not be synced ({error})",
        remedy="read the index before you try the write again",
    )


@contextmanager
def explained(action: str, folder: Path) -> Iterator[None]:
    """Turn a refusal by the file system into a `StorageError`."""
    try:
        yield
    except AnnidxError:
        raise
    except (OSError, lmdb.Error) as error:
        number, cause = getattr(error, "errno", None) or shortage(error) or errno.EIO, str(error)
        was_cut_short = number in (errno.EIO, errno.EFBIG)  # LMDB reports that as the first.
        with suppress(OSError):
            if was_cut_short and shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
                number = errno.ENOSPC
        if number == errno.ENOSPC:
            cause = "the disk is full (no space left on device)"
        raise StorageError(number, f"cannot {action} the index at {folder}: {cause}") from error
