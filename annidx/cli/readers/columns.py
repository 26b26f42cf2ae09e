"""A stretch of one column, and its cells as numbers, vectors, ids or payload values."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import jiter
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.cli.layout import ValueType
from annidx.cli.readers import numbers
from annidx.cli.readers.cells import first_bytes, matches, trimmed
from annidx.cli.readers.numbers import Notation

# Digits that would not survive as a number: 007, a telephone number, a long account number.
_CODE = r"^(-?0[0-9]+|\+[0-9]{7,}|[0-9]{20,})$"
# Where semicolons or bare spaces separate a vector's numbers, a comma is a decimal mark.
_COMMAS_ARE_DECIMAL = r";|^[^.]*[0-9]\s+[-+]?[0-9]"
_is_integer = re.compile("0|-?[1-9][0-9]{0,18}").fullmatch
_SORTS = {int: "numbers", float: "numbers", bool: "booleans", dict: "objects"}
_BOOLEANS = {"true": True, "false": False}


class CellError(Exception):
    """A cell is unfit for its column's part. `row` counts from the start of the stretch."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(fault)
        self.row = row


@dataclass
class Tally:
    """What a whole column holds."""

    cells: Counter[str] = field(default_factory=Counter)
    """How many are "filled" and, of those, "text" in a typed file, "numbers", "integers", "codes",
    "booleans", "objects", "vectors" in brackets or "runs" of numbers without; see also `Notation`.
    """
    total: float = 0.0
    last: float = np.nan

    def add(self, column: "Column") -> None:
        values, cells = column.survey()
        self.cells.update(cells)
        if cells["numbers"]:
            with np.errstate(all="ignore"):
                self.total += float(values.sum())
        self.last = float(values[-1])

    def only(self, sort: str) -> bool:
        return self.cells[sort] == self.cells["filled"]


