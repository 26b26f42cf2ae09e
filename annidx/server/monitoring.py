"""Prometheus metrics: requests by route and status, and the size and merges of the index."""

import os
import threading
from collections.abc import Collection, Mapping
from functools import cache
from time import perf_counter
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Where this names a folder, prometheus_client counts in files there, which all workers add up.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_GAUGES = (
    ("annidx_items", "Items in the index.", "count"),
    ("annidx_unindexed_items", "Items that are scanned until a merge indexes them.", "unindexed"),
)


class Monitor:
    """The metrics of one application."""

    def __init__(self) -> None:
        self._durations = prometheus.Histogram(
            "annidx_request_duration_seconds",
            "Time from a request's arrival to its reply.",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=None,
        )
        self._series = cache(self._durations.labels)
        self._failures = prometheus.Counter(
            "annidx_merge_failures", "Merges that have failed.", registry=None
        )
        self._counted, self._counting = 0, threading.Lock()

    def record(self, route: str, status: int, seconds: float) -> None:
        self._series(route, status).observe(seconds)

    def render(self, info: Mapping[str, Any]) -> bytes:
        """Given what `Index.info` returns."""
        with self._counting:
            failures = max(self._counted, info["merge_failures"])
            self._failures.inc(failures - self._counted)
            self._counted = failures
        counted: list[Collector] = [self._durations, self._failures]
        if SHARED_FOLDER_VARIABLE in os.environ:
            counted = [MultiProcessCollector(None)]  # type: ignore[no-untyped-call]
        metrics = _Collected(metric for each in counted for metric in each.collect())
        metrics += (GaugeMetricFamily(name, text, value=info[key]) for name, text, key in _GAUGES)
        return prometheus.generate_latest(metrics)


class _Collected(list[prometheus.Metric]):
    def collect(self) -> list[prometheus.Metric]:
        return self


class Timing:
    """Middleware that reports every request to a monitor."""

    def __init__(self, app: ASGIApp, monitor: Monitor, routes: Collection[str]) -> None:
        self._app = app
        self._monitor = monitor
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        route = path if path in self._routes else "other"  # Clients must not invent series.
        status, start = 500, perf_counter()

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            self._monitor.record(route, status, perf_counter() - start)
