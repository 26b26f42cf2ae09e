"""Reading a body and sending a reply, within their limits of size and time."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from fastapi import HTTPException
from starlette.types import Receive, Scope, Send

from annidx.server.bodies import MAX_BODY_BYTES
from annidx.server.job import Encoded, Job
from annidx.server.refusals import fault, too_large

JSON = b"application/json"
STALL_SECONDS = 30.0
SLOWEST_RATE = 32 << 10
"""Bytes a second."""
PIECE_BYTES = 256 << 10
_UNCLAIMED_BYTES = 256 << 10  # A longer body gets all its room before more of it is read.
_CONNECTION_BYTES = 8 << 10
_SLOWEST_PARSING = 2 << 20  # Bytes a second.

_Value = TypeVar("_Value")


class _Pace:
    """A client may fall `STALL_SECONDS` behind the slowest rate, and saves no time for later."""

    def __init__(self) -> None:
        self._left, self.waited = STALL_SECONDS, 0.0

    async def keep(self, step: Awaitable[_Value]) -> _Value:
        start = monotonic()
        async with asyncio.timeout(self._left):
            value = await step
        seconds = monotonic() - start
        self._left -= seconds
        self.waited += seconds
        return value

    def credit(self, size: int) -> None:
        self._left = min(self._left + size / SLOWEST_RATE, STALL_SECONDS)


async def read_body(scope: Scope, receive: Receive, job: Job, media_type: bytes = JSON) -> None:
    """Into `job.body`. The time to send it and to parse it is added to the job's deadline."""
    headers = dict(scope["headers"])
    length = headers.get(b"content-length", b"")
    declared = int(length) if length.isdigit() else 0
    if declared > MAX_BODY_BYTES:
        raise too_large(MAX_BODY_BYTES, "bytes")
    # A web page can send the other types without asking the server first, but only by POST.
    if scope.get("method") in ("PUT", "DELETE") and not (
        declared or b"transfer-encoding" in headers
    ):
        job.body += b"{}"
    elif headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != media_type:
        what = "JSON" if media_type == JSON else "what annidx.connect of the server's version does"
        wanted = f"send {what}, with the header 'Content-Type: {media_type.decode()}'"
        raise HTTPException(415, wanted)
    if scope["query_string"]:
        raise HTTPException(422, [fault([], "options go in the body, and not in the URL")])
    if declared > _UNCLAIMED_BYTES:
        await job.for_body.wait_for(declared, job.deadline)

    pace, has_more = _Pace(), True
    while has_more:
        try:
            message = await pace.keep(receive())
        except TimeoutError:
            detail = "the body stalled, or came too slowly"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "the request ended before its body did")
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        if has_more:
            pace.credit(len(chunk))
        if (size := len(job.body) + len(chunk)) > MAX_BODY_BYTES:
            raise too_large(MAX_BODY_BYTES, "bytes")
        is_open_ended = has_more and size > max(declared, _UNCLAIMED_BYTES)
        room = MAX_BODY_BYTES if is_open_ended else max(size, _CONNECTION_BYTES)
        if not job.for_body.grow(room):
            await job.for_body.wait_for(room, job.deadline + pace.waited)
        job.body += chunk
    job.for_body.shrink(max(len(job.body), _CONNECTION_BYTES))
    job.deadline += pace.waited + len(job.body) / _SLOWEST_PARSING


async def send_reply(send: Send, reply: Encoded, job: Job, media_type: bytes) -> None:
    """A piece at a time, since the server would copy it all. A client that lags gets no more."""
    headers = [(b"content-length", b"%d" % len(reply)), (b"content-type", media_type)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if len(reply) <= PIECE_BYTES:
        await send({"type": "http.response.body", "body": bytes(reply)})
        return
    job.drop_body()
    pace = _Pace()
    with suppress(TimeoutError):
        for start in range(0, len(reply), PIECE_BYTES):
            piece, has_more = reply[start : start + PIECE_BYTES], start + PIECE_BYTES < len(reply)
            await pace.keep(
                send({"type": "http.response.body", "body": bytes(piece), "more_body": has_more})
            )
            pace.credit(len(piece))
            await asyncio.sleep(0)  # While the client keeps up, `send` lets nothing else run.
