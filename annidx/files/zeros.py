"""Leaves out the rows whose vectors are all zero, whatever file they came from."""

from itertools import chain, compress
from typing import Any

import numpy as np

from annidx.errors import InputError
from annidx.files.items import FileItems, VectorSpool
from annidx.files.wording import counted

_VALUES_A_STEP = 1 << 22


def drop_zero_vectors(items: FileItems, keep_numbers: bool) -> None:
    """With `keep_numbers`, rows without ids take their numbers in the whole file as ids."""
    vectors = items.vectors
    step = 1 + _VALUES_A_STEP // vectors.shape[1]
    steps = [slice(start, start + step) for start in range(0, len(vectors), step)]
    keep = np.concatenate([vectors[some].any(axis=1) for some in steps])
    if keep.all():
        return
    if not keep.any():
        raise InputError("all its vectors are zero")
    first = items.place_of(int(keep.argmin()))
    items.notes.append(f"left out {counted(int((~keep).sum()), 'zero vector')}, from {first}")
    rows = np.flatnonzero(keep)

    def kept(values: Any) -> Any:
        return list(compress(values, keep)) if isinstance(values, list) else values.take(rows)

    items.vectors = VectorSpool(vectors[some][keep[some]] for some in steps).mapped()
    items.ids = kept(items.ids) if items.ids is not None else rows if keep_numbers else None
    items.labels = None if items.labels is None else kept(items.labels)
    items.payloads = items.payloads and compress(items.payloads, keep)
    lines: Any = np.fromiter(chain(*items.lines), np.int64)[rows] if items.lines else rows
    items.lines = [lines]
