"""Compiling a kernel only when it pays.

A kernel may have a *fallback*: Python that does just what it does, more slowly. Unless the kernel
is loaded or cached, calls go to the fallback, until their cost adds up to that of compiling. Costs
are in seconds, but come from sizes and not from a clock. Numba comes here only for types that it
has no code for, so a compiled kernel pays nothing.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np

from annidx.errors import InputError
from annidx.jit.decorators import is_at_hand

_Function = TypeVar("_Function", bound=Callable[..., Any])
Cost = Callable[[Any], float]
"""Is given a call's arguments, as attributes."""

_VARIABLE = "ANNIDX_COMPILE"
_EACH_CALL, _SMALL_KERNEL = 1e-4, 0.5
_insisting: list[None] = []


class Declined(Exception):
    """A fallback cannot be sure of doing what its kernel would."""


@contextmanager
def compiling() -> Iterator[None]:
    """Use no fallback during the block. That holds on every thread, since work is handed on."""
    _insisting.append(None)
    try:
        yield
    finally:
        _insisting.pop()


def is_insisted_on() -> bool:
    setting = os.environ.get(_VARIABLE) or "auto"
    if setting not in ("auto", "always"):
        raise InputError(f"{_VARIABLE} must be 'auto' or 'always', not {setting!r}")
    return setting == "always" or bool(_insisting)


class _Deferral:
    def __init__(self, kernel: Any, substitute: Any, cost: Cost, price: float) -> None:
        self._kernel, self._substitute, self._cost, self._credit = kernel, substitute, cost, price
        self._names = list(inspect.signature(kernel.py_func).parameters)
        self._missing: set[tuple[Any, ...]] = set()

    def is_due(self, signature: tuple[Any, ...]) -> bool:
        if self._credit < 0 or is_insisted_on() or signature in self._kernel.overloads:
            return True
        if signature not in self._missing and is_at_hand(self._kernel, signature):
            return True
        self._missing.add(signature)
        return False

    def call(self, *arguments: Any) -> Any:
        signature = _types_of(self._kernel, arguments)
        if not self.is_due(signature):
            named = SimpleNamespace(**dict(zip(self._names, arguments, strict=True)))
            self._credit -= _EACH_CALL + self._cost(named)
            if self._credit >= 0:
                with suppress(Declined), np.errstate(all="ignore"):
                    return self._substitute(*arguments)
        return self._kernel.compile(signature)(*arguments)


def _types_of(kernel: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(kernel.typeof_pyval, arguments))


def with_fallback(
    substitute: Callable[..., Any] | None, cost: Cost, price: float = _SMALL_KERNEL
) -> Callable[[_Function], _Function]:
    """Give a kernel a fallback. `price` is about how long the kernel takes to compile.

    To leave a call to the kernel, a fallback changes nothing and raises `Declined`.
    """

    def attach(kernel: Any) -> Any:
        kernel.deferral = _Deferral(kernel, substitute or kernel.py_func, cost, price)
        kernel._compile_for_args = lambda *_: kernel.deferral.call
        return kernel

    return attach


interpreted = partial(with_fallback, None)
"""Let a kernel's own source be its fallback. It must mean the same in Python, and use no SIMD."""


def entry_finder(kernel: _Function, *arguments: object) -> Callable[[], _Function | None]:
    """`entry_for`, to be asked again and again. Finding the types is most of its cost."""
    dispatcher, signature = cast(Any, kernel), _types_of(kernel, arguments)

    def find() -> _Function | None:
        is_due = not hasattr(kernel, "deferral") or dispatcher.deferral.is_due(signature)
        return dispatcher.compile(signature) if is_due else None

    return find


def entry_for(kernel: _Function, *arguments: object) -> _Function | None:
    """The kernel as compiled for arguments like these, if it is due. It checks no types."""
    return entry_finder(kernel, *arguments)()
