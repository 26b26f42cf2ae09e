"""Passing a large named tuple to helpers as one pointer.

Numba passes a tuple as all its parts, seven words for each array. For dozens of arrays that
slows every call, and the compiler far more.
"""

from typing import Any

from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from annidx.jit.intrinsics import intrinsic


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
