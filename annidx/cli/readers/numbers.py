"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1.234,5 and 1 234,5.

Each cell speaks for itself, except those like 1,234 and 1.234. A `Notation` settles them.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.cli.readers.cells import buffers, matches

_SIGN = "[-+−]?"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_SPACES = " \u00a0\u202f\u2009'’"
_FIRST_GROUP = "[1-9][0-9]{0,2}"


def _written_with(mark: str, other: str) -> str:
    grouped = f"{_FIRST_GROUP}(?:[{other}{_SPACES}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return f"{_SIGN}(?:(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}|{grouped})"


_WITH_POINT = f"^{_written_with('.', ',')}$"
_WITH_COMMA = f"^{_written_with(',', '.')}$"
_NUMBER = f"{_WITH_POINT}|{_WITH_COMMA}|^{_SIGN}(?i:nan|inf|infinity)$"
_INITIALS = "0123456789.,+-−".encode()
_PLAIN = f"[-+]?(?:[0-9]+\\.?[0-9]*|\\.[0-9]+){_EXPONENT}"

is_number = re.compile(_NUMBER).match
is_plain_number = re.compile(_PLAIN).fullmatch
# What follows the first number tells a vector from "(555) 0100", "(2 kids)" and "[1] see below".
BRACKETED_VECTOR = rf"^[\[({{]\s*{_PLAIN}\s*(?:[,;]|\s[-+.0-9]|\]$)"
is_vector = re.compile(rf"{BRACKETED_VECTOR}|{_PLAIN}(?:[\s,;]+{_PLAIN})+$").match


class Notation(NamedTuple):
    """How to read a number with one mark and three digits after it."""

    decimal: str = "."
    in_doubt: str = ""
    """The marks for which nothing in the file tells."""

    @property
    def is_plain(self) -> bool:
        """Whether a point is always a decimal mark."""
        return self.decimal == "." and "." not in self.in_doubt

    @classmethod
    def settle(cls, stated: str | None, seen: Mapping[str, int]) -> Self:
        """Go by what the user stated or else by the other numbers, as counted by `survey`."""
        if stated:
            return cls("," if stated in (",", "comma") else ".")
        if not seen["decimal commas"]:
            return cls(".", "" if seen["grouping commas"] else ",")
        if seen["grouping commas"]:
            return cls(".", ".,")
        return cls(",", "" if seen["grouping points"] else ".")


def integers(text: pa.Array) -> pa.Array | None:
    """The text as int64, if that keeps every cell's spelling, as it would not 007's or -0's."""
    if (values := cast(text, pa.int64())) is None:
        return None
    data, offsets = buffers(text)
    starts = offsets[:-1][np.diff(offsets) > 1]
    first_digits = data[starts + (data[starts] == ord("-"))]
    return None if (first_digits == ord("0")).any() else values


def cast(text: pa.Array, to: pa.DataType) -> pa.Array | None:
    """The text as plain numbers, if every cell is one or is null."""
    try:
        text[:8].cast(to)  # Arrow is slow to refuse a long column.
        return text.cast(to)
    except pa.ArrowInvalid:
        return None


def survey(text: pa.Array) -> tuple[NDArray[np.float64], Counter[str]]:
    """The cells' likeliest values, and counts of the numbers and of what their marks prove."""
    if (plain := cast(text, pa.float64())) is not None:
        return plain.to_numpy(zero_copy_only=False), Counter(numbers=len(text) - text.null_count)
    values, seen = np.full(len(text), np.nan), Counter[str]()
    numeric = matches(text, _NUMBER, _INITIALS)
    if numeric.any():
        numeric |= matches(text, _NUMBER, b"nNiI")  # Among numbers, NaN and inf are numbers too.
        text = text.filter(numeric)
        point, comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
        seen["numbers"] = len(text)
        seen["decimal commas"] = int((comma & ~point).sum())
        seen["grouping commas"] = int((point & ~comma & matches(text, ",")).sum())
        seen["grouping points"] = int((comma & ~point & matches(text, r"\.")).sum())
        values[numeric] = _convert(text, comma & ~point)
    return values, seen


def parse(text: pa.Array, notation: Notation) -> NDArray[np.float64]:
    """The cells' values, with NaN for what is no number or is left in doubt."""
    if notation.is_plain and (plain := cast(text, pa.float64())) is not None:
        return plain.to_numpy(zero_copy_only=False)
    values = np.full(len(text), np.nan)
    point, comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
    numeric = point | comma
    if notation.in_doubt:
        numeric &= ~matches(text, _ambiguous(notation.in_doubt))
    by_comma = comma if notation.decimal == "," else ~point
    values[numeric] = _convert(text.filter(numeric), by_comma[numeric])
    return values


def fault(cell: object, notation: Notation) -> str:
    """Why a cell gave no finite number."""
    if cell is None:
        return "the cell is empty"
    text = cell.strip() if isinstance(cell, str) else str(cell)
    if notation.in_doubt and re.match(_ambiguous(notation.in_doubt), text):
        return (
            f"{text!r} is ambiguous, as its mark may be a decimal mark or separate thousands: "
            "settle it with --decimal comma or --decimal point"
        )
    return f"{text[:60]!r} is not a {'finite ' if is_number(text) else ''}number"


def _ambiguous(marks: str) -> str:
    return f"^{_SIGN}{_FIRST_GROUP}[{marks}][0-9]{{3}}$"


def _convert(numbers: pa.Array, by_comma: NDArray[np.bool_]) -> NDArray[np.float64]:
    commas_as_points = pc.replace_substring(pc.replace_substring(numbers, ".", ""), ",", ".")
    numbers = pc.if_else(by_comma, commas_as_points, pc.replace_substring(numbers, ",", ""))
    if (plain := cast(numbers, pa.float64())) is None:
        numbers = pc.replace_substring_regex(numbers, f"[{_SPACES}]", "")
        plain = pc.replace_substring(numbers, "−", "-").cast(pa.float64())
    return plain.to_numpy()
