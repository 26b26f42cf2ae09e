"""Attributes that are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class lazy(Generic[_Value]):
    """`functools.cached_property` without the lock that, in Python 3.11, a fork can leave held.

    Threads that arrive together may each compute the value.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> _Value:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
