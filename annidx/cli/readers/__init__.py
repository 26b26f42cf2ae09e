"""Turns a user's file into vectors, ids, payloads and labels.

Arrays are mapped. Every other format is a `Table`, and `tabular` reads them all in the same way.
Each format's library is imported only when a file needs it.
"""

import dataclasses
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from annidx.cli.readers import arrays
from annidx.cli.readers.items import Items, Request
from annidx.cli.terminal import Report, counted, listed, progress, say
from annidx.errors import AnnidxError, InputError, needs_extra
from annidx.metrics import find_metric

if TYPE_CHECKING:
    from annidx.cli.readers.table import Table

__all__ = ["Items", "Request", "prepare", "read_items", "read_lines"]

_EXTENSIONS = {
    "csv": ".csv .tsv .tab .psv",
    "jsonl": ".jsonl .ndjson .json",
    "xlsx": ".xlsx .xlsm .xlsb .xls .ods",
    "parquet": ".parquet .pq",
    "glove": ".glove .w2v",
    "npy": ".npy",
    "npz": ".npz",
    "fvecs": ".fvecs",
    "bvecs": ".bvecs",
    "hdf5": ".hdf5 .h5 .hdf",
}
_SIGNATURES = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"\x89HDF": "hdf5"}
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")

_TABLE_OPTIONS = (
    "id_column no_id_column vector_columns vector_column payload_columns ignore_columns decimal"
)
_LINE_OPTIONS = f"{_TABLE_OPTIONS} skip_rows ignore_lines"
_ARCHIVE_OPTIONS = "dataset id_column no_id_column vector_column"
_OPTIONS = {
    "text": f"{_LINE_OPTIONS} encoding header delimiter",
    "xlsx": f"{_LINE_OPTIONS} header sheet",
    "parquet": _TABLE_OPTIONS,
    "npz": _ARCHIVE_OPTIONS,
    "hdf5": _ARCHIVE_OPTIONS,
}
_OPTIONS |= {"csv": _OPTIONS["text"], "jsonl": f"{_LINE_OPTIONS} encoding"}
_OPTIONS |= {"glove": _OPTIONS["jsonl"]}


def read_items(path: Path, request: Request) -> Items:
    """Read the file, and tell the user what was made of it."""
    with _opened(path) as file, progress("Reading") as report:
        items = _read(file, request, report)
        _check_and_convert(items, request)
    items.name = _name(path)
    if request.vectors:
        rows, dim = items.vectors.shape
        say(f"{items.name}: {counted(rows, 'row')} of {counted(dim, 'number')}")
        for note in items.notes:
            say(f"  {note}")
    return items


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """The lines that are not empty, without the spaces around them."""
    with _opened(path) as file:
        from annidx.cli.readers.text import TextFile

        with TextFile(file, encoding).open() as lines:
            return list(filter(None, map(str.strip, lines)))


def prepare(vectors: NDArray[Any], metric: str | None, degrees: bool) -> NDArray[Any]:
    """Vectors as people write them, in the form that the metric takes."""
    if degrees:
        if metric != "haversine":
            raise InputError("--degrees goes with --metric haversine")
        return np.radians(vectors, dtype=np.float64)
    if metric == "hamming" and vectors.dtype == bool:
        return np.packbits(vectors, axis=1)
    if metric == "hamming" and vectors.dtype != np.uint8:
        packed = np.nan_to_num(vectors).clip(0, 255).astype(np.uint8)
        if (wrong := np.flatnonzero((packed != vectors).any(axis=1))).size:
            raise InputError(f"row {wrong[0]} is not bytes: hamming takes whole numbers, 0 to 255")
        return packed
    return vectors


def _name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def _opened(path: Path) -> Iterator[Path]:
    """A file to read. Whatever goes wrong in the block is told with its name."""
    try:
        with needs_extra("cli"), _as_file(path) as file:
            yield file
    except InputError as error:
        raise InputError(f"{_name(path)}: {error}") from None
    except (AnnidxError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{_name(path)}: it is damaged, or not in the format that its name says: {error}"
        ) from error


