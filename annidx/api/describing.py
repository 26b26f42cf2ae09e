"""The parts of `Index.info` that describe a table."""

import copy
from collections.abc import Collection
from typing import Any

from annidx.engine.snapshot import Snapshot


def describe(field: Snapshot) -> dict[str, Any]:
    settings, sample = field.settings, field.settings.sample_queries
    return {
        "type": settings.field_type.name,
        "count": field.count,
        "dim": settings.dim,
        "metric": settings.metric.name,
        "kind": field.kind_name,
        "requested_kind": settings.kind_name,
        "options": dict(settings.options),
        "dtype": None if settings.dtype is None else settings.dtype.name,
        "columns": copy.copy(settings.columns),
        "sample_queries": 0 if sample is None else len(sample),
        **sizes([field]),
    }


def sizes(tables: Collection[Snapshot]) -> dict[str, int]:
    """Each figure is that of the table in which it is highest."""
    return {
        "segments": max(len(table.flushed) for table in tables),
        "tail": max(table.buffer.count if table.buffer else 0 for table in tables),
        "deleted": max(sum(part.deleted for part in table.parts) for table in tables),
    }
