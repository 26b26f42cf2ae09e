"""The keys under which a segment remembers filters. None is large, whatever its filter lists."""

import hashlib
import pickle
from collections.abc import Hashable
from sys import getsizeof

from annidx.payloads.filters import Filter

_LARGEST_KEY_BYTES = 16 << 10


def cache_key(where: Filter) -> Hashable:
    """The filter itself or, if that would keep much memory alive, a digest of it."""
    waiting: list[object] = [where]
    size = 0
    while waiting:
        value = waiting.pop()
        size += getsizeof(value)
        if size > _LARGEST_KEY_BYTES:
            return hashlib.blake2b(pickle.dumps(where)).digest()
        if isinstance(value, tuple | frozenset):
            waiting += value
        elif isinstance(value, Filter):
            waiting += vars(value).values()
    return where
