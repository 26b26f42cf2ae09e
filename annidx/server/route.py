"""How a JSON request becomes a call, and the call's result or error a reply.

FastAPI's own handler parses on the event loop, checks the reply against its model and echoes bad
input, at several times the cost of a search. Here FastAPI only routes and documents.
"""

import codecs
from collections.abc import Callable, Coroutine
from typing import Any, get_type_hints

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from annidx.server.bodies import MAX_BODY_BYTES, Body, Fault
from annidx.server.threads import Threads

_MAX_FAULTS = 20


def bad_field(field: str, message: str) -> HTTPException:
    """A 422 in the shape that FastAPI gives its own."""
    return HTTPException(422, [Fault(loc=["body", field], msg=message, type="value_error")])


def json_route(threads: Threads) -> type[APIRoute]:
    """A class of routes whose functions take a `Body` named `body`, and run on `threads`."""

    class JsonRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            model = get_type_hints(self.endpoint)["body"]

            def answer(raw: bytes) -> bytes:
                return to_json(self.endpoint(_parse(model, raw)), inf_nan_mode="null")

            async def handle(request: Request) -> Response:
                raw = await _read(request)
                reply = await threads.run(lambda: answer(raw))
                return Response(reply, media_type="application/json")

            return handle

    return JsonRoute


async def _read(request: Request) -> bytes:
    headers = dict(request.scope["headers"])
    declared = headers.get(b"content-length", b"")
    if declared.isdigit():
        _check_size(int(declared))
    # A web page can send the other types without asking the server first.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HTTPException(415, "send JSON, with the header 'Content-Type: application/json'")
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            _check_size(size)
            chunks.append(chunk)
    except ClientDisconnect:
        raise HTTPException(400, "the request ended before its body did") from None
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"a body may hold {MAX_BODY_BYTES:,} bytes; send several requests")


def _parse(model: type[Body], raw: bytes) -> Body:
    try:
        return model.model_validate_json(raw.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        faults = [
            Fault(loc=["body", *fault["loc"]], msg=fault["msg"], type=fault["type"])
            for fault in error.errors(include_input=False)[:_MAX_FAULTS]
        ]
        raise HTTPException(422, faults) from None
