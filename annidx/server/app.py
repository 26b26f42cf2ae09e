"""The application: its layers, and the status of each error."""

import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

import annidx
from annidx.protocol.access import ERROR_HEADER
from annidx.server import monitoring
from annidx.server.guard import Guard
from annidx.server.routing import add_routes
from annidx.server.sites import OneIndex, Site
from annidx.server.tokens import Tokens

_logger = logging.getLogger("annidx.server")


def create_app(
    index: annidx.Index,
    *,
    token: str | None = None,
    writable: bool = False,
    allowed_hosts: Collection[str] = (),
) -> FastAPI:
    """Make a FastAPI application that serves an index. It can be mounted in your own.

    Args:
        index: Any open index. Closing it is left to you.
        token: The bearer token that every route but /health needs.
        writable: Whether to accept writes. The index must be writable too.
        allowed_hosts: Without a token, a request must be addressed to this machine's loopback, or
            to one of these names. Give them without ports.

    Returns:
        The application, with its kernels warmed. It needs no lifespan events.

    Examples:
        >>> from fastapi import FastAPI
        >>> app = FastAPI()
        >>> index = annidx.build([[0, 0], [3, 4]], kind="flat")
        >>> app.mount("/vectors", annidx.server.create_app(index, token="s3cret"))
    """
    if isinstance(allowed_hosts, str):
        raise annidx.InputError("allowed_hosts must be a list of names, not one string")
    tokens = None if token is None else Tokens(token)
    site, monitor = OneIndex(index, writable), monitoring.Monitor()
    app = unguarded_app(site, monitor, has_tokens=tokens is not None, workers=1)
    app.add_middleware(Guard, tokens, allowed_hosts)
    app.add_middleware(monitoring.Timing, monitor, _labeller(app, site))
    return app


def worker_app(site: Site, tokens: Tokens | None, workers: int = 1) -> ASGIApp:
    """The application for one of `serve`'s workers, which share the CPUs and the memory.

    Nobody can add middleware to it, so the routes of POST are called directly. FastAPI's layers and
    its router would take much of a quick search's time.
    """
    monitor = monitoring.Monitor()
    app = unguarded_app(site, monitor, has_tokens=tokens is not None, workers=workers)
    routes = (route for route in app.routes if isinstance(route, APIRoute))
    direct = {route.path: route.app for route in routes if route.methods == {"POST"}}

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope.get("method") == "POST":
            path, name = site.route_of(scope["path"])
            if route := direct.get(path):
                scope["path_params"] = {"name": name}
                return route(scope, receive, send)
        return app(scope, receive, send)

    handlers: Any = {HTTPException: http_exception_handler, **_EXPLAINED}
    handled = ServerErrorMiddleware(ExceptionMiddleware(dispatch, handlers), _apologise)
    return monitoring.Timing(Guard(handled, tokens, ()), monitor, _labeller(app, site))


def unguarded_app(
    site: Site, monitor: monitoring.Monitor, *, has_tokens: bool, workers: int
) -> FastAPI:
    app = FastAPI(
        title="annidx",
        version=annidx.__version__,
        docs_url=None,  # These two pages run scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={**_EXPLAINED, Exception: _apologise},
    )
    add_routes(app, site, monitor, workers)
    if has_tokens:
        app.openapi = lambda: _document_with_token(app)  # type: ignore[method-assign]
    return app


def _labeller(app: FastAPI, site: Site) -> Callable[[str], str]:
    """Clients must not invent series, and no series may name a collection."""
    paths = {route.path for route in app.routes if isinstance(route, APIRoute)}
    return lambda path: route if (route := site.route_of(path)[0]) in paths else "other"


def _document_with_token(app: FastAPI) -> dict[str, Any]:
    """Made when asked for, since it takes longer than the rest of the application."""
    document = FastAPI.openapi(app)
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return document


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, annidx.IdNotFoundError):
        return JSONResponse({"detail": str(error)}, 404)
    # The rest concern the machine or the index's files, whose paths are not for clients to see.
    _logger.error("%s: %s", name := type(error).__name__, error)
    detail = f"the index is unavailable ({name}); see the server's log"
    return JSONResponse({"detail": detail}, 503, {ERROR_HEADER: name})


async def _apologise(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": "internal error; see the server's log"}, 500)


_EXPLAINED: dict[Any, Any] = {annidx.AnnidxError: _explain, MemoryError: _explain}
