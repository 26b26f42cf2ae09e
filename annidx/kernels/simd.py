"""Explicit SIMD for kernels: the few operations on vectors that we need.

Everything here is plain LLVM vector code, which becomes AVX-512, AVX2, SSE or NEON as the target
allows. Vectors of one type support `+ - * & ^ >> <<`. Positions count elements from the start of a
C-contiguous array of any shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array

from annidx.jit.decorators import helper
from annidx.jit.halves import HALF, widen
from annidx.jit.intrinsics import I32, Vector, address, call, intrinsic, pick, spread

Lanes: TypeAlias = Any
"""The annotation for a vector inside a kernel."""


def _define_operator(symbol: Any, on_floats: str | None, on_integers: str) -> None:
    @type_callable(symbol)
    def infer(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) and a == b else None

    @lower_builtin(symbol, Vector, Vector)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = on_floats if signature.return_type.is_float else on_integers
        return getattr(builder, str(name))(*arguments)


for _symbols, _on_floats, _on_integers in [
    ((operator.add, operator.iadd), "fadd", "add"),
    ((operator.sub, operator.isub), "fsub", "sub"),
    ((operator.mul, operator.imul), "fmul", "mul"),
    ((operator.and_,), None, "and_"),
    ((operator.xor,), None, "xor"),
    ((operator.rshift,), None, "lshr"),
    ((operator.lshift,), None, "shl"),
]:
    for _symbol in _symbols:
        _define_operator(_symbol, _on_floats, _on_integers)


@intrinsic
def load(_: Any, array: Any, position: Any, count: Any) -> Any:
    """`count` (a constant) elements of the array."""
    if not isinstance(count, types.IntegerLiteral) or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(address(context, builder, signature, arguments, vector), align=1)

    return Vector(array.dtype, count.literal_value)(array, position, count), emit


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write the vector into the array."""
    if array.dtype != vector.element or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], target, align=1)

    return types.void(array, position, vector), emit


@intrinsic
def aligned(_: Any, matrix: Any) -> Any:
    """A view that starts on a cache line. It gives up one row, which must be 64 bytes or more.

    Numba aligns to 32 bytes only, so half the time each of its widest loads would span two lines.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(matrix)(context, builder, arguments[0])
        rows, columns = cgutils.unpack_tuple(builder, view.shape)
        word = rows.type
        gap = builder.and_(builder.neg(builder.ptrtoint(view.data, word)), word(63))
        view.data = cgutils.pointer_add(builder, view.data, gap)
        view.shape = cgutils.pack_array(builder, [builder.sub(rows, word(1)), columns])
        view.nitems = builder.sub(view.nitems, columns)
        context.nrt.incref(builder, matrix, arguments[0])
        return view._getvalue()

    return matrix(matrix), emit


@intrinsic
def as_bytes(_: Any, mask: Any) -> Any:
    """`mask.view(np.uint8)`, which takes long to compile. It owns nothing: use it in a helper."""
    return mask.copy(dtype=types.uint8)(mask), lambda context, builder, signature, one: one[0]


@intrinsic
def on_stack(_: Any, count: Any, number_class: Any) -> Any:
    """An array of `count` (a constant) numbers on a cache line, which ends when its maker does."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    array = types.Array(number_class.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(array.dtype)
        data = cgutils.alloca_once(builder, element, count.literal_value)
        data.align = 64
        length, size = (
            context.get_constant(types.intp, n)
            for n in (count.literal_value, context.get_abi_sizeof(element))
        )
        view = context.make_array(array)(context, builder)
        populate_array(view, data, [length], [size], size, None)
        return view._getvalue()

    return array(count, number_class), emit


