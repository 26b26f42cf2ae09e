"""Arrays in the driver as the input of a build."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import annidx
from annidx.api.checks.columns import pack_all
from annidx.errors import InputError
from annidx.ray.rows import Rows, Shape, Source, column_names, payload_rows

_BLOCK_BYTES = 64 << 20


def read_array(vectors: Any, ids: Any, payloads: Any, declared: Mapping[str, Any]) -> Source:
    """Hands the rows to Ray a block at a time, so that a memory map is never read in whole."""
    columns, has_names = pack_all(vectors, declared), isinstance(vectors, Mapping)
    if not (count := len(next(iter(columns.values()), ()))):
        raise InputError("vectors is empty", argument="vectors")
    numbers = np.arange(count)
    ids = numbers if ids is None else _checked_ids(ids, count)
    if (payloads := payload_rows(payloads)) is not None:
        payloads = list(islice(payloads, count + 1)) if np.iterable(payloads) else [payloads]
        if len(payloads) != count:
            raise InputError(f"payloads must be a list with one for each of the {count} vectors")

    size = sum(column.vectors.nbytes for column in columns.values())
    step, blocks = 1 + _BLOCK_BYTES * count // (size + 1), []
    for start in range(0, count, step):
        blocks.append(ray.put(Rows(numbers, columns, ids, payloads).take(numbers[start:][:step])))
    fields = {
        name: Shape.of(column, column_names(vectors[name] if has_names else vectors))
        for name, column in columns.items()
    }
    return Source(blocks, fields, has_names)


def _checked_ids(ids: Any, count: int) -> NDArray[Any]:
    """As an index would hold them. Asking one keeps the rules for ids in one place."""
    ids = list(islice(ids, count + 1)) if isinstance(ids, Iterator) else ids
    with annidx.build(np.zeros((count, 1), np.float32), kind="flat", ids=ids) as scratch:
        return scratch.get(ids).ids
