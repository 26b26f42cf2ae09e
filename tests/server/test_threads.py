"""Brief jobs that arrive together share a thread, yet none depends on another."""

import asyncio
import threading

import pytest

from annidx.server import threads as module
from annidx.server.threads import Threads


@pytest.fixture
def threads(monkeypatch):
    """Threads that have found their jobs brief, and wait long for a round."""
    monkeypatch.setattr(module, "BRIEF", 60.0)
    monkeypatch.setattr(module, "PATIENCE", 60.0)
    threads = Threads(4)

    async def first_job():
        await threads.run(bytes)
        while not threads._crew.jobs_are_brief:
            await asyncio.sleep(0.001)

    asyncio.run(first_job())
    return threads


def together(threads, jobs):
    async def run():
        futures = [threads.run(job) for job in jobs]
        return await asyncio.wait_for(asyncio.gather(*futures, return_exceptions=True), 30)

    return asyncio.run(run())


def test_brief_jobs_share_one_thread_and_one_wakening(threads, monkeypatch):
    settled, settle = [], module._Round.settle
    monkeypatch.setattr(module._Round, "settle", lambda self: settled.append(settle(self)))
    workers = set(together(threads, [threading.get_ident] * 20))
    assert len(workers) == len(settled) == 1
    assert threading.get_ident() not in workers


def test_long_jobs_run_side_by_side(monkeypatch):
    monkeypatch.setattr(module, "BRIEF", 0.0)
    monkeypatch.setattr(module, "PATIENCE", 60.0)
    threads = Threads(4)
    for _ in range(2):
        assert sorted(together(threads, [threading.Barrier(4, timeout=30).wait] * 4)) == [*range(4)]


def test_an_error_reaches_only_its_own_request(threads):
    first, failed, last = together(threads, [lambda: b"a", lambda: 1 / 0, lambda: b"c"])
    assert (first, type(failed), last) == (b"a", ZeroDivisionError, b"c")


@pytest.mark.parametrize("position", [0, 2, 4])
def test_a_stalled_job_holds_up_no_other_of_its_round(threads, monkeypatch, position):
    monkeypatch.setattr(module, "PATIENCE", 0.01)
    release, jobs = threading.Event(), [lambda: b"quick"] * 4
    jobs.insert(position, lambda: release.wait(60))

    async def run():
        futures = [threads.run(job) for job in jobs]
        stalled = futures.pop(position)
        assert await asyncio.wait_for(asyncio.gather(*futures), 30) == [b"quick"] * 4
        assert not stalled.done()
        release.set()
        assert await stalled

    asyncio.run(run())


def test_a_cancelled_request_leaves_the_rest_of_its_round(threads):
    async def run():
        abandoned, wanted = threads.run(lambda: b"a"), threads.run(lambda: b"b")
        abandoned.cancel()
        return await asyncio.wait_for(wanted, 30)

    assert asyncio.run(run()) == b"b"


def test_a_panic_ends_no_thread():
    def panic():
        raise BaseException("as Rust's are")

    failed, answered = together(Threads(1), [panic, lambda: b"a"])
    assert (type(failed), answered) == (RuntimeError, b"a")
