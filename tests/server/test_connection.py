"""Limits on what never reaches the application."""

import asyncio
import re
from contextlib import suppress
from itertools import count

import pytest
import uvicorn
from uvicorn.server import ServerState

from annidx.server import connection, transfer
from annidx.server.connection import Connection

HEAD = b"GET / HTTP/1.1\r\nHost: localhost\r\n"


async def answer(scope, receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


async def echo(scope, receive, send):
    body, message = b"", {"more_body": True}
    while message["more_body"]:
        body += (message := await receive())["body"]
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"<%s>" % body})


async def replies_to(*pieces, application=answer):
    """All that comes until the server ends the connection."""
    config = uvicorn.Config(application, ws="none", log_config=None, timeout_keep_alive=600)
    loop, received = asyncio.get_running_loop(), b""
    server = await loop.create_server(lambda: Connection(config, ServerState(), {}), "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    try:
        async with asyncio.timeout(20):
            with suppress(ConnectionError):
                for piece in pieces:
                    received += await reader.read(1 << 16) if piece is None else b""
                    writer.write(piece or b"")
                while more := await reader.read(1 << 16):
                    received += more
    finally:
        writer.close()
        server.close()
    return received


@pytest.mark.parametrize(
    "text",
    [
        HEAD + b"a: " + b"x" * connection.MAX_HEAD_BYTES,
        b"GET /" + b"x" * connection.MAX_HEAD_BYTES,
        HEAD + b"a: b\r\n" * (connection.MAX_HEADERS + 1),
        HEAD + b"a: b\r\n" * connection.MAX_HEADERS + b"\r\n",
        (HEAD + b"\r\n") * (connection.MAX_PIPELINED + 2),
    ],
    ids=["header", "path", "unfinished headers", "headers", "pipeline"],
)
async def test_an_endless_head_or_pipeline_is_refused(text):
    assert (await replies_to(text)).startswith(b"HTTP/1.1 400")


async def test_a_long_body_and_a_short_pipeline_are_not():
    upload = HEAD + b"Content-Length: 1000000\r\n\r\n" + b"x" * 1_000_000
    text = upload + (HEAD + b"\r\n") * 16 + HEAD + b"Connection: close\r\n\r\n"
    assert (await replies_to(text)).count(b"HTTP/1.1 204") == 18


@pytest.mark.parametrize("protocol", [b"h2c", b"websocket"])
async def test_an_offer_to_upgrade_is_answered_over_http_1(protocol):
    head = b"POST / HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: %s\r\n" % protocol
    replies = await replies_to(
        head + b"Expect: 100-continue\r\nContent-Length: 4\r\n\r\n",
        None,
        b"late" + head + b"Transfer-Encoding: chunked\r\n\r\n7\r\nchunked\r\n0\r\n\r\n",
        head + b"\r\n" + head + b"Connection: close\r\nContent-Length: 4\r\n\r\nlast",
        application=echo,
    )
    assert re.findall(b"<(.*)>", replies) == [b"late", b"chunked", b"", b"last"]


async def test_a_tunnel_is_refused():
    assert (await replies_to(b"CONNECT localhost:1 HTTP/1.1\r\n\r\n")).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    ("pieces", "replies"), [([], 0), ([HEAD], 0), ([HEAD + b"\r\n", None, HEAD], 1)]
)
async def test_a_head_that_stalls_is_dropped(monkeypatch, pieces, replies):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.5)
    assert (await replies_to(*pieces)).count(b"HTTP/1.1 204") == replies


async def test_past_the_limit_the_longest_silent_goes_unless_it_awaits_a_reply(monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 3)
    monkeypatch.setattr(connection, "monotonic", count().__next__)
    arrived, go_on, writers = asyncio.Queue(), asyncio.Event(), []

    async def hold(scope, receive, send):
        arrived.put_nowait(None)
        await go_on.wait()
        await answer(scope, receive, send)

    async def ask(text):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writers.append(writer)
        writer.write(HEAD + text)
        await arrived.get()
        return reader

    async def is_answered(reader):
        with suppress(ConnectionError):
            return (await reader.readline()).startswith(b"HTTP/1.1 204")
        return False

    config, state = uvicorn.Config(hold, ws="none", log_config=None), ServerState()
    loop, whole, stalled = asyncio.get_running_loop(), b"\r\n", b"Content-Length: 9\r\n\r\n"
    server = await loop.create_server(lambda: Connection(config, state, {}), "127.0.0.1", 0)
    try:
        async with asyncio.timeout(20):
            readers = [await ask(text) for text in (whole, stalled, stalled, whole)]
            assert len(state.connections) == 3
            go_on.set()
            assert [await is_answered(reader) for reader in readers] == [True, False, True, True]
    finally:
        for each in *writers, server:
            each.close()
