"""Checks of single options. None of them needs an index."""

import math
from collections.abc import Iterable, Iterator, KeysView, Sized, ValuesView
from itertools import islice
from numbers import Real
from reprlib import repr as brief
from typing import Any, TypeGuard

import numpy as np

from annidx.engine.limits import MAX_ITERATED, MAX_LISTED
from annidx.errors import InputError
from annidx.payloads.columns import MAX_PATH_LENGTH


def must_be(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"{name} must be {wanted}, not {brief(value)}", argument=name)


def required(name: str, value: Any) -> Any:
    """For an argument of a method. To a request, None would mean that it was left out."""
    if value is None:
        raise InputError(f"{name} must not be None", argument=name)
    return value


def is_whole(value: object) -> TypeGuard[int]:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def positive(name: str, value: object) -> int:
    if not is_whole(value) or value < 1:
        raise must_be(name, "a whole number of at least 1", value)
    return int(value)


def positive_or_none(name: str, value: object) -> int | None:
    return None if value is None else positive(name, value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise must_be(name, f"one of {', '.join(map(repr, choices))}", value)
    return str.__str__(value)


def real_number(value: object) -> float:
    """NaN for anything else, which then fails every comparison."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def check_accuracy(eps: object, recall: object) -> tuple[float, float | None]:
    """`eps`, and `recall` unless it asks for nothing less than the eps."""
    factor, share = real_number(eps), real_number(recall)
    if not 0 <= factor < math.inf:
        raise must_be("eps", "a finite number of at least 0", eps)
    if recall is None:
        return factor, None
    if not 0 < share <= 1:
        raise must_be("recall", "a number above 0 and at most 1", recall)
    if factor:
        raise InputError("give either eps or recall, not both", argument="recall")
    return 0.0, share if share < 1 else None


def check_field(name: str, field: object) -> str:
    """A key or a dotted path."""
    if not isinstance(field, str) or field.encode(errors="replace").decode() != field:
        raise must_be(name, "the name of a field", field)
    if "." in field and len(field) > MAX_PATH_LENGTH:
        raise must_be(name, f"a path of at most {MAX_PATH_LENGTH} characters", field)
    return str.__str__(field)


def bounded(name: str, values: Any, most: int = MAX_LISTED) -> Any:
    """A collection that can be read twice and pickled, unless it holds too much.

    Anything that is no collection is returned unchanged.
    """
    if type(values) is str or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        return values
    if isinstance(values, Iterator | KeysView | ValuesView) or not isinstance(values, Sized):
        most = most if isinstance(values, Sized) else min(most, MAX_ITERATED)
        values = list(islice(values, most + 1))
    # The length of a range can overflow.
    if len(values[: most + 1] if type(values) is range else values) > most:
        raise InputError(f"{name} lists more than {most:,} values", argument=name)
    return values
