"""Checks of the settings that the classification tools share."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from annidx.errors import InputError
from annidx.kernels.metrics import find_metric


def check_whole(name: str, value: Any, lowest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < lowest:
        raise InputError(f"{name} must be a whole number of at least {lowest}, not {value!r}")


def check_between(name: str, value: Any, lowest: float, highest: float = math.inf) -> None:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and lowest <= value <= highest):
        raise InputError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def dtype_name(dtype: Any) -> str | None:
    try:
        return None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        raise InputError(f"dtype must be a NumPy type such as 'float16', not {dtype!r}") from None


def check_scale(scale: object, metric: str, dtype: str | None = None) -> None:
    check_choice("scale", scale, (None, "minmax", "standard"))
    if find_metric(metric).name in ("haversine", "hamming") and scale:
        raise InputError(f"scale={scale!r} would change what {metric} values mean; leave it out")
    if scale and dtype in ("int8", "uint8"):
        raise InputError(f"scale={scale!r} makes fractions, which {dtype} cannot hold; use float16")


def make_random(seed: int | None) -> np.random.Generator:
    if seed is not None:
        check_whole("seed", seed, 0)
    return np.random.default_rng(seed)
