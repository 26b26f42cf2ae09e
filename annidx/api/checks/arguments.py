"""Numbers, paths and settings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np

from annidx.engine.field_types import DENSE, FieldType
from annidx.engine.settings import Settings
from annidx.errors import InputError, concerning
from annidx.kernels.metrics import HAMMING, HAVERSINE, Metric, find_metric
from annidx.kinds.contract import Kind, settle_options
from annidx.kinds.registry import BUILT_IN, check_serves, find_kind
from annidx.search.options import must_be, positive, real_number

_DTYPES_UNDER = {HAMMING: ("uint8",), HAVERSINE: ("float32", "float64")}
_AUTO_OPTIONS = ("leaf_size", "seed")


def check_timeout(timeout: object) -> float:
    if not (seconds := real_number(timeout)) >= 0:
        raise must_be("lock_timeout", "at least 0 seconds", timeout)
    return seconds


def check_path(path: Any) -> Path:
    """An absolute path, so that a later change of directory does not matter."""
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise InputError(f"path must name a folder, not {brief(path)}", argument="path")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on "~$name")


@concerning("dim")
def check_dim(dim: object, metric: Metric, most: int = DENSE.most_dim) -> int:
    dim = positive("dim", dim)
    if dim > most:
        raise InputError(f"the dimension is {dim:,}, and the limit is {most:,}")
    if metric.code == HAVERSINE and dim != 2:
        raise InputError(f"haversine takes 2 values, a latitude and a longitude, not {dim}")
    return dim


def check_settings(
    kind: object,
    metric: object,
    options: object,
    id_type: Any,
    dim: object,
    dtype: Any,
    field_type: FieldType = DENSE,
) -> Settings:
    with concerning("metric"):
        found_metric = find_metric(metric)
        if found_metric.name not in field_type.metrics:
            raise InputError(
                f"a {field_type.name} field takes the metric {' or '.join(field_type.metrics)}, "
                f"not {found_metric.name}"
            )
    with concerning("kind"):
        found_kind = None if isinstance(kind, str) and kind == "auto" else find_kind(kind)
        if found_kind and not field_type.suits(found_kind):
            raise InputError(f"kind {found_kind.name!r} cannot index a {field_type.name} field")
        if found_kind:
            check_serves(found_kind, found_metric)
    if id_type is not int and id_type is not str:
        raise must_be("id_type", "int or str", id_type)
    return Settings(
        found_metric,
        found_kind,
        _check_options(options, found_kind or _only_kind(field_type)),
        id_type,
        None if dim is None else check_dim(dim, found_metric, field_type.most_dim),
        _check_dtype(dtype, found_metric, field_type),
        field_type=field_type,
    )


def with_kind(settings: Settings, kind: object) -> Settings:
    """The settings for another kind, which keeps the options that it takes too."""
    field_type = settings.field_type
    found = check_settings(kind, settings.metric.name, None, int, None, None, field_type).kind
    taker = found or _only_kind(field_type)
    known = taker.options if taker else _AUTO_OPTIONS
    options = {name: value for name, value in settings.options.items() if name in known}
    return replace(settings, kind=found, options=_check_options(options, taker))


def _only_kind(field_type: FieldType) -> type[Kind] | None:
    """Under "auto", only dense rows have several kinds to choose from."""
    return None if field_type is DENSE else field_type.plain_kind()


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
def _check_dtype(dtype: Any, metric: Metric, field_type: FieldType) -> np.dtype[Any] | None:
    if dtype is None:
        return np.dtype(np.uint8) if metric.code == HAMMING else None
    allowed = _DTYPES_UNDER.get(metric.code, field_type.dtypes)
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):  # NumPy evaluates some strings.
        name = brief(dtype)
    if name not in allowed:
        place = f"under {metric.name}" if field_type is DENSE else f"in a {field_type.name} field"
        raise InputError(f"dtype must be {' or '.join(allowed)} {place}, not {name}")
    return np.dtype(name)
