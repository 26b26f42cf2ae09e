"""Parsing a long body from cut to cut, so that other threads run in between.

A piece becomes valid JSON by opening and closing the brackets around it. Each of those arrays and
objects gets a mark, by which its parts are joined again.
"""

import secrets
from itertools import pairwise
from typing import Any

from pydantic_core import from_json

from annidx.server import bodies
from annidx.server.refusals import invalid_json, too_large
from annidx.server.survey import Cut, Survey

# No client can know these.
LEFT_OUT, _FIRST, _LAST = (secrets.token_hex(16) for _ in range(3))

_OPENING = {ord("["): b"[", ord("{"): f'{{"{_FIRST}":'.encode()}
_CLOSING = {ord("["): f',"{_LAST}"]'.encode(), ord("{"): f',"{_LAST}":0}}'.encode()}


def load(raw: bytearray, found: Survey) -> Any:
    """The body's value, with `LEFT_OUT` in place of its batch."""
    whole, unfinished, batch = None, list[Any](), found.batch
    for start, stop in pairwise([Cut(0, b""), *found.cuts, Cut(len(raw), b"")]):
        if batch and start.at <= batch.start < stop.at:
            text = raw[start.at : batch.start] + f'"{LEFT_OUT}"'.encode()
            text += raw[batch.stop : stop.at]
        else:
            text = raw[start.at : stop.at]
        opening = b"".join(map(_OPENING.__getitem__, start.inside)) + b"0" * bool(start.inside)
        closing = b"".join(map(_CLOSING.__getitem__, reversed(stop.inside)))
        try:
            piece = from_json(opening + text + closing)
        except ValueError as error:
            problem = str(error).partition(" at line ")[0]
            raise invalid_json(f"{problem}, within bytes {start.at:,} to {stop.at:,}") from None
        if not unfinished:
            whole = piece
        _continue(unfinished, piece)
        unfinished = _unmark(whole, len(stop.inside))
    return whole


def _continue(unfinished: list[Any], piece: Any) -> None:
    for container in unfinished:
        rest = piece
        if type(container) is list:
            piece = rest.pop(0)
            container += rest
        else:
            piece = rest.pop(_FIRST)
            container |= rest
            if len(container) - (_LAST in container) > bodies.MAX_KEYS:
                raise too_large(bodies.MAX_KEYS, "keys in one object")


def _unmark(whole: Any, depth: int) -> list[Any]:
    """The arrays and objects that the next piece continues, from the outermost."""
    unfinished, candidates = [], iter([whole])
    for _ in range(depth):
        container = next(filter(_is_marked, candidates))
        unfinished.append(container)
        is_list = type(container) is list
        del container[-1 if is_list else _LAST]
        candidates = reversed(container if is_list else container.values())
    return unfinished


def _is_marked(value: Any) -> bool:
    return value[-1:] == [_LAST] if type(value) is list else type(value) is dict and _LAST in value
