"""The search command."""

import re
import sys
from ast import literal_eval
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument

import annidx
from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.commands import fields as vector_fields
from annidx.cli.options import flag
from annidx.cli.output import Destination
from annidx.cli.terminal import finite_or_none, progress, say
from annidx.errors import InputError
from annidx.files.layout import Names
from annidx.files.options import ReadOptions, flag_of
from annidx.files.wording import Report
from annidx.files.writing import Row, with_payload

if TYPE_CHECKING:
    from annidx.files.items import FileItems
    from annidx.search.request import Request

_NEIGHBOURS_A_STEP = 20_000
_RADIUS_QUERIES_A_STEP = 64


def search(
    path: options.IndexPath,
    reading: ReadOptions,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Queries; - is standard input.")
    ] = None,
    vectors: list[str] | None = options.VECTORS,
    ids: list[str] | None = flag(
        "Find the neighbours of this item. May be repeated.", "--id", metavar="ID"
    ),
    queries: Path | None = flag("The same as FILE.", metavar="FILE"),
    using: list[str] | None = flag(
        "The vector field; by default, the first. Several are fused.", metavar="NAME"
    ),
    k: int | None = flag("How many: 10, or all within --radius.", "-k", "--k", min=1),
    eps: float | None = options.EPS,
    recall: float | None = options.RECALL,
    radius: float | None = flag("Find everything within this distance."),
    max_distance: float | None = flag("Give nothing that is farther than this."),
    diversity: float | None = flag("From 0 to 1: how much to prefer items unlike those before."),
    where: str | None = options.WHERE,
    texts: list[str] | None = flag(
        "Search by these words; beside vectors, one for each, fuse the two. May be repeated.",
        "--text",
        metavar="WORDS",
    ),
    match: options.Match | None = flag("What of --text an item must hold; any word by default."),
    own_statistics: bool = flag(
        "Score --text as if the index held only the items that match --where.",
        "--own-statistics",
        default=False,
    ),
    fusion: options.Fusion | None = flag("Fuse the searches by score (the default), or by rank."),
    weight: float | None = flag("The share of the vector search in that fusion; 0.5 by default."),
    weights: list[str] | None = flag(
        "How much each fused search counts, as body=2,text=1.", metavar="WEIGHTS"
    ),
    depth: int | None = flag("How many of each search to fuse, or to vary among.", min=1),
    among: list[str] | None = flag("Find only such items. May be repeated.", metavar="ID"),
    exclude: list[str] | None = flag("Leave out this item. May be repeated.", metavar="ID"),
    exclude_column: str | None = flag(
        "The column of FILE that lists the ids for each query to leave out.", metavar="NAME"
    ),
    group_by: str | None = flag("Give one item for each value of this field.", metavar="NAME"),
    offset: int = flag("Leave out this many of the best.", default=0, min=0),
    fields: list[str] | None = options.FIELDS,
    omit_fields: list[str] | None = options.OMIT_FIELDS,
    as_json: bool = options.JSON,
    output: Path | None = options.OUTPUT,
    form: options.OutputFormat | None = options.FORMAT,
    threads: int | None = options.THREADS,
    resident: bool | None = options.RESIDENT,
) -> None:
    """Find the neighbours of a vector, an item or a file's rows, or search by text.

    \b
    Examples:
      annidx search towns.annidx --vector 35.0,135.8 -k 3
      annidx search towns.annidx --id Kyoto --where '{"country": "JP"}' --json
      annidx search towns.annidx places.csv --radius 0.5 -o near.csv
      annidx search sift.annidx sift_query.fvecs --recall 0.95 -o found.npz
      annidx search notes.annidx --text "error E1042" --group-by page
      annidx search notes.annidx questions.jsonl --using body --using terms
    """
    sources: dict[str, object] = {
        "--vector": vectors,
        "--id": ids,
        "a file": file,
        "--queries": queries,
    }
    if (by_vector := any(sources.values())) or not texts:
        options.exactly_one(sources if by_vector else sources | {"--text": texts})
    if file := file or queries:
        file, path = common.file_then_folder(file, path)
    elif exclude_column:
        raise InputError("--exclude-column needs a file of queries")
    elif not vectors:
        common.refuse_unused(reading, "a file of queries")
    if exclude_column and reading.payload_columns:
        raise InputError("give --exclude-column or --payload-columns, not both")
    if own_statistics and not (texts and where):
        raise InputError("--own-statistics needs --text and --where")
    destination = Destination.choose(output, form, as_json, source=file)
    if destination.form == "npz" and (fields or omit_fields):
        raise InputError("an .npz file holds no payloads, so it takes no --fields or --omit-fields")
    with common.open_index(path, resident=resident) as live, live.snapshot() as index:
        names = list(dict.fromkeys(using or ()))
        for name in names:
            vector_fields.field_of(index, name)
        is_fused = len(names) > 1 or bool(weights)
        if is_fused and by_vector:
            names = names or list(index.vector_fields)[:1]
        request = _request(
            using=names[0] if names else None,
            others=dict.fromkeys(names[1:], ()) if is_fused else None,
            weights=common.weighted_fields(weights, Names(names)) or None,
            q=() if by_vector else None,  # The vectors are read only once the options are checked.
            text=texts or None,
            k=k,
            radius=radius,
            eps=eps or 0.0,
            recall=recall,
            where=common.parse_where(where, index),
            among=common.typed_ids(among, index) if among else None,
            exclude=common.typed_ids(exclude or [], index) if exclude or exclude_column else None,
            group_by=group_by and common.payload_field(group_by, index, "--group-by"),
            offset=offset,
            match=match,
            fusion=fusion,
            weight=weight,
            depth=depth,
            max_distance=max_distance,
            diversity=diversity,
            threads=threads,
        )
        if own_statistics:
            request.statistics = index.text_statistics(request.text, where=request.where)
        searcher = _Searcher(index, request, bool(ids), payloads=destination.form != "npz")
        pick = common.field_picker(fields, omit_fields, index)
        output_of = partial(_Output, destination, offset, pick, ranked=bool(texts) or is_fused)
        if texts and not by_vector:
            output_of(len(texts) > 1).write(searcher.by_text())
            return
        if ids:
            items = common.stored_items(common.typed_ids(ids, index), index, names)
        elif file and exclude_column:
            reading = replace(reading, payload_columns=[exclude_column])
            items = vector_fields.read_for(file, reading, index, names, queries=True)
            with items.rows_as_lines():
                searcher.own_exclusions = _listed_ids(items.payloads or (), index)
        elif file:
            items = vector_fields.read_for(file, reading, index, names, queries=True)
        else:
            items = vector_fields.typed_queries(vectors or [], reading, index, names)
        batch = bool(file) or items.count > 1
        with progress("Searching") as report:
            answers = (
                searcher.fused(items) if request.is_hybrid else searcher.answers(items, report)
            )
            output_of(batch).write(answers, ragged=radius is not None or max_distance is not None)


