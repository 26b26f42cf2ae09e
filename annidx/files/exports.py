"""What an export holds beside its items, so that a build from it gives the same index."""

import json
import re
from collections.abc import Iterable
from typing import Any

import annidx
from annidx.errors import InputError
from annidx.files.layout import METADATA_KEY, Layout

COLUMNS = ["id", "vector", "payload"]
SETTINGS_KEY = b"annidx"
"""Where the metadata of a Parquet file holds the index's settings, as JSON."""
_TYPES = {
    "metric": str, "kind": str, "options": dict, "dtype": str,
    "text_fields": list | dict, "language": str, "metadata": dict,
}  # fmt: skip

# A spreadsheet would run text that starts like this. A leading ' keeps it text.
is_formula = re.compile(r"(?![-+][0-9.]+$)(\s*[-+=@]|[\t\r])").match


def settings_of(index: "annidx.Index", *, is_model: bool) -> dict[str, Any]:
    """The arguments of `annidx.build` that made this index. A model's export is only its rows."""
    info = index.info()
    metadata = {} if is_model else index.metadata
    if (columns := info["columns"]) and METADATA_KEY not in metadata:
        metadata |= Layout(columns=columns, vector=columns).to_metadata()
    info |= {"kind": info["requested_kind"], "metadata": metadata}
    return {name: info[name] for name in _TYPES if info[name] is not None}


def parse_settings(stored: bytes) -> dict[str, Any]:
    try:
        found = json.loads(stored)
        settings = {name: found[name] for name in _TYPES if name in found}
        if all(isinstance(value, _TYPES[name]) for name, value in settings.items()):
            return settings
    except (ValueError, TypeError, RecursionError):
        pass
    raise InputError("the settings of the index that it was exported from are damaged")


def is_our_table(columns: Iterable[str]) -> bool:
    """Whether these are the columns of an export or of search results, whose ids are marked."""
    names = list(columns)
    return names == COLUMNS or names[:3] == ["query", "rank", "id"]


def marked(id_: str) -> str:
    """An id for a CSV cell, with a leading ' where `unmarked` needs one to give it back."""
    return f"'{id_}" if _needs_a_mark(id_) else id_


def unmarked(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_a_mark(cell) else cell


def _needs_a_mark(text: str) -> bool:
    rest = text.lstrip("'")
    return not rest[:1].strip() or bool(is_formula(rest))
