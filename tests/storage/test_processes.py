"""Processes that share an index. They are forked, or started afresh where there is no fork."""

import os
import time

import pytest

import annidx
from annidx.engine import builder
from annidx.engine.merge import policy, scheduler
from tests.stores import PROCESSES, count_files, points, started


def create_and_add(path, ready):
    builder.BUFFER_ROWS = 4
    ready.wait(600)
    with annidx.create(path=path, kind="flat", exist_ok=True) as index:
        for _ in range(20):
            index.add(points(1), payloads=[{"by": os.getpid()}])


def test_processes_may_create_and_write_at_once(tmp_path):
    annidx.build(points(5), kind="flat")  # Children would each load the kernels.
    path, ready = tmp_path / "index", PROCESSES.Barrier(3)
    children = [started(create_and_add, path, ready) for _ in range(3)]
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    index = annidx.open(path)
    assert [index.count({"by": child.pid}) for child in children] == [20, 20, 20]


def stop_in_a_merge_and_a_transaction(path, ready):
    def held(*arguments, rebuilt=builder.rebuilt):
        rebuilt(*arguments)
        ready.release()
        time.sleep(600)

    builder.rebuilt, scheduler.SMALL_INDEX_BYTES, policy._WORTH_INDEXING = held, 0, 0
    index = annidx.open(path, writable=True)
    index.add(points(400))
    with index.transaction():
        index.add(points(200))
        ready.release()
        time.sleep(600)


def test_locks_and_claims_bind_others_until_their_process_is_killed(tmp_path):
    index, ready = annidx.build(points(1000), path=tmp_path, kind="flat"), PROCESSES.Semaphore(0)
    child = started(stop_in_a_merge_and_a_transaction, tmp_path, ready)
    try:
        assert [ready.acquire(timeout=600) for _ in range(2)] == [True, True]
        with pytest.raises(annidx.LockTimeoutError, match="another writer"):
            annidx.open(tmp_path, writable=True, lock_timeout=0.02).delete([0])
        with index._store.claims() as claims:
            parts = index._store.read().flushed
            assert [claims.take(part.identity) for part in parts] == [True, False]
        index.verify()  # No claim keeps a reader out.
        assert len(index) == 1400
        assert count_files(tmp_path) > 3 + 2 + 1  # The merge and the transaction have files too.
    finally:
        child.kill()
        child.join()
    del parts
    index.delete([0])
    index.close()
    info = annidx.open(tmp_path).info()
    assert (info["count"], info["unindexed"]) == (1399, 0)
    assert count_files(tmp_path) == 3 + info["segments"]
