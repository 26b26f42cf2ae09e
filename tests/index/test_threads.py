"""The threads of batches and builds."""

import signal
import threading
from types import SimpleNamespace

from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info, threadpool_limits

from annidx.kernels import building, threads
from tests.stores import in_child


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
        before, first, second = limits(), building.blas_limited(1), building.blas_limited(1)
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
