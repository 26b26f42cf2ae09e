"""Collections of ids."""

from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from reprlib import repr as brief
from typing import Any
from uuid import UUID

import numpy as np

from annidx.engine.ids import id_dtype
from annidx.engine.limits import MAX_ID_BYTES, MAX_INT_ID
from annidx.engine.rows import objects
from annidx.errors import InputError, concerning
from annidx.search.options import bounded
from annidx.storage.arrays import Array

_ID_TYPES = str, int, np.integer, UUID


def is_one_id(value: object) -> bool:
    return isinstance(value, _ID_TYPES)


def check_ids(
    ids: Any, id_type: type | None, name: str = "ids", *, is_bounded: bool = True
) -> Array:
    """A new array of int64, or of objects that are strings. The first id settles an open type."""
    if is_one_id(ids):
        raise _refusal(name, "must be a collection of ids", f"for one id, pass [{brief(ids)}]")
    if is_bounded:
        ids = bounded(name, ids)
    if isinstance(ids, range) and max(abs(ids.start), abs(ids.stop), abs(ids.step)) < 2**62:
        ids = np.arange(ids.start, ids.stop, ids.step)
    if hasattr(ids, "__array__"):
        given, ids = ids, np.asarray(ids)
        if ids.ndim != 1:
            raise _refusal(name, f"must have one dimension, not the shape {ids.shape}")
        if given is not ids and ids.dtype.names is None and np.ma.is_masked(given):
            raise _bad_id(int(np.ma.getmaskarray(given).argmax()), name, "is masked")
        whole = ids.dtype.kind == "i" or (ids.dtype.kind == "u" and (ids <= MAX_INT_ID).all())
        if whole and id_type is not str:
            return ids.astype(np.int64)
        ids = list(ids) if ids.dtype.kind in "mM" else ids.tolist()  # Dates would become integers.
    if isinstance(ids, bytes | bytearray) or not isinstance(ids, Iterable):
        raise _refusal(name, f"must be a collection of ids, not {type(ids).__name__}")
    listed = list(ids)
    if not listed:
        return np.empty(0, id_dtype(id_type or int))
    if (id_type or (str if isinstance(listed[0], str | UUID) else int)) is str:
        return objects(_string(value, row, name) for row, value in enumerate(listed))
    if set(map(type, listed)) == {int} and -MAX_INT_ID <= min(listed) <= max(listed) <= MAX_INT_ID:
        return np.array(listed, np.int64)
    return np.array([_integer(value, row, name) for row, value in enumerate(listed)], np.int64)


@concerning("ids")
def check_new_ids(ids: object, id_type: type | None, count: int) -> Array:
    """Ids that go with `count` vectors."""
    if isinstance(ids, set | frozenset | Mapping):
        raise InputError(f"ids must be in the order of the vectors, so not a {type(ids).__name__}")
    if isinstance(ids, range) and ids[count:]:
        raise _miscounted(count, (ids[-1] - ids[0]) // ids.step + 1)  # `len` can overflow.
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and len(ids) != count:
        raise _miscounted(count, len(ids))
    if isinstance(ids, Iterable) and not isinstance(ids, Sized):
        ids = list(islice(ids, count + 1))
        if len(ids) > count:
            raise _miscounted(count, "more")
    checked = check_ids(ids, id_type, is_bounded=False)
    if len(checked) != count:
        raise _miscounted(count, len(checked))
    return checked


def _miscounted(count: int, given: int | str) -> InputError:
    return InputError(f"there are {count} vectors but {given} ids")


def _integer(value: object, row: int, name: str) -> int:
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, int | np.integer):
        raise _wrong_type(value, row, name, "an integer")
    if not -MAX_INT_ID - 1 <= int(value) <= MAX_INT_ID:
        raise _bad_id(row, name, "is an integer that does not fit in 64 signed bits")
    return int(value)


def _string(value: object, row: int, name: str) -> str:
    if isinstance(value, UUID):
        return str(value)
    if not isinstance(value, str):
        raise _wrong_type(value, row, name, "a string")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise _bad_id(row, name, "is not valid Unicode") from None
    if size > MAX_ID_BYTES:
        raise _bad_id(
            row, name, f"takes {size:,} bytes in UTF-8, and the limit is {MAX_ID_BYTES:,}"
        )
    return str.__str__(value)  # A subclass, such as NumPy's, becomes a plain string.


def _wrong_type(value: object, row: int, name: str, wanted: str) -> InputError:
    rule = "the ids of an index are all integers or all strings, as its id_type says"
    return _bad_id(row, name, f"is {brief(value)}, but must be {wanted}: {rule}")


def _refusal(name: str, fault: str, remedy: str | None = None) -> InputError:
    return InputError(f"{name} {fault}", argument=name, remedy=remedy)


def _bad_id(row: int, name: str, fault: str) -> InputError:
    return InputError.at_row(row, f" of {name} {fault}", argument=name)
