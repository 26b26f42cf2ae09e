"""Turns a user's file into vectors, ids, payloads and labels."""

import dataclasses
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annidx.api.packed_column import PackedColumn
from annidx.errors import InputError
from annidx.files import exports
from annidx.files.arrays import only_field
from annidx.files.faults import naming
from annidx.files.field_arrays import as_rows
from annidx.files.formats import read_file
from annidx.files.items import FileItems, ReadRequest
from annidx.files.wording import Report, counted, listed
from annidx.files.zeros import drop_zero_vectors
from annidx.kernels.metrics import find_metric
from annidx.storage.system import temporary_path


def read_items(path: Path, request: ReadRequest, report: Report = lambda share: None) -> FileItems:
    """Read the file. The notes of the result say what was made of it."""
    if request.metric is not None:
        request = dataclasses.replace(request, metric=find_metric(request.metric).name)
    with naming(_name(path)), _as_file(path) as file:
        items = read_file(file, request, report)
        _check_and_convert(items, request)
    items.name = _name(path)
    return items


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """The lines that are not empty, without the spaces around them."""
    with naming(_name(path)), _as_file(path) as file:
        from annidx.files.text import TextFile

        runs = TextFile(file, encoding).filled_lines(lambda _: True)
        return [text.strip() for run, _ in runs for text in run.values()]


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
            raise InputError.at_row(
                wrong[0], " is not bytes: hamming takes whole numbers, 0 to 255"
            )
        return packed
    return vectors


def _name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def _as_file(path: Path) -> Iterator[Path]:
    """The path itself or, as a pipe can be read only once, a copy of what it delivers."""
    if path.is_file() or path.is_dir():
        yield path
        return
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        copy = stack.enter_context(temporary_path(path.suffix))
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


def _check_and_convert(items: FileItems, request: ReadRequest) -> None:
    if not request.vectors:
        return
    usual = _place_unnamed_array(items, request)
    has_usual = not items.named or bool(items.vectors.size)
    if items.named and request.reading.skip_zero_vectors:
        raise InputError("--skip-zero-vectors does not go with vector fields: empty such cells")
    if has_usual:
        _check_usual_vectors(items, request)
    stated = request.metric or items.settings.get("metric")
    items.metric = find_metric(stated or items.metric).name
    if items.layout.is_export and not stated and not items.named:
        items.notes.append("metric: l2, as only a Parquet export records it (--metric sets it)")
    # An export holds stored vectors, which are in radians already.
    lookalike = bool(request.like and request.like.is_export)
    exported = "object" in items.layout.payload.values() or bool(items.settings)
    exported = exported or (items.layout.is_export and not lookalike)
    degrees = bool(
        request.reading.degrees or (request.like and request.like.degrees and not exported)
    )
    items.layout = dataclasses.replace(items.layout, degrees=degrees)
    wanted = exports.wanted_fields(request, items.settings)
    metrics = {name: field.metric or items.metric for name, field in wanted.items()}
    is_for_a_field = items.metric != "haversine" and (
        "haversine" in metrics.values() or bool(wanted and not request.reading.degrees)
    )
    if has_usual:
        with items.rows_as_lines():
            items.vectors = prepare(items.vectors, items.metric, degrees and not is_for_a_field)
        if request.dim and (dim := items.vectors.shape[1]) != request.dim:
            taken = f" ({listed(items.layout.vector)})" if items.layout.vector else ""
            raise InputError(
                f"its vectors{taken} have {counted(dim, 'number')}, "
                f"but the index holds {request.dim}"
            )
    elif request.reading.degrees and "haversine" not in metrics.values():
        raise InputError("--degrees goes with --metric haversine")
    for name, column in items.named.items():
        if lacking := len(column) - len(column.vectors):
            items.notes.append(f"no vector in {name!r} for {counted(lacking, 'row')}")
        metric = metrics.get(name, items.metric)
        items.named[name] = _prepared(items, column, metric, degrees and metric == "haversine")
    if has_usual and (items.named or request.fields):
        if usual is None:
            raise InputError(
                "say which field the vector is for, with --vector-field NAME,column=..."
            )
        items.named = {usual: PackedColumn.whole(items.vectors), **items.named}


def _place_unnamed_array(items: FileItems, request: ReadRequest) -> str | None:
    """Make an array of tokens a field. Returns the field for any `vectors` that remain."""
    array, fields = items.vectors, request.fields
    if fields is None or items.named or items.layout.columns:
        return request.usual_field
    if request.queries and array.ndim == 2 and [one.type for one in fields.values()] == ["multi"]:
        array = array[np.newaxis]
    if array.ndim == 3 and fields:
        items.named = {only_field(request, "multi"): PackedColumn.whole(as_rows(array, "it"))}
        items.vectors = np.empty((0, 0))
    elif fields and request.usual_field not in fields:
        return only_field(request, "dense")
    return request.usual_field


def _check_usual_vectors(items: FileItems, request: ReadRequest) -> None:
    vectors = items.vectors
    if vectors.ndim == 1 and request.queries:
        vectors = items.vectors = vectors[np.newaxis]
    if vectors.ndim != 2 or not vectors.size or vectors.dtype.kind not in "biuf":
        raise InputError(
            f"its array is {vectors.dtype} of shape {vectors.shape}, "
            "but a table of numbers with one vector a row is needed"
        )
    if request.labels == "required" and items.labels is None:
        raise InputError("it has no labels: use a table, or an .npz file with an array of them")
    if request.reading.skip_zero_vectors:
        # Rows that are added to an index are counted on from its ids.
        drop_zero_vectors(items, keep_numbers=not (request.payloads and request.like))


def _prepared(items: FileItems, column: PackedColumn, metric: str, degrees: bool) -> PackedColumn:
    if column.type != "dense" or not len(column.vectors):
        return column
    with items.rows_as_lines():
        try:
            return PackedColumn(prepare(column.vectors, metric, degrees), column.present)
        except InputError as error:
            raise error.renumbered(np.flatnonzero(column.present).item) from None
