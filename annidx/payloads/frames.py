"""Data frames: their rows as payloads, and results as a pandas frame."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from annidx.errors import InputError, needs_extra
from annidx.payloads.values import Payload

_ROWS_AT_ONCE = 4096
_PREFIX = "payload."


class FrameRows:
    """The rows of a pandas, Polars or Arrow table as dicts, converted a slice at a time."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._in_arrow = frame, hasattr(type(frame), "column_names")
        self._keys = [str(key) for key in (frame.column_names if self._in_arrow else frame.columns)]
        if repeated := [key for key, count in Counter(self._keys).items() if count > 1]:
            raise InputError(f"the frame has several columns named {repeated[0]!r}")
        if not hasattr(type(frame), "shape"):
            raise InputError(f"a {type(frame).__name__} must be read into memory first")

    def __len__(self) -> int:
        return self._frame.shape[0]

    def __iter__(self) -> Iterator[Payload]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            columns = self._columns(slice(start, start + _ROWS_AT_ONCE))
            for row in range(min(_ROWS_AT_ONCE, len(self) - start)):
                yield {key: cells[row] for key, cells in zip(self._keys, columns, strict=True)}

    def _columns(self, rows: slice) -> list[list[Any]]:
        """Column by column, because a pandas row would turn whole numbers into floats."""
        if self._in_arrow:
            return [column.to_pylist() for column in self._frame[rows].columns]
        if hasattr(type(self._frame), "iloc"):
            return [column.tolist() for _, column in self._frame.iloc[rows].items()]
        return [column.to_list() for column in self._frame[rows].get_columns()]


def to_frame(columns: Mapping[str, Any], payloads: Iterable[Payload | None] = ()) -> Any:
    """A frame of these columns, followed by one for each top-level key of the payloads.

    A key that is the name of another column gets the prefix "payload.".
    """
    with needs_extra("pandas"):
        import pandas as pd

    rows, named = [payload or {} for payload in payloads], dict(columns)
    for key in dict.fromkeys(key for row in rows for key in row):
        cells = [row.get(key) for row in rows]
        types = set(map(type, cells))
        # By default, pandas rounds whole numbers to floats in a column with gaps or fractions.
        dtype = _whole_dtype(cells, types) if int in types and len(types) > 1 else None
        clashes = key in columns or key.startswith(_PREFIX)
        named[_PREFIX + key if clashes else key] = pd.Series(cells, dtype=dtype)
    return pd.DataFrame(named)


def _whole_dtype(cells: list[Any], types: set[type]) -> str | None:
    """The pandas type that keeps every digit of the whole numbers among these cells."""
    largest = max(abs(cell) for cell in cells if type(cell) is int)
    if types == {int, type(None)} and largest < 2**63:
        return "Int64"
    return None if largest <= 2**53 else "object"


def hit_columns(ids: Any) -> dict[str, Any]:
    """`query` (for a batch), `rank` and `id`, for each of the ids that a search found."""
    places = np.indices(ids.shape).reshape(ids.ndim, ids.size)
    queries = {"query": places[0]} if ids.ndim == 2 else {}
    return {**queries, "rank": places[-1] + 1, "id": ids.ravel()}
