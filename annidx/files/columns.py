"""A stretch of one column, and its cells as numbers, vectors, ids or payload values."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import jiter
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.errors import InputError
from annidx.files import numbers, sparkml
from annidx.files.cells import json_value, matches, to_arrow, trimmed
from annidx.files.layout import ValueType
from annidx.files.lists import SEVERAL_VECTORS, element_type, is_number, lengths, unnested
from annidx.files.numbers import Notation
from annidx.files.times import holds_times, times_as_text

_SORTS = {
    "vectors": numbers.BRACKETED_VECTOR,
    "wrapped vectors": numbers.PRINTED_VECTOR,
    "runs": numbers.QUOTED_VECTOR,
    "amounts": numbers.AMOUNT,
    "objects": r'(?s)^\{\s*(".*)?\}$',
    "booleans": "(?i)^(true|false)$",
    "errors": r"^#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)$",
}
_MAY_HAVE_A_SORT = r"(?i)^([-+−.,0-9\[({#\p{Sc}]|true|false|nan|inf|array\(|tensor\()"
# Digits that would not survive as a number: 007, a telephone number, a long account number.
_CODE = r"^(-?0[0-9]+|\+[0-9]{7,}|[0-9]{20,})$"
# Where semicolons or bare spaces separate a vector's numbers, a comma is a decimal mark.
_COMMAS_ARE_DECIMAL = r";|^[^.]*[0-9]\s+[-+]?[0-9]"
_FRACTION = r"[0-9]\.[0-9]*[1-9]|[eE]-|;"
_MATRIX = r"\][\s,]*\["
_ROW_OF_SEVERAL = r"[0-9.][\s,;]+[-+.0-9]"
_SHORT = 20  # Bytes. A vector that is packed into text takes more.
_SPARSE_AS_TEXT = r"^\([0-9]+, ?\["
_is_integer = re.compile("0|-?[1-9][0-9]{0,18}").fullmatch
_BOOLEANS = {"true": True, "false": False}


class Column:
    """An unfit cell raises an `InputError` whose row counts from the start of the stretch.

    Spaces around a cell are kept in ids and payloads only if it is read `verbatim`.
    """

    def __init__(self, cells: pa.Array, verbatim: bool = False) -> None:
        self.cells, self.verbatim, of = cells, verbatim, cells.type
        self.is_text, self.is_numeric = of == pa.string(), is_number(of)
        self.is_vectors = element_type(of) is not None
        self.is_other = not (self.is_text or self.is_numeric or self.is_vectors)
        """JSON, dates and the rest are read through their `values`."""
        self.narrow = self.is_numeric and (of.bit_width <= 16 or of == pa.float32())
        """Whether float32 holds its numbers exactly."""
        may_be_plain = self.is_text or self.is_numeric or isinstance(of, pa.JsonType)
        self._plain = numbers.cast(cells, pa.float64()) if may_be_plain else None
        """The usual numeric column, in which every cell is a number as programs write it."""

    @cached_property
    def values(self) -> list[Any]:
        """The cells as JSON values, with None for an empty one."""
        cells = self._text if self.is_text and not self.verbatim else self.cells
        if isinstance(cells.type, pa.JsonType):
            return [text and jiter.from_json(text.encode()) for text in cells.to_pylist()]
        if self.is_other or (self.is_vectors and not is_number(cells.type.value_type)):
            try:
                cells = times_as_text(cells)
            except InputError as error:
                fault = error.problem(lambda _: "") + "; --ignore-columns leaves the column out"
                raise InputError.at_row(error.row or 0, fault) from None
            return list(map(json_value, cells.to_pylist(maps_as_pydicts="lossy")))
        return cells.to_pylist()

    def survey(self) -> tuple[NDArray[np.float64], Counter[str]]:
        """The likeliest number in each cell, and how many cells there are of each sort."""
        if self._spark_vectors is not None or holds_times(self.cells.type):
            # Their values are dear, and a time out of range matters only if it is wanted.
            seen = Counter(filled=len(self.cells) - self.cells.null_count)
            if self._spark_vectors is not None:
                seen["wrapped vectors"] = seen["filled"]
            if isinstance(self.cells.type, pa.StructType | pa.MapType | pa.JsonType):
                seen["objects"] = seen["filled"]
            return np.full(len(self.cells), np.nan), seen
        cells = self.cells if self.is_numeric or self.is_vectors else self._text
        filled = len(cells) - cells.null_count
        seen = Counter(filled=filled, text=len(self._quoted) - self._quoted.null_count)
        if self.is_vectors:
            seen["vectors"] = int(np.count_nonzero(lengths(cells)))
            seen["integer vectors"] = seen["vectors"] * self._lists_are_whole()
        elif self._plain is not None or numbers.cast(cells, pa.float64()) is not None:
            seen["numbers"] = filled
        else:
            likely = cells.filter(matches(cells, _MAY_HAVE_A_SORT))
            seen.update(numbers.survey(likely))
            seen.update({sort: int(matches(likely, form).sum()) for sort, form in _SORTS.items()})
            if self.is_text:
                sizes = pc.binary_length(cells).fill_null(_SHORT + 1).to_numpy()
                seen["short texts"] = int((sizes <= _SHORT).sum())
            if seen["vectors"] and self._lists_are_whole():
                seen["integer vectors"] = seen["vectors"]
            if filled and numbers.is_vector(cells.drop_null()[0].as_py()):
                seen["runs"] = filled - seen["numbers"] - seen["vectors"] - seen["wrapped vectors"]
        values = self.numbers(Notation()) if seen["numbers"] else np.full(len(cells), np.nan)
        if seen["numbers"] == filled and not (np.floor(values) < values).any():
            seen["whole"] = filled
            if self._integers is not None:
                seen["integers"] = filled
            else:
                seen["codes"] = int(matches(self._quoted, _CODE).sum())
        return values, seen

    def numbers(self, notation: Notation) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for any other."""
        if self._plain is not None and (notation.is_plain or not self.is_text):
            return self._plain.to_numpy(zero_copy_only=False)
        values = numbers.parse(self._text, notation)
        if self.is_other:  # A number that is not in quotes is never in doubt.
            return np.where(self._quoted.is_valid(), values, numbers.parse(self._text, Notation()))
        return values

    def finite_numbers(self, notation: Notation) -> NDArray[np.float64]:
        values = self.numbers(notation)
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            raise _unfit(row, numbers.fault(self.values[row], notation))
        return values

    def vectors(self, dim: int) -> Iterable[NDArray[np.floating]]:
        """Runs of whole vectors, of `dim` numbers, or of as many as most have if that is 0."""
        if self._spark_vectors is not None:
            spark = sparkml.SparkVectors(self._spark_vectors)
            return spark.dense(_common_length(spark.lengths, dim))
        lists = self._as_lists()
        flat, dim = Column(lists.flatten(), self.verbatim), _common_length(lengths(lists), dim)
        try:
            values = flat.finite_numbers(Notation()).reshape(-1, dim)
        except InputError as error:
            raise error.renumbered(lambda at: at // dim) from None
        return [values.astype(np.float32) if flat.narrow else values]

    def keys(self, of_type: type) -> pa.Array:
        """The cells as ids or labels."""
        keys = self._integers if of_type is int else self._spelling if self.verbatim else self._text
        if keys is None or keys.null_count or self.is_other or self.is_vectors:
            for row, value in enumerate(self.values):
                if value is None:
                    raise _unfit(row, "the cell is empty")
                if isinstance(value, list | dict) or (of_type is int and not _fits_int64(value)):
                    wanted = "a whole number, as the others are" if of_type is int else "one value"
                    raise _unfit(row, f"{str(value)[:60]!r} is not {wanted}")
        return pc.equal(pc.utf8_lower(self._text), "true") if of_type is bool else keys

    def typed(self, as_type: ValueType, notation: Notation) -> "list[Any] | pa.Array":
        """The cells as payload values. A cell that is not of the type stays as it is."""
        match as_type:
            case "text":
                return self._text
            case "boolean":
                return [_BOOLEANS.get(v.lower(), v) if type(v) is str else v for v in self.values]
            case "object":
                return [_as_object(row, value) for row, value in enumerate(self.values)]
            case "integer" if self._integers is not None:
                return self._integers
            case "integer" | "number":
                parsed = self.numbers(notation)
                typed = parsed.tolist()
                for row in np.flatnonzero(~np.isfinite(parsed)).tolist():
                    typed[row] = _not_a_number(row, self.values[row], notation)
                if as_type == "number":
                    return typed
                pairs = zip(self.values, typed, strict=True)
                return [int(value) if _fits_int64(value) else other for value, other in pairs]
        return self.values

    @cached_property
    def _spark_vectors(self) -> pa.StructArray | None:
        return sparkml.as_structs(self.cells, lambda: self.values)

    @cached_property
    def _spelling(self) -> pa.Array:
        """Every cell as text."""
        return self.cells if self.is_text else pa.array(map(_as_text, self.values), pa.string())

    @cached_property
    def _text(self) -> pa.Array:
        """Trimmed, with null for an empty cell."""
        return self._spelling if self._plain is not None else trimmed(self._spelling)

    @cached_property
    def _quoted(self) -> pa.Array:
        """The cells that the file itself holds as text, with null for the others."""
        if self.is_other:
            return pc.if_else([type(value) is str for value in self.values], self._text, None)
        return self._text if self.is_text else pa.array([], pa.string())

    @cached_property
    def _integers(self) -> pa.Array | None:
        """The cells as int64, if that keeps their spelling, as it would not 007's or 7.0's."""
        if self.is_numeric:
            whole = pa.types.is_integer(self.cells.type)
            return numbers.cast(self.cells, pa.int64()) if whole else None
        values = numbers.cast(self._text, pa.int64())
        return values if values and values.cast(pa.string()).equals(self._text) else None

    def _lists_are_whole(self) -> bool:
        """Whether no list has a fraction in it."""
        if self.is_text:
            return not any(matches(text, _FRACTION).any() for text in (self._text[:8], self._text))
        if self.is_vectors:
            return pa.types.is_integer(element_type(self.cells.type))
        return not any(type(n) is float for c in self.values if type(c) is list for n in _flat(c))

    def _as_lists(self) -> pa.Array:
        if self.is_vectors:
            return unnested(self.cells)
        if self.is_other and list in map(type, self.values):
            lists = [_one_vector(row, cell) for row, cell in enumerate(self.values)]
            starts = np.cumsum([0, *map(len, lists)])
            return pa.LargeListArray.from_arrays(starts, to_arrow(list(chain(*lists))))
        if (sparse := matches(self._text, _SPARSE_AS_TEXT)).any():
            fault = "it is a sparse vector of Spark's as text: write it as Parquet or JSON"
            raise _unfit(int(sparse.argmax()), fault)
        text = pc.utf8_trim(numbers.without_calls(self._text), "[](){} \n\t")
        if matches(self._text[:1], numbers.QUOTED_VECTOR).any():
            text = pc.replace_substring_regex(text, "[\"']", "")
        if (matrices := matches(text, _MATRIX)).any():  # Only a single column is one vector.
            if (wrong := matrices & matches(text, _ROW_OF_SEVERAL)).any():
                raise _unfit(int(wrong.argmax()), SEVERAL_VECTORS)
            text = pc.replace_substring_regex(text, r"\]+[\s,]*\[+", ",")
        if (own_separator := matches(text, _COMMAS_ARE_DECIMAL)).any():
            with_points = pc.replace_substring(pc.replace_substring(text, ",", "."), ";", " ")
            text = pc.if_else(own_separator, with_points, text)
        return pc.utf8_split_whitespace(pc.replace_substring(text, ",", " "))


def _flat(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if type(value) is list else [value]


def _one_vector(row: int, cell: object) -> list[Any]:
    """A JSON cell as one list, if it is a list or a matrix of one row or one column."""
    values = cell if type(cell) is list else []
    while values and all(type(value) is list for value in values):
        if len(values) > 1 and any(len(value) != 1 for value in values):
            raise _unfit(row, SEVERAL_VECTORS)
        values = list(chain(*values))
    return values


def _as_text(value: object) -> str | None:
    """Of an object or a list, only enough to tell its sort."""
    if isinstance(value, dict):
        return "{}"
    if isinstance(value, list):
        return f"[{_as_text(value[0])}]" if value and type(value[0]) is list else str(value[:1])
    return None if value is None else str(value).lower() if type(value) is bool else str(value)


def _unfit(row: int, fault: str) -> InputError:
    return InputError.at_row(row, f": {fault}")


def _common_length(sizes: NDArray[np.integer], dim: int) -> int:
    dim = dim or int(np.sort(sizes)[len(sizes) // 2])
    if (wrong := (sizes != dim) | (sizes <= 0)).any():
        row = int(wrong.argmax())
        fault = f"its vector has {sizes[row]} numbers, and the others have {dim}"
        raise _unfit(row, fault if min(sizes[row], dim) > 0 else "the cell holds no vector")
    return dim


def _fits_int64(value: object) -> bool:
    return bool(_is_integer(text := str(value))) and -(2**63) <= int(text) < 2**63


def _as_object(row: int, value: object) -> object:
    try:
        return jiter.from_json(value.encode()) if isinstance(value, str) else value
    except ValueError as error:
        raise _unfit(row, f"the cell is not JSON: {error}") from None


def _not_a_number(row: int, cell: object, notation: Notation) -> object:
    """The payload value of a cell in a column of numbers that gave no finite one."""
    if not numbers.is_number(str(cell)):
        return cell
    if any(map(str.isdigit, str(cell))):
        raise _unfit(row, numbers.fault(cell, notation))
    return None if str(cell).lower() == "nan" else str(cell)
