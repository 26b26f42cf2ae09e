"""float16 for kernels, which Numba lacks on the CPU.

A kernel sees the values of such an array as `HALF`: sixteen bits that it can copy, and that become
a float32 wherever they are used as a number. Nothing is ever rounded to one. The type is our own,
so other users of Numba in the process notice nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, register_model
from numba.np.numpy_support import map_layout

from annidx.jit.targets import assembly

_PLAIN_WIDENING = """
define float @widen(i16 %bits) {
  %narrow = bitcast i16 %bits to half
  %wide = fpext half %narrow to float
  ret float %wide
}
"""


class _Half(types.Float):
    def __init__(self) -> None:
        types.Number.__init__(self, "half")  # Numba finds the dtype by this name.
        self.bitwidth = 16

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return {types.float32: Conversion.promote, types.float64: Conversion.safe}.get(other)


HALF = _Half()


@register_model(_Half)
class _HalfModel(models.PrimitiveModel):
    def __init__(self, manager: Any, half: _Half) -> None:
        super().__init__(manager, half, ir.IntType(16))


@lower_cast(_Half, types.Float)
def _cast(context: Any, builder: Any, source: _Half, target: Any, bits: Any) -> Any:
    wide = widen(builder, context.codegen().magic_tuple(), bits)
    return context.cast(builder, wide, types.float32, target)


@functools.cache
def has_instruction(triple: str, cpu: str, features: str) -> bool:
    """Otherwise LLVM would call a library function, which Numba does not link in."""
    code = assembly(_PLAIN_WIDENING, triple, cpu, features)
    return any(name in code for name in ("vcvtph2ps", "vcvtsh2ss", "fcvt\t"))


def widen(builder: Any, target: tuple[str, str, str], bits: Any) -> Any:
    """Emit the float32 for the bits of a float16, or for a vector of them."""

    def shaped(element: Any) -> Any:
        is_vector = isinstance(bits.type, ir.VectorType)
        return ir.VectorType(element, bits.type.count) if is_vector else element

    floats, words = shaped(ir.FloatType()), shaped(ir.IntType(32))
    if has_instruction(*target):
        return builder.fpext(builder.bitcast(bits, shaped(ir.HalfType())), floats)

    bits = builder.zext(bits, words)
    size = builder.and_(bits, words(0x7FFF))
    sign = builder.shl(builder.xor(bits, size), words(16))
    # An infinity or a NaN keeps an exponent of all ones; any other only changes its bias.
    is_finite = builder.icmp_signed("<", size, words(0x7C00))
    rebias = builder.select(is_finite, words((127 - 15) << 23), words((255 - 31) << 23))
    normal = builder.add(builder.shl(size, words(13)), rebias)
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, floats), floats(2.0**-24)), words)
    unsigned = builder.select(builder.icmp_signed("<", size, words(0x400)), subnormal, normal)
    return builder.bitcast(builder.or_(sign, unsigned), floats)


@functools.cache  # Also keeps each type alive, as a dispatcher requires.
def _array_type(ndim: int, layout: str, writeable: bool) -> Any:
    return types.Array(HALF, ndim, layout, readonly=not writeable)


def with_halves(typeof: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function from values to Numba's types, extended to arrays of float16."""

    def extended(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == np.float16:
            return _array_type(value.ndim, map_layout(value), value.flags.writeable)
        return typeof(value)

    return extended
