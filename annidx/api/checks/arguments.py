"""Numbers, paths and settings."""

import math
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np

from annidx.engine.limits import MAX_DIM
from annidx.engine.settings import Settings
from annidx.errors import InputError, concerning
from annidx.kernels.metrics import HAMMING, HAVERSINE, IP, Metric, find_metric
from annidx.kinds.contract import Kind, settle_options
from annidx.kinds.registry import BUILT_IN, check_serves, find_kind
from annidx.payloads.columns import MAX_PATH_LENGTH
from annidx.payloads.filters import Filter, parse_filter

_DTYPES_UNDER = {HAMMING: ("uint8",), HAVERSINE: ("float32", "float64")}
_AUTO_OPTIONS = ("leaf_size", "seed")


def must_be(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"{name} must be {wanted}, not {brief(value)}", argument=name)


def positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise must_be(name, "a whole number of at least 1", value)
    return int(value)


def positive_or_none(name: str, value: object) -> int | None:
    return None if value is None else positive(name, value)


def _number(value: object) -> float:
    """NaN for anything else, which then fails every comparison."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def check_accuracy(eps: object, recall: object) -> tuple[float, float | None]:
    """`eps`, and `recall` unless it asks for nothing less than the eps."""
    factor, share = _number(eps), _number(recall)
    if not 0 <= factor < math.inf:
        raise must_be("eps", "a finite number of at least 0", eps)
    if recall is None:
        return factor, None
    if not 0 < share <= 1:
        raise must_be("recall", "a number above 0 and at most 1", recall)
    if factor:
        raise InputError("give either eps or recall, not both", argument="recall")
    return 0.0, share if share < 1 else None


def check_radius(radius: object, metric: Metric) -> float:
    reach = _number(radius)
    if math.isnan(reach):
        raise must_be("radius", "a number", radius)
    if reach < 0 and metric.code != IP:
        raise InputError(
            f"radius must not be negative under {metric.name}, but is {reach:g}", argument="radius"
        )
    return math.inf if reach == sys.float_info.max else reach  # A search steps just past it.


def check_timeout(timeout: object) -> float:
    if not (seconds := _number(timeout)) >= 0:
        raise must_be("lock_timeout", "at least 0 seconds", timeout)
    return seconds


def check_filter(where: object) -> Filter | None:
    """None if it sets no condition."""
    parsed = parse_filter(where)
    return None if parsed.is_empty else parsed


def check_field(name: str, field: object) -> str:
    """A key or a dotted path."""
    if not isinstance(field, str) or field.encode(errors="replace").decode() != field:
        raise must_be(name, "the name of a field", field)
    if "." in field and len(field) > MAX_PATH_LENGTH:
        raise must_be(name, f"a path of at most {MAX_PATH_LENGTH} characters", field)
    return str.__str__(field)


def check_weight(weight: object) -> float:
    if not 0 <= (share := _number(weight)) <= 1:
        raise must_be("weight", "a number from 0 to 1", weight)
    return share


def check_path(path: Any) -> Path:
    """An absolute path, so that a later change of directory does not matter."""
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise InputError(f"path must name a folder, not {brief(path)}", argument="path")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on "~$name")


@concerning("dim")
def check_dim(dim: object, metric: Metric) -> int:
    dim = positive("dim", dim)
    if dim > MAX_DIM:
        raise InputError(f"the dimension is {dim:,}, and the limit is {MAX_DIM:,}")
    if metric.code == HAVERSINE and dim != 2:
        raise InputError(f"haversine takes 2 values, a latitude and a longitude, not {dim}")
    return dim


def check_settings(
    kind: object, metric: object, options: object, id_type: Any, dim: object, dtype: Any
) -> Settings:
    with concerning("metric"):
        found_metric = find_metric(metric)
    with concerning("kind"):
        found_kind = None if isinstance(kind, str) and kind == "auto" else find_kind(kind)
        if found_kind:
            check_serves(found_kind, found_metric)
    if id_type is not int and id_type is not str:
        raise must_be("id_type", "int or str", id_type)
    return Settings(
        found_metric,
        found_kind,
        _check_options(options, found_kind),
        id_type,
        None if dim is None else check_dim(dim, found_metric),
        _check_dtype(dtype, found_metric),
    )


def with_kind(settings: Settings, kind: object) -> Settings:
    """The settings for another kind, which keeps the options that it takes too."""
    found = check_settings(kind, settings.metric.name, None, int, None, None).kind
    known = found.options if found else _AUTO_OPTIONS
    options = {name: value for name, value in settings.options.items() if name in known}
    return replace(settings, kind=found, options=_check_options(options, found))


@concerning("options")
def _check_options(options: object, kind: type[Kind] | None) -> dict[str, int]:
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dict, not {type(options).__name__}")
    if kind:
        settle_options(kind, options)
    else:
        for name, value in options.items():
            if name not in _AUTO_OPTIONS:
                known = ", ".join(_AUTO_OPTIONS)
                raise InputError(f"kind 'auto' has no option {brief(name)}; it takes {known}")
            for candidate in map(find_kind, BUILT_IN):
                if name in candidate.options:
                    settle_options(candidate, {name: value})
    return {name: int(value) for name, value in options.items()}


@concerning("dtype")
def _check_dtype(dtype: Any, metric: Metric) -> np.dtype[Any] | None:
    if dtype is None:
        return np.dtype(np.uint8) if metric.code == HAMMING else None
    allowed = _DTYPES_UNDER.get(metric.code, ("float32", "float64", "float16", "int8", "uint8"))
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = brief(dtype)
    if name not in allowed:
        raise InputError(f"dtype must be {' or '.join(allowed)} under {metric.name}, not {name}")
    return np.dtype(name)
