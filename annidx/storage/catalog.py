"""The catalog: a checkpoint of the whole index, and a log of the small commits made since.

A small commit appends one record. Any other writes a new catalog and renames it into place, so
the file stays small. It is only ever open for a moment, under a lock on the *changes* file.

That file holds two words. Readers map the first, a counter, and reload when it has moved; a writer
advances it before committing, so no crash can leave a reader stale. The second is a receipt for the
last commit, which exposes damage that would make LMDB fall back to the commit before.
"""

import os
import struct
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import lmdb.verify

from annidx.storage import disk, system
from annidx.storage.codec import FORMAT_VERSION, check_version, decode_record, encode_record
from annidx.storage.interrupts import interruptible
from annidx.storage.locks import locked, no_fork
from annidx.storage.permissions import Permissions
from annidx.storage.segment_file import SegmentFile, open_segment_file
from annidx.storage.upgrades import upgraded

CATALOG, NEXT_CATALOG, CHANGES = "annidx.catalog", "annidx.catalog.next", "annidx.changes"

_WORDS = struct.Struct("=QQ")
_FORMAT, _TOKEN, _FILES, _CHECKPOINT = _FIXED_KEYS = b"format", b"token", b"files", b"checkpoint"


def _log_key(number: int) -> bytes:
    return b"log/%08d" % number


class Position(NamedTuple):
    """One committed state of the catalog."""

    counter: int
    token: bytes
    """Random, and new with each checkpoint."""
    log_length: int
    files: Sequence[SegmentFile]

    @property
    def names(self) -> list[str]:
        return [file.name for file in self.files]


class News(NamedTuple):
    """What leads from an earlier position to the newest."""

    position: Position
    checkpoint: Any
    """None if the earlier position has the same one."""
    log: list[Any]


class Watch:
    """Tells cheaply whether the index in a folder has changed."""

    def __init__(self, folder: Path) -> None:
        path = folder / CHANGES
        with open(path, "rb", buffering=0, opener=system.open_file) as file:
            self._identity = os.fstat(file.fileno())
            if self._identity.st_size != _WORDS.size:
                raise disk.damaged(path, f"it does not have {_WORDS.size} bytes")
            self.words = system.map_file(file.fileno(), _WORDS.size).data.cast("Q")
            """The first is the counter."""

    def watches(self, folder: Path) -> bool:
        """Whether the folder is still the one watched, rather than gone or replaced."""
        try:
            return os.path.samestat(self._identity, os.stat(f"{folder}/{CHANGES}"))  # noqa: PTH116
        except OSError:
            return False


@interruptible
def read(folder: Path, known: Position | None) -> News:
    """What is new since a known position. Without one, the file is checked before it is trusted."""
    path = folder / CATALOG
    with locked(folder / CHANGES, shared=True) as changes:
        counter, receipt = _read_words(changes)
        if not path.exists():
            raise disk.lost(path)
        if known is None:
            _check_structure(path)
        with _records(path) as (record, count):
            check_version(version := record(_FORMAT), f"the index at {folder}")
            token, length = record(_TOKEN), count - len(_FIXED_KEYS)
            if known and known.token == token:
                first, files, checkpoint = known.log_length, known.files, None
            else:
                first = 0
                checkpoint, entries = upgraded(version, record(_CHECKPOINT), record(_FILES))
                # While the lock is held, no writer can merge these files away.
                files = _map_files(folder, entries, known.files if known else ())
            log = [record(_log_key(number)) for number in range(first, length)]
        if receipt == _receipt(token, length + 1):
            raise disk.damaged(path, "its last commit is missing")
        if log and path.stat().st_size < log[-1]["file_size"]:
            raise disk.damaged(path, "it has been cut short")
    position = Position(counter, token, length, files)
    return News(position, checkpoint, [commit["change"] for commit in log])


@interruptible
def append(folder: Path, after: Position, change: object) -> Position:
    """Commit one more record of the log."""
    path, key, length = folder / CATALOG, _log_key(after.log_length), after.log_length + 1
    record = encode_record(key, {"file_size": path.stat().st_size, "change": change})
    with _committing(folder, _receipt(after.token, length)) as counter, no_fork:
        try:
            disk.put_records(path, {key: record}, sync=True)
        except (OSError, lmdb.Error) as error:
            if _may_hold(path, length):
                raise disk.unsynced(folder, error) from error
            raise
    return after._replace(counter=counter, log_length=length)


