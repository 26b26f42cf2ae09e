"""Dot products of 4-bit codes, 16 rows at a time, written for each instruction set.

A *word* of 32 bits holds 8 codes of one row: byte b has code b in its low half and code 4 + b in
its high half. Sixteen words, one for each row of a block, fill a cache line.
"""

from typing import Any

from llvmlite import ir
from numba.core import types

from annidx.jit.intrinsics import I32, Vector, address, call, intrinsic, pick, spread
from annidx.jit.targets import instruction_set

_I8, _I16 = ir.IntType(8), ir.IntType(16)
_WORDS, _HALVES, _BYTES = ir.VectorType(I32, 16), ir.VectorType(_I16, 32), ir.VectorType(_I8, 64)


def _all(vector_type: Any, value: int) -> Any:
    return ir.Constant(vector_type, [value] * vector_type.count)


def split(builder: Any, vector: Any, width: int) -> list[Any]:
    """Emit the 64 bytes of a vector, in parts of this many."""
    whole = builder.bitcast(vector, _BYTES)
    return [pick(builder, whole, range(start, start + width)) for start in range(0, 64, width)]


def joined(builder: Any, parts: list[Any]) -> Any:
    """Emit one vector of the lanes of all the parts, whose number is a power of two."""
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [pick(builder, a, lanes, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _neon_sums(builder: Any, form: str, pairs: tuple[tuple[Any, Any], ...]) -> Any:
    """`sum_of_products` for one register of 16 bytes. Codes are small enough to count as signed."""
    words, halves = ir.VectorType(I32, 4), ir.VectorType(_I16, 8)
    if form == "dotprod":
        sums = _all(words, 0)
        for pair in pairs:
            sums = call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", words, sums, *pair)
        return sums
    wide = ir.VectorType(_I16, 16)
    sums = _all(wide, 0)
    for pair in pairs:
        sums = builder.add(sums, builder.mul(*(builder.sext(operand, wide) for operand in pair)))
    low, high = pick(builder, sums, range(8)), pick(builder, sums, range(8, 16))
    twos = call(builder, "llvm.aarch64.neon.addp.v8i16", halves, low, high)
    return call(builder, "llvm.aarch64.neon.saddlp.v4i32.v8i16", words, twos)


def _pair_products(builder: Any, form: str, codes: Any, weights: Any) -> Any:
    """Unsigned bytes times signed bytes, with neighbours added into 16 bits."""
    if form == "portable":
        codes, weights = builder.bitcast(codes, _HALVES), builder.bitcast(weights, _HALVES)
        eight = _all(_HALVES, 8)
        low_weights = builder.ashr(builder.shl(weights, eight), eight)
        low = builder.mul(builder.and_(codes, _all(_HALVES, 255)), low_weights)
        high = builder.mul(builder.lshr(codes, eight), builder.ashr(weights, eight))
        return builder.add(low, high)
    if form == "avx512bw":
        codes, weights = builder.bitcast(codes, _BYTES), builder.bitcast(weights, _BYTES)
        return call(builder, "llvm.x86.avx512.pmaddubs.w.512", _HALVES, codes, weights)
    parts = zip(split(builder, codes, 32), split(builder, weights, 32), strict=True)
    name, result = "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(_I16, 16)
    return joined(builder, [call(builder, name, result, *part) for part in parts])


def add_by_vnni(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    # Older versions of LLVM take the bytes only as words, and newer ones upgrade such a call.
    operands = builder.bitcast(unsigned, _WORDS), builder.bitcast(signed, _WORDS)
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, sums, *operands)


def sum_of_products(builder: Any, form: str, pairs: list[tuple[Any, Any]]) -> Any:
    """Emit 16 sums, each of four neighbouring codes times their weights, over up to four pairs."""
    if form in ("neon", "dotprod"):
        parts = [zip(*(split(builder, one, 16) for one in pair), strict=True) for pair in pairs]
        return joined(builder, [_neon_sums(builder, form, own) for own in zip(*parts, strict=True)])
    if form == "avx512vnni":
        sums = _all(_WORDS, 0)
        for pair in pairs:
            sums = add_by_vnni(builder, sums, *pair)
        return sums
    # Eight products of at most 15 · 127 fit in 16 bits, so widening can wait until the end.
    halves = _all(_HALVES, 0)
    for pair in pairs:
        halves = builder.add(halves, _pair_products(builder, form, *pair))
    if form == "avx512bw":
        return call(builder, "llvm.x86.avx512.pmaddw.d.512", _WORDS, halves, _all(_HALVES, 1))
    words, sixteen = builder.bitcast(halves, _WORDS), _all(_WORDS, 16)
    even, odd = builder.ashr(builder.shl(words, sixteen), sixteen), builder.ashr(words, sixteen)
    return builder.add(even, odd)


@intrinsic
def dot_nibbles(_: Any, words: Any, position: Any, weights: Any, first: Any) -> Any:
    """For each of 16 rows, its 16 codes in the 32 words at `position`, times 16 int8 weights."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lines = address(context, builder, signature, arguments, _WORDS)
        of_weights = types.void(*signature.args[2:])
        fours = address(context, builder, of_weights, arguments[2:], I32)
        pairs = []
        for part in range(4):
            line = builder.load(builder.gep(lines, [I32(part // 2)]), align=1)
            shifted = builder.lshr(line, _all(_WORDS, 4 * (part % 2)))
            four = builder.load(builder.gep(fours, [I32(part)]), align=1)
            codes = builder.and_(shifted, _all(_WORDS, 0x0F0F0F0F))
            pairs.append((codes, spread(builder, four, 16)))
        return sum_of_products(builder, instruction_set(context.codegen()), pairs)

    return Vector(types.int32, 16)(words, position, weights, first), emit
