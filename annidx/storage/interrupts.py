"""Letting go of locks after Ctrl-C.

Ctrl-C can strike inside `contextlib`, while a generator that holds a lock is paused. It then stays
paused as long as the traceback lives, and notebooks keep that until the next error.
"""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial, wraps
from traceback import walk_tb
from typing import Any, Generic, ParamSpec, TypeVar

from annidx.storage.locks import no_fork

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_Result = TypeVar("_Result")


def clear_our_frames(error: BaseException | None) -> None:
    """Drop the hold of an error and its causes on the variables of annidx's finished calls."""
    while error:
        for frame, _ in walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").split(".")[0] in ("annidx", "contextlib"):
                with suppress(RuntimeError):  # It is still running.
                    frame.clear()
        error = error.__cause__


def interruptible(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """For a function that takes locks: none is still held when an interrupt leaves it."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        try:
            return function(*arguments, **keywords)
        except (KeyboardInterrupt, SystemExit) as interrupt:
            clear_our_frames(interrupt)  # Python then closes the generators that they held.
            # Python 3.14 can be interrupted between taking a lock and entering its `with` block.
            with suppress(RuntimeError):
                no_fork.release()
            raise

    return call


class _WatchedExit:
    """Ctrl-C can strike before the first line of an `__exit__`. So each `with` statement gets one
    of its own, and if the statement lets go of it before it has run, the block is abandoned."""

    def __get__(self, block: "InterruptibleBlock[Any] | None", _: type) -> Callable[..., None]:
        if block is None:
            return InterruptibleBlock._exit
        leave, abandon = partial(block._exit), block._manager.__exit__
        if not block._entered:
            block._watch = weakref.ref(
                leave, lambda _: block._entered and abandon(GeneratorExit, GeneratorExit(), None)
            )
        return leave


class InterruptibleBlock(Generic[_Value]):
    """A `contextmanager` that no interrupt of a `with` statement leaves open. Also a decorator."""

    def __init__(self, make: Callable[[], AbstractContextManager[_Value]]) -> None:
        self._make, self._manager, self._entered = make, make(), False
        self._watch: object = None

    @interruptible
    def __enter__(self) -> _Value:
        self._entered = True
        return self._manager.__enter__()

    @interruptible
    def _exit(self, *exception: Any) -> None:
        self._manager.__exit__(*exception)
        self._watch = None

    __exit__ = _WatchedExit()

    def __call__(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @wraps(function)
        def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            with InterruptibleBlock(self._make):
                return function(*arguments, **keywords)

        return call
