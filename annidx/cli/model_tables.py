"""Reads the files of `train`, `evaluate` and `predict`, which may have categories and blanks.

A file is first read as vectors, which is quick. It is read again as cells only for the columns that
this left over, or for all of them if it failed.
"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from annidx.cli.commands import common
from annidx.cli.table_encoding import Cells, Encoding
from annidx.cli.terminal import progress, say
from annidx.errors import InputError
from annidx.files.guessing import VectorGuess
from annidx.files.items import FileItems, ReadRequest
from annidx.files.layout import Layout, Names
from annidx.files.options import ReadOptions
from annidx.files.reading import read_items
from annidx.files.table import Table, TableBatch
from annidx.files.wording import counted, listed
from annidx.storage.system import temporary_path


def read_training(
    file: Path, request: ReadRequest, group_column: str | None
) -> tuple[FileItems, Encoding, list[Any] | None]:
    """The labelled rows, how they were made of the table, and their groups."""
    with _opened(file) as source:
        groups = None
        if group_column is not None:
            groups = source.groups(request, group_column)
            request = _ignoring(request, [group_column])
        try:
            items, encoding = _from_vectors(source, source.read(request), request)
        except InputError as failure:
            items, encoding = _from_cells(source, request, failure)
    _describe(items)
    return items, encoding, groups


def read_queries(file: Path, request: ReadRequest, encoding: Encoding) -> FileItems:
    """The rows to classify, made as the training rows were."""
    with _opened(file) as source:
        if encoding.categories:
            items = _encoded(source.cells(_as_cells(request, encoding)), request, encoding)
        else:
            try:
                items = source.read(request)
            except InputError as failure:
                if not encoding.medians:
                    raise
                try:
                    items = _encoded(source.cells(_as_cells(request, encoding)), request, encoding)
                except InputError:
                    raise failure from None
    _describe(items)
    return items


class _Source:
    """A file that can be read more than once."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name

    def read(self, request: ReadRequest) -> FileItems:
        try:
            with progress("Reading") as report:
                items = read_items(self._path, request, report)
        except InputError as error:
            if str(self._path) == self._name:
                raise
            raise InputError(str(error).replace(str(self._path), self._name)) from None
        items.name = self._name
        return items

    def cells(self, request: ReadRequest) -> Cells:
        if request.reading.skip_zero_vectors:
            raise InputError("--skip-zero-vectors does not go with categories, blanks or groups")
        items = self.read(replace(request, vectors=False, payloads=True))
        if not items.layout.columns:
            raise InputError(f"{self._name}: a table with named columns is needed, not an array")
        items.notes = [
            note for note in items.notes if not note.startswith(("payload:", "id: none"))
        ]
        return Cells(items, request.reading.decimal)

    def groups(self, request: ReadRequest, column: str) -> list[Any]:
        is_id = Names([column]).find(request.reading.id_column or "")
        reading = replace(request.reading, payload_columns=[column])
        cells = self.cells(
            replace(request, reading=replace(reading, id_column=None) if is_id else reading)
        )
        if len(cells.tallies) != 1:
            raise InputError("--group-column takes one column")
        return cells.values(*cells.tallies)


@contextmanager
def _opened(file: Path) -> Iterator[_Source]:
    if common.is_index(file):
        raise InputError(f"{file} is an index, not data: `annidx export` writes out its items")
    with ExitStack() as stack:
        path, is_standard = file, str(file) == "-"
        if is_standard or (file.exists() and not (file.is_file() or file.is_dir())):
            pipe = sys.stdin.buffer if is_standard else stack.enter_context(file.open("rb"))
            with (path := stack.enter_context(temporary_path(file.suffix))).open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        yield _Source(path, "standard input" if is_standard else str(file))


def _ignoring(request: ReadRequest, names: list[str]) -> ReadRequest:
    """Also what was set aside as payload, since a model has no other use for it."""
    reading = request.reading
    if reading.id_column and Names(names).find(reading.id_column):
        return request
    ignored = [*(reading.ignore_columns or ()), *(reading.payload_columns or ()), *names]
    return replace(request, reading=replace(reading, ignore_columns=ignored, payload_columns=None))


def _may_encode(request: ReadRequest) -> bool:
    """Places, packed bits and whole vectors would lose their meaning."""
    reading = request.reading
    is_special = reading.degrees or reading.vector_column or reading.skip_zero_vectors
    return not is_special and request.metric not in ("haversine", "hamming")


def _from_vectors(
    source: _Source, items: FileItems, request: ReadRequest
) -> tuple[FileItems, Encoding]:
    layout = items.layout
    if layout.whole_vectors or not layout.vector or not _may_encode(request):
        return items, Encoding()
    if request.reading.vector_columns or not layout.ignored:
        return _learn(items, items.vectors, layout.vector, None, [])
    cells = source.cells(_ignoring(request, layout.vector))
    return _learn(items, items.vectors, layout.vector, cells, _category_columns(cells, items))


