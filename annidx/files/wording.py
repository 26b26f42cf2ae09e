"""Counts, names and values as text, for messages and for files."""

import json
import re
from collections.abc import Callable, Iterable

# Control codes, line separators, the marks that reorder text, and undecodable bytes of a path.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMES_SHOWN = 12
_LONGEST_NAME = 200

Report = Callable[[float], None]
"""Is told what share of some work is done."""


def printable(text: str) -> str:
    """The text with escapes in place of whatever a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def to_json(value: object) -> str:
    """One line of JSON, which is also safe to show on a terminal."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str]) -> str:
    """Names for a message, without the middle of a long list."""
    names = [name[:_LONGEST_NAME] for name in names]
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    return f"{', '.join(names[: _NAMES_SHOWN - 2])}, ... {names[-1]} ({len(names):,} in all)"
