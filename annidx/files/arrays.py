"""Files of arrays: NumPy's, TEXMEX's and big-ann's. Nothing in them is ever unpickled."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from annidx.api.lazy_reads import MAX_DIM
from annidx.api.packed_column import PackedColumn
from annidx.api.vector_field import DEFAULT_FIELD
from annidx.errors import InputError
from annidx.files import archives, exports, field_arrays
from annidx.files.column_names import LABEL_NAMES
from annidx.files.items import FieldRequest, FileItems, ReadRequest
from annidx.files.layout import Names
from annidx.files.wording import listed
from annidx.storage.system import temporary_path

BYTES_A_BATCH = 1 << 24
_BIN_HEADER = 8
_LONGEST_ROW = 8 * MAX_DIM  # Of bits, which are packed later.
_STORED_NAMES = ("vectors", "train", "base", "x", "x_train", "embeddings", "data")
_QUERY_NAMES = ("queries", "test", "query", "x_test")


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def read_npy(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        shape, _, dtype = _npy_header(file)
        size, promised = path.stat().st_size, file.tell() + math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        raise InputError(
            "it holds pickled objects, which are never loaded: save numbers or strings instead"
        )
    if size < promised:
        raise InputError(
            f"its header promises {promised:,} bytes, but it has {size:,}: "
            "is it cut short or damaged?"
        )
    return np.lib.format.open_memmap(path, mode="r")


def read_vecs(path: Path, dtype: str) -> NDArray[Any]:
    """Each row is its length as an int32, and then its values."""
    size = path.stat().st_size
    dim = int(np.fromfile(path, "<i4", 1)[0]) if size >= 4 else 0
    if dim <= 0 or size % (4 + dim * np.dtype(dtype).itemsize):
        raise InputError(
            f"its {size:,} bytes are not whole rows of {dim:,} values: is it cut short?"
        )
    rows = np.memmap(path, [("dim", "<i4"), ("values", dtype, (dim,))], "r")
    if (wrong := np.flatnonzero(rows["dim"] != dim)).size:
        raise InputError(f"row {wrong[0]} has {rows['dim'][wrong[0]]} values, but row 0 has {dim}")
    return rows["values"]


def read_bin(path: Path, dtype: str) -> NDArray[Any]:
    """The count of rows and their length, each as a uint32, and then all the values."""
    count, dim = bin_shape(path)
    size, promised = path.stat().st_size, _BIN_HEADER + count * dim * np.dtype(dtype).itemsize
    if size != promised or not count * dim:
        raise InputError(
            f"its header promises {count:,} rows of {dim:,} {np.dtype(dtype)} values, which take "
            f"{promised:,} bytes, but it has {size:,}: is it cut short, or of another type?"
        )
    return np.memmap(path, dtype, "r", _BIN_HEADER, (count, dim))


def bin_shape(path: Path) -> tuple[int, int]:
    header = np.fromfile(path, "<u4", 2)
    return (int(header[0]), int(header[1])) if len(header) == 2 else (0, 0)


def read_npz(path: Path, request: ReadRequest) -> FileItems:
    with zipfile.ZipFile(path) as archive:

        def shape(member: str) -> tuple[int, ...]:
            with archive.open(member) as file:
                return _npy_header(file)[0]

        def load(name: str) -> NDArray[Any]:
            check_room(name, archive.getinfo(f"{name}.npy").file_size)
            # NumPy cannot map a member of an archive, and would read it whole.
            with archive.open(f"{name}.npy") as member, temporary_path() as copy:
                with copy.open("wb") as file:
                    shutil.copyfileobj(member, file, BYTES_A_BATCH)
                return read_npy(copy)

        members = [name for name in archive.namelist() if name.endswith(".npy")]
        return from_arrays({name[:-4]: shape(name) for name in members}, load, request, {})


def check_room(name: str, size: int) -> None:
    """A few bytes may claim an array of any size."""
    if size > (free := shutil.disk_usage(folder := tempfile.gettempdir()).free):
        raise InputError(
            f"the array {name!r} takes {size:,} bytes, but {folder} has room for {free:,}: "
            "if that size is right, set TMPDIR to a roomier folder"
        )


def from_arrays(
    shapes: Mapping[str, tuple[int, ...]],
    load: Callable[[str], NDArray[Any]],
    request: ReadRequest,
    broken: Mapping[str, str],
) -> FileItems:
    """Pick the vectors, ids and labels from among named arrays.

    `broken` says why other names cannot be read. No array is taken in place of one of those.
    """
    reading, names = request.reading, Names(shapes)
    notes: list[str] = []

    def refuse_broken(candidates: Iterable[str]) -> None:
        if name := Names(broken).first(candidates):
            raise InputError(f"the array {name!r} {broken[name]}")

    def stated(name: str) -> str:
        refuse_broken([name])
        if (found := names.find(name)) is None:
            raise InputError(f"it has no array {name!r}, only {listed(shapes)}")
        return found

    def keys(part: str, name: str | None, usual: tuple[str, ...]) -> NDArray[Any] | None:
        refuse_broken(() if name else usual)
        one_a_row = (items.count,) if items.named else shapes[vectors][:1]
        fitting = Names(name for name in shapes if shapes[name] == one_a_row)
        if (name := stated(name) if name else fitting.first(usual)) is None:
            return None
        if shapes[name] != one_a_row:
            raise InputError(f"the array {name!r} has the shape {shapes[name]}, not {one_a_row}")
        notes.append(f"{part}: {name}")
        values = np.asarray(load(name))
        return np.strings.decode(values) if values.dtype.kind == "S" else values

    if reading.dataset and reading.vector_column:
        raise InputError("give --dataset or --vector-column, not both")
    is_export = archives.SETTINGS in shapes and archives.PAYLOADS in shapes
    settings = exports.parse_settings(load(archives.SETTINGS).tobytes()) if is_export else {}
    items, vectors = FileItems(np.empty((0, 0)), notes=notes, settings=settings), ""
    name = reading.dataset or reading.vector_column
    refuse_broken(one for field in (request.fields or {}).values() for one in field.columns)
    items.named = _fields(shapes, load, request, items, is_vector_stated=bool(name))
    if name or not items.named:
        if name:
            vectors, reason = stated(name), "as asked"
        else:
            refuse_broken([*_STORED_NAMES, *broken])
            vectors, reason = _default_array(shapes, request.queries)
        if len(shape := shapes[vectors]) > 2 or max(shape[-1:], default=0) > _LONGEST_ROW:
            raise InputError(
                f"the array {vectors!r} has the shape {shape}, "
                f"but rows of up to {MAX_DIM:,} numbers are needed"
            )
        notes.append(f"vector: {vectors} ({reason})")
        items.vectors = load(vectors)
    if is_export and request.payloads:
        items.payloads = archives.read_payloads(load(archives.PAYLOADS), items.count)
    if reading.id_column or not (reading.no_id_column or vectors.lower() in _QUERY_NAMES):
        items.ids = keys("id", reading.id_column, ("ids", "id"))
    if request.labels == "required":
        items.labels = keys("label", request.label_column, (*LABEL_NAMES, "y", "y_train"))
    elif request.label_column:
        items.labels = keys("label", request.label_column, ())
    return items


def _fields(
    names: Collection[str],
    load: field_arrays.Load,
    request: ReadRequest,
    items: FileItems,
    *,
    is_vector_stated: bool,
) -> dict[str, PackedColumn]:
    if request.fields is not None and field_arrays.is_scipy_matrix(names):
        return {only_field(request, "sparse"): field_arrays.scipy_matrix(names, load)}
    wanted = dict(exports.wanted_fields(request, items.settings))
    if is_vector_stated:
        wanted.pop(request.usual_field or "", None)
    stems = field_arrays.find_fields(names, wanted)
    items.notes += [f"field {name}: {stem}" for name, stem in stems.items()]
    return {name: field_arrays.read_field(stem, names, load) for name, stem in stems.items()}


def only_field(request: ReadRequest, field_type: str) -> str:
    """The field for a file that holds one array of vectors, and does not name it."""
    fields = request.fields or {DEFAULT_FIELD: FieldRequest([])}
    fitting = [name for name, field in fields.items() if field.type in (None, field_type)]
    if len(fitting) != 1:
        raise InputError(
            f"it holds one array of {field_type} vectors, but "
            f"{'several' if fitting else 'none'} of the fields {listed(fields)} could take them"
        )
    return fitting[0]


def _default_array(shapes: Mapping[str, tuple[int, ...]], queries: bool) -> tuple[str, str]:
    """The name of the array of vectors, and the reason for choosing it."""
    tables = [name for name in shapes if len(shapes[name]) == 2]
    # Where `train` is a group, or has another shape, `test` is still not what is to be stored.
    rivals = [name for name in shapes if name.split("/")[0].lower() in _STORED_NAMES]
    if len(tables) == 1 and (queries or tables[0].lower() not in _QUERY_NAMES or not rivals):
        return tables[0], "the only 2-D array"
    for usual in (_QUERY_NAMES, _STORED_NAMES) if queries else (_STORED_NAMES,):
        if len(named := [name for name in tables if name.lower() in usual]) == 1:
            return named[0], "by its name"
        if named:
            break
    raise InputError(f"choose the vectors with --dataset; its arrays are {listed(shapes)}")
