"""Ctrl-C anywhere in a write leaves no lock and no open transaction, though its traceback lives."""

import inspect
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import annidx
from annidx.storage import locks


def interrupted(work, step):
    """Interrupt `work` at this one of the places where Python looks for signals, if it has one."""
    steps = itertools.count()

    def profile(frame, event, function):
        del function  # A real traceback would not hold it.
        entered = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        module = frame.f_globals.get("__name__", "")
        ours = module.startswith(("contextlib", "annidx.index", "annidx.storage")) or (
            module.endswith(("store", "annidx.engine.transaction"))
        )
        if ours and (entered or event == "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    return None


WRITES = {
    "upsert": lambda index, _: index.upsert([[1]], ids=[0]),
    "set_metadata": lambda index, _: index.set_metadata({"a": 1}),
    "save": lambda index, path: index.save(path, overwrite=True),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_an_interrupt_leaves_the_index_ready_for_the_next_write(write, place, path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    index = annidx.create(1, path=place, kind="flat")
    for _ in range(2):
        write(index, path)
    index._store.lock_timeout = 0.0
    for step in itertools.count():
        interrupt = interrupted(lambda: write(index, path), step)
        assert not locks._held
        assert not locks.no_fork._is_owned()
        assert not index._store.drafts
        with index.transaction():
            pass
        if interrupt is None:
            break
    assert step > 20
    index.verify()


def in_a_block(index, id_):
    with index.transaction():
        index.add([[1]], ids=[id_])
        with index.transaction():
            index.add([[1]], ids=[-id_])


def in_a_block_that_fails(index, id_):
    with suppress(ZeroDivisionError), index.transaction():
        index.add([[1], [1]], ids=[id_, -id_])
        raise ZeroDivisionError


@pytest.mark.filterwarnings("ignore:a transaction was dropped")
@pytest.mark.parametrize("write", [in_a_block, in_a_block_that_fails])
def test_a_write_after_an_interrupted_transaction_is_stored(write, place, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    index = annidx.create(1, path=place, kind="flat")
    index._store.lock_timeout = 0.0
    write(index, 1)
    with ThreadPoolExecutor(1) as outsider:
        for step in itertools.count():
            index.clear()
            interrupt = interrupted(lambda: write(index, 1), step)
            index.add([[2]], ids=[2])
            stored = outsider.submit(lambda: [id_ in index for id_ in (2, 1, -1)]).result()
            assert stored in ([True, True, True], [True, False, False])
            if interrupt is None:
                break
    assert step > 20
