"""Attributes that are computed on first use."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from annidx.jit.forks import register_at_fork

_Value = TypeVar("_Value")
_computing: dict[tuple[int, str], threading.Lock] = {}
register_at_fork(after_in_child=_computing.clear)  # The threads that hold these are gone.


class lazy(Generic[_Value]):
    """`functools.cached_property` with a lock for each value, which a fork cannot leave held.

    Of threads that arrive together, one computes the value and the others wait for it.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, instance: object, owner: type) -> _Value:
        key, values = (id(instance), self._name), instance.__dict__
        try:
            with _computing.setdefault(key, threading.Lock()):
                if self._name not in values:
                    values[self._name] = self._compute(instance)
        finally:
            _computing.pop(key, None)
        return values[self._name]
