"""The one form that dates and other everyday values take in payloads, metadata and filters."""

import datetime as dt
import math
import sys
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

_BUILT_IN = frozenset({str, int, float, bool, type(None), list, dict})


def plain(value: Any) -> object:
    """A scalar as the JSON value that stands for it. Anything else is unchanged."""
    if type(value) in _BUILT_IN:
        return value
    if isinstance(value, str):
        return str.__str__(value)  # str() would give an enum member's name.
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, Decimal):
        return _from_decimal(value)
    if isinstance(value, UUID | PurePath):
        return str(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, np.datetime64):
        return _from_numpy(value)
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        try:
            value = value.astimezone(dt.UTC)
        except OverflowError:
            return value
    return value.isoformat() if isinstance(value, dt.date | dt.time) else value


def _from_decimal(value: Decimal) -> int | float | None:
    """A whole number is an integer if it is spelt as one, or if a float would lose digits of it."""
    if value.is_nan():
        return None
    rounded = float(value)
    if math.isinf(rounded) or value != value.to_integral_value():
        return rounded
    is_spelt_whole = value.as_tuple().exponent == 0
    return int(value) if is_spelt_whole or Decimal(repr(rounded)) != value else rounded


def _from_numpy(value: np.datetime64) -> object:
    if np.isnat(value):
        return None
    moment = value.item()  # An integer, if Python's types cannot hold it.
    if isinstance(moment, dt.date):
        return moment.isoformat()
    if np.datetime_data(value.dtype)[0] != "ns":
        return value
    coarse = value.astype("datetime64[us]")
    return coarse.item().isoformat() if coarse == value else str(value)
