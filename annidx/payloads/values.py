"""Checks payloads and metadata, and copies them into values that msgpack and JSON both keep."""

import math
import reprlib
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from annidx.errors import InputError
from annidx.payloads.conversion import plain

MAX_PAYLOAD_BYTES = 16 << 20
"""Counting the UTF-8 bytes of every key and string, and 8 for every value."""
MAX_PAYLOAD_DEPTH = 64
"""Levels of dicts and lists, the payload itself being the first."""

_VALUE_BYTES = 8
_LOWEST_INT, _HIGHEST_INT = -(2**63), 2**64 - 1  # What msgpack can hold.

Payload = dict[str, Any]


def clean_payload(payload: object, row: int) -> Payload | None:
    """A deep copy made of plain JSON values, or an `InputError` that names the row and key."""
    if payload is None:
        return None
    if type(payload) is dict and _is_flat_and_clean(payload):
        return payload.copy()
    copier = _Copier("payloads", "the payload of ", row)
    if not isinstance(payload, Mapping):
        raise copier.refusal(f"must be a dict or None, not {type(payload).__name__}", ())
    return copier.copy(payload, ())


def clean_metadata(value: object) -> Payload:
    """Like `clean_payload`, for the metadata of a whole index. None is an empty dict."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(
            f"metadata must be a dict, not {type(value).__name__}", argument="metadata"
        )
    return _Copier("metadata", "the metadata").copy(value, ())


def clean_change(value: object) -> Payload:
    """Like `clean_payload`, for the keys that an update sets on every item that matches."""
    if not isinstance(value, Mapping):
        problem = f"with where, payloads must be one dict, not {type(value).__name__}"
        raise InputError(problem, argument="payloads")
    return _Copier("payloads", "the payload").copy(value, ())


def _is_flat_and_clean(payload: dict[Any, Any]) -> bool:
    """Whether a shallow copy will do. This is the usual case, and several times faster."""
    size = 0
    for key, value in payload.items():
        if type(key) is not str or not key.isascii():
            return False
        size += len(key)
        kind = type(value)
        if kind is str:
            if not value.isascii():
                return False
            size += len(value)
        elif kind is int:
            if not _LOWEST_INT <= value <= _HIGHEST_INT:
                return False
        elif kind is float:
            if not math.isfinite(value):
                return False
        elif kind is not bool and value is not None:
            return False
    return size + _VALUE_BYTES * len(payload) <= MAX_PAYLOAD_BYTES


def _set_order(value: object) -> tuple[str, Any]:
    """A set's own order changes from one process to the next."""
    if isinstance(value, int | float):
        return "a number", value
    return type(value).__name__, value if isinstance(value, str) else repr(value)


_Path = tuple[str | int, ...]


class _Copier:
    """Copies one payload, counting as it goes so that a huge or circular one is refused early."""

    def __init__(self, argument: str, *subject: str | int) -> None:
        self._argument, self._subject = argument, subject
        self._size = 0

    def copy(self, value: object, path: _Path) -> Any:
        if isinstance(value, np.ndarray):
            self._check_room(value.size, path)
            # Either way of listing would turn times of some units into integers.
            whole = value.dtype.kind not in "mM"
            value = value.tolist() if whole else list(value) if value.ndim else value[()]
        value = plain(value)
        if value is None:
            return None
        if isinstance(value, str):
            return self._text(value, path)
        if isinstance(value, float):
            if math.isinf(value):
                raise self.refusal("holds an infinity, which JSON cannot express", path)
            return None if math.isnan(value) else value
        if isinstance(value, int):
            if not _LOWEST_INT <= value <= _HIGHEST_INT:
                raise self.refusal("holds an integer beyond 64 bits", path)
            return value
        if not isinstance(value, list | tuple | Set | Mapping):
            problem = f"holds a value of type {type(value).__name__}, which is not a JSON value"
            raise self.refusal(problem, path)
        if len(path) >= MAX_PAYLOAD_DEPTH:
            raise self.refusal(f"is nested more than {MAX_PAYLOAD_DEPTH} deep", path[:1])
        self._count(_VALUE_BYTES * len(value), path)
        if not isinstance(value, Mapping):
            items = [self.copy(item, (*path, place)) for place, item in enumerate(value)]
            return sorted(items, key=_set_order) if isinstance(value, Set) else items
        copied = {}
        for given, item in value.items():
            key = plain(given)
            if not isinstance(key, str):
                raise self.refusal(f"has the key {reprlib.repr(key)}, which is no string", path)
            inner = (*path, key)
            copied[self._text(key, inner)] = self.copy(item, inner)
        return copied

    def _text(self, text: str, path: _Path) -> str:
        try:
            size = len(text) if text.isascii() else len(text.encode())
        except UnicodeEncodeError:
            raise self.refusal("holds text that is not valid Unicode", path) from None
        self._count(size, path)
        return text

    def _check_room(self, values: int, path: _Path) -> None:
        self._count(_VALUE_BYTES * values, path)
        self._size -= _VALUE_BYTES * values

    def _count(self, size: int, path: _Path) -> None:
        self._size += size
        if self._size > MAX_PAYLOAD_BYTES:
            raise self.refusal(f"is larger than {MAX_PAYLOAD_BYTES >> 20} MiB", path[:1])

    def refusal(self, problem: str, path: _Path) -> InputError:
        steps = "".join(f"[{reprlib.repr(step)}]" for step in path[1:])
        place = f", at key {reprlib.repr(path[0])}{steps}," if path else ""
        return InputError.at_row(*self._subject, f"{place} {problem}", argument=self._argument)
