"""Spark ML's vectors: structs with either all the values, or a size and some indices."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.api.lazy_reads import MAX_DIM
from annidx.errors import InputError

_FIELDS = {
    "type": pa.int8(),  # 0 is sparse, and 1 dense.
    "size": pa.int64(),
    "indices": pa.list_(pa.int64()),
    "values": pa.list_(pa.float64()),
}
_is_json_of_one = re.compile(r'\{"type": (0, "size"|1, ("size": null|"values"))').match
_VALUES_A_PIECE = 1 << 21


def as_structs(cells: pa.Array, values: Callable[[], list[Any]]) -> pa.StructArray | None:
    """The cells, if they are such vectors. `values` gives those of JSON."""
    of = cells.type
    with suppress(pa.ArrowException, OverflowError, IndexError):
        if pa.types.is_struct(of) and of.names == list(_FIELDS):
            return cells.cast(pa.struct(_FIELDS))
        if isinstance(of, pa.JsonType) and _is_json_of_one(cells.drop_null()[0].as_py()):
            return pa.array(values(), pa.struct(_FIELDS))
    return None


class SparkVectors:
    """An unfit cell raises an `InputError` with its row."""

    def __init__(self, structs: pa.StructArray) -> None:
        kinds, sizes, indices, values = structs.flatten()
        self._sparse = np.asarray(pc.equal(kinds, 0).fill_null(False))
        counts, listed = (
            np.asarray(pc.list_value_length(c).fill_null(0)) for c in (values, indices)
        )
        self.lengths = np.where(self._sparse, sizes.fill_null(0), counts)
        _refuse(
            np.flatnonzero(self.lengths > MAX_DIM),
            f"its vector is longer than the limit of {MAX_DIM:,} numbers",
        )
        _refuse(
            np.flatnonzero(listed != counts * self._sparse),
            "its vector's indices and values differ in number",
        )
        self._starts = np.concatenate([[0], np.cumsum(counts)])
        self._rows = np.repeat(np.arange(len(counts)), counts)
        self._values = values.flatten().to_numpy(zero_copy_only=False)
        self._columns = np.arange(len(self._rows)) - self._starts[self._rows]
        self._columns[self._sparse[self._rows]] = indices.flatten().fill_null(-1)
        self._check_entries()

    def _check_entries(self) -> None:
        rows, columns = self._rows, self._columns
        _refuse(rows[~np.isfinite(self._values)], "its vector holds what is not a finite number")
        wrong = (columns < 0) | (columns >= self.lengths[rows])
        wrong[1:] |= (rows[1:] == rows[:-1]) & (columns[1:] <= columns[:-1])
        _refuse(rows[wrong], "its vector's indices must rise, from 0 to below its size")

    def dense(self, dim: int) -> Iterator[NDArray[np.float64]]:
        """A few rows at a time, since sparse ones may grow by thousands of times."""
        count, step = len(self.lengths), 1 + _VALUES_A_PIECE // dim
        for start in range(0, count, step):
            piece = np.zeros((min(step, count - start), dim))
            some = slice(self._starts[start], self._starts[start + len(piece)])
            piece[self._rows[some] - start, self._columns[some]] = self._values[some]
            yield piece


def _refuse(rows: NDArray[np.integer], fault: str) -> None:
    if rows.size:
        raise InputError.at_row(rows[0], f": {fault}")
