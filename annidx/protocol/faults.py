"""An error of the caller's own making, as JSON and back."""

from typing import Any

from annidx.errors import AnnidxError, IdNotFoundError, InputError

_LONGEST_PART = 2000


def describe(error: InputError | IdNotFoundError) -> dict[str, Any]:
    parts = error._parts or (error.problem(),)
    return {
        "parts": [_printable(part) if isinstance(part, str) else part for part in parts],
        "argument": error.argument,
        "remedy": error.remedy,
    }


def rebuilt(kind: type[AnnidxError], described: dict[str, Any]) -> AnnidxError:
    parts, argument, remedy = described["parts"], described["argument"], described["remedy"]
    return kind.at_row(*parts, argument=argument, remedy=remedy)


def _printable(text: str) -> str:
    return text[:_LONGEST_PART].encode(errors="backslashreplace").decode()
