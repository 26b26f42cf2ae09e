"""The one place that sets compiler flags.

Arithmetic is strict, so infinities compare correctly and a distance has the same bits in every
kernel. Loops that need speed say so with `annidx.kernels.simd`. Kernels never use `parallel=True`,
which does not survive `fork`: they release the GIL, and the engine brings the threads.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from annidx.kernels.cache import cache_for
from annidx.kernels.forks import register_at_fork
from annidx.kernels.halves import with_halves
from annidx.kernels.linking import HelperCompiler

Array: TypeAlias = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_STRICT: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Without reference counting, passing an array or taking a row of one is free.
HELPER_FLAGS: dict[str, Any] = {
    **_STRICT,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "pipeline_class": HelperCompiler,
}

# A child that was forked while another thread loaded a kernel could never load one itself.
register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def _compile(function: _Function, **flags: Any) -> Any:
    if function.__closure__:
        # Variants of one closure, cached by different processes, must not share a symbol name.
        constants = [cell.cell_contents for cell in function.__closure__]
        function.__qualname__ += "".join(f"_{c}" for c in constants if isinstance(c, int))
    return numba.njit(**flags)(function)


def _entry(function: _Function, **flags: Any) -> _Function:
    dispatcher = _compile(function, **flags, **_STRICT)
    dispatcher._cache = cache_for(function)
    dispatcher.typeof_pyval = with_halves(dispatcher.typeof_pyval)
    return cast(_Function, dispatcher)


def kernel(function: _Function) -> _Function:
    """An entry point: called from Python, cached on disk, and run without the GIL.

    It may allocate, but returns at most a number: Ctrl-C during a kernel that returns arrays
    becomes a `SystemError`. It may close over integers, and nothing else.
    """
    return _entry(function, nogil=True)


def lean_kernel(function: _Function) -> _Function:
    """A `kernel` that cannot allocate, and in return is given its arrays several times faster."""
    return _entry(function, nogil=True, _nrt=False)


def brief_kernel(function: _Function) -> _Function:
    """A `lean_kernel` that keeps the GIL. Winning it back from a busy thread would take longer."""
    return _entry(function, _nrt=False)


def entry_for(function: _Function, *arguments: object) -> _Function:
    """The kernel as compiled for arguments like these. It no longer checks their types."""
    signature = tuple(map(with_halves(numba.typeof), arguments))
    return cast(_Function, cast(Any, function).compile(signature))


def helper(function: _Function) -> _Function:
    """A part of kernels, inlined into each. It cannot allocate, or be called from Python."""
    return cast(_Function, _compile(function, forceinline=True, **HELPER_FLAGS))


def routine(function: _Function) -> _Function:
    """A `helper` too large to be worth copying into each caller, or compiling for each constant."""
    dispatcher = _compile(function, forceinline=False, **HELPER_FLAGS)
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, keywords: resolve(
        tuple(map(numba.types.unliteral, types)), keywords
    )
    return cast(_Function, dispatcher)
