"""The threads of batches and builds."""

import signal
import threading
import time
from types import SimpleNamespace

import pytest
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info, threadpool_limits

import annidx
from annidx.kernels import resources, threads
from annidx.kernels.blas import blas_limited
from tests.stores import in_child, points


def test_a_batch_waits_for_work_that_was_queued_though_no_thread_could_start(monkeypatch):
    begun, returned, done = threading.Event(), threading.Event(), []

    def submit(function, *arguments):
        threading.Thread(target=function, args=arguments).start()
        begun.wait(60)
        raise RuntimeError("can't start new thread")

    def work(some):
        if some.start == 0:
            begun.set()
            returned.wait(0.1)
        done.append(some.start)

    monkeypatch.setattr(threads, "_pool", SimpleNamespace(submit=submit))
    threads.in_slices(work, 2, 1, 2)
    assert sorted(done) == [0, 1]
    returned.set()


def test_builds_that_overlap_leave_blas_as_they_found_it():
    def limits():
        return {library["num_threads"] for library in threadpool_info()}

    with threadpool_limits(2):
        before, first, second = limits(), blas_limited(1), blas_limited(1)
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert 1 in limits()
        assert limits() == before


def test_a_child_can_compile_though_another_thread_was_compiling():
    begun, forked = threading.Event(), threading.Event()

    def compile_in_parent():
        with global_compiler_lock:
            begun.set()
            forked.wait(0.2)

    def compile_in_child():
        signal.alarm(20)
        with global_compiler_lock:
            pass

    threading.Thread(target=compile_in_parent).start()
    begun.wait(60)
    in_child(compile_in_child)
    forked.set()


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


def test_a_merge_in_the_background_leaves_blas_as_it_found_it(path, two_blas_threads):
    before, rows = blas_threads(), points(35_000, 32)
    with annidx.build(rows[:20_000], path=path, kind="flat") as index:
        index.delete([0])
        index.add(rows[20_000:])
    assert blas_threads() == before


def test_a_limit_of_the_users_own_that_outlasts_a_merge_does_not_keep_ours(two_blas_threads):
    before, begun, may_end = blas_threads(), threading.Event(), threading.Event()

    def merge():
        with blas_limited(1):
            begun.set()
            may_end.wait(60)

    (thread := threading.Thread(target=merge)).start()
    begun.wait(60)
    with threadpool_limits(1):
        may_end.set()
        thread.join()
    for _ in range(1000):
        if blas_threads() == before:
            break
        time.sleep(0.01)
    assert blas_threads() == before


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "200000 100000", "memory.max": "4000000"}),
        ("0::/host/unseen", {"cpu.max": "150000 100000", "memory.max": "4000000"}),
        (
            "0::/a/b",
            {
                "a/cpu.max": "200000 100000",
                "a/b/cpu.max": "max 100000",
                "a/b/memory.max": "4000000",
            },
        ),
        (
            "2:cpu,cpuacct:/a\n1:memory:/a",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/a/cpu.cfs_quota_us": "200000",
                "cpu/a/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/a/memory.limit_in_bytes": "4000000",
            },
        ),
    ],
)
def test_a_container_has_only_its_own_cpus_and_memory(membership, files, tmp_path, monkeypatch):
    for name, text in {**files, "self": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_cpu_quota", resources._cpu_quota.__wrapped__)
    monkeypatch.setattr(resources, "host_cpus", lambda: 64)
    assert (resources.usable_cpus(), resources.usable_memory.__wrapped__()) == (2, 4_000_000)
