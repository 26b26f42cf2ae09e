"""Merges on their own threads. Each is held, built but unpublished, until the test lets it go."""

import math
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import annidx
from annidx.engine import builder
from annidx.engine.components import CALIBRATION
from annidx.engine.merge import pacing, policy, scheduler
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.flat.kind import Flat
from tests.stores import contents, count_files, exit_code, fork, in_child, points


class Gate:
    def __init__(self):
        self.arrivals, self.open, self.process = queue.Queue(), threading.Event(), os.getpid()

    def next_job(self):
        """Its rows."""
        return self.arrivals.get(timeout=120)

    def finish(self, index):
        self.open.set()
        index._merger.settle()


@pytest.fixture
def gate(monkeypatch):
    gate, rebuilt = Gate(), builder.rebuilt

    def held(snapshot, parts, *more):
        after = rebuilt(snapshot, parts, *more)
        if threading.current_thread().name == "annidx merger" and os.getpid() == gate.process:
            gate.arrivals.put(policy.rows_of(parts))
            gate.open.wait(120)
        return after

    monkeypatch.setattr(builder, "rebuilt", held)
    monkeypatch.setattr(scheduler, "SMALL_INDEX_BYTES", 0)
    monkeypatch.setattr(policy, "_WORTH_INDEXING", 0)
    yield gate
    gate.open.set()
    for thread in threading.enumerate():
        if thread.name == "annidx merger":
            thread.join()


def merging_index(gate, path=None):
    """Ids 0 to 999, and then up to 1,399 in a segment that is being indexed. And a snapshot."""
    index = annidx.build(points(1000), path=path, kind="flat")
    index.add(points(400, seed=1), payloads=[{"n": n % 4} for n in range(400)])
    assert gate.next_job() == 400
    return index, index.snapshot()


def assert_tidy(index):
    index.verify()
    info = index.info()
    assert (info["unindexed"], info["merging"], info["merge_error"]) == (0, 0, None)
    assert not info["path"] or count_files(info["path"]) == 3 + info["segments"]


def in_a_transaction(write):
    def run(index):
        with index.transaction():
            write(index)

    return run


MEANWHILE = {
    "nothing": lambda index: None,
    "delete": lambda index: index.delete(where={"n": 1}),
    "delete all": lambda index: index.delete(range(1000, 1400)),
    "upsert": lambda index: index.upsert(points(150, seed=2), ids=range(950, 1100)),
    "clear": lambda index: (index.clear(), index.add(points(1), ids=[1001])),
    "metadata": lambda index: index.set_metadata({"a": 1}),
    "compact": in_a_transaction(annidx.Index.compact),
    "calibrate": in_a_transaction(lambda index: index.calibrate(points(100))),
}


@pytest.mark.parametrize("write", MEANWHILE.values(), ids=MEANWHILE)
def test_a_merge_blocks_no_write_and_undoes_none(write, gate, place):
    index, before = merging_index(gate, place)
    assert (index.info()["unindexed"], index.info()["merging"]) == (400, 1)
    assert contents(index) == contents(before)
    del before  # On Windows it would keep its files listed.
    assert index.search(points(400, seed=1)[5], k=1, where={"n": 1}).ids.tolist() == [1005]
    write(index)
    written, samples = contents(index), index.info()["sample_queries"]
    gate.finish(index)
    assert (contents(index), index.info()["sample_queries"]) == (written, samples)
    assert_tidy(index)


@pytest.mark.parametrize("write", list(MEANWHILE.values())[:6], ids=list(MEANWHILE)[:6])
@pytest.mark.parametrize("name", ["compact", "convert", "calibrate"])
def test_long_writes_let_others_write_and_undo_nothing(name, write, place, monkeypatch):
    index = annidx.build(
        points(1390),
        path=place,
        payloads=[{"n": n % 4} for n in range(1390)],
        kind="flat" if name != "convert" else "auto",
    )
    index.add(points(10))
    index._store.lock_timeout, written, calibrate = 0.0, [], Flat.calibrate

    def overtaken(*arguments):
        if not written:
            written.append(None)
            write(index)
            written[:] = [contents(index)]
        return calibrate(*arguments)

    monkeypatch.setattr(Flat, "calibrate", overtaken)
    if name == "convert":
        index.compact(kind="flat")
    else:
        index.compact() if name == "compact" else index.calibrate(points(100))
    assert [contents(index)] == written
    assert (index.info()["requested_kind"], index.info()["sample_queries"]) == (
        "flat",
        100 * (name == "calibrate"),
    )
    snapshot = index._store.read()
    assert all(part.segment.settings.equals(snapshot.settings) for part in snapshot.parts)
    assert_tidy(index)


