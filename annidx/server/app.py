"""The application: its routes, the status of each error, and its OpenAPI document."""

import logging
from collections.abc import Collection
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute

import annidx
from annidx.kernels.resources import usable_cpus
from annidx.server import bodies, monitoring
from annidx.server.guard import Guard, check_token
from annidx.server.memory import Memory
from annidx.server.route import WAIT_SECONDS, Lane, json_route
from annidx.server.service import Service
from annidx.server.threads import Threads

_logger = logging.getLogger("annidx.server")

# A few more than the cores, so that quick searches get past slow ones.
_READING_THREADS = min(32, usable_cpus() + 4)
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
    check_token(token)
    if writable and not index.writable:
        raise annidx.InputError("a writable server needs an index opened with writable=True")
    if isinstance(allowed_hosts, str):
        raise annidx.InputError("allowed_hosts must be a list of names, not one string")

    service, monitor = Service(index, writable), monitoring.Monitor()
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
        exception_handlers={
            annidx.AnnidxError: _explain,
            MemoryError: _explain,
            Exception: _apologise,
        },
    )
    # Writers wait for a lock and for the disk, so they must not hold the readers' threads.
    # Nor must a rebuild, which takes the lock only to commit, hold the writers'.
    memory, patience = Memory(), max(index.lock_timeout, _LEAST_PATIENCE)
    reads = json_route(Lane(Threads(_READING_THREADS), memory, WAIT_SECONDS, writes=False))
    writes = json_route(Lane(Threads(1), memory, patience, writes=True))
    rebuilds = json_route(Lane(Threads(1), memory, patience, writes=True))
    for path, endpoint, route_class in (
        ("/search", service.search, reads),
        ("/search/batch", service.search_batch, reads),
        ("/search/text", service.search_text, reads),
        ("/search/hybrid", service.search_hybrid, reads),
        ("/search/pairs", service.search_pairs, reads),
        ("/items/count", service.count, reads),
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
    app.get("/info")(service.info)
    app.get("/health", openapi_extra={"security": [{}]})(service.health)
    app.get("/metrics", response_class=PlainTextResponse)(metrics)

    if token is not None:
        app.openapi = partial(_document_with_token, app)  # type: ignore[method-assign]
    app.add_middleware(Guard, token, allowed_hosts)
    paths = {route.path for route in app.routes if isinstance(route, APIRoute)}
    app.add_middleware(monitoring.Timing, monitor, paths)
    return app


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
