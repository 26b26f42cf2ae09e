"""Threads, processes, fork and Ctrl-C."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import annidx
from annidx.kinds.flat.kind import Flat
from tests.stores import CAN_FORK, exit_code, fork, in_child, needs_posix, points


@contextmanager
def transaction_in_another_thread(index):
    """It has deleted id 0 when the block starts, and commits when the block ends."""
    begun, ending = threading.Event(), threading.Event()

    def write():
        with index.transaction():
            index.delete([0])
            begun.set()
            ending.wait()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(write)
        begun.wait(60)
        try:
            yield
        finally:
            ending.set()
        done.result()


def test_a_transaction_belongs_to_its_thread_and_keeps_no_reader_waiting(index):
    with transaction_in_another_thread(index):
        assert index.search([0], k=1).ids.tolist() == [0]
    assert index.search([0], k=1).ids.tolist() == [1]


def test_a_second_writer_times_out(path):
    first = annidx.build(points(5), path=path, kind="flat")
    second = annidx.open(path, writable=True, lock_timeout=0.02)

    def refused():
        with pytest.raises(annidx.LockTimeoutError, match="another writer"):
            second.add(points(1))

    with transaction_in_another_thread(first):
        refused()
        if CAN_FORK:
            in_child(refused)
        assert len(annidx.create(path=path, kind="flat", exist_ok=True)) == 5
    assert second.add(points(1)).tolist() == [5]


@pytest.mark.usefixtures("short_buffer")
def test_threads_lose_no_write_and_see_no_half_of_one(index):
    def work(_):
        for _ in range(25):
            with index.transaction():
                index.add([[100]])
                index.add([[100]])
            assert len(index.search([100], k=1000).ids) % 2 == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(index.get(range(210))) == len(index) == 210


def test_a_child_does_not_inherit_a_transaction(index, place):
    def add_after_the_parent():
        assert index.add([[1]]).tolist() == [10]
        assert (0 in index) == (place is None)

    with transaction_in_another_thread(index):
        child = fork(add_after_the_parent)
    assert exit_code(child) == 0
    assert len(index) == (10 if place else 9)


@needs_posix("needs fork")
def test_a_child_that_leaves_the_block_commits_and_sweeps_nothing(path):
    index, child = annidx.create(path=path, kind="flat"), None
    try:
        with index.transaction():
            index.add(points(500))
            child = os.fork()
            if child:
                assert exit_code(child) == 0
                assert len(annidx.open(path)) == 0
    finally:
        if child == 0:
            os._exit(0)
    annidx.open(path).verify()
    assert len(index) == 500


@needs_posix("needs fork")
def test_forking_beside_a_busy_writer(path):
    index, stop = annidx.build(points(5), path=path, kind="flat"), threading.Event()
    index.search(points(1)[0])

    def write():
        while not stop.is_set():
            index.upsert(points(1), ids=[0])

    def use():
        signal.alarm(60)
        index.add(points(1))
        assert len(annidx.open(path)) > 5

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        codes = [exit_code(fork(use)) for _ in range(10)]
        stop.set()
        writing.result()
    assert (codes, len(index)) == ([0] * 10, 15)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_batch_between_slices(threads, monkeypatch, request):
    # A shell's background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    index, slices, search = annidx.build(points(50), kind="flat"), [], Flat.search
    stopped = threading.Event()

    def interrupted(*arguments):
        slices.append(None)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        stopped.wait(60)
        search(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Flat, "batch_size", 10)
        patch.setattr(Flat, "search", interrupted)
        with pytest.raises(KeyboardInterrupt):
            index.search(points(10_000), threads=threads)
        stopped.set()
    assert len(index.search(points(10_000), threads=threads).ids) == 10_000
    assert len(slices) <= threads
