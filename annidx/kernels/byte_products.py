"""Dot products of bytes, of one row with sixteen others, and their maxima."""

from typing import Any

from llvmlite import ir
from numba.core import types

from annidx.jit.intrinsics import I32, Vector, address, intrinsic, spread
from annidx.jit.targets import instruction_set
from annidx.kernels.nibbles import add_by_vnni, sum_of_products

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def add_products(_: Any, sums: Any, weights: Any, codes: Any, position: Any) -> Any:
    """To each of 16 sums, add its four weights times the four signed codes at `position`.

    The 64 weights are from 0 to 127 and the codes within ±127, so two products fit in 16 bits.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        before, own = arguments[:2]
        word = address(context, builder, types.void(*signature.args[2:]), arguments[2:], I32)
        fours = builder.bitcast(spread(builder, builder.load(word, align=1), 16), _BYTES)
        if (form := instruction_set(context.codegen())) == "avx512vnni":
            return add_by_vnni(builder, before, own, fours)
        return builder.add(before, sum_of_products(builder, form, [(own, fours)]))

    fits = sums == Vector(types.int32, 16) and weights == Vector(types.uint8, 64)
    return (sums(sums, weights, codes, position), emit) if fits else None


@intrinsic
def larger_bytes(_: Any, a: Any, b: Any) -> Any:
    """The larger signed byte in each lane."""

    def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        return builder.select(builder.icmp_signed(">", *pair), *pair)

    return (a(a, b), emit) if a == b and a.element == types.int8 else None
