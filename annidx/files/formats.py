"""Tells a file's format, and hands it to that format's reader.

Arrays are mapped. Every other format is a `Table`, and `tabular` reads them all in the same way.
The libraries for tables are imported only when a file needs them.
"""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from annidx.errors import InputError
from annidx.files import arrays
from annidx.files.items import FileItems, ReadRequest
from annidx.files.options import flag_of
from annidx.files.wording import Report

if TYPE_CHECKING:
    from annidx.files.table import Table


class _Format(NamedTuple):
    extensions: tuple[str, ...]
    options: frozenset[str]
    """The fields of `ReadOptions` that apply to it."""
    signature: bytes | None = None


_ARRAY = frozenset({"input_format", "degrees", "no_id_column", "skip_zero_vectors"})
_ARCHIVE = _ARRAY | {"id_column", "vector_column", "dataset"}
_TABLE = _ARCHIVE - {"dataset"} | {"vector_columns", "payload_columns", "ignore_columns", "decimal"}
_LINES = _TABLE | {"skip_rows", "ignore_lines"}
_DELIMITED = _LINES | {"encoding", "header", "delimiter"}
_VECS_TYPES = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4"}
_BIN_TYPES = {"fbin": "<f4", "u8bin": "u1", "i8bin": "i1"}
_IN_PARTS = ("parquet", "csv", "jsonl")
_FORMATS = {
    # Its first lines tell which of the next four it is.
    "text": _Format((), _DELIMITED | {"orient"}),
    "csv": _Format((".csv", ".tsv"), _DELIMITED),
    "jsonl": _Format((".jsonl", ".ndjson", ".json"), _LINES | {"encoding", "orient"}),
    "glove": _Format((), _LINES | {"encoding"}),
    "word2vec": _Format((), _TABLE),
    "xlsx": _Format((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _LINES | {"header", "sheet"}),
    "parquet": _Format((".parquet",), _TABLE, b"PAR1"),
    "npy": _Format((".npy",), _ARRAY, b"\x93NUMPY"),
    "npz": _Format((".npz",), _ARCHIVE),
    **{name: _Format((f".{name}",), _ARRAY) for name in _VECS_TYPES | _BIN_TYPES},
    "hdf5": _Format((".hdf5", ".h5"), _ARCHIVE, b"\x89HDF"),
}
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_UNREAD = {
    (".arrow", ".feather"): "Arrow's own format is not read: write it as Parquet",
    (".orc", ".avro"): "ORC and Avro are not read: write it as Parquet",
    (".safetensors", ".faiss"): "that format is not read: save the vectors as .npy",
    (".zip", ".zst", ".snappy", ".lz4", ".deflate"): "that compression is not read: unpack it",
}
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")


def read_file(path: Path, request: ReadRequest, report: Report) -> FileItems:
    """Or a folder of parts."""
    if path.is_dir():
        from annidx.files.tabular import read_table

        return read_table(_open_folder(path, request), request, report)
    if not path.stat().st_size:
        raise InputError("it is empty")
    form = request.reading.input_format or _format(path)
    _check_options(request, _FORMATS[form].options, f"{form} files")
    match form:
        case "npy":
            return FileItems(arrays.read_npy(path))
        case _ if form in _VECS_TYPES:
            return FileItems(arrays.read_vecs(path, _VECS_TYPES[form]))
        case _ if form in _BIN_TYPES:
            return FileItems(arrays.read_bin(path, _BIN_TYPES[form]))
        case "npz":
            return arrays.read_npz(path, request)
        case "hdf5":
            from annidx.files.hdf5 import read_hdf5

            return read_hdf5(path, request, report)
    from annidx.files.tabular import read_table

    return read_table(_open_table(path, form, request), request, report)


def _check_options(request: ReadRequest, allowed: frozenset[str], what: str) -> None:
    for option in request.reading.given():
        if option not in allowed:
            raise InputError(f"{flag_of(option)} does not apply to {what}")


def _open_folder(folder: Path, request: ReadRequest) -> "Table":
    from annidx.files import folders, jsonlines, text

    reading, parts = request.reading, list[Path]()
    form: str | None = reading.input_format
    for part in folders.find_parts(folder):
        own = reading.input_format or _format(part)
        if own not in _IN_PARTS or own != (form := form or own):
            raise InputError(
                "it is a folder, but not of parts that are all Parquet, all CSV or all JSON Lines: "
                f"it holds {part.relative_to(folder)}"
            )
        parts.append(part)
    if not parts or not form:
        raise InputError("it is a folder without any data")
    allowed = _FORMATS[form].options - {"ignore_lines", "orient"}
    _check_options(request, allowed, f"a folder of {form} files")

    def open_part(part: Path) -> "Table":
        if form == "jsonl":
            return jsonlines.JsonTable(text.TextFile(part, reading.encoding), reading, is_part=True)
        return _open_table(part, form, request)

    return folders.FolderTable(folder, parts, open_part, reading)


def _open_table(path: Path, form: str, request: ReadRequest) -> "Table":
    from annidx.files import delimited, jsonlines, parquet, sheets, text, word2vec, words

    reading = request.reading
    if form == "xlsx":
        return sheets.SheetTable(path, reading)
    if form == "parquet":
        return parquet.ParquetTable(path, reading)
    if form == "word2vec" or (form == "text" and word2vec.looks_binary(path)):
        _check_options(request, _FORMATS["word2vec"].options, "word2vec's binary form")
        return word2vec.BinaryWordTable(path, reading)
    file = text.TextFile(path, reading.encoding)
    unknown = form == "text" and reading.delimiter is None and reading.header is None
    if form == "jsonl" or (unknown and jsonlines.looks_like_json(file)):
        _check_options(request, _FORMATS["jsonl"].options, "JSON")
        return jsonlines.JsonTable(file, reading)
    if form == "glove" or unknown:
        table = words.WordTable(file, reading)
        if form == "glove" or table.plausible:
            _check_options(request, _FORMATS["glove"].options, "word vectors")
            return table
    _check_options(request, _FORMATS["csv"].options, "delimited text")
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
    for name, form in _FORMATS.items():
        if form.signature and start.startswith(form.signature):
            return name
    if reason := _why_unread(path, suffix, start):
        raise InputError(reason)
    return "text"


def _why_unread(path: Path, suffix: str, start: bytes) -> str | None:
    if start.startswith(_FASTTEXT_MODEL):
        return "a fastText model is not read: use its .vec file"
    count, dim = arrays.bin_shape(path)
    if count * dim and path.stat().st_size - 8 in (count * dim, 4 * count * dim):
        return (
            f"it seems to hold {count:,} rows of {dim:,} values, but not their type: "
            "name it with --input-format fbin, u8bin or i8bin"
        )
    return next((reason for suffixes, reason in _UNREAD.items() if suffix in suffixes), None)
