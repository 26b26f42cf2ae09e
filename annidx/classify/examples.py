"""A labelled table, checked and scaled."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from annidx.classify.features import Array, Features
from annidx.classify.labels import read_labels
from annidx.errors import InputError, concerning
from annidx.payloads.conversion import plain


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


@concerning("groups")
def read_groups(groups: ArrayLike | None, count: int) -> Array | None:
    """A code for each row's group."""
    if groups is None:
        return None
    given = np.asarray(groups) if hasattr(groups, "__array__") else np.array(groups, object)
    if given.shape != (count,):
        raise InputError(f"groups must have a value for each of {count} rows, not {given.shape}")
    codes: dict[object, int] = {}
    names = [plain(name) for name in given.tolist()]
    for row, name in enumerate(names):
        if name is None or not isinstance(name, Hashable) or name != name:
            raise InputError.at_row("the group of ", row, f" is missing or invalid: {name!r}")
        codes.setdefault(name, len(codes))
    if len(codes) < 2:
        raise InputError("leaving a group out needs at least 2 groups")
    return np.array([codes[name] for name in names])


def read_row_numbers(among: ArrayLike, count: int) -> Array:
    """Sorted, each once."""
    rows = np.asarray(among)
    if rows.size == 0:
        raise InputError("among is empty, and at least one row is needed")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count:
        raise InputError(f"among must be a sequence of row numbers from 0 to {count - 1}")
    return np.unique(rows).astype(np.int64)
