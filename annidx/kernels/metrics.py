"""The metrics: their names, and the codes by which kernels know them."""

from typing import NamedTuple

from annidx.errors import InputError

L2, L1, LINF, COSINE, IP, HAVERSINE, HAMMING = range(7)


class Metric(NamedTuple):
    name: str
    code: int


METRICS = {
    metric.name: metric
    for metric in (
        Metric("l2", L2),
        Metric("l1", L1),
        Metric("linf", LINF),
        Metric("cosine", COSINE),
        Metric("ip", IP),
        Metric("haversine", HAVERSINE),
        Metric("hamming", HAMMING),
    )
}
_ALIASES = {"euclidean": "l2", "manhattan": "l1", "chebyshev": "linf"}


def find_metric(name: object) -> Metric:
    """The metric with this name or alias."""
    if isinstance(name, str) and (metric := METRICS.get(_ALIASES.get(name, name))):
        return metric
    raise InputError(f"unknown metric {name!r}; choose from {', '.join([*METRICS, *_ALIASES])}")
