"""Cells on their way between Python's values and Arrow's arrays."""

import base64
import decimal
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import jiter
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.payloads.conversion import plain

_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class _Repeating(dict[Any, Any]):
    """An object that repeats a key. It has the last value of each, but its `items` are all."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def as_object(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """One that may be a sparse vector keeps any repeated column, so that it can be refused."""
    own = dict(pairs := list(pairs))
    has_repeats = len(own) < len(pairs) and all(str(key).strip().isdecimal() for key in own)
    return _Repeating(pairs) if has_repeats else own


def from_json(text: bytes) -> Any:
    """Its objects are those of `as_object`."""
    try:
        return jiter.from_json(text, catch_duplicate_keys=True)
    except ValueError:
        jiter.from_json(text)  # It raises any other fault.
    return json.loads(text, object_pairs_hook=as_object)


def to_arrow(values: Sequence[Any]) -> pa.Array:
    """JSON values in their plain type or else as JSON. Arrow's inference would take true for 1."""
    types = set(map(type, values)) - {type(None)} or {str}
    with suppress(OverflowError, pa.ArrowInvalid):  # A whole number that does not fit.
        if len(types) == 1 and types <= _SCALARS.keys():
            return pa.array(values, _SCALARS[types.pop()])
        if types == {list}:
            inner = set(map(type, chain(*filter(None, values))))
            if inner <= {int, float}:
                return pa.array(values, pa.list_(pa.int64() if inner == {int} else pa.float64()))
    return pa.array([None if value is None else json.dumps(value) for value in values], pa.json_())


def json_value(cell: object) -> Any:
    """What a payload holds for a cell of any type. A whole decimal may be an id, so stays exact."""
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, list):
        return list(map(json_value, cell))
    if isinstance(cell, dict):
        return {str(key): json_value(value) for key, value in cell.items()}
    if isinstance(cell, decimal.Decimal):
        return int(cell) if cell == int(cell) and abs(cell) < 2**63 else float(cell)
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return str(cell) if (value := plain(cell)) is cell else value


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def trimmed(text: pa.Array) -> pa.Array:
    """Without spaces around the cells, and with null for an empty one."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)
