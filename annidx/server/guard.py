"""Who may talk to the server: the bearers of its tokens or, with none, local programs only."""

import re
from collections.abc import Collection
from functools import lru_cache

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from annidx.protocol.access import is_loopback
from annidx.server.tokens import EVERYTHING, Tokens

Headers = dict[bytes, bytes]

GRANT = "annidx.grant"
"""The key of a request's scope under which the guard leaves what the request may do."""


class Guard:
    """Middleware that answers unwelcome requests itself, before their bodies are read."""

    def __init__(self, app: ASGIApp, tokens: Tokens | None, allowed_hosts: Collection[str]) -> None:
        self._app = app
        self._tokens = tokens
        self._allowed_hosts = {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if self._tokens is None:
                refusal, scope[GRANT] = self._refuse_web_pages(scope, headers), EVERYTHING
            elif scope["path"].removeprefix(scope.get("root_path", "")) != "/health":
                refusal = _refuse_strangers(scope, headers, self._tokens)
        await (refusal or self._app)(scope, receive, send)

    def _refuse_web_pages(self, scope: Scope, headers: Headers) -> JSONResponse | None:
        # A page whose own name was pointed at this machine still sends that name as the host.
        authority = headers.get(b"host", b"").lower()
        host = _without_port(authority)
        if not (is_loopback(host) or host in self._allowed_hosts or _is_in_process(scope, host)):
            reason = f"the host {host!r} is not local: set a token, or add it to allowed_hosts"
            return JSONResponse({"detail": reason}, 403)

        origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
        is_foreign = origin is not None and origin.partition(b"://")[2] != authority
        if is_foreign or site in (b"cross-site", b"same-site"):
            reason = "other sites' pages may not use a server that has no token"
            return JSONResponse({"detail": reason}, 403)
        return None


@lru_cache(maxsize=64)
def _without_port(authority: bytes) -> str:
    return re.sub(rb":\d*$", b"", authority).strip(b"[]").decode("latin-1")


def _is_in_process(scope: Scope, host: str) -> bool:
    """A socket's address is numeric. Only a test client calls the server by a bare word."""
    server = scope.get("server")
    return host.isalpha() and server is not None and server[0] == host


def _refuse_strangers(scope: Scope, headers: Headers, tokens: Tokens) -> JSONResponse | None:
    scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer" and (grant := tokens.grant_of(offered.strip())):
        scope[GRANT] = grant
        return None
    reason = "send the server's token in the header 'Authorization: Bearer TOKEN'"
    return JSONResponse({"detail": reason}, 401, {"WWW-Authenticate": "Bearer"})
