"""Letting go of locks after Ctrl-C.

Ctrl-C can strike inside `contextlib`, while a generator that holds a lock is paused. It then stays
paused as long as the traceback lives, and notebooks keep that until the next error.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from traceback import walk_tb
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

INTERRUPTS = KeyboardInterrupt, SystemExit


def close_abandoned(interrupt: BaseException) -> None:
    """Drop the traceback's hold on our generators, which makes Python close them."""
    for frame, _ in walk_tb(interrupt.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("annidx", "contextlib"):
            with suppress(RuntimeError):  # It is still running.
                frame.clear()


def interruptible(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """For a function that takes locks: none is still held when an interrupt leaves it."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        try:
            return function(*arguments, **keywords)
        except INTERRUPTS as interrupt:
            close_abandoned(interrupt)
            raise

    return call
