"""Compiling the few small kernels that a write runs, before it takes the writer's lock."""

from functools import cache

import numpy as np

from annidx.engine.ids import IntIds, TextIds, id_arrays
from annidx.engine.rows import objects
from annidx.engine.settings import Settings
from annidx.engine.validity import to_stored
from annidx.metrics import HAMMING, METRICS
from annidx.storage.arrays import Arrays


def warm_for_writes(settings: Settings) -> None:
    _warm_ids(settings.id_type is int)
    if settings.metric.code != HAMMING:
        for dtype in ("f4", "f8") if settings.dtype is None else (settings.dtype.str,):
            _warm_rows(dtype)


@cache
def _warm_ids(are_integers: bool) -> None:
    if are_integers:
        for ids in np.array([0, 1]), np.array([0, 2**40]):  # Dense ids are found in another way.
            IntIds(Arrays(id_arrays(ids))).find(ids)
    else:
        ids = objects(["a"])
        TextIds(Arrays(id_arrays(ids))).find(ids)


@cache
def _warm_rows(dtype: str) -> None:
    to_stored(np.ones((1, 2), dtype), METRICS["l2"], np.dtype(dtype), 0)
