"""Steps that several commands take."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import annidx
from annidx.cli.options import parse_object
from annidx.cli.terminal import progress, say
from annidx.errors import IndexExistsError, IndexNotFoundError, InputError
from annidx.files.layout import Layout, Names
from annidx.files.options import ReadOptions, flag_of
from annidx.files.wording import Report, counted, listed
from annidx.payloads.projection import shaper

if TYPE_CHECKING:
    from annidx.files.items import FileItems


def read(file: Path, reading: ReadOptions, **needs: Any) -> "FileItems":
    """Read a file, and say what was made of it. `needs` are fields of a `ReadRequest`."""
    from annidx.files.items import ReadRequest
    from annidx.files.reading import read_items

    if is_index(file):
        raise InputError(f"{file} is an index, not data: `annidx export` writes out its items")
    request = ReadRequest(reading, **needs)
    with progress("Reading") as report:
        items = read_items(file, request, report)
    if request.vectors:
        size = "" if items.named else f" of {counted(items.vectors.shape[1], 'number')}"
        say(f"{items.name}: {counted(items.count, 'row')}{size}")
        for note in items.notes:
            say(f"  {note}")
    return items


def refuse_unused(reading: ReadOptions, unless: str, but: Collection[str] = ()) -> None:
    """Refuse the options for reading a file, `but` these, where there is none to read."""
    if unused := [flag_of(name) for name in reading.given() if name not in but]:
        raise InputError(f"{listed(unused)} can be used only with {unless}")


def matching(index: "annidx.Index", layout: Layout | None = None) -> dict[str, Any]:
    """The fields of a `ReadRequest` that make a file match the index's layout."""
    return {"like": layout or layout_of(index), "dim": index.dim, "metric": index.metric}


def layout_of(index: "annidx.Index") -> Layout:
    """Of the file that the index was built from, or of the data frame."""
    about = index.metadata["classifier"]["features"] if is_model(index) else index.info()
    frame = list(map(str, about["columns"] or []))
    return Layout.from_metadata(index.metadata) or Layout(columns=frame, vector=frame)


def is_index(path: Path) -> bool:
    """Any other folder may hold the parts of a table."""
    if not path.is_dir():
        return False
    try:
        annidx.open(path).close()
    except IndexNotFoundError:
        return False
    return True


def is_model(index: "annidx.Index") -> bool:
    record = index.metadata.get("classifier")
    return isinstance(record, dict) and "features" in record


def open_index(path: Path, writable: bool = False, resident: bool | None = None) -> "annidx.Index":
    """Not a model: its rows are scaled, so raw vectors would be compared or mixed with them."""
    index = annidx.open(path, writable=writable, resident=resident)
    if is_model(index):
        index.close()
        raise InputError(
            f"{path} is a model, which answers by `annidx predict` "
            "and changes only by `annidx train --overwrite`"
        )
    return index


def typed_queries(
    texts: list[str], reading: ReadOptions, like: Layout, dim: int | None, metric: str
) -> "FileItems":
    """The vectors that were given with --vector."""
    import numpy as np

    from annidx.files.items import FileItems
    from annidx.files.reading import prepare

    refuse_unused(reading, "a file", but=["degrees"])
    named = [name for name in like.columns if name in like.vector]
    if metric == "haversine" and named != like.vector:
        say(f"--vector is read as {listed(like.vector)}.")
    rows = []
    for text in texts:
        # Between semicolons, a comma is a decimal mark.
        plain = text.replace(",", ".") if ";" in text else text
        try:
            row = [float(part) for part in re.split(r"\s*[\s,;]\s*", plain.strip("[]() \n"))]
        except ValueError:
            raise InputError(
                f"--vector takes numbers, such as 180.5,61, not {text[:80]!r}"
            ) from None
        if len(row) != (dim := dim or len(row)):
            columns = f" ({listed(like.vector)})" if len(like.vector) == dim else ""
            raise InputError(
                f"--vector has {counted(len(row), 'number')}, but the index holds {dim}{columns}"
            )
        rows.append(row)
    return FileItems(prepare(np.array(rows), metric, bool(reading.degrees or like.degrees)))


def stored_items(ids: list[Any], index: "annidx.Index", using: list[str]) -> "FileItems":
    """Their vectors in these fields, or with none in the first."""
    from annidx.api.checks.columns import pack
    from annidx.files.items import FileItems

    items, fields = index.get(ids), index.vector_fields
    named = {name: pack(items.named_vectors[name], fields[name]) for name in using or [*fields][:1]}
    return FileItems(items.vectors, ids, named=named, place=lambda row: f"the item {ids[row]!r}")


