"""Vector fields among named arrays, as in an .npz or HDF5 file.

NAME            a dense field's matrix, or a multi-vector field's tokens: one 3-D array, or else
NAME.offsets    a matrix, of which vector i is the rows from offsets[i] to offsets[i + 1]
NAME.data       a sparse field as SciPy's CSR arrays, with NAME.indices, NAME.indptr and NAME.shape
NAME.present    a mask of the items that have a vector, unless all do
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from annidx.api.packed_column import MAX_SPARSE_DIM, PackedColumn, SparseRows, TokenRows
from annidx.errors import InputError
from annidx.files.items import FieldRequest
from annidx.files.layout import Names
from annidx.files.wording import listed

Load: TypeAlias = Callable[[str], NDArray[Any]]

_OF_SCIPY = {"format", "shape", "data"}


def is_scipy_matrix(names: Collection[str]) -> bool:
    """Whether these are the arrays of `scipy.sparse.save_npz`."""
    return set(names) >= _OF_SCIPY


def scipy_matrix(names: Collection[str], load: Load) -> PackedColumn:
    form = load("format").item()
    if (form := form.decode() if isinstance(form, bytes) else form) != "csr":
        raise InputError(f"its sparse matrix is in the form {form!r}: save its tocsr() instead")
    return PackedColumn.whole(_sparse("", names, load))


def find_fields(names: Collection[str], wanted: Mapping[str, FieldRequest]) -> dict[str, str]:
    """The name under which each field's arrays go, for those that have any."""
    stems = Names(name.removesuffix(".indptr") for name in names)
    found = {}
    for name, field in wanted.items():
        if (stem := stems.first(field.columns)) is not None:
            found[name] = stem
        elif field.is_required:
            raise InputError(f"it has no array {field.columns[0]!r}, only {listed(names)}")
    return found


def read_field(stem: str, names: Collection[str], load: Load) -> PackedColumn:
    rows: Any
    if f"{stem}.indptr" in names:
        rows = _sparse(f"{stem}.", names, load)
    elif f"{stem}.offsets" in names:
        tokens = _array(stem, names, load, 2)
        rows = TokenRows(tokens.shape[1], _starts(f"{stem}.offsets", load, len(tokens)), tokens)
    else:
        rows = as_rows(load(stem), f"the array {stem!r}")
    if f"{stem}.present" not in names:
        return PackedColumn.whole(rows)
    present = np.asarray(_array(f"{stem}.present", names, load, 1, "b"))
    if (count := np.count_nonzero(present)) != len(rows):
        raise InputError(
            f"{stem}.present marks {count:,} items, but there are {len(rows):,} vectors"
        )
    return PackedColumn(rows, present)


def as_rows(array: NDArray[Any], subject: str) -> Any:
    """A matrix as it is, and a 3-D array as multi-vectors with equal numbers of tokens."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf":
        raise InputError(f"{subject} is {array.dtype} of shape {array.shape}, which is no vectors")
    if array.ndim == 2:
        return array
    count, tokens, dim = array.shape
    return TokenRows(dim, np.arange(count + 1) * tokens, array.reshape(count * tokens, dim))


def to_arrays(stem: str, column: PackedColumn) -> dict[str, NDArray[Any]]:
    rows = column.vectors
    arrays = {} if column.present.all() else {f"{stem}.present": column.present}
    if column.type == "dense":
        return arrays | {stem: rows}
    if column.type == "multi":
        return arrays | {stem: rows.values, f"{stem}.offsets": rows.starts}
    parts = {"data": rows.values, "indices": rows.columns, "indptr": rows.starts}
    parts["shape"] = np.array(rows.shape)
    return arrays | {f"{stem}.{part}": array for part, array in parts.items()}


def _sparse(prefix: str, names: Collection[str], load: Load) -> SparseRows:
    values = _array(f"{prefix}data", names, load, 1)
    columns = _array(f"{prefix}indices", names, load, 1, "iu")
    if len(columns) != len(values):
        raise InputError(f"the arrays {prefix}indices and {prefix}data differ in length")
    _array(f"{prefix}indptr", names, load, 1, "iu")
    dim = MAX_SPARSE_DIM
    if f"{prefix}shape" in names:
        dim = int(_array(f"{prefix}shape", names, load, 1, "iu")[-1])
    return SparseRows(dim, _starts(f"{prefix}indptr", load, len(values)), columns, values)


def _array(
    name: str, names: Collection[str], load: Load, ndim: int, kinds: str = "biuf"
) -> NDArray[Any]:
    if name not in names:
        raise InputError(f"it has no array {name!r}, only {listed(names)}")
    array = load(name)
    if array.ndim != ndim or array.dtype.kind not in kinds:
        raise InputError(f"the array {name!r} cannot be {array.dtype} of shape {array.shape}")
    return array


def _starts(name: str, load: Load, size: int) -> NDArray[np.int64]:
    given = np.asarray(load(name))
    if given.ndim == 1 and len(given) and given.dtype.kind in "iu":
        starts = given.astype(np.int64)
        if (starts[0], starts[-1]) == (0, size) and (starts[1:] >= starts[:-1]).all():
            return starts
    raise InputError(f"the array {name!r} must be whole numbers that rise from 0 to {size:,}")
