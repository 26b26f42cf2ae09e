"""The application: its routes, the status of each error, and its OpenAPI document."""

import asyncio
import logging
import warnings
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

import annidx
from annidx.api.fields import UnknownFieldWarning
from annidx.kernels.resources import usable_cpus, usable_memory
from annidx.server import bodies, monitoring
from annidx.server.guard import Guard, check_token
from annidx.server.memory import pools_within
from annidx.server.route import WAIT_SECONDS, Lane, json_route
from annidx.server.service import Service

_logger = logging.getLogger("annidx.server")

_LEAST_PATIENCE = 2.0  # With a `lock_timeout` of 0, the server's own writes still take turns.

_REFUSALS: dict[int | str, dict[str, Any]] = {
    422: {"model": bodies.BadFields, "description": "The fields named in `loc` are invalid."},
    "default": {"model": bodies.Refusal, "description": "Refused, for the reason in `detail`."},
}


def create_app(
    index: annidx.Index,
    *,
    token: str | None = None,
    writable: bool = False,
    allowed_hosts: Collection[str] = (),
) -> FastAPI:
    """An application that serves `index`, ready to run or to mount. The caller closes the index.

    With a `token`, every route but /health needs it. With none, requests must be addressed to
    this machine's loopback, or to one of the names in `allowed_hosts`.
    """
    if isinstance(allowed_hosts, str):
        raise annidx.InputError("allowed_hosts must be a list of names, not one string")
    check_token(token)
    monitor = monitoring.Monitor()
    app = _routes(index, token, writable, monitor, workers=1)
    app.add_middleware(Guard, token, allowed_hosts)
    app.add_middleware(monitoring.Timing, monitor, _paths(app))
    return app


def worker_app(index: annidx.Index, token: str | None, writable: bool, workers: int) -> ASGIApp:
    """The same application for one of `serve`'s workers, which share the CPUs and the memory.

    Nobody can add middleware to it, so the JSON routes are called directly. FastAPI's layers and
    its router would take much of a quick search's time.
    """
    monitor = monitoring.Monitor()
    app = _routes(index, token, writable, monitor, workers)
    routes = (route for route in app.routes if isinstance(route, APIRoute))
    direct = {("POST", route.path): route.app for route in routes if route.methods == {"POST"}}

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        route = direct.get((scope.get("method", ""), scope.get("path", "")), app)
        return route(scope, receive, send)

    handlers: Any = {HTTPException: http_exception_handler, **_EXPLAINED}
    handled = ServerErrorMiddleware(ExceptionMiddleware(dispatch, handlers), _apologise)
    return monitoring.Timing(Guard(handled, token, ()), monitor, _paths(app))


def _routes(
    index: annidx.Index,
    token: str | None,
    writable: bool,
    monitor: monitoring.Monitor,
    workers: int,
) -> FastAPI:
    """The application without its guard."""
    if writable and not index.writable:
        raise annidx.InputError("a writable server needs an index opened with writable=True")

    # Replies tell of unknown fields. Python would also log each one, and remember it for good.
    # On the server's threads, the first caller outside annidx is the executor.
    warnings.filterwarnings(
        "ignore", category=UnknownFieldWarning, module=ThreadPoolExecutor.__module__
    )
    service = Service(index, writable)
    annidx.warm(index, writes=writable)  # Now, since a mounted application has no start-up event.

    def metrics() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(monitor.render(index.info()), media_type=monitoring.CONTENT_TYPE)

    app = FastAPI(
        title="annidx",
        version=annidx.__version__,
        docs_url=None,  # These two pages run scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={**_EXPLAINED, Exception: _apologise},
    )
    # Writers wait for a lock and for the disk, so they must not hold the readers' threads.
    # Nor must a rebuild, which takes the lock only to commit, hold the writers'.
    memory = pools_within(usable_memory() / workers)
    patience = max(index.lock_timeout, _LEAST_PATIENCE)
    # A few more readers than cores, so that quick searches get past slow ones.
    readers = min(32, usable_cpus() // workers + 4)
    reads = json_route(Lane(_threads(readers), memory, WAIT_SECONDS, writes=False))
    writes = json_route(Lane(_threads(1), memory, patience, writes=True))
    rebuilds = json_route(Lane(_threads(1), memory, patience, writes=True))
    for path, endpoint, route_class in (
        ("/search", service.search, reads),
        ("/search/batch", service.search_batch, reads),
        ("/search/text", service.search_text, reads),
        ("/search/hybrid", service.search_hybrid, reads),
        ("/search/pairs", service.search_pairs, reads),
        ("/text/analyze", service.analyze, reads),
        ("/text/highlight", service.highlight, reads),
        ("/text/statistics", service.text_statistics, reads),
        ("/items/count", service.count, reads),
        ("/items/facets", service.facets, reads),
        ("/items/page", service.page, reads),
        ("/items/get", service.get, reads),
        ("/items/upsert", service.upsert, writes),
        ("/items/delete", service.delete, writes),
        ("/items/update", service.update, writes),
        ("/index_text", service.index_text, rebuilds),
        ("/calibrate", service.calibrate, rebuilds),
        ("/compact", service.compact, rebuilds),
    ):
        app.router.add_api_route(
            path, endpoint, methods=["POST"], responses=_REFUSALS, route_class_override=route_class
        )
    apart = partial(_on_threads, _threads(2))  # These answer however busy the readers are.
    app.get("/info")(apart(service.info))
    app.get("/health", openapi_extra={"security": [{}]})(apart(service.health))
    app.get("/metrics", response_class=PlainTextResponse)(apart(metrics))

    if token is not None:
        app.openapi = partial(_document_with_token, app)  # type: ignore[method-assign]
    return app


def _paths(app: FastAPI) -> set[str]:
    return {route.path for route in app.routes if isinstance(route, APIRoute)}


def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "annidx-server")


def _on_threads(threads: ThreadPoolExecutor, endpoint: Callable[[], Any]) -> Callable[[], Any]:
    """FastAPI would start up to 40 threads for a plain function, whatever the number of CPUs."""

    @wraps(endpoint)
    async def on_threads() -> Any:
        return await asyncio.get_running_loop().run_in_executor(threads, endpoint)

    return on_threads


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
    _logger.error("%s: %s", type(error).__name__, error)
    detail = f"the index is unavailable ({type(error).__name__}); see the server's log"
    return JSONResponse({"detail": detail}, 503)


async def _apologise(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": "internal error; see the server's log"}, 500)


_EXPLAINED: dict[Any, Any] = {annidx.AnnidxError: _explain, MemoryError: _explain}
