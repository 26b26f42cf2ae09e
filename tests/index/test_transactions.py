"""A transaction has one owner: no other task, thread or handle joins it, or loses a write to it."""

import asyncio
import contextvars
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import pytest

import annidx
from annidx import ClosedError, LockTimeoutError
from tests.stores import contents, in_child, needs_posix


@pytest.fixture
def index(place):
    return annidx.create(1, path=place, kind="flat")


def add(index, id_):
    index.add([[id_]], ids=[id_])


def seen(index):
    return [id_ for id_, *_ in contents(index)[0]]


def stored(index):
    with ThreadPoolExecutor(1) as outsider:
        return outsider.submit(seen, index).result()


def refused():
    """Without waiting: the messages of a wait that timed out are different."""
    return pytest.raises(LockTimeoutError, match=r"cannot finish|on this thread")


async def holding(index, id_, until):
    """A task that has added the id in a transaction, and leaves that when `until` is done."""

    async def hold():
        with index.transaction():
            add(index, id_)
            await until
            add(index, id_ + 2)

    task = asyncio.create_task(hold())
    await asyncio.sleep(0)
    return task


async def test_a_cancelled_transaction_takes_no_other_write_with_it(index):
    task = await holding(index, 1, asyncio.Future())
    assert seen(index) == []
    with refused():
        add(index, 2)
    waiting = asyncio.create_task(asyncio.to_thread(add, index, 2))
    await asyncio.sleep(0)
    task.cancel()
    await waiting
    assert stored(index) == [2]


async def test_another_tasks_transaction_cannot_split_one(index):
    task = await holding(index, 1, go := asyncio.Future())
    with refused(), index.transaction():
        pass
    go.set_result(None)
    await task
    assert stored(index) == [1, 3]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_task_started_inside_belongs_to_it_until_it_ends(index, fails):
    async def child():
        add(index, 2)
        assert (seen(index), stored(index)) == ([1, 2], [])
        await go
        add(index, 3)

    go = asyncio.Future()
    with suppress(ZeroDivisionError), index.transaction():
        add(index, 1)
        task = asyncio.create_task(child())
        await asyncio.sleep(0)
        if fails:
            raise ZeroDivisionError
    go.set_result(None)
    await task
    assert stored(index) == ([3] if fails else [1, 2, 3])


async def test_a_childs_failed_transaction_undoes_only_its_own_writes(index):
    with index.transaction():
        add(index, 0)
        task = await holding(index, 1, go := asyncio.Future())
        assert seen(index) == [0]
        with refused():
            add(index, 2)
        go.set_exception(ZeroDivisionError())
        with pytest.raises(ZeroDivisionError):
            await task
        add(index, 4)
    assert stored(index) == [0, 4]


async def test_a_childs_transaction_that_outlasts_the_block_stores_nothing(index):
    with index.transaction():
        add(index, 0)
        task = await holding(index, 1, go := asyncio.Future())
    add(index, 2)
    go.set_result(None)
    with pytest.raises(ClosedError, match="has ended"):
        await task
    assert stored(index) == [0, 2]


async def test_a_thread_with_the_blocks_context_is_an_outsider(index):
    with index.transaction():
        add(index, 1)
        assert await asyncio.to_thread(seen, index) == []
        with refused():
            await asyncio.to_thread(add, index, 2)
        copied = contextvars.copy_context()
    with index.transaction(), refused():
        copied.run(add, index, 3)
    await asyncio.to_thread(copied.run, add, index, 4)
    assert stored(index) == [1, 4]


@needs_posix("Wine makes no symbolic links")
def test_another_handle_on_the_thread_is_refused_at_once(path):
    first, link = annidx.create(1, path=path, kind="flat"), path.with_name("link")
    link.symlink_to(path)
    second = annidx.open(link, writable=True)
    with ThreadPoolExecutor(1) as pool, first.transaction():
        add(first, 1)
        pool.submit(add, second, 2)  # It joins the queue.
        for write in second.clear, lambda: first.save(path, overwrite=True):
            with refused():
                write()
        assert seen(second) == []
    assert stored(second) == [1, 2]


def test_transactions_on_two_indexes_may_end_in_any_order(index):
    other, first = annidx.create(1), ExitStack()
    first.enter_context(index.transaction())
    with other.transaction():
        add(index, 1)
        first.close()
        add(other, 2)
        assert (stored(index), stored(other)) == ([1], [])
    assert stored(other) == [2]


def test_a_write_from_inside_another_is_refused(index):
    def payloads():
        add(index, 2)
        yield {}

    with refused():
        index.add([[1]], ids=[1], payloads=payloads())
    assert stored(index) == []


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wrapper", ["generator", "async generator", "stack", "decorator"])
async def test_a_wrapped_transaction_is_one(index, wrapper, fails):
    @contextmanager
    def plain():
        with index.transaction() as same:
            yield same

    @asynccontextmanager
    async def awaited():
        with index.transaction():
            await asyncio.sleep(0)
            yield

    def work():
        index.upsert([[1]], ids=[1])
        assert (seen(index), stored(index)) == ([1], [])
        if fails:
            raise ZeroDivisionError

    with warnings.catch_warnings(action="error"), suppress(ZeroDivisionError):
        if wrapper == "generator":
            with plain() as same:
                assert same is index
                work()
        elif wrapper == "async generator":
            async with awaited():
                work()
        elif wrapper == "stack":
            with ExitStack() as stack:
                stack.enter_context(index.transaction())
                work()
        else:
            index.transaction()(work)()
    assert stored(index) == ([] if fails else [1])


def test_a_decorated_function_may_call_itself(index):
    @index.transaction()
    def count_down(n):
        add(index, n)
        return count_down(n - 1) if n else stored(index)

    assert (count_down(2), stored(index)) == ([], [0, 1, 2])


def test_a_transaction_may_be_left_by_another_thread(index):
    block = index.transaction()
    block.__enter__()
    assert hasattr(block, "__exit__")
    add(index, 1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(block.__exit__, None, None, None).result()
    add(index, 2)
    assert stored(index) == [1, 2]


def lending(index):
    with index.transaction():
        yield


def test_a_dropped_generator_warns_if_it_undoes_writes(index):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in lending(index):
            break
        assert not caught
        for _ in lending(index):
            add(index, 1)
            break
    assert [(each.category, "undone" in str(each.message)) for each in caught] == [
        (RuntimeWarning, True)
    ]
    add(index, 2)
    assert stored(index) == [2]


@pytest.mark.parametrize("turns", range(4))
def test_a_dropped_async_generator_warns_however_soon_the_loop_ends(index, turns):
    async def lend():
        with index.transaction():
            yield

    async def consume():
        async for _ in lend():
            add(index, 1)
            break
        for _ in range(turns):
            await asyncio.sleep(0)

    with pytest.warns(RuntimeWarning, match="undone"):
        asyncio.run(consume())
    add(index, 2)
    assert stored(index) == [2]


def test_generators_that_end_out_of_order_store_nothing(index):
    first, second = lending(index), lending(index)
    next(first)
    add(index, 1)
    next(second)
    add(index, 2)
    with pytest.raises(ClosedError, match="still open"):
        next(first)
    with pytest.raises(ClosedError, match="has ended"):
        next(second)
    add(index, 3)
    assert stored(index) == [3]


def test_a_forked_child_leaves_nested_blocks_without_a_trace(index):
    def leave():
        assert seen(index) == []
        stack.close()
        assert seen(index) == []

    with ExitStack() as stack:
        for id_ in 1, 2:
            stack.enter_context(index.transaction())
            add(index, id_)
        in_child(leave)
    assert stored(index) == [1, 2]
