"""Uses of the store that once hung, kept deleted data, or left the process changed."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import annidx
from annidx.engine import builder
from annidx.engine.merge.scheduler import Merger
from annidx.kinds.cluster.kind import Cluster
from annidx.storage import disk, system
from tests.index.test_background import assert_tidy, gate, merging_index  # noqa: F401 (a fixture)
from tests.stores import in_child, needs_posix, points

REBUILDS = {
    "compact": annidx.Index.compact,
    "calibrate": lambda index: index.calibrate(points(100)),
    "index_text": lambda index: index.index_text(["n"]),
}


@pytest.mark.parametrize("second", REBUILDS.values(), ids=REBUILDS)
def test_rebuilds_that_each_got_some_segments_run_in_turn(second, gate, place, monkeypatch):  # noqa: F811
    index = merging_index(gate, place)[0]
    index.delete([0])
    handles, sleeping = [index, annidx.open(place, writable=True) if place else index], set()
    both_wait = threading.Event()

    def sleep(seconds):
        sleeping.add(threading.get_ident())
        if len(sleeping) == 2:
            both_wait.set()
        threading.Event().wait(seconds)

    monkeypatch.setattr("annidx.engine.merge.scheduler.sleep", sleep)
    threads = [
        threading.Thread(target=rebuild, args=[handle], daemon=True)
        for rebuild, handle in zip((annidx.Index.compact, second), handles, strict=True)
    ]
    for thread in threads:
        thread.start()
    assert both_wait.wait(60)
    gate.open.set()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()
    gate.finish(index)
    assert {(len(handle), handle.info()["segments"]) for handle in handles} == {(1399, 1)}
    assert_tidy(index)


def test_a_rebuild_gives_up_on_a_merge_that_a_transaction_holds_back(gate, monkeypatch):  # noqa: F811
    index, entered = merging_index(gate)[0], threading.Event()
    index._store.lock_timeout = 0.0
    monkeypatch.setattr("annidx.engine.merge.scheduler._PUBLISHING_SECONDS", 0.01)
    monkeypatch.setattr("annidx.engine.merge.scheduler.sleep", lambda _: entered.set())
    with ThreadPoolExecutor(1) as pool:
        compacting = pool.submit(index.compact)
        entered.wait(60)
        index._store.lock_timeout = 60.0
        with index.transaction():
            index._store.lock_timeout = 0.0
            assert isinstance(compacting.exception(60), annidx.LockTimeoutError)


def test_compact_leaves_no_deleted_bytes_though_a_row_arrives_meanwhile(path, monkeypatch):
    index, compact = annidx.build(points(9), path=path, kind="flat"), builder.compact
    index.delete(index.add(points(1), payloads=[{"secret": "hunter2"}]))
    monkeypatch.setattr(
        builder, "compact", lambda *given: (index.add(points(1)), compact(*given))[1]
    )
    index.compact()
    assert len(index) == 10
    assert [file.name for file in path.iterdir() if b"hunter2" in file.read_bytes()] == []


@needs_posix("Windows syncs no folder")
@pytest.mark.parametrize("is_logged", [False, True])
def test_a_failure_after_the_commit_says_that_the_write_may_stand(is_logged, path, monkeypatch):
    index = annidx.build(points(9), path=path, kind="flat")
    owner, name = (disk, "put_records") if is_logged else (system, "replace")
    commit = getattr(owner, name)

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    def commit_and_fail(*given, **more):
        commit(*given, **more)
        monkeypatch.setattr(system, "sync", fail)
        if is_logged:
            fail()

    if is_logged:
        index.set_metadata({})
    monkeypatch.setattr(owner, name, commit_and_fail)
    with pytest.raises(annidx.StorageError, match="the write may stand"):
        index.add(points(1))
    assert len(index) == len(annidx.open(path)) == 10


def test_kept_results_hold_no_descriptor(path, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr("os.fsync", lambda descriptor: None)

    def keep_results():
        index, kept = annidx.create(path=path, kind="flat"), []
        most = max(map(int, os.listdir("/dev/fd"))) + 30  # noqa: PTH208
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        for turn in range(100):
            index.upsert(points(200), ids=range(200), payloads=[{"turn": turn}] * 200)
            kept.append(index.search(points(1)[0], 1))
        assert [result.payloads for result in kept] == [[{"turn": turn}] for turn in range(100)]

    annidx.build(points(9), kind="flat").search(points(1)[0], 1)
    in_child(keep_results)


@pytest.mark.parametrize(
    "line", [{}, {"kind": "bbd", "options": {"leaf_size": 4}, "text_fields": ["a"]}]
)
def test_the_line_that_created_an_index_goes_on_opening_it(line, path):
    with annidx.create(path=path, exist_ok=True, **line) as index:
        index.add(points(9), payloads=[{"a": "x", "b": "y"}] * 9)
        index.compact(kind="flat")
        index.index_text(["b"])
    assert annidx.create(path=path, exist_ok=True, **line).kind == "flat"
    with pytest.raises(annidx.InputError, match="has kind 'flat', not 'ring'"):
        annidx.create(path=path, exist_ok=True, kind="ring")


@pytest.mark.parametrize(
    "name", ["lost+found", ".DS_Store", "System Volume Information", ".gitkeep"]
)
def test_a_fresh_volume_counts_as_empty(name, tmp_path):
    (tmp_path / name).mkdir()
    annidx.build(points(9), path=tmp_path, kind="flat").compact()
    assert len(annidx.open(tmp_path)) == 9
    assert (tmp_path / name).exists()


def test_threads_share_one_calibration(monkeypatch):
    rows, calibrations, calibrate = points(3000, 256), [], Cluster.calibrate
    with monkeypatch.context() as patch:
        patch.setattr("annidx.engine.segment.can_calibration_wait", lambda segment: True)
        patch.setattr(Merger, "_after", lambda *_: None)
        index = annidx.build(rows, kind="cluster")
    monkeypatch.setattr(
        Cluster, "calibrate", lambda *given: calibrations.append(1) or calibrate(*given)
    )
    assert np.array_equal(
        index.search(rows[:400], 1, recall=0.9, threads=4).ids.ravel(), range(400)
    )
    assert calibrations == [1]
