"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1.234,5 and 1 234,5.

Each cell speaks for itself, except those like 1,234 and 1.234. A `Notation` settles them.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annidx.files.cells import matches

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
_PLAIN = f"[-+]?(?:[0-9]+\\.?[0-9]*|\\.[0-9]+){_EXPONENT}"

is_number = re.compile(_NUMBER).match
is_plain_number = re.compile(_PLAIN).fullmatch
# As a spreadsheet saves formatted cells: $1,299.50, -$5, ($5), 1.299,50 € and 12.5%.
_DIGITS = f"[0-9][0-9.,{_SPACES}]*"
AMOUNT = rf"^[-+−(]?(?:\p{{Sc}}[-({_SPACES}]*{_DIGITS}|{_DIGITS}[%\p{{Sc}}])\)?$"
# What follows the first number tells a vector from "(555) 0100", "(2 kids)" and "[1] see below".
BRACKETED_VECTOR = rf"^[\[({{][\s\[]*{_PLAIN}\s*(?:[,;]|\s[-+.0-9]|\](?:$|[\s,]*[\[\]]))"
# As Python prints them: [np.float32(0.1), ...], array([0.1, ...], dtype=float32), tensor([...]).
_CALL = r"(?:np\.float[0-9]+|np\.u?int[0-9]+|array|tensor)\("
PRINTED_VECTOR = rf"^(?:[\[(][\s\[]*{_CALL}|{_CALL}\s*\[)[\s\[]*{_PLAIN}"
QUOTED_VECTOR = rf"""^\[[\s\[]*["']{_PLAIN}["']"""
is_vector = re.compile(rf"{BRACKETED_VECTOR}|{PRINTED_VECTOR}|{_PLAIN}(?:[\s,;]+{_PLAIN})+$").match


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


def cast(cells: pa.Array, to: pa.DataType) -> pa.Array | None:
    """The cells as plain numbers, if every one is one or is null. Floats may round."""
    try:
        cells[:8].cast(to, safe=False)  # Arrow is slow to refuse a long column.
        return cells.cast(to, safe=pa.types.is_integer(to))
    except pa.ArrowInvalid:
        return None


def survey(text: pa.Array) -> dict[str, int]:
    """Counts of the numbers, and of what their marks prove."""
    point, comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
    return {
        # Among numbers, NaN and inf are numbers too.
        "numbers": int(matches(text, _NUMBER).sum()) if (point | comma).any() else 0,
        "decimal commas": int((comma & ~point).sum()),
        "grouping commas": int((point & ~comma & matches(text, ",")).sum()),
        "grouping points": int((comma & ~point & matches(text, r"\.")).sum()),
    }


def parse(text: pa.Array, notation: Notation) -> NDArray[np.float64]:
    """The cells' values, with NaN for what is no number or is left in doubt."""
    if notation.is_plain and (plain := cast(text, pa.float64())) is not None:
        return plain.to_numpy(zero_copy_only=False)
    point, comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
    numeric = point | comma
    if notation.in_doubt:
        numeric &= ~matches(text, _ambiguous(notation.in_doubt))
    by_comma = comma if notation.decimal == "," else ~point
    commas_as_points = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(by_comma, commas_as_points, pc.replace_substring(text, ",", ""))
    text = pc.replace_substring(pc.replace_substring_regex(text, f"[{_SPACES}]", ""), "−", "-")
    return pc.if_else(numeric, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def without_calls(text: pa.Array) -> pa.Array:
    """Printed vectors as plain lists."""
    if not matches(text, _CALL).any():
        return text
    return pc.replace_substring_regex(text, rf"{_CALL}\s*(\[[^()]*\]|[^(),]*)[^()]*\)", r"\1")


def fault(cell: object, notation: Notation) -> str:
    """Why a cell gave no finite number."""
    if cell is None:
        return "the cell is empty"
    text = cell.strip() if isinstance(cell, str) else str(cell)
    if text == "...":
        return "'...' stands for numbers that were lost in printing: write each vector's tolist()"
    if notation.in_doubt and re.match(_ambiguous(notation.in_doubt), text):
        return (
            f"{text!r} is ambiguous, as its mark may be a decimal mark or separate thousands: "
            "settle it with --decimal comma or --decimal point"
        )
    return f"{text[:60]!r} is not a {'finite ' if is_number(text) else ''}number"


def _ambiguous(marks: str) -> str:
    return f"^{_SIGN}{_FIRST_GROUP}[{marks}][0-9]{{3}}$"
