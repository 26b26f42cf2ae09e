"""From a caller's table to the vectors that are searched: checking, column names and scaling."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from annidx.api.coordinates import has_longitude_first
from annidx.classify.settings import check_scale
from annidx.errors import InputError, concerning
from annidx.kernels.metrics import find_metric

Array: TypeAlias = NDArray[Any]

# A column that varies by no more than this share of its size holds one value, rounded differently.
_ROUNDING = {"float64": 16 * 2.0**-52, "float32": 4 * 2.0**-23}


@dataclass(frozen=True)
class Features:
    """What the training table settled for all later ones. It holds JSON values only."""

    dim: int
    columns: list[str] | None
    offset: list[float] | None = None
    divisor: list[float] | None = None
    longitude_first: bool = False
    is_sparse: bool = False

    @classmethod
    def learn(cls, table: ArrayLike, scale: str | None, metric: str) -> tuple[Self, Array]:
        """The features of a training table, and its vectors."""
        check_scale(scale, metric)
        if _looks_sparse(table):
            return cls._learn_sparse(table, scale)
        rows = _read(table)
        if rows.ndim != 2 or rows.size == 0:
            wanted = "X must be a table with a row for each example"
            raise InputError(f"{wanted}, but its shape is {rows.shape}", argument="X")
        columns = _column_names(table)
        _check_finite(rows, columns)
        offset, divisor = _learn_scaling(rows, scale, table) if scale else (None, None)
        swapped = find_metric(metric).name == "haversine" and has_longitude_first(columns)
        features = cls(rows.shape[1], columns, offset, divisor, swapped)
        vectors = features._scaled(rows)
        if scale and metric == "cosine" and not (directed := vectors.any(axis=1)).all():
            cause, effect = f"scale={scale!r} turns ", " into zeros, which have no cosine"
            raise InputError.at_row(cause, directed.argmin(), effect, argument="scale")
        return features, vectors

    @classmethod
    def _learn_sparse(cls, table: object, scale: str | None) -> tuple[Self, Any]:
        if scale:
            problem = f"scale={scale!r} shifts each column, so sparse rows would become dense"
            remedy = "scale them first, as with MaxAbsScaler"
            raise InputError(problem, argument="scale", remedy=remedy)
        with concerning("X"):
            rows = _sparse_rows().read_sparse(table)
        if not len(rows):
            raise InputError("X must have a row for each example, but has none", argument="X")
        return cls(rows.dim, None, is_sparse=True), rows

    @concerning("X")
    def vectors(self, table: ArrayLike) -> Array:
        """The vectors of a later table, which are sparse if those of the training table were.

        A bare row counts as a table of one.
        """
        if not _looks_sparse(table):
            rows = self._dense_vectors(table)
            return _sparse_rows().from_dense(rows) if self.is_sparse else rows
        given = _sparse_rows().read_sparse(table)
        if hasattr(table, "shape") or not self.is_sparse:  # Dicts have no width.
            self._check_width(given.dim)
        return given if self.is_sparse else self._scaled(_sparse_rows().to_dense(given))

    def _check_width(self, width: int) -> None:
        if width != self.dim:
            raise InputError(f"a row has {width} columns, but the model learnt {self.dim}")

    def _dense_vectors(self, table: ArrayLike) -> Array:
        rows, columns = _read(table), _column_names(table)
        if rows.ndim == 1 and hasattr(table, "keys"):  # One row of a frame has its names too.
            names = list(map(str, table.keys()))
            columns = names if set(names) & set(self.columns or ()) else None
        if columns and self.columns and columns != self.columns:
            raise InputError(_misnamed(columns, self.columns))
        if rows.ndim == 1:
            rows = rows[None] if rows.size else rows.reshape(0, self.dim)
        if rows.ndim != 2:
            raise InputError(f"expected a table of rows, but the shape is {rows.shape}")
        self._check_width(rows.shape[1])
        _check_finite(rows, self.columns)
        return self._scaled(rows)

    def _scaled(self, rows: Array) -> Array:
        if self.offset is None or self.divisor is None:
            return rows[:, ::-1] if self.longitude_first else rows
        shifted = np.subtract(rows, self.offset, dtype=np.float64)
        return np.divide(shifted, self.divisor, out=shifted)


def _looks_sparse(table: Any) -> bool:
    """Whether it is a SciPy matrix, or has dicts of column number to value."""
    first = table[0] if isinstance(table, list | tuple) and table else table
    is_dict = isinstance(first, Mapping) and isinstance(next(iter(first), 0), int | np.integer)
    return is_dict or hasattr(first, "tocsr")


def _sparse_rows() -> Any:
    from annidx.api import sparse_rows  # Here, because it imports Numba.

    return sparse_rows


def _learn_scaling(rows: Array, scale: str, table: object) -> tuple[list[float], list[float]]:
    lowest, highest = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
    span, size = highest - lowest, np.maximum(abs(lowest), abs(highest))
    dtypes = getattr(table, "dtypes", [rows.dtype] * len(span))  # A frame has one for each column.
    rounding = np.array(
        [_ROUNDING.get(str(dtype).lower(), _ROUNDING["float64"]) for dtype in dtypes]
    )
    # Whole numbers are exact, until they outgrow their type.
    exact = (lowest % 1 == 0) & (highest % 1 == 0) & (size * rounding < 16)
    noisy = (span > 0) & (span <= rounding * size) & ~exact
    constant = noisy | (span == 0)
    span[constant] = np.where(noisy, np.maximum(1.0, size), 1.0)[constant]
    if scale == "minmax":
        return lowest.tolist(), span.tolist()
    # In the unit range no square overflows, and a constant column is exactly 0.
    unit = (rows - lowest) / span
    deviation = np.where(constant, span, span * unit.std(axis=0))
    return (lowest + span * unit.mean(axis=0)).tolist(), deviation.tolist()


def _misnamed(columns: list[str], learnt: list[str]) -> str:
    """It ends in scikit-learn's wording, which programs look for."""
    lines = [
        f"the columns are {_brief(columns)}, but the model learnt {_brief(learnt)}.",
        "The feature names should match those that were passed during fit.",
    ]
    for title, names in (
        ("unseen at fit time", set(columns) - set(learnt)),
        ("seen at fit time, yet now missing", set(learnt) - set(columns)),
    ):
        if names:
            lines += [f"Feature names {title}:", *(f"- {name}" for name in sorted(names)[:5])]
    if set(columns) == set(learnt):
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n" * (set(columns) != set(learnt))


