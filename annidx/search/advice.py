"""Saying once that a large index which is searched by recall would be faster as a `graph`."""

import logging
from contextvars import ContextVar
from dataclasses import replace
from functools import cache

from annidx.engine.graph.upkeep import suits
from annidx.engine.snapshot import Snapshot
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.graph.kind import Graph

LARGE_ROWS = 100_000
is_warming = ContextVar("is_warming", default=False)
"""The searches that only load kernels say nothing of how the index is used."""


def would_gain_from_a_graph(snapshot: Snapshot) -> bool:
    settings = snapshot.settings
    return (
        snapshot.count >= LARGE_ROWS
        and snapshot.parts[0].segment.kind is Cluster
        and settings.metric.name in Graph.metrics
        and suits(replace(settings, kind=Graph))
    )


@cache
def suggest_graph() -> None:
    logging.getLogger("annidx").warning(
        "A large cluster index is being searched by recall, for which a graph is several times "
        'faster. Convert it with index.compact(kind="graph") or `annidx compact --kind graph`. '
        "It then takes twice the disk."
    )
