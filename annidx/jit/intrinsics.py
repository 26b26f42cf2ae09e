"""A vector type for Numba, and the pieces of LLVM code that intrinsics are written with."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

I32 = ir.IntType(32)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=True)(definition))


class Vector(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Vector({element} x {count})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the names of its intrinsics."""
        return f"v{self.count}{'f' if self.is_float else 'i'}{self.element.bitwidth}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """Emit the address named by the first two arguments: an array and a position in it."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), pointee.as_pointer())


def pick(builder: Any, vector: Any, lanes: Any, more: Any = None) -> Any:
    """Emit a vector of the given lanes of `vector`, followed by those of `more`."""
    lanes = list(lanes)
    choice = ir.Constant(ir.VectorType(I32, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector if more is None else more, choice)


def spread(builder: Any, scalar: Any, count: int) -> Any:
    """Emit a vector with the scalar in every lane."""
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return pick(builder, one, [0] * count)
