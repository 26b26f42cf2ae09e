"""A failure at any step of a write leaves the old state or the new, and a usable index."""

import errno
import os
import shutil
import signal
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import annidx
from annidx.engine import builder
from annidx.engine.merge.scheduler import Merger
from annidx.storage import disk, system
from tests.storage.samples import FIXTURES
from tests.stores import contents, count_files, exit_code, fork, in_child, needs_posix, points

CRASHED = 9


class Environment:
    """An LMDB environment whose commits go through a step."""

    def __init__(self, real, step):
        self._real, self._step, self.stat, self.info = real, step, real.stat, real.info

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._real.close()

    @contextmanager
    def begin(self, write=False):
        transaction = self._real.begin(write=write)
        yield transaction
        if write:
            self._step("commit", self._real.path(), transaction.commit)


@contextmanager
def stepping(step):
    """Pass everything that changes the disk through `step(name, target, act)`."""

    def wrap(owner, name):
        real = getattr(owner, name)
        patch.setattr(owner, name, lambda at, *a, **k: step(name, at, lambda: real(at, *a, **k)))

    with pytest.MonkeyPatch.context() as patch:
        for name in "ftruncate", "truncate", "fsync", "unlink", "mkdir", "rmdir":
            wrap(os, name)
        for name in "write_start", "replace", *(["remove"] if os.name != "posix" else []):
            wrap(system, name)
        for name in "touch", "write_bytes":
            wrap(Path, name)
        open_lmdb = disk.open_lmdb
        patch.setattr(disk, "open_lmdb", lambda *a, **k: Environment(open_lmdb(*a, **k), step))
        yield


def refuse(act):
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt(act):
    act()
    raise KeyboardInterrupt


def crash(act):
    act()
    os._exit(CRASHED)


def fail_at(number, failure, write):
    """Run a write whose step with this number fails. Tells whether it has such a step."""
    steps = count()

    def run():
        with stepping(lambda _, __, act: failure(act) if next(steps) == number else act()):
            write()

    if failure is crash:
        code = exit_code(fork(run))
        assert code in (0, CRASHED)
        return code == CRASHED
    with suppress(annidx.StorageError, KeyboardInterrupt):
        run()
    return next(steps) > number


def several(index, _):
    with index.transaction():
        index.delete([1, 41])
        index.set_metadata({"a": 1})
        index.add(points(2))


def with_a_field(index, _):
    with index.transaction():
        index.add_vector_field("more", annidx.VectorField())
        index.add({"vector": points(130), "more": points(130, 2)})
        index.set_vectors([1], {"more": points(1, 2)})


WRITES = {
    "commit": lambda index, _: index.upsert(points(2), ids=[1, 99], payloads=[{"a": 1}, None]),
    "transaction": several,
    "field": with_a_field,
    "merge": lambda index, _: index.add(points(500)),
    "compact": lambda index, _: index.compact(),
    "overwrite": lambda _, path: annidx.build(points(9, 2), path=path, kind="flat", overwrite=True),
}
every_failure = pytest.mark.parametrize("failure", [refuse, interrupt, crash])


@pytest.fixture
def original(tmp_path):
    with annidx.build(points(40), path=tmp_path / "original", kind="flat") as index:
        index.add(points(3))
        index.delete([0])
    return tmp_path / "original"


@every_failure
@pytest.mark.parametrize("name", WRITES)
def test_a_failed_write_leaves_the_old_state_or_the_new(name, failure, original, tmp_path):
    old = contents(annidx.open(original))
    finished = annidx.open(shutil.copytree(original, tmp_path / "finished"), writable=True)
    WRITES[name](finished, tmp_path / "finished")
    new, states = contents(finished), []
    for number in count():
        path = shutil.copytree(original, tmp_path / f"copy {number}")
        writer, reader = annidx.open(path, writable=True, lock_timeout=0), annidx.open(path)
        writer.set_metadata({})  # After this first commit, small ones go to the log.
        failed = fail_at(number, failure, partial(WRITES[name], writer, path))

        states.append(contents(annidx.open(path)))
        assert states[-1] in (old, new)
        assert contents(reader) == contents(writer) == states[-1]
        writer.verify()
        (added,) = writer.add(points(1, writer.dim))
        assert added in reader
        assert count_files(path) == 3 + len(writer._store.read().flushed)
        if not failed:
            break
    assert (states[0], states[-1]) == (old, new)
    assert len(states) > 3


