"""Prometheus metrics: requests by route and status, and the size and merges of the index."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import chain
from time import perf_counter
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Where this names a folder, prometheus_client counts in files there, which all workers add up.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_FAILURES = "Merges that have failed."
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
        self._failures = prometheus.Counter("annidx_merge_failures", _FAILURES, registry=None)
        self._counted, self._counting = 0, threading.Lock()

    def record(self, route: str, status: int, seconds: float) -> None:
        self._series(route, status).observe(seconds)

    def render(self, info: Mapping[str, Any]) -> bytes:
        """For a server of one index, given what `Index.info` returns."""
        with self._counting:
            failures = max(self._counted, info["merge_failures"])
            self._failures.inc(failures - self._counted)
            self._counted = failures
        return _text(self._counts(self._durations, self._failures), _sizes(info))

    def render_collections(self, count: int, open_count: int | None) -> bytes:
        """Without `open_count`, for a reader who must learn nothing of other collections."""
        listed = GaugeMetricFamily("annidx_collections", "Collections in reach.", value=count)
        if open_count is None:
            return _text([listed])
        opened = GaugeMetricFamily("annidx_open_collections", "Open in this worker.", open_count)
        return _text(self._counts(self._durations), [listed, opened])

    def _counts(self, *own: Collector) -> Iterable[prometheus.Metric]:
        if SHARED_FOLDER_VARIABLE in os.environ:
            own = (MultiProcessCollector(None),)  # type: ignore[no-untyped-call]
        return (metric for each in own for metric in each.collect())


def render_collection(info: Mapping[str, Any]) -> bytes:
    """The figures of one collection, which come from its `Index.info` alone."""
    failures = CounterMetricFamily("annidx_merge_failures", _FAILURES, info["merge_failures"])
    return _text(_sizes(info), [failures])


def _sizes(info: Mapping[str, Any]) -> Iterable[prometheus.Metric]:
    return (GaugeMetricFamily(name, text, value=info[key]) for name, text, key in _GAUGES)


def _text(*metrics: Iterable[prometheus.Metric]) -> bytes:
    return prometheus.generate_latest(_Collected(chain(*metrics)))


class _Collected(list[prometheus.Metric]):
    def collect(self) -> list[prometheus.Metric]:
        return self


class Timing:
    """Middleware that reports every request to a monitor."""

    def __init__(self, app: ASGIApp, monitor: Monitor, label_of: Callable[[str], str]) -> None:
        self._app = app
        self._monitor = monitor
        self._label_of = label_of

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route = self._label_of(scope["path"].removeprefix(scope.get("root_path", "")))
        status, start = 500, perf_counter()

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            self._monitor.record(route, status, perf_counter() - start)
