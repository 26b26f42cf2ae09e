"""A binary max-heap over two parallel arrays, ordered by key and then by item."""

from annidx.jit.decorators import Array, helper, routine


@helper
def is_above(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key > other_key) | ((key == other_key) & (item > other_item))


@helper
def push(keys: Array, items: Array, size: int, key: float, item: int) -> None:
    """Add an entry to a heap that holds `size` of them."""
    at = size
    while at > 0:
        parent = (at - 1) >> 1
        if not is_above(key, item, keys[parent], items[parent]):
            break
        keys[at], items[at] = keys[parent], items[parent]
        at = parent
    keys[at], items[at] = key, item


@helper
def replace_top(keys: Array, items: Array, size: int, key: float, item: int) -> None:
    """Put an entry in place of the largest."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += is_above(keys[child + 1], items[child + 1], keys[child], items[child])
        if not is_above(keys[child], items[child], key, item):
            break
        keys[at], items[at] = keys[child], items[child]
        at = child
    keys[at], items[at] = key, item


@helper
def pop(keys: Array, items: Array, size: int) -> tuple[float, int]:
    """Remove and return the largest entry of a heap that holds `size` of them."""
    key, item = keys[0], items[0]
    replace_top(keys, items, size - 1, keys[size - 1], items[size - 1])
    return key, item


@routine
def sort(keys: Array, items: Array, size: int) -> None:
    """Turn a heap into ascending order. One that was filled largest first is only reversed."""
    descends = True
    for at in range(1, size):
        descends &= is_above(keys[at - 1], items[at - 1], keys[at], items[at])
    if descends:
        for low in range(size >> 1):
            high = size - 1 - low
            keys[low], keys[high] = keys[high], keys[low]
            items[low], items[high] = items[high], items[low]
        return
    for end in range(size, 1, -1):
        keys[end - 1], items[end - 1] = pop(keys, items, end)