def _from_cells(
    source: _Source, request: ReadRequest, failure: InputError
) -> tuple[FileItems, Encoding]:
    """`failure` stands, unless blanks or categories explain it."""
    if not _may_encode(request):
        raise failure
    request, stated = _ignoring(request, []), request.reading.vector_columns
    reading = replace(request.reading, vector_columns=None, payload_columns=stated)
    try:
        cells = source.cells(replace(request, reading=reading))
    except InputError:
        raise failure from None
    items, names = cells.items, list(cells.tallies)
    guess = VectorGuess(_Named(items.layout), cells.tallies, cells.count)
    if any(guess.mostly(name, "vectors") for name in names):
        raise failure
    if stated:
        numeric = list(filter(cells.has_numbers, names))
        texts = [name for name in names if name not in numeric]
        if unfit := [name for name in texts if cells.why_no_category(name)]:
            raise InputError(f"{items.name}: {unfit[0]!r} has {cells.why_no_category(unfit[0])}")
    else:
        numeric = (
            guess.measures(names, places=False, dim=None)
            if any(map(guess.is_numeric, names))
            else []
        )
        items.notes += guess.notes
        texts = _category_columns(cells, items)
    numbers = np.reshape([cells.numbers(name) for name in numeric], (-1, cells.count)).T
    if not (np.isnan(numbers).any() or (texts and (stated or not numeric))):
        raise failure
    items.notes.insert(0, f"vector: {listed(numeric + texts)}")
    items.metric = request.metric or items.metric
    return _learn(items, numbers, numeric, cells, texts)


class _Named(Table):
    """What `VectorGuess` asks of a table beside its tallies."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(ReadOptions())
        self.named = layout.named

    def batches(self) -> Iterator[TableBatch]:
        return iter(())


def _category_columns(cells: Cells, items: FileItems) -> list[str]:
    texts = [name for name in cells.tallies if not cells.has_numbers(name)]
    reasons = {name: why for name in texts if (why := cells.why_no_category(name))}
    for why in dict.fromkeys(reasons.values()):
        names = listed(name for name in reasons if reasons[name] == why)
        items.notes.append(f"left out of the vector: {names} ({why})")
    return [name for name in texts if name not in reasons]


def _learn(
    items: FileItems, numbers: Any, numeric: list[str], cells: Cells | None, texts: list[str]
) -> tuple[FileItems, Encoding]:
    categories = [cells.categories(name) for name in texts] if cells else []
    encoding = Encoding(
        {
            name: float(np.nanmedian(column))
            for name, column in zip(numeric, numbers.T, strict=True)
        },
        {name: sorted(set(values)) for name, values in zip(texts, categories, strict=True)},
    )
    used = Names([*numeric, *texts])
    unused = [
        name for name in [*items.layout.payload, *items.layout.ignored] if not used.find(name)
    ]
    items.layout = replace(items.layout, vector=numeric + texts, payload={}, ignored=unused)
    items.notes = [note for note in items.notes if not note.startswith("not used:")]
    if texts:
        sizes = (f"{name} ({len(values)} values)" for name, values in encoding.categories.items())
        items.notes.append(f"categories: {listed(sizes)}")
    if unused:
        items.notes.append(f"not used: {listed(unused)}")
    items.vectors, items.payloads = encoding.encode(numbers, categories, items), None
    return items, encoding


def _as_cells(request: ReadRequest, encoding: Encoding) -> ReadRequest:
    """The model's columns and its ids are wanted as payloads, since a file may lack the ids."""
    like, reading = request.like or Layout(), request.reading
    if reading.degrees or reading.vector_column:
        raise InputError(f"the model takes the columns {listed(like.vector)}, as they are")
    payload: dict[str, Any] = dict.fromkeys([*like.vector, *filter(None, [like.id])], "as is")
    payload |= dict.fromkeys(encoding.categories, "text")
    if like.id == "id":
        del payload["id"]
    like = replace(like, vector=[], id=None, payload=payload)
    reading = replace(reading, vector_columns=None, payload_columns=reading.vector_columns)
    return replace(request, like=like, reading=reading)


def _encoded(cells: Cells, request: ReadRequest, encoding: Encoding) -> FileItems:
    items, like = cells.items, request.like or Layout()
    wanted, given = [*encoding.medians, *encoding.categories], Names(cells.tallies)
    by_position = not (like.named and items.layout.named)
    if by_position and len(like.columns) != len(items.layout.columns):
        raise InputError(
            f"{items.name}: without a header, it must have all the columns of training"
        )
    own = [found for name in wanted if (found := given.find(name))]
    if len(own) < len(wanted):
        own = list(cells.tallies)
        if not request.reading.vector_columns or len(own) != len(wanted):
            missing = listed(repr(name) for name in wanted if not given.find(name))
            raise InputError(
                f"{items.name}: it lacks {missing} of the columns that the model was trained on "
                f"({listed(wanted)}); --vector-columns names others in their place"
            )
    items.notes.insert(0, f"vector: {listed(own)} (as in the model)")
    if (
        items.ids is None
        and not request.reading.no_id_column
        and (ids := given.find(like.id or ""))
    ):
        items.ids = cells.values(ids)
    numeric, texts = own[: len(encoding.medians)], own[len(encoding.medians) :]
    numbers = np.reshape([cells.numbers(name) for name in numeric], (-1, cells.count)).T
    items.vectors = encoding.encode(numbers, list(map(cells.categories, texts)), items)
    return items


def _describe(items: FileItems) -> None:
    rows, dim = items.vectors.shape
    say(f"{items.name}: {counted(rows, 'row')} of {counted(dim, 'number')}")
    for note in items.notes:
        say(f"  {note}")
