"""A reply as JSON, given up at its limit.

A generator stands for an array that is too long to hold as objects. It yields lists, which are
runs of the array's items, or dicts, which are single items and may hold generators themselves.
"""

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from msgspec.json import encode as to_json

from annidx.server import bodies
from annidx.server.job import Encoded, Job
from annidx.server.refusals import too_long


def encode(reply: dict[str, Any], job: Job) -> Encoded:
    if not _has_generator(reply):
        return _admitted(to_json(reply), 0, job)
    text = bytearray()  # One block goes back to the system; pieces would stay in a thread's heap.
    for piece in _pieces(reply):
        text += _admitted(piece, len(text), job)
    return text


def _has_generator(fields: dict[str, Any]) -> bool:
    types = set(map(type, fields.values()))
    inner = (value for value in fields.values() if type(value) is dict)
    return GeneratorType in types or (dict in types and any(map(_has_generator, inner)))


def _admitted(piece: bytes, so_far: int, job: Job) -> bytes:
    check_reply_size(so_far + len(piece))
    job.keep(len(piece))
    return piece


def check_reply_size(size: int) -> None:
    if size > bodies.MAX_REPLY_BYTES:
        raise too_long(
            f"a reply may hold {bodies.MAX_REPLY_BYTES:,} bytes; "
            "ask for fewer items, or choose less of their payloads with fields"
        )


def _pieces(value: Any) -> Iterator[bytes]:
    if type(value) is GeneratorType:
        before = b"["
        for part in value:
            yield before
            yield from [to_json(part)[1:-1]] if type(part) is list else _pieces(part)
            before = b","
            del part  # Before the next is made.
        yield b"]" if before == b"," else b"[]"
    elif type(value) is dict and _has_generator(value):
        for at, (key, item) in enumerate(value.items()):
            yield (b"," if at else b"{") + to_json(key) + b":"
            yield from _pieces(item)
        yield b"}"
    else:
        yield to_json(value)
