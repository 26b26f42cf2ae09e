"""Arrow's dates, timestamps and durations as text, in the form that Python's take.

Arrow's own conversion needs pandas for nanoseconds, and overflows in a zone near the year 9999.
"""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annidx.errors import InputError
from annidx.files.cells import matches

_OUT_OF_RANGE = "^(-|0000|[0-9]{5})"
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def holds_times(of: pa.DataType) -> bool:
    inner = (of.field(at).type for at in range(of.num_fields))
    own = pa.types.is_timestamp(of) or pa.types.is_date(of) or pa.types.is_duration(of)
    return own or any(map(holds_times, inner))


def times_as_text(cells: pa.Array) -> pa.Array:
    """The cells with text in place of their times, at any depth."""
    of = cells.type
    if not holds_times(of):
        return cells
    if pa.types.is_duration(of):
        ticks, size = cells.cast(pa.int64()).to_pylist(), _NANOSECONDS[of.unit]
        return pa.array([None if n is None else _duration(n * size) for n in ticks], pa.string())
    if not of.num_fields:
        return _iso(cells.cast(pa.date32()) if pa.types.is_date(of) else cells)
    if pa.types.is_struct(of):
        fields = list(map(times_as_text, cells.flatten()))
        return pa.StructArray.from_arrays(fields, of.names, mask=cells.is_null())
    lists = cells.cast(pa.list_(of.field(0)))
    starts = np.cumsum([0, *pc.list_value_length(lists).fill_null(0).to_numpy()], dtype=np.int32)
    try:
        items = times_as_text(lists.flatten())
    except InputError as error:
        raise error.renumbered(lambda at: np.searchsorted(starts, at, "right") - 1) from None
    if pa.types.is_map(of):
        return pa.MapArray.from_arrays(starts, *items.flatten(), mask=cells.is_null())
    return pa.ListArray.from_arrays(starts, items, mask=cells.is_null())


def _iso(cells: pa.Array) -> pa.Array:
    moments = cells.to_numpy(zero_copy_only=False)  # In UTC, if they have a zone.
    text = pa.array(np.datetime_as_string(moments), pa.string(), mask=np.asarray(cells.is_null()))
    if (wrong := np.flatnonzero(matches(text, _OUT_OF_RANGE))).size:
        fault = f": {text[wrong[0]]} is outside the years 1 to 9999"
        raise InputError.at_row(wrong[0], fault)
    # A fraction has six digits, or nine if it needs them.
    for spelt, wanted in ((r"\.0+$", ""), (r"(\.\d{3})$", r"\1000"), (r"(\.\d{6})000$", r"\1")):
        text = pc.replace_substring_regex(text, spelt, wanted)
    zoned = pa.types.is_timestamp(cells.type) and cells.type.tz
    return pc.binary_join_element_wise(text, "+00:00", "") if zoned else text


def _duration(nanoseconds: int) -> str:
    """As `str` spells a `timedelta`, but of any length, and with nine decimals if it needs them."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    days, seconds = divmod(seconds, 86_400)
    start = f"{days} day{'s' * (abs(days) != 1)}, " if days else ""
    end = f".{fraction:09}".removesuffix("000") if fraction else ""
    return f"{start}{timedelta(seconds=seconds)}{end}"