def pairs(
    path: options.IndexPath,
    radius: float = flag("The distance to be within.", default=...),
    using: str | None = options.USING,
    where: str | None = options.WHERE,
    as_json: bool = options.JSON,
    output: Path | None = options.OUTPUT,
    form: options.OutputFormat | None = options.FORMAT,
    threads: int | None = options.THREADS,
    resident: bool | None = options.RESIDENT,
) -> None:
    """Find every two items within a distance of each other, such as near duplicates.

    \b
    Example:
      annidx pairs towns.annidx --radius 0.01 -o twins.csv
    """
    destination = Destination.choose(output, form, as_json)
    with common.open_index(path, resident=resident) as index:
        wanted = common.parse_where(where, index)
        found = index.pairs(
            radius, using=using, where=wanted, threads=threads, progress=sys.stderr.isatty()
        )
    header = ["first", "second", "distance"]
    rows = (
        dict(zip(header, pair, strict=True))
        for pair in zip(*map(common.as_list, found), strict=True)
    )
    if destination.form == "npz":
        destination.write_arrays(found._asdict())
    elif destination.form in ("json", "jsonl"):
        destination.write_records(rows)
    else:
        destination.write_rows(header, rows)


def _request(**values: Any) -> "Request":
    """The request, or its refusal with the option named as it is typed."""
    from annidx.search.request import Request

    try:
        return Request(**values)
    except InputError as error:
        if not (name := error.argument):
            raise
        raise InputError(re.sub(rf"^{name}\b|\b{name}$", flag_of(name), str(error))) from None