@every_failure
def test_a_merge_that_fails_at_any_step_keeps_the_writes_made_meanwhile(
    failure, original, tmp_path, monkeypatch
):
    path, rebuilt, marker = tmp_path / "copy", builder.rebuilt, tmp_path / "acknowledged"
    with monkeypatch.context() as patch:
        patch.setattr(Merger, "_after", lambda *_: None)
        annidx.open(original, writable=True).add(points(500))

    def write(index):
        with index.transaction():
            index.delete([1, 100])
            index.upsert(points(2, seed=1), ids=[2, 101])

    def overtaken(*arguments):
        after = rebuilt(*arguments)
        write(annidx.open(path, writable=True))
        marker.write_text("")
        return after

    finished = annidx.open(shutil.copytree(original, tmp_path / "finished"), writable=True)
    old = contents(finished)
    write(finished)
    for number in count():
        shutil.copytree(original, path)
        marker.unlink(missing_ok=True)
        with monkeypatch.context() as patch:
            patch.setattr(builder, "rebuilt", overtaken)
            failed = fail_at(number, failure, lambda: annidx.open(path, writable=True).close())
        found = contents(annidx.open(path))
        assert found == contents(finished) or (found == old and not marker.exists())
        assert_the_next_writer_tidies_up(path, found)
        if not failed:
            break
    assert number > 15


@pytest.mark.parametrize("failure", [refuse, crash])
@pytest.mark.parametrize("version", [1, 2])
def test_an_upgrade_that_fails_at_any_step_loses_nothing(version, failure, tmp_path):
    shutil.unpack_archive(
        FIXTURES / f"format-{version}-flat.tar.xz", tmp_path / "old", filter="data"
    )
    original, path = min((tmp_path / "old").glob("*l2*")) / "index", tmp_path / "copy"
    held = contents(annidx.open(original))

    def upgrade():
        with annidx.open(path, writable=True) as index:
            index.set_metadata(index.metadata)

    for number in count():
        shutil.copytree(original, path)
        failed = fail_at(number, failure, upgrade)
        assert_the_next_writer_tidies_up(path, held)
        if not failed:
            break
    assert number > 15


def assert_the_next_writer_tidies_up(path, held):
    with annidx.open(path, writable=True) as index:
        index.verify()
        assert contents(index) == held
        index.set_metadata(index.metadata)
    index = annidx.open(path)
    assert contents(index) == held
    assert all(part.segment.is_finished for part in index._store.read().flushed)
    assert count_files(path) == 3 + index.info()["segments"]
    index.close()
    shutil.rmtree(path)


@every_failure
def test_a_failed_first_build_leaves_the_index_or_none(failure, tmp_path):
    path = tmp_path / "index"

    def build():
        annidx.build(points(9), path=path, kind="flat")

    for number in count():
        failed = fail_at(number, failure, build)
        try:
            annidx.open(path)
        except annidx.IndexNotFoundError:
            assert failure is crash or not list(path.glob("*"))
            build()
        assert len(annidx.open(path)) == 9
        assert count_files(path) == 3
        shutil.rmtree(path)
        if not failed:
            break
    assert number > 10


@needs_posix("Windows syncs no folder")
def test_everything_is_synced_before_anything_depends_on_it(original):
    index, events = annidx.open(original, writable=True), []

    def record(name, target, act):
        if name == "fsync":
            identity = os.fstat(target)
            files = [original, *original.iterdir()]
            target = next(file for file in files if os.path.samestat(identity, file.stat()))
        if name in ("fsync", "replace", "unlink"):
            events.append(f"{name} {Path(target).suffix or 'folder'}")
        return act()

    with stepping(record):
        index.compact()
    assert events == [
        *["fsync .segment"] * 2,
        "fsync .next",
        "fsync folder",
        "replace .next",
        "fsync folder",
        "fsync folder",
        *["unlink .segment"] * 2,
    ]


def test_a_small_commit_is_synced(original, monkeypatch):
    index, open_lmdb, flags = annidx.open(original, writable=True), disk.open_lmdb, []

    def spy(*arguments, **more):
        environment = open_lmdb(*arguments, **more)
        flags.append(environment.flags())
        return environment

    index.delete([4])
    monkeypatch.setattr(disk, "open_lmdb", spy)
    index.delete([5])
    assert [(each["sync"], each["metasync"]) for each in flags] == [(True, True)]


def test_a_disk_that_fills_gives_a_clear_error_and_leaves_the_index_usable(original):
    resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
    index = annidx.open(original, writable=True)
    index.delete([4])
    before, names = contents(index), sorted(original.iterdir())

    def write_past_the_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, unlimited[1]))
        shutil.disk_usage = lambda _: SimpleNamespace(free=0)
        for write in (
            lambda: index.add(points(20_000)),
            lambda: index.add(points(1), payloads=[{"text": "x" * 200_000}]),
            lambda: annidx.build(points(20_000), path=original, kind="flat", overwrite=True),
        ):
            with pytest.raises(annidx.StorageError, match="the disk is full") as refusal:
                write()
            assert refusal.value.errno == errno.ENOSPC
            assert (contents(index), sorted(original.iterdir())) == (before, names)
        index.verify()
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        index.add(points(20_000))

    in_child(write_past_the_limit)
    assert len(index) == len(before[0]) + 20_000
