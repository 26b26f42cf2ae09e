"""A labelled table, checked and scaled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from annidx.classify.features import Array, Features
from annidx.classify.labels import read_labels
from annidx.errors import InputError


class Examples(NamedTuple):
    features: Features
    vectors: Array
    classes: Array
    codes: Array
    """Each row's position in `classes`."""


def read_examples(X: ArrayLike, y: ArrayLike, metric: str, scale: str | None) -> Examples:
    features, vectors = Features.learn(X, scale, metric)
    classes, codes = np.unique(read_labels(y, len(vectors)), return_inverse=True)
    return Examples(features, vectors, classes, codes)


def read_row_numbers(among: ArrayLike, count: int) -> Array:
    """Sorted, each once."""
    rows = np.asarray(among)
    if rows.size == 0:
        raise InputError("among is empty, and at least one row is needed")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count:
        raise InputError(f"among must be a sequence of row numbers from 0 to {count - 1}")
    return np.unique(rows).astype(np.int64)
