"""Adding the lanes of a vector to scattered elements of an array."""

from typing import Any

from numba.core import types

from annidx.jit.intrinsics import I32, intrinsic


@intrinsic
def add_at(_: Any, array: Any, positions: Any, values: Any) -> Any:
    """`array[positions[i]] += values[i]` for each lane in turn. The values are floats.

    It is spelled out lane by lane, which is quicker than any processor's own scatter.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        for lane in map(I32, range(values.count)):
            position, value = (builder.extract_element(own, lane) for own in arguments[1:])
            target = builder.gep(data, [position])
            builder.store(builder.fadd(builder.load(target), value), target)

    fits = array.dtype == values.element and positions.count == values.count
    return (types.void(array, positions, values), emit) if fits else None
