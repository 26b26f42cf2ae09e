"""Passing a large named tuple to helpers as one pointer.

Numba passes a tuple as all its parts, seven words for each array. For dozens of arrays that
slows every call, and the compiler far more.
"""

from typing import Any

from numba import typeof
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from annidx.jit.intrinsics import intrinsic

KEPT_BYTES = 2048


class _Reference(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Reference({record})")

    def field(self, name: str) -> Any:
        return self.record[self.record.fields.index(name)]


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.record).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.field(name)


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    place = reference.record.fields.index(name)
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, place))


@intrinsic
def by_reference(_: Any, record: Any) -> Any:
    """A stand-in for the named tuple, whose fields helpers can read.

    It owns nothing: make it in a helper, whose caller keeps the arrays alive, and pass it down.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(record)(record), emit


def kept_reference(example: tuple[Any, ...]) -> tuple[Any, Any]:
    """Two intrinsics for named tuples with the types of this one, which kernels take slowly.

    `keep(buffer, record)` copies one into a buffer of `KEPT_BYTES`, once. `kept(buffer)` is then
    its `by_reference`, for as long as the caller keeps its arrays alive.
    """
    record = typeof(example)

    def pointer_to(context: Any, builder: Any, buffer_type: Any, buffer: Any) -> Any:
        layout = context.get_value_type(record)
        assert context.get_abi_sizeof(layout) <= KEPT_BYTES
        data = context.make_array(buffer_type)(context, builder, buffer).data
        return builder.bitcast(data, layout.as_pointer())

    @intrinsic
    def keep(_: Any, buffer: Any, given: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            builder.store(arguments[1], pointer_to(context, builder, buffer, arguments[0]))

        return types.none(buffer, record), emit

    @intrinsic
    def kept(_: Any, buffer: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return pointer_to(context, builder, buffer, arguments[0])

        return _Reference(record)(buffer), emit

    return keep, kept


def unpacked(function: Any) -> Any:
    """For a helper of two arguments that returns an array in a tuple: one that returns the array.

    Without reference counting, Numba lets a function return only the arrays that it was given.
    """

    @intrinsic
    def call(typing: Any, first: Any, second: Any) -> Any:
        inner = typing.resolve_function_type(typeof(function), (first, second), {})

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.extract_value(
                context.get_function(typeof(function), inner)(builder, arguments), 0
            )

        return inner.return_type[0](*inner.args), emit

    return call