def _listed_ids(payloads: Iterable[Any], index: "annidx.Index") -> list[list[Any]]:
    """The ids in the one cell of each payload: a list, its text, or a single id."""
    lists = []
    for row, payload in enumerate(payloads):
        cell = next(iter((payload or {}).values()), None)
        try:
            if isinstance(cell, str) and cell.startswith("["):
                cell = literal_eval(cell)  # It takes JSON's lists, and those that pandas writes.
            ids = cell if isinstance(cell, list) else [] if cell is None else [cell]
            whole = (int(id) if isinstance(id, float) and id.is_integer() else id for id in ids)
            lists.append(common.typed_ids(map(str, whole), index))
        except (ValueError, SyntaxError):
            raise InputError.at_row(row, f": {str(cell)[:60]!r} is not a list of ids") from None
    return lists


class _Answer(NamedTuple):
    """What one query found."""

    query: Any
    ids: Any
    values: Any
    """Distances, or scores."""
    eps: float
    payloads: list[Any]
    parts: dict[str, Any] | None = None
    """For a hybrid search, the `distances` and `text_scores` that were fused."""


@dataclass
class _Searcher:
    index: "annidx.Index"
    request: "Request"
    """The options, without the query vectors."""
    stored: bool
    """Whether the queries are items of the index, which must not find themselves."""
    payloads: bool
    """Whether the output has a place for them."""
    own_exclusions: list[list[Any]] = field(default_factory=list)
    """For each query, if there are any."""

    def answers(self, items: "FileItems", report: Report) -> Iterator[_Answer]:
        with items.rows_as_lines():
            [vectors] = items.queries().values()
        count, names = items.count, _names(items)
        by_radius = self.request.radius is not None
        most = _RADIUS_QUERIES_A_STEP if by_radius else 1 + _NEIGHBOURS_A_STEP // self.request.k
        for step in common.in_steps(count, most, report):
            queries = {"q": None, "ids": names[step]} if self.stored else {"q": vectors[step]}
            with items.rows_as_lines(step.start):
                results = self._ask(**queries, exclude=self._exclusions(step))
            for name, found in zip(names[step], results, strict=True):
                payloads = found.payloads if self.payloads else []
                yield _Answer(name, found.ids, found.distances, float(found.eps), payloads)

    def by_text(self) -> Iterable[_Answer]:
        return map(_ranked, self.request.text, self._ask())

    def fused(self, items: "FileItems") -> Iterable[_Answer]:
        texts = self.request.text
        if texts and len(texts) != items.count:
            raise InputError(f"give a --text for each of the {items.count} queries")
        exclude = self._exclusions(slice(None))
        if self.stored:
            exclude = [[id, *(exclude or ())] for id in common.as_list(items.ids)]
        with items.rows_as_lines():
            queries, others = items.queries(), self.request.others
            q = queries.get(self.request.using, next(iter(queries.values())))
            others = others and {name: queries[name] for name in others}
            found = self._ask(q=q, others=others, exclude=exclude)
            return map(_ranked, texts or _names(items), found)

    def _exclusions(self, queries: slice) -> Any:
        if not self.own_exclusions:
            return self.request.exclude
        return [own + self.request.exclude for own in self.own_exclusions[queries]]

    def _ask(self, **values: Any) -> list[Any]:
        """The result of each query."""
        from annidx.search.request import ask
        from annidx.search.results import by_query

        return by_query(ask(self.index, self.request.changed(**values)))


