"""Checks of the settings that the classification tools share."""

import math
from collections.abc import Collection, Mapping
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


def check_vote(weights: object, class_weight: object, metric: str) -> None:
    check_choice("weights", weights, ("uniform", "distance"))
    if weights == "distance" and find_metric(metric).name == "ip":
        raise InputError("weights='distance' cannot serve 'ip', whose distances are signed")
    if isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            if isinstance(weight, bool) or not (
                isinstance(weight, Real) and 0 < float(weight) < 1e100
            ):
                raise InputError(f"the class_weight of {label!r} must be above 0, not {weight!r}")
    elif not (
        class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced")
    ):
        raise InputError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")


def check_accuracy(eps: Any, recall: Any) -> None:
    check_between("eps", eps, 0)
    if eps == math.inf:
        raise InputError("eps must be finite")
    if recall is not None:
        check_between("recall", recall, 0, 1)
        if eps:
            raise InputError("give either recall or a non-zero eps, not both")
        if not recall:
            raise InputError("recall must be above 0")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")


def check_threads(threads: object) -> None:
    if threads is not None:
        check_whole("threads", threads, 1)


def make_random(seed: int | None) -> np.random.Generator:
    if seed is not None:
        check_whole("seed", seed, 0)
    return np.random.default_rng(seed)
