"""Refusing a batch of radius searches that is far too large, from a sample of its queries."""

import math
from collections.abc import Callable

import numpy as np

from annidx.errors import InputError
from annidx.storage.arrays import Array

_FIRST_SAMPLE, _FIRST_SHARE = 32, 1 / 64
# A batch that fits is refused with a chance below e to the minus this, at each step.
_CERTAINTY = 30


def refuse_if_hopeless(
    sizes_of: Callable[[Array], Array], count: int, most: int, limit: int
) -> None:
    """Double a random sample of the queries for as long as it points past the limit.

    `sizes_of` tells how many items some of the `count` queries find, which is `most` at most.
    """
    if count * most <= limit:
        return
    order = np.random.default_rng(0).permutation(count)
    found, start, stop = 0, 0, min(_FIRST_SAMPLE, math.ceil(_FIRST_SHARE * count))
    while 2 * stop <= count:
        try:
            found += int(sizes_of(order[start:stop]).sum())
        except InputError:
            return  # The search itself names the query at fault, by its own number.
        allowed = limit * stop / count
        if found <= allowed:
            return
        # Chernoff's bound, which holds without replacement too.
        if found * math.log(found / allowed) - found + allowed > _CERTAINTY * most:
            raise too_large(f"about {found * count // stop:,}", limit)
        start, stop = stop, 2 * stop


def too_large(items: str, limit: int) -> InputError:
    return InputError(
        f"the result would hold {items} items, and the limit is {limit:,}; "
        "pass fewer queries at a time, or a smaller k or radius"
    )
