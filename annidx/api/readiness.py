"""Whether a search would have to wait for the compiler, for callers that have another way."""

import inspect
from functools import cache
from typing import Any

import numpy as np

from annidx.api.opening import build
from annidx.jit.fallback import compiling
from annidx.kernels.metrics import find_metric
from annidx.kernels.scan import scan
from annidx.kinds.auto import SAMPLE_ROWS, choose_name
from annidx.kinds.bbd.search import search_wide_nodes
from annidx.kinds.quantize.search.search import search as search_codes
from annidx.kinds.quantize.search.tree import FEWEST_IN_A_BATCH
from annidx.kinds.survey import sample_rows
from annidx.storage.arrays import Array

__all__ = ["auto_kind", "compiling", "is_compiled"]

_ROWS, _MOST_DIM = 300, 32
_KERNELS: dict[str, list[Any]] = {
    "bbd": [search_wide_nodes],
    "cluster": [search_codes],
    "flat": [search_codes, scan],
}


def auto_kind(vectors: Array, metric: str, dtype: str) -> str:
    """The kind that `build` would choose for these valid rows."""
    rows, dim = vectors.shape

    def sample() -> Array:
        return vectors[sample_rows(rows, SAMPLE_ROWS)].astype(dtype, "C")

    return choose_name(rows, dim, find_metric(metric), sample)


def is_compiled(kind: str, metric: str, dtype: str, dim: int) -> bool:
    """Whether the kernel that searches such an index is loaded or cached. Nothing is compiled.

    Some kinds cannot be built without compiling. For those, `flat` is taken as a sign, since
    `warm` always compiles it too.
    """
    if kind not in _KERNELS or (kind == "cluster" and metric in ("l1", "linf")):
        kind = "flat"
    if not _is_loaded(kind, dtype):
        _load_if_cached(kind, metric, dtype, min(dim, _MOST_DIM))
    return _is_loaded(kind, dtype)


def _is_loaded(kind: str, dtype: str) -> bool:
    rows = np.empty((1, 1), dtype)
    return any(
        types[_place_of_vectors(kernel)].dtype == kernel.typeof_pyval(rows).dtype
        for kernel in _KERNELS[kind]
        for types in list(kernel.overloads)
    )


@cache
def _place_of_vectors(kernel: Any) -> int:
    return list(inspect.signature(kernel.py_func).parameters).index("vectors")


@cache
def _load_if_cached(kind: str, metric: str, dtype: str, dim: int) -> None:
    """A search this small loads its kernel from the cache, or else runs in NumPy."""
    rng = np.random.default_rng(0)
    values = 1 + 90 * rng.random((_ROWS, 1)) + 9 * rng.random((_ROWS, dim))
    vectors = (
        values / 100 if np.dtype(dtype).kind == "f" or metric == "haversine" else values
    ).astype(dtype)
    with build(vectors, kind=kind, metric=metric, dtype=dtype, threads=1) as scratch:
        scratch.search(vectors[:FEWEST_IN_A_BATCH], 1, threads=1)
