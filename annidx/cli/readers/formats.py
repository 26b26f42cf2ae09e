"""Tells a file's format, and hands it to that format's reader.

Arrays are mapped. Every other format is a `Table`, and `tabular` reads them all in the same way.
The libraries for tables are imported only when a file needs them.
"""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from annidx.cli.readers import arrays
from annidx.cli.readers.items import Items, Request
from annidx.cli.terminal import Report
from annidx.errors import InputError

if TYPE_CHECKING:
    from annidx.cli.readers.table import Table


class _Format(NamedTuple):
    extensions: tuple[str, ...]
    options: frozenset[str]
    """The fields of `Reading` that apply to it."""
    signature: bytes | None = None


_ARRAY = frozenset({"input_format", "degrees", "no_id_column"})
_ARCHIVE = _ARRAY | {"id_column", "vector_column", "dataset"}
_TABLE = _ARCHIVE - {"dataset"} | {"vector_columns", "payload_columns", "ignore_columns", "decimal"}
_LINES = _TABLE | {"skip_rows", "ignore_lines"}
_DELIMITED = _LINES | {"encoding", "header", "delimiter"}
_FORMATS = {
    "text": _Format((), _DELIMITED),  # Its first lines tell which of the next three it is.
    "csv": _Format((".csv", ".tsv"), _DELIMITED),
    "jsonl": _Format((".jsonl", ".ndjson", ".json"), _LINES | {"encoding"}),
    "glove": _Format((), _LINES | {"encoding"}),
    "xlsx": _Format((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _LINES | {"header", "sheet"}),
    "parquet": _Format((".parquet",), _TABLE, b"PAR1"),
    "npy": _Format((".npy",), _ARRAY, b"\x93NUMPY"),
    "npz": _Format((".npz",), _ARCHIVE),
    "fvecs": _Format((".fvecs",), _ARRAY),
    "bvecs": _Format((".bvecs",), _ARRAY),
    "hdf5": _Format((".hdf5", ".h5"), _ARCHIVE, b"\x89HDF"),
}
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")


def read_file(path: Path, request: Request, report: Report) -> Items:
    if not path.stat().st_size:
        raise InputError("it is empty")
    form = request.reading.input_format or _format(path)
    for option in request.reading.given():
        if option not in _FORMATS[form].options:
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
    unknown = form == "text" and reading.delimiter is None and reading.header is None
    if form == "jsonl" or (unknown and jsonlines.looks_like_json(file)):
        return jsonlines.JsonTable(file, reading)
    if form == "glove" or unknown:
        table = words.WordTable(file, reading)
        if form == "glove" or table.plausible:
            return table
    return delimited.DelimitedTable(file, reading)


def _format(path: Path) -> str:
    """By its extension, or else by its first bytes."""
    suffixes = [suffix.lower().strip() for suffix in path.suffixes[-2:]] or [""]
    compressed = suffixes[-1] in (".gz", ".bz2", ".xz")
    suffix = suffixes[0 if compressed else -1]
    if suffix in _PICKLES:
        raise InputError("pickles are never loaded: save the vectors as .npy or Parquet")
    for name, form in _FORMATS.items():
        if suffix in form.extensions:
            if compressed and "encoding" not in form.options:
                raise InputError("only text can be read while compressed: decompress it first")
            return name
    with path.open("rb") as file:
        start = file.read(8)
    signed = (n for n, f in _FORMATS.items() if f.signature and start.startswith(f.signature))
    return next(signed, "text")