class Column(ABC):
    narrow = False
    """Whether float32 holds its numbers exactly."""

    @abstractmethod
    def survey(self) -> tuple[NDArray[np.float64], Counter[str]]:
        """The likeliest number in each cell, and how many cells there are of each sort."""

    @abstractmethod
    def values(self) -> list[Any]:
        """The cells as the file has them, with None for an empty one."""

    @abstractmethod
    def numbers(self, notation: Notation) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for any other."""

    @abstractmethod
    def flattened(self) -> tuple["Column", NDArray[np.integer]]:
        """The numbers of cells that hold whole vectors, and how many each cell has."""

    def finite_numbers(self, notation: Notation) -> NDArray[np.float64]:
        values = self.numbers(notation)
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            raise CellError(row, numbers.fault(self.values()[row], notation))
        return values

    def vectors(self, dim: int) -> NDArray[np.floating]:
        """Whole vectors, of `dim` numbers, or of as many as most have if that is 0."""
        flat, lengths = self.flattened()
        dim = dim or int(np.sort(lengths)[len(lengths) // 2])
        if (wrong := (lengths != dim) | (lengths == 0)).any():
            row = int(wrong.argmax())
            fault = f"its vector has {lengths[row]} numbers, and the others have {dim}"
            raise CellError(row, fault if lengths[row] and dim else "the cell holds no vector")
        try:
            values = flat.finite_numbers(Notation()).reshape(-1, dim)
        except CellError as error:
            raise CellError(error.row // dim, str(error)) from None
        return values.astype(np.float32) if self.narrow or flat.narrow else values

    def keys(self, of_type: type) -> "list[Any] | pa.Array":
        """The cells as ids or labels."""
        values = list(self.typed("boolean", Notation())) if of_type is bool else self.values()
        if None in values:
            raise CellError(values.index(None), "the cell is empty")
        if set(map(type, values)) == {of_type}:
            return values
        for row, value in enumerate(values):
            if isinstance(value, list | dict) or (of_type is int and not _fits_int64(value)):
                wanted = "a whole number, as the others are" if of_type is int else "one value"
                raise CellError(row, f"{str(value)[:60]!r} is not {wanted}")
        return list(map(int if of_type is int else _as_text, values))

    def typed(self, as_type: ValueType, notation: Notation) -> "list[Any] | pa.Array":
        """The cells as payload values. A cell that is not of the type stays as it is."""
        values = self.values()
        match as_type:
            case "text":
                return [v if v is None or type(v) is str else _as_text(v) for v in values]
            case "boolean":
                return [_BOOLEANS.get(v.lower(), v) if type(v) is str else v for v in values]
            case "object":
                return [_as_object(row, value) for row, value in enumerate(values)]
            case "integer" | "number":
                parsed = self.numbers(notation)
                typed = parsed.tolist()
                for row in np.flatnonzero(~np.isfinite(parsed)).tolist():
                    typed[row] = _not_a_number(row, values[row], notation)
                if as_type == "integer":
                    return [
                        int(v) if _fits_int64(v) else t for v, t in zip(values, typed, strict=True)
                    ]
                return typed
        return values


class TextColumn(Column):
    """Cells that are all text. Spaces around them do not count."""

    def __init__(self, cells: pa.Array | Sequence[str | None], *, narrow: bool = False) -> None:
        raw = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
        self.narrow = narrow
        whole = numbers.integers(raw)
        self._plain = (
            numbers.cast(raw, pa.float64())
            if whole is None
            else whole.cast(pa.float64(), safe=False)
        )
        """The usual numeric column, in which every cell is a number as programs write it."""
        self.text = raw if self._plain is not None else trimmed(raw)
        """Trimmed, with null for an empty cell."""
        self._integers = whole if self._plain is not None else numbers.integers(self.text)

    def survey(self) -> tuple[NDArray[np.float64], Counter[str]]:
        filled = len(self.text) - self.text.null_count
        if self._plain is not None:
            values, cells = self._plain.to_numpy(zero_copy_only=False), Counter(numbers=filled)
        else:
            values, cells = numbers.survey(self.text)
        cells["filled"] = filled
        if cells["numbers"] < filled:
            cells["vectors"] = self._count(numbers.BRACKETED_VECTOR, initials=b"[({")
            if numbers.is_vector(self.text.drop_null()[0].as_py()):
                cells["runs"] = filled - cells["numbers"] - cells["vectors"]
            cells["objects"] = self._count(r'(?s)^\{\s*(".*)?\}$', initials=b"{")
            cells["booleans"] = self._count("(?i)^(true|false)$", initials=b"tTfF")
        elif _all_whole(values[:8]) and _all_whole(values):
            if self._integers is not None:
                cells["integers"] = filled
            else:
                cells["codes"] = self._count(_CODE, initials=b"+-0123456789")
        return values, cells

    def values(self) -> list[Any]:
        return self.text.to_pylist()

    def numbers(self, notation: Notation) -> NDArray[np.float64]:
        if self._plain is not None and notation.is_plain:
            return self._plain.to_numpy(zero_copy_only=False)
        return numbers.parse(self.text, notation)

    def flattened(self) -> tuple[Column, NDArray[np.integer]]:
        text = pc.utf8_trim(self.text, "[](){} \n\t")
        if (own_separator := matches(text, _COMMAS_ARE_DECIMAL)).any():
            with_points = pc.replace_substring(pc.replace_substring(text, ",", "."), ";", " ")
            text = pc.if_else(own_separator, with_points, text)
        lists = pc.utf8_split_whitespace(pc.replace_substring(text, ",", " "))
        return TextColumn(lists.flatten()), _lengths(lists)

    def keys(self, of_type: type) -> "list[Any] | pa.Array":
        keys = self._integers if of_type is int else self.text if of_type is str else None
        return super().keys(of_type) if keys is None or keys.null_count else keys

    def typed(self, as_type: ValueType, notation: Notation) -> "list[Any] | pa.Array":
        if as_type == "text":
            return self.text
        if as_type == "integer" and self._integers is not None:
            return self._integers
        if as_type == "number" and np.isfinite(values := self.numbers(notation)).all():
            return pa.array(values)
        return super().typed(as_type, notation)

    def _count(self, pattern: str, initials: bytes) -> int:
        if not self._initials.intersection(initials):
            return 0
        return int(matches(self.text, pattern, initials).sum())

    @cached_property
    def _initials(self) -> set[int]:
        return first_bytes(self.text)


class ValueColumn(Column):
    """Cells that are JSON values, of any mix of types."""

    def __init__(self, cells: Sequence[Any]) -> None:
        self.cells = cells
        self.types = set(map(type, cells))

    def survey(self) -> tuple[NDArray[np.float64], Counter[str]]:
        parsed, cells = self._text.survey() if str in self.types else (np.nan, Counter[str]())
        cells["text"] = cells["filled"]
        for of_type in self.types - {str, type(None)}:
            own: list[Any] = [cell for cell in self.cells if type(cell) is of_type]
            cells["filled"] += len(own)
            if of_type is list:
                cells["vectors"] += sum(type(cell[0]) in (int, float) for cell in own if cell)
            else:
                cells[_SORTS[of_type]] += len(own)
            if of_type is int and min(own) >= -(2**63) and max(own) < 2**63:
                cells["integers"] += len(own)
        return np.where(np.isnan(self._own_numbers), parsed, self._own_numbers), cells

    def values(self) -> list[Any]:
        return list(self.cells)

    def numbers(self, notation: Notation) -> NDArray[np.float64]:
        own = self._own_numbers
        return (
            np.where(np.isnan(own), self._text.numbers(notation), own) if str in self.types else own
        )

    def flattened(self) -> tuple[Column, NDArray[np.integer]]:
        if list not in self.types:
            return self._text.flattened()
        lists = [cell if type(cell) is list else [] for cell in self.cells]
        return ValueColumn(list(chain.from_iterable(lists))), np.array(list(map(len, lists)))

    @cached_property
    def _text(self) -> TextColumn:
        if self.types <= {str, type(None)}:
            return TextColumn(self.cells)
        return TextColumn([cell if type(cell) is str else None for cell in self.cells])

    @cached_property
    def _own_numbers(self) -> NDArray[np.float64]:
        """The cells that are numbers and not text, with NaN for the rest."""
        if self.types == {float}:
            return np.array(self.cells)
        if not self.types & {int, float}:
            return np.full(len(self.cells), np.nan)
        return np.array(
            [v if type(v) in (int, float) and abs(v) < 1e308 else np.nan for v in self.cells], float
        )


class ArrowColumn(Column):
    """Cells of one numeric type, or lists of it."""

    def __init__(self, cells: pa.Array) -> None:
        self.cells = cells
        self.scalar = pa.types.is_primitive(cells.type)
        self.narrow = self.scalar and (cells.type.bit_width <= 16 or cells.type == pa.float32())

    def survey(self) -> tuple[NDArray[np.float64], Counter[str]]:
        filled = len(self.cells) - self.cells.null_count
        cells = Counter({"filled": filled, "numbers" if self.scalar else "vectors": filled})
        if pa.types.is_integer(self.cells.type) and numbers.cast(self.cells, pa.int64()):
            cells["integers"] = filled
        return self.numbers(Notation()), cells

    def values(self) -> list[Any]:
        return self.cells.to_pylist()

    def numbers(self, notation: Notation) -> NDArray[np.float64]:
        if not self.scalar:
            return np.full(len(self.cells), np.nan)
        return self.cells.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)

    def flattened(self) -> tuple[Column, NDArray[np.integer]]:
        if self.scalar:
            return self, np.ones(len(self.cells), int)
        return ArrowColumn(self.cells.flatten()), _lengths(self.cells)


def _all_whole(values: NDArray[np.float64]) -> bool:
    return not (np.floor(values) < values).any()


def _lengths(lists: pa.Array) -> NDArray[np.integer]:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _fits_int64(value: object) -> bool:
    return bool(_is_integer(text := str(value))) and -(2**63) <= int(text) < 2**63


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _as_object(row: int, value: object) -> object:
    try:
        return jiter.from_json(value.encode()) if isinstance(value, str) else value
    except ValueError as error:
        raise CellError(row, f"the cell is not JSON: {error}") from None


def _not_a_number(row: int, cell: object, notation: Notation) -> object:
    """The payload value of a cell in a column of numbers that gave no finite one."""
    if not numbers.is_number(str(cell)):
        return cell
    if any(map(str.isdigit, str(cell))):
        raise CellError(row, numbers.fault(cell, notation))
    return None if str(cell).lower() == "nan" else str(cell)
