"""The one place that sets compiler flags.

Arithmetic is strict, so infinities compare correctly and a distance has the same bits in every
kernel. Loops that need speed say so with `annidx.kernels.simd`. Kernels never use `parallel=True`,
which does not survive `fork`: they release the GIL, and the engine brings the threads.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from annidx.errors import AnnidxError
from annidx.jit.cache import KernelCache
from annidx.jit.forks import register_at_fork
from annidx.jit.halves import with_halves

if numba.config.DISABLE_JIT:
    raise AnnidxError(
        "annidx cannot run with NUMBA_DISABLE_JIT set, since its kernels use processor "
        "instructions that Python lacks: unset it, or set it to 0"
    )

Array: TypeAlias = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_STRICT: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Without reference counting, passing an array or taking a row of one is free.
HELPER_FLAGS: dict[str, Any] = {
    **_STRICT,
    "_nrt": False,
    "no_cpython_wrapper": True,
}

NEWEST_TESTED = 0, 68
if numba.version_info.short <= NEWEST_TESTED:
    from annidx.jit.pipeline import HelperCompiler, KernelCompiler

    _STRICT["pipeline_class"], HELPER_FLAGS["pipeline_class"] = KernelCompiler, HelperCompiler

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


def is_at_hand(function: Any, signature: tuple[Any, ...]) -> bool:
    """Whether the kernel is loaded or cached for these types."""
    return signature in function.overloads or bool(function._cache.find(signature))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes millions of objects, which Python would look through again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load_or_compile(dispatcher: Any, plain: Callable[[Any], Any], signature: Any) -> Any:
    with global_compiler_lock, ExitStack() as stack:
        if not is_at_hand(dispatcher, signature):
            stack.enter_context(dispatcher._cache.turn(signature))
            stack.enter_context(_collector_paused())
        return plain(signature)


def _entry(function: _Function, **flags: Any) -> _Function:
    dispatcher = _compile(function, **flags, **_STRICT)
    dispatcher._cache = KernelCache(dispatcher)
    dispatcher.compile = partial(_load_or_compile, dispatcher, dispatcher.compile)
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


def _part(function: _Function, forceinline: bool) -> _Function:
    dispatcher = _compile(function, forceinline=forceinline, **HELPER_FLAGS)
    if "pipeline_class" in HELPER_FLAGS:
        dispatcher.get_call_template = partial(_for_any_constant, dispatcher.get_call_template)
    # It has no machine code of its own. Called from Python, it runs as Python.
    dispatcher._insert, dispatcher._compile_for_args = lambda *_: None, lambda *_: function
    return cast(_Function, dispatcher)


def _for_any_constant(resolve: Callable[..., Any], types: Any, keywords: Any) -> Any:
    """Numba would compile a helper again for each constant, which only a vector's length needs."""
    if (general := tuple(map(numba.types.unliteral, types))) != tuple(types):
        with suppress(numba.TypingError):
            return resolve(general, keywords)
    return resolve(types, keywords)


def helper(function: _Function) -> _Function:
    """A part of kernels, inlined into each. It cannot allocate."""
    return _part(function, forceinline=True)


def routine(function: _Function) -> _Function:
    """A `helper` too large to be worth copying into each caller."""
    return _part(function, forceinline=False)