def typed_ids(texts: Iterable[str], index: "annidx.Index") -> list[Any]:
    if index.id_type is str:
        return list(texts)
    try:
        return [int(part) for text in texts for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"this index's ids are whole numbers: {error}") from None


def payload_field(name: str, index: "annidx.Index", option: str) -> str:
    """As the payloads spell it, with a warning if none has it."""
    field = Names(layout_of(index).payload).find(name) or name
    if index.unknown_fields({field: None}):
        hint = "; search chooses ids by --among and --exclude" if field == "id" else ""
        say(f"annidx: warning: {option} names {name!r}, which no item's payload has{hint}")
    return field


def field_picker(
    fields: list[str] | None, omitted: list[str] | None, index: "annidx.Index"
) -> Callable[[Any], Any]:
    """What --fields and --omit-fields leave of a payload."""
    wanted = [payload_field(name, index, "--fields") for name in split_names(fields)]
    unwanted = [payload_field(name, index, "--omit-fields") for name in split_names(omitted)]
    return shaper(wanted or None, unwanted) or (lambda payload: payload)


def weighted_fields(texts: Iterable[str] | None, names: Names) -> dict[str, float]:
    """Fields given as NAME or NAME=WEIGHT, spelt as the payloads spell them."""
    weights: dict[str, float] = {}
    for given in split_names(texts):
        name, weight = given, 1.0
        if "=" in given and not names.find(given):
            name, _, number = map(str.strip, given.rpartition("="))
            try:
                weight = float(number)
            except ValueError:
                raise InputError(
                    f"the weight in {given!r} must be a number, as in title=3"
                ) from None
        if weights.setdefault(names.find(name) or name, weight) != weight:
            raise InputError(f"the field {name!r} is given two different weights")
    return weights


def split_names(texts: Iterable[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",")]


def parse_where(text: str | None, index: "annidx.Index") -> dict[str, Any] | None:
    """The filter, spelt as the payloads are, with a warning for each field that none has."""
    from annidx.payloads.filter_parser import parse_filter

    if text is None:
        return None
    where = _respelt_where(text, index)
    for field in parse_filter(where).expected:
        payload_field(field, index, "--where")
    return where


def parse_destructive_where(text: str, index: "annidx.Index") -> dict[str, Any]:
    """The filter for a change that cannot be undone. One that may be a mistake is refused."""
    from annidx.api.fields import check_destructive
    from annidx.payloads.filter_parser import parse_filter

    expected = parse_filter(where := _respelt_where(text, index)).expected
    try:
        check_destructive(index, where)
    except InputError:
        for field in expected:
            if not index.count({field: {"$exists": True}}):
                hint = "give ids as arguments" if field == "id" else "$exists says it on purpose"
                raise InputError(
                    f"--where names {field!r}, which no item's payload has, "
                    f"so nothing was changed; {hint}"
                ) from None
        raise InputError("--where is an empty filter, or sets no condition on any item") from None
    return where


def _respelt_where(text: str, index: "annidx.Index") -> dict[str, Any]:
    names = Names(layout_of(index).payload)

    def field(key: str) -> str:
        # A field that the payloads have is meant as typed, even if a column differs only in case.
        is_own = key.startswith("$") or not index.unknown_fields({key: None})
        return key if is_own else names.find(key) or key

    def respelt(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(respelt, node))
        if not isinstance(node, dict):
            return node
        spelling = {key: field(key) for key in node}
        if len(set(spelling.values())) < len(node):
            return node
        return {spelling[k]: respelt(v) if k.startswith("$") else v for k, v in node.items()}

    return respelt(parse_object(text, "--where", '{"country": "JP"}'))


def refuse_taken(path: Path, overwrite: bool) -> None:
    """Say so before the work, which may be long. The library judges any other folder."""
    if not overwrite and (path.is_file() or _may_be_an_index(path)):
        raise IndexExistsError(f"{path} exists already; --overwrite replaces it")


def _may_be_an_index(path: Path) -> bool:
    try:
        return is_index(path)
    except annidx.AnnidxError:  # It is damaged, or of a newer format.
        return True


def in_steps(count: int, most: int, report: Report) -> Iterator[slice]:
    """Slices of `count` rows, each reported once it is done."""
    for start in range(0, count, most):
        yield slice(start, end := min(start + most, count))
        report(end / count)


def as_list(values: Sequence[Any] | Any) -> list[Any]:
    """Plain Python values, from an array or a list."""
    return values.__array__().tolist() if hasattr(values, "__array__") else list(values)


def file_then_folder(first: Path, second: Path) -> tuple[Path, Path]:
    """A file and an index may be named in either order."""
    return (second, first) if second.is_file() or is_index(first) else (first, second)
