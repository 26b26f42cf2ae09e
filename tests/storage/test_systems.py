"""Where systems differ. What this one does not do is acted out, as the makers document it."""

import errno
import os
import stat
import threading
from pathlib import Path

import lmdb
import numpy as np
import pytest

import annidx
from annidx.storage import catalog, system
from tests.storage import exchange
from tests.stores import contents, count_files, points


@pytest.fixture
def index(tmp_path):
    index = annidx.build(points(40), path=tmp_path / "index", kind="flat")
    index.delete([0])  # After this first commit, small ones go to the log.
    return index


@pytest.fixture
def path(index, tmp_path):
    return tmp_path / "index"


@pytest.fixture
def fcntl():
    return pytest.importorskip("fcntl", reason="acts out a POSIX system")


def test_the_exchange_checks_what_it_wrote(tmp_path):
    exchange.write(tmp_path, "flat")
    assert exchange.read(tmp_path, "flat")
    annidx.open(tmp_path, writable=True).delete(["町 0"])
    with pytest.raises(AssertionError):
        exchange.read(tmp_path, "flat")


@pytest.mark.parametrize("name", [".", "annidx.queue"])
def test_a_writer_takes_the_locks_that_the_first_release_takes(name, path, fcntl):
    descriptor = os.open(path / name, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with pytest.raises(annidx.LockTimeoutError):
        annidx.open(path, writable=True, lock_timeout=0).delete([1])
    os.close(descriptor)


# Windows


def test_a_replaced_segment_serves_its_readers_and_goes_with_the_last(index, path):
    view = annidx.open(path).snapshot()
    before = contents(view)
    index.delete([1])
    index.compact()
    index.close()
    assert contents(view) == before
    del view
    assert count_files(path) == 4  # With no further write.


def test_a_file_that_cannot_go_yet_hinders_no_write_and_no_other_removal(index, path, monkeypatch):
    old, open_file = min(path.glob("*.segment")), system.open_file

    def refusing(file, *how):
        if Path(file) == old:
            raise PermissionError(errno.EACCES, "Access is denied")
        return open_file(file, *how)

    for number in range(8):
        (path / f"{number:032x}.segment").touch()
    with monkeypatch.context() as patch:
        patch.setattr(system, "open_file", refusing)
        index.compact()
        assert (old.exists(), count_files(path)) == (True, 5)
    index.delete([1])
    assert (len(index), count_files(path)) == (38, 4)


def test_a_failed_build_whose_segment_lingers_does_not_block_the_path(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(system, "remove", lambda _: None)
        patch.setattr(catalog, "replace", full)
        with pytest.raises(annidx.StorageError, match="full"):
            annidx.build(points(9), path=tmp_path, kind="flat")
    with pytest.raises(annidx.IndexNotFoundError):
        annidx.open(tmp_path)
    assert len(annidx.build(points(5), path=tmp_path, kind="flat")) == 5


def test_the_catalog_does_not_grow_with_its_map(index, path, monkeypatch):
    def growing(file, real=lmdb.open, **settings):
        if not settings["readonly"] and Path(os.fsdecode(file)).stat().st_size:
            os.truncate(file, settings["map_size"])
        return real(file, **settings)

    monkeypatch.setattr(lmdb, "open", growing)
    for id_ in range(1, 9):
        index.delete([id_])
    assert (path / catalog.CATALOG).stat().st_size < 1 << 20
    os.truncate(path / catalog.CATALOG, 1 << 24)  # As a writer leaves it that is killed.
    index.delete([9])
    assert len(annidx.open(path)) == 30


def test_a_segment_is_written_only_through_the_descriptor_that_locks_it(index, monkeypatch):
    def checked(descriptor, real=system.flush):
        flushed.append(descriptor in locked and os.lseek(descriptor, 0, os.SEEK_CUR) > 0)
        real(descriptor)

    def lock(descriptor, real=system.lock, **how):
        locked.append(descriptor)
        return real(descriptor, **how)

    locked, flushed = [], []
    monkeypatch.setattr(system, "lock", lock)
    monkeypatch.setattr(system, "flush", checked)
    index.compact()
    assert flushed[0]


def test_a_commit_outwaits_a_program_that_has_the_catalog_open(index, path):
    with (path / catalog.CATALOG).open("rb") as scanner:
        closing = threading.Timer(0.2, scanner.close)
        closing.start()
        index.compact()
        closing.join()
    assert annidx.open(path).info()["deleted"] == 0


def test_the_writers_file_of_windows_means_nothing(tmp_path):
    (tmp_path / system.WRITER).touch()
    assert len(annidx.build(points(5), path=tmp_path, kind="flat")) == 5


def test_a_temporary_file_may_outlast_its_block_as_a_map(monkeypatch):
    later = []
    monkeypatch.setattr("atexit.register", lambda *call: later.append(call))
    with system.temporary_path(".npy") as file:
        np.save(file, np.arange(3))
        mapped = np.load(file, "r")
    assert mapped.tolist() == [0, 1, 2]
    del mapped
    for function, *arguments in later:
        function(*arguments)
    assert not file.exists()


# macOS


@pytest.fixture
def full_syncs(fcntl, monkeypatch):
    """For each F_FULLFSYNC, whether it was of a folder. The drive fails with what is put first."""
    calls = []

    def control(descriptor, command):
        assert command == 51
        if calls and isinstance(calls[0], OSError):
            raise calls[0]
        calls.append(stat.S_ISDIR(os.fstat(descriptor).st_mode))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    return calls


def test_on_macos_every_sync_reaches_the_drive(index, full_syncs, monkeypatch):
    monkeypatch.setattr(os, "fsync", None)
    index.compact()
    assert full_syncs == [False, False, False, True, True, True]


def test_on_macos_fsync_stands_in_only_where_there_is_no_full_sync(index, full_syncs, monkeypatch):
    plain = []
    monkeypatch.setattr(os, "fsync", plain.append)
    full_syncs.append(OSError(errno.EIO, "Input/output error"))
    with pytest.raises(annidx.StorageError, match="Input/output"):
        index.compact()
    assert not plain
    full_syncs[0] = OSError(errno.ENOTSUP, "Operation not supported")
    index.compact()
    assert len(plain) >= 5


# NFS


@pytest.fixture
def nfs(fcntl, monkeypatch):
    def flock(descriptor, mode, real=fcntl.flock):
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        refused = {fcntl.LOCK_EX: os.O_RDONLY, fcntl.LOCK_SH: os.O_WRONLY}
        if is_file and access == refused.get(mode & ~fcntl.LOCK_NB):
            raise OSError(errno.EBADF, "Bad file descriptor")
        real(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", flock)


def test_on_nfs_an_index_is_built_replaced_and_read(nfs, tmp_path):
    annidx.build(points(9), path=tmp_path, kind="flat").close()
    annidx.build(points(5), kind="flat").save(tmp_path, overwrite=True)
    assert annidx.open(tmp_path).search(points(5)[3], k=1).ids.tolist() == [3]
    assert count_files(tmp_path) == 3


def test_on_nfs_a_write_is_refused_clearly(index, path, nfs):
    before = contents(index)
    for write in lambda: index.add(points(1)), index.compact:
        with pytest.raises(annidx.StorageError, match=r"refuses to lock.*NFS.*local disk") as error:
            write()
        assert error.value.errno == errno.ENOLCK
    assert (contents(annidx.open(path)), count_files(path)) == (before, 4)
