"""An array in the driver as the input of a build."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import annidx
from annidx.errors import InputError
from annidx.ray.rows import Rows, Source, column_names, payload_rows

_BLOCK_BYTES = 64 << 20


def read_array(vectors: Any, ids: Any, payloads: Any) -> Source:
    """Hands the rows to Ray a block at a time, so that a memory map is never read in whole."""
    array = _matrix(vectors)
    count, dim = array.shape
    numbers = np.arange(count)
    ids = numbers if ids is None else _checked_ids(ids, count)
    if (payloads := payload_rows(payloads)) is not None:
        payloads = list(islice(payloads, count + 1)) if np.iterable(payloads) else [payloads]
        if len(payloads) != count:
            raise InputError(f"payloads must be a list with one for each of the {count} vectors")

    step = max(1, _BLOCK_BYTES // array[0].nbytes)
    blocks = []
    for start in range(0, count, step):
        some = slice(start, start + step)
        own = None if payloads is None else payloads[some]
        blocks.append(ray.put(Rows(numbers[some], array[some], ids[some], own)))
    return Source(blocks, dim, array.dtype, column_names(vectors))


def _matrix(vectors: Any) -> NDArray[Any]:
    with suppress(ValueError, TypeError):
        array = np.asarray(vectors)
        is_plain = array.ndim == 2 and array.size and array.dtype.kind in "biuf"
        if is_plain and not np.ma.is_masked(vectors):
            return array
    # An index in memory converts anything else, or names the fault as `annidx.build` would.
    with annidx.build(vectors, kind="flat") as scratch:
        return scratch.get(range(len(scratch))).vectors


def _checked_ids(ids: Any, count: int) -> NDArray[Any]:
    """As an index would hold them. Asking one keeps the rules for ids in one place."""
    ids = list(islice(ids, count + 1)) if isinstance(ids, Iterator) else ids
    with annidx.build(np.zeros((count, 1), np.float32), kind="flat", ids=ids) as scratch:
        return scratch.get(ids).ids
