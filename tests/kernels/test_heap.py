import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from annidx.jit.decorators import kernel
from annidx.kernels import heap

PUSH, REPLACE, POP, SORT = range(4)
entries = st.tuples(st.sampled_from([-np.inf, -1.0, 0.0, 2.5, np.inf]), st.integers(0, 9))


@kernel
def act(action, keys, items, size, key, item):
    if action == PUSH:
        heap.push(keys, items, size, key, item)
    elif action == REPLACE:
        heap.replace_top(keys, items, size, key, item)
    elif action == POP:
        keys[-1], items[-1] = heap.pop(keys, items, size)
    else:
        heap.sort(keys, items, size)


@given(st.lists(st.tuples(st.sampled_from([PUSH, PUSH, PUSH, REPLACE, POP]), entries), min_size=30))
def test_the_heap_acts_like_a_sorted_list(steps):
    keys, items, twin = np.zeros(len(steps) + 1), np.zeros(len(steps) + 1, np.int64), []
    for action, entry in steps:
        action = action if twin else PUSH
        act(action, keys, items, len(twin), *entry)
        if action == POP:
            assert (keys[-1], items[-1]) == twin.pop()
        else:
            twin = sorted([*(twin if action == PUSH else twin[:-1]), entry])
        assert not twin or (keys[0], items[0]) == twin[-1]
    act(SORT, keys, items, len(twin), 0.0, 0)
    assert list(zip(keys, items, strict=True))[: len(twin)] == twin


@given(st.lists(entries))
def test_a_heap_that_was_filled_largest_first_is_sorted(filling):
    keys, items = np.zeros(len(filling)), np.zeros(len(filling), np.int64)
    for size, entry in enumerate(sorted(filling, reverse=True)):
        act(PUSH, keys, items, size, *entry)
    act(SORT, keys, items, len(filling), 0.0, 0)
    assert list(zip(keys, items, strict=True)) == sorted(filling)