def _names(items: "FileItems") -> Any:
    """What the output calls each query."""
    return range(items.count) if items.ids is None else common.as_list(items.ids)


def _ranked(query: Any, found: "annidx.Ranking") -> _Answer:
    parts = {f"distances.{name}": own for name, own in (found.named_distances or {}).items()}
    if found.named_distances is None and found.distances is not None:
        parts["distances"] = found.distances
    if found.text_scores is not None:
        parts["text_scores"] = found.text_scores
    return _Answer(query, found.ids, found.scores, 0.0, found.payloads, parts or None)


@dataclass
class _Output:
    destination: Destination
    offset: int
    pick: Callable[[Any], Any]
    """Gives what is wanted of a payload."""
    batch: bool
    ranked: bool
    """Whether the answers have scores, in place of distances and an eps."""

    @property
    def measure(self) -> str:
        return "score" if self.ranked else "distance"

    def write(self, answers: Iterable[_Answer], ragged: bool = False) -> None:
        destination, header = self.destination, ["rank", "id", self.measure]
        answers = (one._replace(payloads=list(map(self.pick, one.payloads))) for one in answers)
        if destination.form == "npz":
            destination.write_arrays(self._arrays(list(answers), ragged or self.ranked))
        elif destination.form in ("json", "jsonl"):
            destination.write_records(map(self._record, answers), self.batch)
        elif destination.form in (None, "table") and not self.batch:
            [answer] = answers
            destination.write_rows(header, self._rows([answer], False))
            if answer.eps:
                bound = f", by up to {answer.eps:.2%}" if finite_or_none(answer.eps) else ""
                say(f"These may be farther than the true nearest{bound}.")
            elif not len(answer.ids):
                say("Nothing was found.")
        else:
            destination.write_rows(["query", *header, *self._proof(0)], self._rows(answers, True))

    def _proof(self, eps: object) -> Row:
        return {} if self.ranked else {"eps": eps}

    def _record(self, answer: _Answer) -> Row:
        about = {"query": answer.query} if self.batch else {}
        found = {"ids": answer.ids.tolist(), f"{self.measure}s": answer.values.tolist()}
        found |= {
            name: list(map(finite_or_none, values.tolist()))
            for name, values in (answer.parts or {}).items()
        }
        return (
            about | found | self._proof(finite_or_none(answer.eps)) | {"payloads": answer.payloads}
        )

    def _rows(self, answers: Iterable[_Answer], in_full: bool) -> Iterator[Row]:
        for answer in answers:
            about = {"query": answer.query, **self._proof(answer.eps)} if in_full else {}
            found = zip(answer.ids.tolist(), answer.values.tolist(), answer.payloads, strict=True)
            for rank, (id, value, payload) in enumerate(found, self.offset + 1):
                yield with_payload(about | {"rank": rank, "id": id, self.measure: value}, payload)

    def _arrays(self, answers: list[_Answer], ragged: bool) -> dict[str, Any]:
        import numpy as np

        queries, ids, values, eps, _, parts = zip(*answers, strict=True)
        ragged = ragged or len(set(map(len, ids))) > 1
        join: Any = np.hstack if ragged else np.stack
        arrays = {"queries": queries, **self._proof(eps), "ids": join(ids)}
        arrays[f"{self.measure}s"] = join(values)
        arrays |= {name: join([own[name] for own in parts]) for name in parts[0] or ()}
        return arrays | {"offsets": np.cumsum([0, *map(len, ids)])} if ragged else arrays