def test_rows_that_overtake_index_text_are_searched_by_the_new_fields(path, monkeypatch):
    index = annidx.build(points(9), path=path, kind="flat", text_fields=["old"])
    reader, remake = annidx.open(path), builder.finish_all

    def overtaken(*arguments):
        with annidx.open(path, writable=True) as other:
            for count in 200, 3:  # A segment, and rows in the write buffer.
                other.add(points(count), payloads=[{"old": "plum", "new": "pear"}] * count)
        assert len(reader.search_text("plum", k=999).ids) == 203
        return remake(*arguments)

    monkeypatch.setattr(builder, "finish_all", overtaken)
    monkeypatch.setattr(scheduler.Merger, "_after", lambda *_: None)
    index.index_text(["new"])
    for each in index, reader:
        assert [len(each.search_text(word, k=999).ids) for word in ("plum", "pear")] == [0, 203]


@pytest.mark.parametrize("finish", [annidx.Index.close, annidx.Index.compact])
def test_close_and_compact_wait_for_the_merge_and_leave_no_work(finish, gate, path):
    index, before = merging_index(gate, path)
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(finish, index)
        with pytest.raises(TimeoutError):
            finishing.result(0.05)
        gate.open.set()
        finishing.result()
    assert contents(annidx.open(path)) == contents(before)
    del before
    assert_tidy(annidx.open(path))


def test_a_small_job_passes_a_large_one_and_no_other_writer_repeats_it(gate, path):
    index = merging_index(gate, path)[0]
    other = annidx.open(path, writable=True)
    other.set_metadata({})
    other.close()
    index.add(points(150))
    assert gate.next_job() == 150
    assert (index.info()["unindexed"], index.info()["merging"]) == (550, 2)
    gate.finish(index)
    assert gate.arrivals.empty()
    assert_tidy(index)


def test_closing_inside_a_transaction_waits_for_no_merge(gate, path):
    index, before = merging_index(gate, path)
    (thread,) = index._merger._running()
    with pytest.raises(annidx.ClosedError), index.transaction():
        index.close()
    assert thread.is_alive()
    assert contents(annidx.open(path)) == contents(before)


def test_a_merge_never_lands_in_an_index_that_took_its_place(gate, path):
    index = merging_index(gate, path)[0]
    new = contents(annidx.build(points(7), path=path, kind="flat", overwrite=True))
    gate.finish(index)
    assert contents(index) == new
    assert_tidy(index)


def test_a_forked_child_neither_waits_for_nor_spoils_its_parents_merge(gate, place):
    index = merging_index(gate, place)[0]

    def write():
        signal.alarm(60)
        assert index.info()["merging"] == 0
        index.delete([1001])
        if not place:
            index.compact()
            assert_tidy(index)
        index.close()

    in_child(write)
    gate.finish(index)
    assert (len(index), index.info()["merge_failures"]) == (1399 if place else 1400, 0)
    assert_tidy(index)


def test_the_next_writer_takes_up_what_a_killed_one_left(gate, path):
    annidx.build(points(9), kind="flat")

    def die():
        gate.process = os.getpid()
        merging_index(gate, path)
        os.kill(os.getpid(), signal.SIGKILL)

    assert exit_code(fork(die)) == -signal.SIGKILL
    assert annidx.open(path).info()["unindexed"] == 400
    assert count_files(path) > 3 + 2  # Those of the merge are left.
    annidx.open(path, writable=True).close()
    assert len(annidx.open(path)) == 1400
    assert_tidy(annidx.open(path))


_FRESH_PROCESS = """
import sys, threading, numpy as np, annidx
from numba.core import event
from annidx.engine.merge import scheduler
from annidx.engine import builder
from annidx.engine.merge import policy

class Watch(event.Listener):
    def on_start(self, _):
        drafts = [draft for index in indexes for draft in index._store.drafts]
        loads.append(any(draft.thread == threading.get_ident() for draft in drafts))
    def on_end(self, _): pass

indexes, loads, rows = [], [], np.random.default_rng(0).random((400, 4), np.float32)
event.register("numba:compiler_lock", Watch())
for id_type, path in (str, None), (int, sys.argv[1]):
    indexes.append(index := annidx.create(path=path, kind="flat", id_type=id_type))
    index.add(rows, ids=map(id_type, range(400)))
    index.upsert(rows[:200], ids=map(id_type, range(300, 500)))
    index.delete([id_type(7)])
    index.compact()
assert loads and not any(loads), loads

def after_the_main_thread(*arguments, rebuilt=builder.rebuilt):
    threading.main_thread().join()
    return rebuilt(*arguments)

scheduler.SMALL_INDEX_BYTES = policy._WORTH_INDEXING = 0
builder.rebuilt = after_the_main_thread
index.add(rows)
assert index.info()["unindexed"] == 400
"""


def test_a_process_compiles_nothing_under_the_lock_and_finishes_its_merge_at_exit(path):
    subprocess.run([sys.executable, "-c", _FRESH_PROCESS, path], check=True)
    assert len(annidx.open(path)) == 899
    assert_tidy(annidx.open(path))


