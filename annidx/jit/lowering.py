"""Shorter ways from Numba's IR to LLVM's, for what kernels do most. They mean what Numba's do.

Numba writes `min`, `max`, `np.empty` and `np.zeros` in Python, and compiles them anew for each
combination of types. It also looks up the types of each operator again as it emits it, and copies
an array's description to the stack for each index.
"""

import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.lowering import Lower
from numba.extending import intrinsic, lower_builtin, type_callable
from numba.np.arrayobj import populate_array

from annidx.jit.intrinsics import Vector

# The fields of an array.
_OWNER, _PARENT, _SIZE, _ITEM_SIZE, _DATA, _SHAPE, _STRIDES = range(7)


def _extreme(beats: Any) -> Any:
    @intrinsic
    def choose(typing: Any, a: Any, b: Any) -> Any:
        both = typing.unify_types(types.unliteral(a), types.unliteral(b))

        def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
            compare = context.get_function(beats, types.boolean(both, both))
            return builder.select(compare(builder, pair[::-1]), *pair[::-1])

        return both(both, both), emit

    return choose


def _allocator(is_zeroed: bool) -> Any:
    def allocate() -> None:
        """Only a name for the two functions below."""

    @type_callable(allocate)
    def infer(_: Any) -> Any:
        def typer(shape: Any, dtype: Any = None) -> Any:
            element = types.float64 if dtype is None else dtype.dtype
            return types.Array(
                element, len(shape) if isinstance(shape, types.BaseTuple) else 1, "C"
            )

        return typer

    @lower_builtin(allocate, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = signature.return_type
        shape, element = _integers(context, builder, signature.args[0], arguments[0]), array.dtype
        steps = [
            context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(element)))
        ]
        for length in reversed(shape):
            steps.insert(0, builder.mul(steps[0], length))
        owner = context.nrt.meminfo_alloc_aligned(builder, steps[0], 32)
        data, view = (
            context.nrt.meminfo_data(builder, owner),
            context.make_array(array)(context, builder),
        )
        if is_zeroed:
            cgutils.memset(builder, data, steps[0], 0)
        populate_array(
            view, builder.bitcast(data, view.data.type), shape, steps[1:], steps[-1], owner
        )
        return view._getvalue()

    return allocate


SUBSTITUTES = {
    (min, 2): _extreme(operator.lt),
    (max, 2): _extreme(operator.gt),
    **dict.fromkeys([(np.empty, 1), (np.empty, 2)], _allocator(is_zeroed=False)),
    **dict.fromkeys([(np.zeros, 1), (np.zeros, 2)], _allocator(is_zeroed=True)),
}
"""What to call in place of a function that is given so many positional arguments."""


def _integers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """Emit an integer, or each of a tuple of them, as a machine word."""
    if not isinstance(kind, types.BaseTuple):
        return [context.cast(builder, value, kind, types.intp)]
    values = cgutils.unpack_tuple(builder, value, len(kind))
    return [context.cast(builder, *pair, types.intp) for pair in zip(values, kind, strict=True)]


def _plain_indices(array: Any, index: Any) -> int:
    """How many signed integers index this contiguous array, or 0 for any other indexing."""
    parts = index if isinstance(index, types.BaseTuple) else [index]
    is_plain = isinstance(array, types.Array) and array.layout == "C"
    return len(parts) * (is_plain and all(part in types.signed_domain for part in parts))


class QuickLower(Lower):
    def lower_binop(self, result: Any, expression: Any, symbol: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        are_numbers = all(isinstance(kind, types.Number | Vector) for kind in signature.args)
        if symbol is operator.pow or not are_numbers:
            return super().lower_binop(result, expression, symbol)
        pair = list(map(self._load_as, (expression.lhs, expression.rhs), signature.args))
        value = self.context.get_function(symbol, signature)(self.builder, pair)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, sig: Any) -> Any:
        if self.context.enable_boundscheck or not (count := _plain_indices(*sig.args)):
            return super().lower_getitem(result, expression, array, index, sig)
        whole = self._load_as(array, sig.args[0])
        address = self._address(whole, index, sig.args[1])
        if count == sig.args[0].ndim:
            value = self.context.unpack_value(
                self.builder, sig.return_type, address, self._alignment(sig.args[0])
            )
        else:
            value = self._view(whole, count, address, sig.return_type)
        return self.context.cast(self.builder, value, sig.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, sig: Any) -> Any:
        kind, count = sig.args[0], _plain_indices(*sig.args[:2])
        if self.context.enable_boundscheck or not count or count < kind.ndim:
            return super().lower_setitem(array, index, value, sig)
        address = self._address(self._load_as(array, kind), index, sig.args[1])
        item = self.context.cast(
            self.builder, self._load_as(value, sig.args[2]), sig.args[2], kind.dtype
        )
        return self.context.pack_value(
            self.builder, kind.dtype, item, address, self._alignment(kind)
        )

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        """Without the variable's size, which is slow to find and only for debuggers."""
        return cgutils.alloca_once(self.builder, kind, name=name)

    @staticmethod
    def _alignment(array: Any) -> int | None:
        return None if array.aligned else 1

    def _load_as(self, variable: Any, kind: Any) -> Any:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), kind)

    def _address(self, array: Any, index: Any, kind: Any) -> Any:
        builder, data = self.builder, self.builder.extract_value(array, _DATA)
        shape = cgutils.unpack_tuple(builder, builder.extract_value(array, _SHAPE))
        places = _integers(self.context, builder, kind, self._load_as(index, kind))
        return cgutils.get_item_pointer2(
            self.context, builder, data, shape, None, "C", places, wraparound=True
        )

    def _view(self, array: Any, dropped: int, data: Any, kind: Any) -> Any:
        """The array without its first axes."""
        builder, view = self.builder, self.context.get_constant_undef(kind)
        view, size = builder.insert_value(view, data, _DATA), None
        for field in _OWNER, _PARENT, _ITEM_SIZE:
            view = builder.insert_value(view, builder.extract_value(array, field), field)
        for axis in range(kind.ndim):
            for field in _STRIDES, _SHAPE:
                number = builder.extract_value(array, [field, dropped + axis])
                view = builder.insert_value(view, number, [field, axis])
            size = builder.mul(size, number, flags=["nsw"]) if size else number
        view = builder.insert_value(view, size, _SIZE)
        self.incref(kind, view)
        return view