@interruptible
def replace(
    folder: Path, files: Sequence[SegmentFile], checkpoint: object, permissions: Permissions
) -> Position:
    """Commit a new catalog, whatever state the old one is in."""
    path, token = folder / NEXT_CATALOG, uuid.uuid4().bytes
    values = FORMAT_VERSION, token, [file.entry for file in files], checkpoint
    records = {
        key: encode_record(key, value) for key, value in zip(_FIXED_KEYS, values, strict=True)
    }
    permissions.create(path)
    path.write_bytes(b"")
    # A killed writer may have left it, from before the index was made more private.
    if (mode := path.stat().st_mode & 0o777) & ~permissions.file_mode:
        path.chmod(mode & permissions.file_mode)
    with no_fork:
        disk.put_records(path, records, sync=False)
    system.sync(path)
    system.sync(folder)  # The names of the segments must be safe before a catalog refers to them.
    with _committing(folder, _receipt(token, 0)) as counter:
        system.replace(path, folder / CATALOG)
        try:
            system.sync(folder)
        except OSError as error:
            raise disk.unsynced(folder, error) from error
    return Position(counter, token, 0, files)


@interruptible
def mend_changes(folder: Path, permissions: Permissions) -> None:
    """Make sure that the changes file exists and has its size, keeping any counter in it."""
    permissions.create(folder / CHANGES)
    with locked(folder / CHANGES, os.O_RDWR) as changes:
        if os.fstat(changes).st_size != _WORDS.size:  # Windows cannot resize what readers map.
            os.ftruncate(changes, _WORDS.size)
        _write_words(changes, *_read_words(changes))  # Claims its space on the disk.
        system.flush(changes)


@contextmanager
def _committing(folder: Path, receipt: int) -> Iterator[int]:
    with locked(folder / CHANGES, os.O_RDWR) as changes:
        counter, old_receipt = _read_words(changes)
        counter = (counter + 1) % 2**64
        _write_words(changes, counter, old_receipt)
        yield counter
        with suppress(OSError):  # The commit stands without its receipt.
            _write_words(changes, counter, receipt)


def _may_hold(path: Path, log_length: int) -> bool:
    """Whether a commit that reported a failure may be in the log all the same."""
    try:
        with _records(path) as (_, count):
            return count - len(_FIXED_KEYS) >= log_length
    except (OSError, lmdb.Error) as error:
        return not disk.shortage(error)  # Without a descriptor or a map, the commit never began.


def _read_words(changes: int) -> tuple[int, int]:
    return _WORDS.unpack(system.read_start(changes, _WORDS.size))


def _write_words(changes: int, counter: int, receipt: int) -> None:
    system.write_start(changes, _WORDS.pack(counter, receipt))


def _receipt(token: bytes, log_length: int) -> int:
    return zlib.crc32(token) << 32 | log_length


@contextmanager
def _records(path: Path) -> Iterator[tuple[Callable[[bytes], Any], int]]:
    """A function from a key to its checked value, and the number of keys."""

    def record(key: bytes) -> Any:
        try:
            return decode_record(key, transaction.get(key))
        except ValueError as error:
            raise disk.damaged(path, error) from error

    try:
        with no_fork, disk.open_lmdb(path) as file, file.begin() as transaction:
            yield record, transaction.stat()["entries"]
    except lmdb.Error as error:
        if disk.shortage(error):
            raise
        raise disk.damaged(path, error) from error


def _map_files(folder: Path, entries: list[Any], known: Sequence[SegmentFile]) -> list[SegmentFile]:
    mapped = {file.name: file for file in known}
    return [mapped.get(entry["name"]) or open_segment_file(folder, entry) for entry in entries]


def _check_structure(path: Path) -> None:
    """LMDB trusts its files, and a damaged one can kill the process."""
    path.open("rb").close()  # A lack of permission is no damage.
    try:
        problems = lmdb.verify.verify(str(path), subdir=False)  # type: ignore[no-untyped-call]
    except lmdb.verify.VerifyError as error:
        raise disk.damaged(path, error) from error
    if problems:
        raise disk.damaged(path, problems[0])
