"""The routes, and the threads on which each runs."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from inspect import signature
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

import annidx
from annidx.kernels.resources import usable_cpus, usable_memory
from annidx.protocol.messages import MEDIA_TYPE
from annidx.server import bodies, monitoring, service
from annidx.server.binary import calls
from annidx.server.binary import reads as binary_reads
from annidx.server.binary import writes as binary_writes
from annidx.server.collection_routes import CollectionRoutes
from annidx.server.guard import GRANT
from annidx.server.memory import pools_within
from annidx.server.route import WAIT_SECONDS, Lane, json_route, lane_route
from annidx.server.sites import COLLECTION, Collections, Site, Target
from annidx.server.turns import Turns

_LEAST_PATIENCE = 2.0  # With a `lock_timeout` of 0, the server's own writes still take turns.
_SPARE_READERS = 2  # One collection's reads leave so many threads to the others.
_WRITING_COLLECTIONS, _REBUILDING_COLLECTIONS = 32, 8

_REFUSALS: dict[int | str, dict[str, Any]] = {
    422: {"model": bodies.BadFields, "description": "The fields named in `loc` are invalid."},
    "default": {"model": bodies.Refusal, "description": "Refused, for the reason in `detail`."},
}
_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}

_READS: dict[str, Callable[..., Any]] = {
    "/search": service.search,
    "/search/batch": service.search_batch,
    "/search/text": service.search_text,
    "/search/hybrid": service.search_hybrid,
    "/search/fused": service.search_fused,
    "/search/pairs": service.search_pairs,
    "/text/analyze": service.analyze,
    "/text/highlight": service.highlight,
    "/text/statistics": service.text_statistics,
    "/items/count": service.count,
    "/items/facets": service.facets,
    "/items/page": service.page,
    "/items/get": service.get,
}
_WRITES: dict[str, Callable[..., Any]] = {
    "/items/upsert": service.upsert,
    "/items/delete": service.delete,
    "/items/update": service.update,
    "/items/set_vectors": service.set_vectors,
    "/vector_fields/add": service.add_vector_field,
    "/vector_fields/drop": service.drop_vector_field,
}
_REBUILDS: dict[str, Callable[..., Any]] = {
    "/index_text": service.index_text,
    "/calibrate": service.calibrate,
    "/compact": service.compact,
}


def add_routes(app: FastAPI, site: Site, monitor: monitoring.Monitor, workers: int) -> None:
    reads, writes, rebuilds = _lanes(site, workers)
    named = {"parameters": [_NAME]} if site.prefix else {}
    add = partial(app.router.add_api_route, responses=_REFUSALS, openapi_extra=named)
    for lane, routes in (reads, _READS), (writes, _WRITES), (rebuilds, _REBUILDS):
        route_class = json_route(lane)
        for path, endpoint in routes.items():
            add(site.prefix + path, endpoint, methods=["POST"], route_class_override=route_class)
    for lane, endpoint in (
        (reads, binary_reads.read),
        (writes, binary_writes.write),
        (writes, binary_writes.upload),
        (rebuilds, binary_writes.rebuild),
    ):
        app.router.add_api_route(
            f"{site.prefix}/binary/{endpoint.__name__}",
            endpoint,
            methods=["POST"],
            response_model=None,
            include_in_schema=False,
            route_class_override=lane_route(lane, MEDIA_TYPE.encode(), calls.work_of),
        )

    def metrics(index: annidx.Index, target: Target) -> Response:
        """Metrics in Prometheus's text format."""
        render = monitoring.render_collection if site.prefix else monitor.render
        return Response(render(index.info()), media_type=monitoring.CONTENT_TYPE)

    apart = partial(_on_threads, _threads(2))  # These answer however busy the readers are.

    def add_get(path: str, endpoint: Callable[..., Any], extra: Any, **options: Any) -> None:
        app.get(site.prefix + path, openapi_extra=extra, **options)(apart(_of(site, endpoint)))

    add_get("/info", service.info, named)
    add_get("/health", service.health, named or {"security": [{}]})
    add_get("/metrics", metrics, named, response_class=PlainTextResponse)
    if isinstance(site, Collections):
        own, route_class = CollectionRoutes(site.folder), json_route(writes, opens=False)
        add(COLLECTION, own.create_collection, methods=["PUT"], route_class_override=route_class)
        add(COLLECTION, own.delete_collection, methods=["DELETE"], route_class_override=route_class)
        _add_server_routes(app, site, own, monitor)


def _add_server_routes(
    app: FastAPI, site: Collections, own: CollectionRoutes, monitor: monitoring.Monitor
) -> None:
    def server_metrics(request: Request) -> Response:
        """Metrics in Prometheus's text format. Only a token for all collections gets them all."""
        grant, folder = request.scope[GRANT], site.folder
        opened = folder.open_count if grant.covers_all else None
        text = monitor.render_collections(len(folder.list(grant.covers)), opened)
        return Response(text, media_type=monitoring.CONTENT_TYPE)

    def document(index: annidx.Index, target: Target) -> dict[str, Any]:
        return app.openapi()

    listing = partial(_on_threads, _threads(2))  # Thousands of folders take a while to look into.
    app.get("/collections")(listing(own.list_collections))
    app.get("/metrics", response_class=PlainTextResponse)(listing(server_metrics))
    app.get(f"{COLLECTION}/openapi.json", include_in_schema=False)(listing(_of(site, document)))
    app.get("/health", openapi_extra={"security": [{}]})(own.server_health)


def _lanes(site: Site, workers: int) -> tuple[Lane, Lane, Lane]:
    """Writers wait for a lock and for the disk, so they must not hold the readers' threads.

    Nor must a rebuild, which takes the lock only to commit, hold the writers'.
    """
    memory = pools_within(usable_memory() / workers)
    patience = max(site.lock_timeout, _LEAST_PATIENCE)

    def lane(each: int, in_all: int, patience: float, writes: bool) -> Lane:
        threads = _threads(in_all if site.prefix else each)
        turns = Turns(threads, each) if site.prefix else None
        return Lane(site, threads, turns, memory, patience, writes)

    # A few more readers than cores, so that quick searches get past slow ones.
    readers = min(32, usable_cpus() // workers + 4)
    return (
        lane(readers, readers + _SPARE_READERS, WAIT_SECONDS, writes=False),
        lane(1, _WRITING_COLLECTIONS, patience, writes=True),
        lane(1, _REBUILDING_COLLECTIONS, patience, writes=True),
    )


def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "annidx-server")


def _of(site: Site, endpoint: Callable[[annidx.Index, Target], Any]) -> Callable[[Request], Any]:
    """The same endpoint, for the index that a request is for."""

    def of_request(request: Request) -> Any:
        target = site.target(request.scope, False)
        with target.opened() as index:
            return endpoint(index, target)

    of_request.__name__, of_request.__doc__ = endpoint.__name__, endpoint.__doc__
    of_request.__annotations__["return"] = signature(endpoint).return_annotation
    return of_request


def _on_threads(threads: ThreadPoolExecutor, endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """FastAPI would start up to 40 threads for a plain function, whatever the number of CPUs."""

    @wraps(endpoint)
    async def on_threads(request: Request) -> Any:
        return await asyncio.get_running_loop().run_in_executor(threads, endpoint, request)

    return on_threads