@intrinsic
def at_address(_: Any, address: Any, count: Any, number_class: Any) -> Any:
    """An array of `count` numbers in memory that the kernel's caller keeps alive."""
    array = types.Array(number_class.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(array.dtype)
        start, length = (
            context.cast(builder, arguments[at], signature.args[at], types.intp) for at in (0, 1)
        )
        size = context.get_constant(types.intp, context.get_abi_sizeof(element))
        view = context.make_array(array)(context, builder)
        populate_array(
            view, builder.inttoptr(start, element.as_pointer()), [length], [size], size, None
        )
        return view._getvalue()

    return array(address, count, number_class), emit


@intrinsic
def moved(_: Any, array: Any, address: Any) -> Any:
    """An array of the same type and shape, at another address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.data = builder.inttoptr(arguments[1], view.data.type)
        return view._getvalue()

    return array(array, types.intp), emit


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """Where an array's first element lies."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.intp))

    return types.intp(array), emit


@intrinsic
def splat(_: Any, value: Any, count: Any) -> Any:
    """`count` (a constant) copies of a number, which keeps its type."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return spread(builder, arguments[0], count.literal_value)

    element = types.unliteral(value)
    return Vector(element, count.literal_value)(element, count), emit


@intrinsic
def convert(_: Any, vector: Any, number_class: Any) -> Any:
    """The lanes as another NumPy type. Floats become the nearest integer, which must fit."""
    source, target = vector, Vector(number_class.instance_type, vector.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, result = arguments[0], context.get_value_type(target)
        widens = target.element.bitwidth > source.element.bitwidth
        if source.element == HALF:
            value = widen(builder, context.codegen().magic_tuple(), value)
        if value.type == result:
            return value
        if source.is_float and target.is_float:
            return (builder.fpext if widens else builder.fptrunc)(value, result)
        if source.is_float:
            whole = call(builder, f"llvm.rint.{source.suffix}", value.type, value)
            return builder.fptosi(whole, result)
        if target.is_float:
            return (builder.sitofp if source.element.signed else builder.uitofp)(value, result)
        extend = builder.sext if source.element.signed else builder.zext
        return (extend if widens else builder.trunc)(value, result)

    return target(vector, number_class), emit


@intrinsic
def reinterpret(_: Any, vector: Any, number_class: Any) -> Any:
    """The same bits as lanes of another NumPy type."""
    element = number_class.instance_type
    target = Vector(element, vector.count * vector.element.bitwidth // element.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(vector, number_class), emit


def _lanewise(name: str, *operands: Vector) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(builder, f"llvm.{name}.{operands[0].suffix}", arguments[0].type, *arguments)

    return (operands[0](*operands), emit) if len(set(operands)) == 1 else None


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, fused where the CPU can."""
    return _lanewise("fmuladd", a, b, c)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    """The absolute value of each float."""
    return _lanewise("fabs", vector)


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """The square root of each float."""
    return _lanewise("sqrt", vector)


@intrinsic
def bit_counts(_: Any, vector: Any) -> Any:
    """The number of set bits in each integer."""
    return _lanewise("ctpop", vector)


def _emit_larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger float in each lane."""
    return a(a, b), lambda context, builder, signature, pair: _emit_larger(builder, *pair)


def _fold(vector: Vector, combine: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while (half := value.type.count // 2) > 0:
            low, high = (pick(builder, value, range(at, at + half)) for at in (0, half))
            value = combine(builder, low, high)
        return builder.extract_element(value, I32(0))

    return vector.element(vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, whose number is a power of two."""
    return _fold(vector, ir.IRBuilder.fadd if vector.is_float else ir.IRBuilder.add)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest of the floats, whose number is a power of two."""
    return _fold(vector, _emit_larger)


@intrinsic
def pair_sums(_: Any, vector: Any) -> Any:
    """Half as many lanes, each the sum of two neighbours."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        even, odd = (pick(builder, arguments[0], range(at, vector.count, 2)) for at in (0, 1))
        return (builder.fadd if vector.is_float else builder.add)(even, odd)

    return Vector(vector.element, vector.count // 2)(vector), emit


@intrinsic
def half_sums(_: Any, vector: Any) -> Any:
    """The first half of the lanes plus the second."""
    half = vector.count // 2

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (pick(builder, arguments[0], range(at, at + half)) for at in (0, half))
        return (builder.fadd if vector.is_float else builder.add)(low, high)

    return Vector(vector.element, half)(vector), emit


@intrinsic
def join(_: Any, a: Any, b: Any) -> Any:
    """The lanes of one vector, and then those of another of its type."""

    def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        return pick(builder, pair[0], range(2 * a.count), pair[1])

    return (Vector(a.element, 2 * a.count)(a, b), emit) if a == b else None


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer with bit i set where a[i] ≤ b[i]."""

    def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        on_integers = builder.icmp_signed if a.element in types.signed_domain else None
        compare = builder.fcmp_ordered if a.is_float else on_integers or builder.icmp_unsigned
        bits = builder.bitcast(compare("<=", *pair), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return (types.int64(a, b), emit) if a == b else None


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching a cache line. Any position is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = address(context, builder, signature, arguments, ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))

    return types.void(array, position), emit


@helper
def bit_count(bits: int) -> int:
    """The number of set bits in one integer."""
    return total(bit_counts(splat(bits, 1)))
