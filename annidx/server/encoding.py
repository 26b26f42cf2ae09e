"""A reply as JSON, made in short steps and given up at its limit.

A generator stands for an array that is too long to hold as objects. It yields lists, which are
runs of the array's items, or dicts, which are single items and may hold generators themselves.
"""

from types import GeneratorType
from typing import Any

from fastapi import HTTPException
from pydantic_core import to_json

from annidx.server import bodies
from annidx.server.job import Encoded, Job
from annidx.server.refusals import fault


def encode(reply: dict[str, Any], job: Job) -> Encoded:
    if not _has_generator(reply):
        text = to_json(reply, inf_nan_mode="null")
        _admit(len(text), 0, job)
        return text
    writer = _Writer(job)
    writer.write(reply)
    return writer.text


def _has_generator(fields: dict[str, Any]) -> bool:
    return GeneratorType in map(type, fields.values())


def _admit(size: int, so_far: int, job: Job) -> None:
    if so_far + size > bodies.MAX_REPLY_BYTES:
        message = (
            f"a reply may hold {bodies.MAX_REPLY_BYTES:,} bytes; "
            "ask for fewer items, or choose less of their payloads with fields"
        )
        raise HTTPException(422, [fault([], message, "too_long")])
    job.keep(size)


class _Writer:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.text = bytearray()
        """One block, which goes back to the system. Pieces would stay in each thread's heap."""

    def write(self, value: Any) -> None:
        if type(value) is GeneratorType:
            self._write_array(value)
        elif type(value) is dict and _has_generator(value):
            for at, (key, item) in enumerate(value.items()):
                self._add(b'%s"%s":' % (b"," if at else b"{", key.encode()))
                self.write(item)
            self._add(b"}")
        else:
            self._add(to_json(value, inf_nan_mode="null"))

    def _write_array(self, parts: Any) -> None:
        before = b"["
        for part in parts:
            self._add(before)
            if type(part) is list:
                self._add(memoryview(to_json(part, inf_nan_mode="null"))[1:-1])
            else:
                self.write(part)
            before = b","
            del part  # Before the next is made.
        self._add(b"]" if before == b"," else b"[]")

    def _add(self, text: bytes | memoryview) -> None:
        _admit(len(text), len(self.text), self._job)
        self.text += text
