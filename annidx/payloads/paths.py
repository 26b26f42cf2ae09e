"""What a stored payload holds under a key or a dotted path."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any


def values_at(payload: dict[str, Any] | None, field: str) -> list[Any]:
    """Every value there, with a list spread out."""
    return [item for value in _found_at(payload or {}, field) for item in _spread(value)]


def texts_of(payload: dict[str, Any] | None, fields: Iterable[str]) -> list[list[str]]:
    """The strings under each of these fields."""
    texts = []
    for field in fields:
        if payload and "." not in field and type(value := payload.get(field)) is str:
            texts.append([value])  # The usual case, and several times faster.
        else:
            texts.append([value for value in values_at(payload, field) if type(value) is str])
    return texts


def group_of(payload: dict[str, Any] | None, field: str) -> Hashable:
    """Equal for the items of one group under `group_by`, and None for an item that is alone."""
    found = list(_found_at(payload or {}, field))
    if any(value is None or type(value) in (list, dict) for value in found):
        return None
    keys = set(map(group_key, found))
    return keys.pop() if len(keys) == 1 else None


def group_key(value: Hashable) -> Hashable:
    return (value,) if type(value) is bool else value  # To Python, True equals 1.


def _found_at(payload: dict[str, Any], field: str) -> Iterator[Any]:
    if field in payload:
        yield payload[field]
    dot = field.find(".")
    while dot >= 0:
        for inner in _spread(payload.get(field[:dot])):
            if type(inner) is dict:
                yield from _found_at(inner, field[dot + 1 :])
        dot = field.find(".", dot + 1)


def _spread(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
