"""Which values a vector or a query may hold."""

import math
from typing import NoReturn

import numpy as np

from annidx.engine.limits import MAX_MAGNITUDE
from annidx.errors import InputError, Remedy
from annidx.jit.decorators import Array, lean_kernel
from annidx.jit.fallback import with_fallback
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE, Metric

# A right angle that was rounded to float32 is a little more than π/2.
_MAX_LATITUDE, _MAX_LONGITUDE = math.pi / 2 + 1e-6, 2 * math.pi + 1e-6


def _first_invalid_in_numpy(metric: int, rows: Array) -> int:
    least, most = (ends.astype(np.float64) for ends in (rows.min(axis=1), rows.max(axis=1)))
    valid = (least >= -MAX_MAGNITUDE) & (most <= MAX_MAGNITUDE)
    if metric == HAVERSINE:
        valid &= (abs(rows.astype(np.float64)) <= (_MAX_LATITUDE, _MAX_LONGITUDE)).all(axis=1)
    elif metric == COSINE:
        valid &= (least != 0) | (most != 0)
    return -1 if valid.all() else int(valid.argmin())


@with_fallback(_first_invalid_in_numpy, lambda call: 3e-9 * call.rows.size + 1e-7 * len(call.rows))
@lean_kernel
def first_invalid(metric: int, rows: Array) -> int:
    """The number of the first row of numbers that is not valid, or −1."""
    for i in range(len(rows)):
        row, valid, nonzero = rows[i], True, False
        for j in range(len(row)):
            valid &= abs(row[j]) <= MAX_MAGNITUDE
            nonzero |= row[j] != 0
        if metric == HAVERSINE:
            valid &= abs(row[0]) <= _MAX_LATITUDE and abs(row[1]) <= _MAX_LONGITUDE
        if not valid or (metric == COSINE and not nonzero):
            return i
    return -1


def to_stored(given: Array, metric: Metric, dtype: np.dtype, first_row: int) -> Array:
    """Rows of numbers in the index's dtype, or an error that names the first invalid one."""
    with np.errstate(all="ignore"):
        rows = np.require(given, dtype, ["C", "A"]).view()
    rows.flags.writeable = False
    bad = -1 if metric.code == HAMMING else first_invalid(metric.code, rows)
    if dtype.kind != "f" and given.dtype != dtype:
        changed = (rows != given)[: None if bad < 0 else bad].any(axis=1)
        bad = int(changed.argmax()) if changed.any() else bad
    if bad >= 0:
        fault, remedy = _fault(given[bad], rows[bad], metric)
        raise InputError.at_row(first_row + bad, f" {fault}", argument="vectors", remedy=remedy)
    return rows


def to_prepared(given: Array, metric: Metric, first_row: int) -> Array:
    """Rows of numbers as prepared queries."""
    if metric.code == HAMMING:
        return prepare(metric, given)
    rows = given.astype(np.float64, "C")
    if (bad := first_invalid(metric.code, rows)) >= 0:
        refuse_query(given[bad], metric, first_row + bad)
    return prepare(metric, rows) if metric.code in (COSINE, HAVERSINE) else rows


def refuse_query(query: Array, metric: Metric, row: int | None) -> NoReturn:
    fault, remedy = _fault(query, query, metric)
    if row is None:
        raise InputError(f"the query {fault}", argument="q", remedy=remedy)
    raise InputError.at_row(row, f" of the queries {fault}", argument="q", remedy=remedy)


def _fault(given: Array, converted: Array, metric: Metric) -> tuple[str, Remedy | None]:
    for wrong, what in (
        (np.isnan(given), "NaN"),
        (np.isinf(given), "an infinity"),
        (abs(given) > np.float64(MAX_MAGNITUDE), f"a value beyond ±{MAX_MAGNITUDE:g}"),
        (np.isinf(converted), f"a value too large for the index's {converted.dtype}"),
    ):
        if wrong.any():
            return f"holds {what}, in column {wrong.argmax()}", None
    if converted.dtype.kind != "f" and (changed := converted != given).any():
        column, held = changed.argmax(), np.iinfo(converted.dtype)
        wanted = f"the index's {held.dtype} takes only whole numbers from {held.min} to {held.max}"
        return f"holds {given[column]!s} in column {column}, but {wanted}", None
    if metric.code == HAVERSINE:
        pair = f"({given[0]:g}, {given[1]:g})"
        return f"is {pair}, which cannot be a latitude and a longitude in radians", Remedy.RADIANS
    rounded = f" once it is rounded to {converted.dtype}" if given.any() else ""
    return f"is a zero vector{rounded}, which has no direction under cosine", None