@contextmanager
def _as_file(path: Path) -> Iterator[Path]:
    """The path itself or, as a pipe can be read only once, a copy of what it delivers."""
    if path.is_dir():
        raise InputError("it is a folder, not a file")
    if path.is_file():
        yield path
        return
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        copy = stack.enter_context(tempfile.NamedTemporaryFile(suffix=path.suffix))
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield Path(copy.name)


def _format(path: Path) -> str:
    """By its extension, else by its first bytes. "text" leaves it to the first lines."""
    suffixes = [suffix.lower().strip() for suffix in path.suffixes[-2:]] or [""]
    compressed = suffixes[-1] in (".gz", ".bz2", ".xz")
    suffix = suffixes[0 if compressed else -1]
    if suffix in _PICKLES:
        raise InputError("pickles are never loaded: save the vectors as .npy or Parquet")
    for name, extensions in _EXTENSIONS.items():
        if suffix in extensions.split():
            if compressed and name not in ("csv", "jsonl", "glove"):
                raise InputError("decompress it first")
            return name
    with path.open("rb") as file:
        start = file.read(8)
    return next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), "text")


def _read(path: Path, request: Request, report: Report) -> Items:
    if not path.stat().st_size:
        raise InputError("it is empty")
    form = request.reading.input_format or _format(path)
    for option in request.reading.given():
        if option not in ("input_format", "degrees", *_OPTIONS.get(form, "").split()):
            raise InputError(f"--{option.replace('_', '-')} does not apply to {form} files")
    match form:
        case "npy":
            return Items(arrays.read_npy(path))
        case "fvecs" | "bvecs":
            return Items(arrays.read_vecs(path, "<f4" if form == "fvecs" else "u1"))
        case "npz":
            return arrays.read_npz(path, request)
        case "hdf5":
            return arrays.read_hdf5(path, request, report)
    from annidx.cli.readers.tabular import read_table

    return read_table(_open_table(path, form, request), request, report)


def _open_table(path: Path, form: str, request: Request) -> "Table":
    from annidx.cli.readers import delimited, jsonlines, parquet, sheets, text, words

    reading = request.reading
    if form == "xlsx":
        return sheets.SheetTable(path, reading)
    if form == "parquet":
        return parquet.ParquetTable(path, reading)
    file = text.TextFile(path, reading.encoding)
    if form == "text" and reading.delimiter is None and reading.header is None:
        if jsonlines.looks_like_json(file):
            form = "jsonl"
        elif words.WordTable(file, reading).plausible:
            form = "glove"
    if form == "jsonl":
        return jsonlines.JsonTable(file, reading)
    if form == "glove":
        return words.WordTable(file, reading)
    return delimited.DelimitedTable(file, reading)


def _check_and_convert(items: Items, request: Request) -> None:
    if not request.vectors:
        return
    vectors = items.vectors
    if vectors.ndim == 1 and request.queries:
        vectors = vectors[np.newaxis]
    if vectors.ndim != 2 or not vectors.size or vectors.dtype.kind not in "biuf":
        raise InputError(
            f"its array is {vectors.dtype} of shape {vectors.shape}, "
            "but a table of numbers with one vector a row is needed"
        )
    if request.labels == "required" and items.labels is None:
        raise InputError("it has no labels: use a table, or an .npz file with an array of them")
    items.metric = find_metric(request.metric or items.metric).name
    # An export holds stored vectors, which are in radians already.
    exported = "object" in items.layout.payload.values()
    degrees = bool(
        request.reading.degrees or (request.like and request.like.degrees and not exported)
    )
    items.layout = dataclasses.replace(items.layout, degrees=degrees)
    with items.rows_as_lines():
        items.vectors = prepare(vectors, items.metric, degrees)
    if request.dim and (dim := items.vectors.shape[1]) != request.dim:
        taken = f" ({listed(items.layout.vector)})" if items.layout.vector else ""
        raise InputError(
            f"its vectors{taken} have {counted(dim, 'number')}, but the index holds {request.dim}"
        )
