"""A table as one JSON object, as pandas's `to_json` writes it."""

import re
from collections.abc import Iterable
from typing import Any

from annidx.errors import InputError

ROW_LABELS = "__index_level_0__"
"""What pandas calls them in Parquet."""
_is_count = re.compile("0|[1-9][0-9]{0,17}").fullmatch
_MILLISECONDS = range(10**11, 10**13)  # From 1973 to 2286.

Record = dict[str, Any]


def frame_records(whole: Record, orient: str | None, notes: list[str]) -> list[Any]:
    """The table's rows. Any other object is one row."""
    keyed = bool(whole) and all(isinstance(inner, dict) for inner in whole.values())
    if not keyed:
        refuse_orient(orient)
    if whole.keys() == {"schema", "data"} and "pandas_version" in str(whole["schema"]):
        records = whole["data"]
        unnamed = whole["schema"].get("primaryKey") == ["index"]
        return _labelled(records, [record.pop("index") for record in records] if unnamed else [])
    if whole.keys() - {"index"} == {"columns", "data"} and _is_rows(whole["data"]):
        labels, records = whole.get("index", []), _split(whole["columns"], whole["data"])
    elif keyed:
        turned: dict[str, Record] = {}
        for outer_key, inner in whole.items():
            for inner_key, cell in inner.items():
                turned.setdefault(inner_key, {})[outer_key] = cell
        if orient is None:
            orient = _orient(whole, turned)
            notes.append(f"read it as pandas's orient={orient!r} (--orient names the other)")
        rows = turned if orient == "columns" else whole
        labels = list(map(int, rows)) if all(map(_is_count, rows)) else list(rows)
        records = list(rows.values())
    else:
        return [whole]
    notes += [
        f"{name!r} may be times, which to_json writes as numbers unless date_format='iso'"
        for name, cell in (records[0] if records else {}).items()
        if type(cell) is int and cell in _MILLISECONDS
    ]
    return _labelled(records, labels)


def refuse_orient(orient: str | None) -> None:
    if orient is not None:
        raise InputError("--orient applies only to JSON that is one object of objects")


def _is_rows(data: object) -> bool:
    return isinstance(data, list) and all(isinstance(row, list) for row in data)


def _split(names: list[Any], rows: list[list[Any]]) -> list[Record]:
    names = list(map(str, names))
    if len(set(names)) < len(names):
        raise InputError("two of its columns have the same name")
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise InputError(f"record {number} has {len(row)} cells for {len(names)} columns")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _labelled(records: list[Record], labels: list[Any]) -> list[Record]:
    if labels == list(range(len(labels))):
        return records
    return [{ROW_LABELS: label} | record for label, record in zip(labels, records, strict=True)]


def _orient(whole: dict[str, Record], turned: dict[str, Record]) -> str:
    """A column holds one sort of value, and by default rows are numbered."""
    by_columns, by_rows = _are_uniform(whole.values()), _are_uniform(turned.values())
    if by_columns != by_rows:
        return "columns" if by_columns else "index"
    if all(map(_is_count, turned)):
        return "columns"
    raise InputError(
        "its outer keys may name the columns, as pandas's to_json has it by default, or the rows: "
        "settle it with --orient columns or --orient index"
    )


def _are_uniform(groups: Iterable[Record]) -> bool:
    sorts = ({float if type(v) is int else type(v) for v in group.values()} for group in groups)
    return all(len(own - {type(None)}) < 2 for own in sorts)
