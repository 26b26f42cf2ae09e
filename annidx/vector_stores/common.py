"""What the vector stores for LangChain and LlamaIndex share."""

import math
import os
from typing import Any

import annidx
from annidx.errors import InputError
from annidx.kernels.metrics import find_metric


def open_or_create(
    path: str | os.PathLike[str] | None, metric: str | None, writable: bool, **settings: Any
) -> "annidx.Index":
    """The settings are those of `annidx.create`, and apply only to a new index."""
    if path is not None:
        try:
            return _checked(annidx.open(path, writable=writable), metric)
        except annidx.IndexNotFoundError:
            if not writable:
                raise
    # Models compute in float32, though their values are handed over as Python floats.
    dtype = "float32" if settings["dtype"] is None else settings["dtype"]
    settings |= {"metric": metric or "cosine", "id_type": str, "dtype": dtype}
    return annidx.create(path=path, exist_ok=True, **settings)


def _checked(index: "annidx.Index", metric: str | None) -> "annidx.Index":
    if index.id_type is not str:
        raise InputError("a vector store's ids are strings, but this index has integer ids")
    if metric is not None and find_metric(metric).name != index.metric:
        raise InputError(f"the index uses the metric {index.metric!r}, not {metric!r}")
    return index


def relevance(metric: str, distance: float) -> float:
    """From 0 to 1, where larger is nearer."""
    if metric == "cosine":
        return max(0.0, 1 - distance)
    return 0.5 - math.atan(distance) / math.pi if metric == "ip" else 1 / (1 + distance)
