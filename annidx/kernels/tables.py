"""Operations on 64 bytes at once: table look-ups, and products with signed bytes."""

from typing import Any

from llvmlite import ir
from numba.core import types

from annidx.jit.intrinsics import I32, Vector, call, intrinsic
from annidx.jit.targets import instruction_set
from annidx.kernels.nibbles import joined, split, sum_of_products

_SHUFFLES = {
    "avx512vnni": ("llvm.x86.avx512.pshuf.b.512", 64),
    "avx512bw": ("llvm.x86.avx512.pshuf.b.512", 64),
    "avx2": ("llvm.x86.avx2.pshuf.b", 32),
    "dotprod": ("llvm.aarch64.neon.tbl1.v16i8", 16),
    "neon": ("llvm.aarch64.neon.tbl1.v16i8", 16),
    "portable": (None, 16),
}


def _look_up_by_lane(builder: Any, table: Any, places: Any) -> Any:
    found = table.type(ir.Undefined)
    for lane in map(I32, range(16)):
        entry = builder.extract_element(table, builder.extract_element(places, lane))
        found = builder.insert_element(found, entry, lane)
    return found


def entries_at(builder: Any, form: str, tables: Any, places: Any) -> Any:
    """Emit `look_up`."""
    name, width = _SHUFFLES[form]
    parts = [
        call(builder, name, pair[0].type, *pair) if name else _look_up_by_lane(builder, *pair)
        for pair in zip(split(builder, tables, width), split(builder, places, width), strict=True)
    ]
    return joined(builder, parts)


@intrinsic
def look_up(_: Any, tables: Any, places: Any) -> Any:
    """For each of 64 bytes from 0 to 15, that entry of the table that shares its 16 lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return entries_at(builder, instruction_set(context.codegen()), *arguments)

    return (tables(tables, places), emit) if tables == places == Vector(types.uint8, 64) else None


@intrinsic
def dot_fours(_: Any, codes: Any, weights: Any) -> Any:
    """64 bytes from 0 to 15 times 64 signed bytes, summed in fours."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return sum_of_products(builder, instruction_set(context.codegen()), [tuple(arguments)])

    return Vector(types.int32, 16)(codes, weights), emit
