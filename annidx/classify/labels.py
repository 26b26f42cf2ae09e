"""Labels: all whole numbers, all booleans or all text, kept in the type they came in."""

import math

import numpy as np
from numpy.typing import ArrayLike

from annidx.classify.features import Array
from annidx.errors import InputError, concerning

_NUMBERS, _BOOLEANS, _TEXT = "whole numbers", "booleans", "text"


@concerning("y")
def read_labels(given: ArrayLike, count: int) -> Array:
    """One valid label for each of `count` rows."""
    # A list goes in as objects, since NumPy would turn [1, "a"] into text and [2, True] into ints.
    labels = np.asarray(given) if hasattr(given, "__array__") else np.array(given, dtype=object)
    if np.ma.is_masked(given):
        labels = np.where(np.ma.asarray(given).mask, np.array(None), labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"y must be a sequence of one label a row, not of shape {labels.shape}")
    if len(labels) != count:
        raise InputError(f"there are {count} rows, but {len(labels)} labels")
    if labels.dtype.kind in "biuU" or count == 0:
        return labels

    if labels.dtype.kind in "mM":
        raise InputError(f"labels must be whole numbers, booleans or text, not {labels.dtype}")
    values, family = labels.tolist(), _family(labels[0])
    for row, value in enumerate(values):
        if not _is_label(value):
            fault = f"{value!r} is not a whole number, a boolean or text"
            is_measured = isinstance(value, float) and math.isfinite(value)
            remedy = "a continuous quantity needs a regressor" if is_measured else None
            problem = "the label of ", row, f" is missing or invalid: {fault}"
            raise InputError.at_row(*problem, remedy=remedy)
        if _family(value) != family:
            examples = 0, f" has {labels[0]!r} and ", row, f" {value!r}"
            raise InputError.at_row("labels must be of one type, but ", *examples)
    if family == _TEXT:
        return np.array(values, dtype=object)
    return labels if labels.dtype.kind == "f" else _numbers(values)


def join_labels(classes: Array, labels: Array) -> Array:
    """`classes` and then `labels`, in the classes' type, widened where it has to be."""
    if len(labels) == 0:
        return classes
    if (needed := _family(classes[0])) != _family(labels[0]):
        raise InputError(f"the classes are {needed}, but {labels.tolist()[0]!r} is not")
    if classes.dtype.kind in "iu" and np.promote_types(classes.dtype, labels.dtype).kind == "f":
        return _numbers([*classes.tolist(), *map(int, labels)])
    return np.concatenate([classes, labels])


@concerning("y")
def codes_of(classes: Array, labels: Array) -> Array:
    """Each label's position in `classes`, which must hold it."""
    classes, labels = np.split(join_labels(classes, labels), [len(classes)])
    codes = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    if (unknown := classes[codes] != labels).any():
        row = int(unknown.argmax())
        problem = f"the label {labels.tolist()[row]!r} of ", row, " is not one of the classes"
        raise InputError.at_row(*problem, remedy="fit on some rows of every class")
    return codes


def check_not_a_class(reject_label: object, classes: Array) -> None:
    alike = _family(reject_label) == _family(classes[0])
    if alike and reject_label in classes.tolist():
        raise InputError(f"reject_label {reject_label!r} is one of the classes; choose another")


def with_reject_label(classes: Array, reject_label: object) -> Array:
    """Everything that `predict` may answer: the classes, and last the reject label."""
    needed = _family(classes[0])
    if not _is_label(reject_label) or _family(reject_label) != needed:
        raise InputError(
            f"with a reject rule on, predict needs a reject_label that is no class but is of "
            f"their type ({needed}), not {reject_label!r}; decide works without one"
        )
    check_not_a_class(reject_label, classes)
    return join_labels(classes, read_labels(np.array([reject_label], dtype=object), 1))


def _family(label: object) -> str | None:
    if isinstance(label, str):
        return _TEXT
    if isinstance(label, bool | np.bool_):
        return _BOOLEANS
    if isinstance(label, int | np.integer | float | np.floating):
        return _NUMBERS
    return None


def _is_label(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return float(value).is_integer()
    return _family(value) is not None


def _numbers(values: list[int | float]) -> Array:
    numbers = np.array(values)
    if numbers.dtype == object or numbers.tolist() != values:
        raise InputError(f"the label {max(values, key=abs)} is too large; give labels as text")
    return numbers