def _brief(names: list[str]) -> str:
    return str(names) if len(names) <= 12 else f"{names[:12]} and {len(names) - 12:,} more"


def _column_names(table: object) -> list[str] | None:
    names = getattr(table, "column_names", getattr(table, "columns", None))  # Arrow's, pandas'.
    return None if names is None else [str(name) for name in names]


@concerning("X")
def _read(table: ArrayLike) -> Array:
    if np.ma.is_masked(table):
        table = np.ma.asarray(table, np.float64).filled(np.nan)
    try:
        rows = np.asarray(table)
        if rows.dtype == object and rows.ndim == 1:  # Such as a column of lists.
            rows = np.asarray(rows.tolist())
    except ValueError as error:
        raise InputError(f"the rows must all have one length: {error}") from None
    if rows.dtype.kind in "biuf":
        return rows
    if rows.dtype.kind in "mM":
        raise InputError(f"the values must be numbers, not {rows.dtype}")
    cells = np.array(table, dtype=object, ndmin=2)
    for position, cell in enumerate(cells.flat):
        if not isinstance(cell, float | int | Real | Decimal | np.bool_):
            place = _place(position, cells, _column_names(table))
            raise InputError.at_row(*place, f" is {cell!r}, where a number is needed")
    return rows.astype(np.float64)


def _check_finite(rows: Array, columns: list[str] | None) -> None:
    finite = np.isfinite(rows)
    if not finite.all():
        position = int(finite.argmin())
        problem = *_place(position, rows, columns), f" is {rows.flat[position]}"
        remedy = "fill in or drop missing and infinite values"
        raise InputError.at_row(*problem, argument="X", remedy=remedy)


def _place(position: int, rows: Array, columns: list[str] | None) -> tuple[int, str]:
    row, column = divmod(position, rows.shape[1])
    return row, f", column {columns[column] if columns else column!r}"
