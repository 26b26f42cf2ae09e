"""Tasks on two threads take random turns at writes and transactions, against a model of sets."""

import asyncio
import contextvars
import itertools
import queue
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import annidx
from tests.stores import contents


class Actor:
    """A task that does what it is told. It starts with the context of the code that makes it."""

    def __init__(self, loop, started_in=()):
        self.loop, self.started_in, self.opened = loop, list(started_in), []
        self._orders = asyncio.Queue()
        self.serving = asyncio.run_coroutine_threadsafe(self._serve(), loop)

    async def _serve(self):
        while order := await self._orders.get():
            work, reply = order
            try:
                reply.put(work())
            except Exception as error:
                reply.put(error)

    def do(self, work):
        """What the work returns or raises."""
        reply = queue.Queue()
        self.loop.call_soon_threadsafe(self._orders.put_nowait, (work, reply))
        return reply.get(timeout=120)

    def stop(self):
        self.loop.call_soon_threadsafe(self._orders.put_nowait, None)
        self.serving.result()


@dataclass(eq=False)
class Block:
    loop: object
    handle: annidx.Index
    outer: "Block | None"
    ids: set
    manager: object = field(repr=False)
    is_open: bool = True

    @property
    def can_commit(self):
        return self.is_open and (self.outer is None or self.outer.can_commit)


picks = st.integers(0, 59)


class Interleavings(RuleBasedStateMachine):
    def __init__(self, loops, folder):
        super().__init__()
        path = folder and Path(tempfile.mkdtemp(dir=folder))
        self.handles = [annidx.create(1, path=path, kind="flat")]
        if path:
            self.handles += [self.handles[0], annidx.open(path, writable=True)]
        for handle in self.handles:
            handle._store.lock_timeout = 0.0  # The holder moves only when it is told to.
        self.loops = loops
        self.actors = [contextvars.Context().run(Actor, loop) for loop in (loops[0], *loops)]
        self.committed, self.blocks, self.new_ids = set(), [], itertools.count()

    def teardown(self):
        try:
            for actor in self.actors:  # Parents first, so that inner transactions outlast outer.
                while actor.opened:
                    self.leave(actor, fails=False)
            self.each_sees_its_own_transaction_or_what_is_committed()
        finally:
            for actor in self.actors:
                actor.stop()

    def own(self, actor, handle):
        for block in reversed(actor.started_in + actor.opened):
            if block.is_open and block.loop is actor.loop and block.handle is handle:
                return block
        return None

    def attempt(self, actor, handle, work):
        """Whether the work was accepted, which it must be exactly when it is the actor's turn."""
        own, live = self.own(actor, handle), [block for block in self.blocks if block.can_commit]
        outcome = actor.do(work)
        if own is (live[-1] if live else None):
            assert not isinstance(outcome, Exception), outcome
            return True
        if own and not own.can_commit:
            assert isinstance(outcome, annidx.ClosedError)
        else:
            assert isinstance(outcome, annidx.LockTimeoutError)
            if live[-1].loop is actor.loop:
                assert "cannot finish" in str(outcome) or "on this thread" in str(outcome)
        return False

    def leave(self, actor, fails):
        block, error = actor.opened.pop(), ZeroDivisionError()
        exception = (type(error), error, None) if fails else (None, None, None)
        outcome = actor.do(lambda: block.manager.__exit__(*exception))
        block.is_open = False
        if not fails and block.outer and not block.outer.is_open:
            assert isinstance(outcome, annidx.ClosedError)
            return
        assert not outcome
        if not fails:
            (block.outer.ids if block.outer else self.committed).update(block.ids)

    def start_a_task(self, parent, loop):
        if len(idle := [actor for actor in self.actors if not actor.opened]) > 3:
            self.actors.remove(idle[0])
            idle[0].stop()
        self.actors.append(parent.do(lambda: Actor(loop, parent.started_in + parent.opened)))

    def pick(self, who, which):
        """Small numbers, which are drawn most often, choose the newest actors."""
        return self.actors[-1 - who % len(self.actors)], self.handles[which % len(self.handles)]

    @rule(who=picks, which=picks)
    def add(self, who, which):
        (actor, handle), id_ = self.pick(who, which), next(self.new_ids)
        if self.attempt(actor, handle, lambda: handle.add([[0]], ids=[id_])):
            own = self.own(actor, handle)
            (own.ids if own else self.committed).add(id_)

    @rule(which=picks)
    def everyone_adds(self, which):
        for who in range(len(self.actors)):
            self.add(who, which)

    @rule(who=picks, which=picks, elsewhere=st.booleans())
    def begin(self, who, which, elsewhere):
        actor, handle = self.pick(who, which)
        manager, own = handle.transaction(), self.own(actor, handle)
        if self.attempt(actor, handle, manager.__enter__):
            block = Block(actor.loop, handle, own, set(own.ids if own else self.committed), manager)
            self.blocks.append(block)
            actor.opened.append(block)
            self.start_a_task(actor, self.loops[self.loops.index(actor.loop) ^ elsewhere])

    @rule(which=picks)
    def a_task_and_its_child_begin(self, which):
        for _ in range(2):
            self.begin(0, which, elsewhere=False)

    @rule(who=picks, fails=st.booleans())
    def end(self, who, fails):
        if busy := [actor for actor in self.actors if actor.opened]:
            self.leave(busy[who % len(busy)], fails)

    @invariant()
    def each_sees_its_own_transaction_or_what_is_committed(self):
        handles = list(dict.fromkeys(self.handles))
        for actor in self.actors:
            seen = actor.do(lambda: [{id_ for id_, *_ in contents(each)[0]} for each in handles])
            owned = [self.own(actor, handle) for handle in handles]
            assert seen == [own.ids if own else self.committed for own in owned]


@pytest.fixture
def loops():
    loops = [asyncio.new_event_loop() for _ in range(2)]
    threads = [threading.Thread(target=loop.run_forever) for loop in loops]
    for thread in threads:
        thread.start()
    yield loops
    for loop, thread in zip(loops, threads, strict=True):
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_no_interleaving_loses_a_write_or_splits_a_transaction(loops, place, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    run_state_machine_as_test(
        lambda: Interleavings(loops, place and tmp_path),
        settings=settings(max_examples=25, stateful_step_count=20),
    )
