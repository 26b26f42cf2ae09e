"""uvicorn's HTTP connection, with limits on what never reaches an application.

uvicorn has no setting for the time that a head or a reply may take, and none for the size of a head
or a pipeline under httptools. Its `limit_concurrency` would let idle connections shut out /health.
"""

import asyncio
import socket
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from annidx.server import transfer

MAX_CONNECTIONS = 1000
MAX_HEAD_BYTES = 64 << 10
MAX_HEADERS = 200
MAX_PIPELINED = 64


class Connection(HttpToolsProtocol):
    """An error in one of the parser's callbacks makes uvicorn answer 400 and close."""

    _head_bytes = 0
    _for_head: asyncio.TimerHandle | None = None
    _for_reader: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # asyncio leaves this out on the socket that workers share, at 40 ms a reply.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._for_head, self._last_used = self._abort_later(), monotonic()
        if len(self.connections) > MAX_CONNECTIONS:
            # Refusing the newest would let idle or stalled connections shut out /health.
            dropped = min(self.connections, key=_worth)
            self.connections.discard(dropped)
            dropped.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._for_head)
        _cancel(self._for_reader)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._last_used = monotonic()
        self._unset_keepalive_if_required()
        self._parse(data)
        if self.transport.is_closing():
            return
        if self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self.send_400_response("The request's head is too large.")
        elif self._for_head is None and self.cycle.response_complete:
            self._for_head = self._abort_later()

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS or len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many headers or requests")
        if self.parser.should_upgrade():
            return
        _cancel(self._for_head)
        self._head_bytes, self._for_head = 0, None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._last_used = monotonic()  # The end of the reply may still be on its way.
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._for_reader = self._abort_later()

    def resume_writing(self) -> None:
        _cancel(self._for_reader)
        super().resume_writing()

    def _parse(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2 with `Upgrade: h2c`.

        The parser skips the body of such a request, so a new one reads it without that header.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.send_400_response("This server is not a proxy.")
            return
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self._parse(b"\r\n".join([*lines, b"", rest]))

    def _abort_later(self) -> asyncio.TimerHandle:
        """Closing would wait for the client to read."""
        return self.loop.call_later(transfer.STALL_SECONDS, self.transport.abort)


def _worth(connection: Any) -> tuple[bool, float]:
    cycle = connection.cycle
    awaits_reply = cycle is not None and not (cycle.more_body or cycle.response_complete)
    return awaits_reply, connection._last_used


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