def test_a_failed_merge_is_reported_and_blocks_no_write(gate, path, monkeypatch, caplog):
    def fail(*_):
        raise MemoryError("no room")

    index = annidx.build(points(20_000), path=path, kind="flat")
    with monkeypatch.context() as patch:
        patch.setattr(Flat, "build", fail)
        patch.setattr(scheduler, "MOST_UNINDEXED", 4)
        for _ in range(12):
            index.add(points(200))
            for thread in index._merger._running():
                thread.join()
            assert index.info()["segments"] <= 5
    info = index.info()
    assert (info["count"], info["unindexed"]) == (22_400, 2400)
    assert (info["merge_failures"], info["merge_error"]) == (12, "MemoryError: no room")
    assert f"a merge of the index at {path} failed" in caplog.text
    gate.open.set()
    index.close()
    assert_tidy(annidx.open(path))


def test_a_merge_puts_off_calibrating_and_readers_do_without(gate, path, monkeypatch):
    rows = points(3000, 256)
    index = annidx.build(points(4000, 256, seed=1), path=path, kind="cluster")
    index.add(rows)
    assert gate.next_job() == 3000
    with monkeypatch.context() as patch:
        patch.setattr(index._merger, "_is_stopped", True)  # After the job that is under way.
        gate.open.set()
        for thread in index._merger._running():
            thread.join()
        patch.setattr(Cluster, "calibrate", None)
        reader = annidx.open(path)
        assert reader.info()["unindexed"] == 0
        assert reader.search(rows[:20], 1, recall=0.5).ids.ravel().tolist() == [*range(4000, 4020)]
    assert [part.segment.due for part in reader._store.read().flushed] == [[], [CALIBRATION]]
    index.close()
    assert [part.segment.lacking for part in reader._store.read().flushed] == [[], []]


def test_a_damaged_segment_keeps_no_new_row_from_being_indexed(path):
    annidx.build(points(150), path=path, kind="flat")
    with next(path.glob("*.segment")).open("r+b") as file:
        file.seek(64)
        file.write(b"\1")
    index = annidx.open(path, writable=True)
    index.add(points(1000))
    assert index.info()["merge_error"].startswith("CorruptIndexError")
    assert (len(index), index.info()["unindexed"]) == (1150, 0)


def test_a_long_transaction_keeps_few_segments(index, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_UNINDEXED", 4)
    with index.transaction():
        for _ in range(20):
            index.add(points(130, 1))
            assert index.info()["segments"] <= 5
    assert len(index.get(range(2610))) == 2610
    assert_tidy(index)


def test_gaps_in_unindexed_rows_are_not_forgotten():
    index = annidx.create(kind="flat")
    with index.transaction():
        index.add(points(1000))
        index.delete(range(300))
    assert (index.info()["deleted"], index._store.read().had_gaps) == (0, True)


@pytest.fixture
def slept(monkeypatch):
    """The waits of writers, on a clock that only they move."""
    waits = []
    monkeypatch.setattr(pacing, "sleep", lambda seconds: waits.append(seconds + 1e-12))
    monkeypatch.setattr(pacing, "monotonic", lambda: sum(waits))
    return waits


def test_each_write_waits_a_little_longer_as_the_backlog_grows(gate, slept, monkeypatch):
    monkeypatch.setattr(policy, "BACKLOG_SEGMENTS", 3)
    monkeypatch.setattr(pacing, "_MOST_PRESSURE", 8)
    monkeypatch.setattr(pacing.Pace, "record", lambda *_: None)
    index, waits = merging_index(gate)[0], []
    for _ in range(30):
        slept.clear()
        index.add(points(250))
        waits.append(sum(slept) / (250 * pacing.MERGING_GUESS))
    np.testing.assert_allclose(waits, np.clip(np.arange(2, 32) / 3 - 1, 0, 8), atol=1e-6)


def many_small_segments(monkeypatch):
    """One of 2,000 rows and 48 of 200, all indexed."""
    index = annidx.build(points(2000), kind="flat")
    with monkeypatch.context() as patch:
        patch.setattr(policy, "_due", lambda *_: [])
        for seed in range(48):
            index.add(points(200, seed=seed))
    return index._store.read()


def test_small_segments_merge_beside_a_job_that_a_whole_merge_would_outgrow(monkeypatch):
    snapshot = many_small_segments(monkeypatch)
    for most, rows in (math.inf, 11_600), (11_000, 9600), (1100, 1000), (700, 0):
        job = policy.next_job(snapshot, list(snapshot.flushed), most, in_background=True)
        assert policy.rows_of(job) == rows


def test_segments_that_await_a_merge_are_a_backlog_though_they_are_indexed(monkeypatch):
    snapshot = many_small_segments(monkeypatch)
    small = list(snapshot.flushed[1:])
    backlogs = [policy.backlog(snapshot, small[:count]) for count in (3, 24, 48)]
    assert backlogs == [0, 1, 16]


def test_a_wait_follows_the_cost_of_indexing_and_ends_with_the_backlog(slept):
    pace = pacing.Pace()
    for seconds in 1, 60:  # The second had to compile.
        pace.record(1000, seconds)
    pace.wait(100, lambda: 3)
    assert sum(slept) == pytest.approx(0.2)
    slept.clear()
    pace.wait(10**6, lambda: 0 if slept else 50)
    assert len(slept) == 1
