"""What an export holds beside its items, so that a build from it gives the same index."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import annidx
from annidx.errors import InputError
from annidx.files.layout import METADATA_KEY, Layout

if TYPE_CHECKING:
    from annidx.api.packed_column import PackedColumn
    from annidx.files.items import FieldRequest, ReadRequest

COLUMNS = ["id", "vector", "payload"]
SETTINGS_KEY = b"annidx"
"""Where the metadata of a Parquet file holds the index's settings, as JSON."""
_TYPES = {
    "metric": str, "kind": str, "options": dict, "dtype": str,
    "text_fields": list | dict, "language": str, "metadata": dict, "vector_fields": dict,
}  # fmt: skip
_TAKEN_NAMES = "id", "ids", "payload", "payloads", "annidx"

# A spreadsheet would run text that starts like this. A leading ' keeps it text.
is_formula = re.compile(r"(?![-+][0-9.]+$)(\s*[-+=@]|[\t\r])").match


def settings_of(index: "annidx.Index", *, is_model: bool) -> dict[str, Any]:
    """The arguments of `annidx.build` that made this index. A model's export is only its rows."""
    info = index.info()
    metadata = {} if is_model else index.metadata
    if (columns := info["columns"]) and METADATA_KEY not in metadata:
        metadata |= Layout(columns=columns, vector=columns).to_metadata()
    info |= {"kind": info["requested_kind"], "metadata": metadata}
    if "vector_fields" in info:  # The first field's other settings are those of the index.
        (name, first), *others = index.vector_fields.items()
        info["vector_fields"] = {name: {"type": first.type, "dim": first.dim}}
        info["vector_fields"] |= {name: vars(field) for name, field in others}
    return {name: info[name] for name in _TYPES if info.get(name) is not None}


def column_of(field: str) -> str:
    """The column or array in which an export has a vector field."""
    return f"vector.{field}" if field.lower() in _TAKEN_NAMES else field


def wanted_fields(request: "ReadRequest", settings: dict[str, Any]) -> Mapping[str, "FieldRequest"]:
    """Those that the request names or, if it leaves that to the file, those of an export."""
    from annidx.files.items import FieldRequest

    if request.fields != {}:
        return request.fields or {}
    return {
        name: FieldRequest([column_of(name)], True, *map(own.get, ("type", "dim", "metric")))
        for name, own in settings.get("vector_fields", {}).items()
    }


def packed(
    items: "annidx.Items", fields: Mapping[str, "annidx.VectorField"]
) -> dict[str, "PackedColumn"]:
    from annidx.api.checks.columns import pack

    return {name: pack(items.named_vectors[name], field) for name, field in fields.items()}


def as_record(id_: Any, vectors: Mapping[str, Any], payload: Any) -> dict[str, Any]:
    """One item as JSON values."""
    plain = {
        column_of(name): vector.tolist() if hasattr(vector, "tolist") else vector
        for name, vector in vectors.items()
    }
    return {"id": id_, **plain, "payload": payload}


def parse_settings(stored: bytes) -> dict[str, Any]:
    try:
        found = json.loads(stored)
        settings = {name: found[name] for name in _TYPES if name in found}
        if all(isinstance(value, _TYPES[name]) for name, value in settings.items()) and all(
            isinstance(field, dict) for field in settings.get("vector_fields", {}).values()
        ):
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
