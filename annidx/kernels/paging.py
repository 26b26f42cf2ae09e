"""Asking the system for parts of a mapped file before they are touched.

A file that cannot stay in memory is read a page at a time, and a thread that touches a missing page
waits for it. Asking ahead reads a whole span at once, and lets several reads overlap. The *pager*
is the address of the system's `madvise`, or 0 for a file that needs none of this.
"""

import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from annidx.jit.decorators import routine
from annidx.jit.intrinsics import I32, intrinsic

PAGE_BYTES = mmap.PAGESIZE
_WILL_NEED = 3  # On every system that has the call.
_MOST_AT_ONCE = 128 << 10  # Linux cuts a request down to the disk's read-ahead, often this.


@intrinsic
def _advise(_: Any, pager: Any, address: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = context.get_value_type(types.intp)
        function = ir.FunctionType(I32, [word, word, I32]).as_pointer()
        builder.call(builder.inttoptr(arguments[0], function), [*arguments[1:], I32(_WILL_NEED)])

    return types.void(types.intp, types.intp, types.intp), emit


@routine
def request(pager: int, address: int, size: int) -> None:
    """Start reading these bytes from the disk. Any address is safe."""
    for start in range(address & -PAGE_BYTES, address + size, _MOST_AT_ONCE):
        _advise(pager, start, min(_MOST_AT_ONCE, address + size - start))


def request_from_python(pager: int, address: int, size: int) -> None:
    advise = _callable(pager)
    for start in range(address & -PAGE_BYTES, address + size, _MOST_AT_ONCE):
        advise(start, min(_MOST_AT_ONCE, address + size - start), _WILL_NEED)


@functools.cache
def _callable(pager: int) -> Callable[[int, int, int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(pager)
