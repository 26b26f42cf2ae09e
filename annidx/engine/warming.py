"""Compiling the few small kernels that a write runs, before it takes the writer's lock."""

from contextlib import nullcontext
from functools import cache

import numpy as np

from annidx.engine.field_types import DENSE
from annidx.engine.ids import IntIds, TextIds, id_arrays
from annidx.engine.rows import objects
from annidx.engine.settings import Settings
from annidx.engine.validity import to_stored
from annidx.jit.fallback import compiling
from annidx.kernels.metrics import HAMMING, METRICS
from annidx.storage.arrays import Arrays


def warm_for_writes(settings: Settings, *, insist: bool = False) -> None:
    """Unless told to insist, this leaves alone those that do not yet pay."""
    dtypes = ("f4", "f8") if settings.dtype is None else (settings.dtype.str,)
    is_checked = settings.field_type is DENSE and settings.metric.code != HAMMING
    _warm(settings.id_type is int, dtypes if is_checked else (), insist)


@cache
def _warm(are_integers: bool, dtypes: tuple[str, ...], insist: bool) -> None:
    with compiling() if insist else nullcontext():
        _find_ids(are_integers)
        for dtype in dtypes:
            to_stored(np.ones((1, 2), dtype), METRICS["l2"], np.dtype(dtype), 0)


def _find_ids(are_integers: bool) -> None:
    if are_integers:
        for ids in np.array([0, 1]), np.array([0, 2**40]):  # Dense ids are found in another way.
            IntIds(Arrays(id_arrays(ids))).find(ids)
    else:
        ids = objects(["a"])
        TextIds(Arrays(id_arrays(ids))).find(ids)
