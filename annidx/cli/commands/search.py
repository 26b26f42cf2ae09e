"""The search command."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument

import annidx
from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.options import Reading, flag
from annidx.cli.terminal import Report, finite_or_none, progress, say
from annidx.cli.writers import Destination, Row
from annidx.errors import InputError

if TYPE_CHECKING:
    from annidx.cli.readers.items import Items

_DEFAULT_K = 10
_NEIGHBOURS_A_STEP = 20_000
_RADIUS_QUERIES_A_STEP = 64


def search(
    path: options.IndexPath,
    reading: Reading,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Queries; - is standard input.")
    ] = None,
    vectors: list[str] | None = options.VECTORS,
    ids: list[str] | None = flag(
        "Find the neighbours of this item. May be repeated.", "--id", metavar="ID"
    ),
    queries: Path | None = flag("The same as FILE.", metavar="FILE"),
    k: int | None = flag("How many: 10, or all within --radius.", "-k", "--k", min=1),
    eps: float | None = options.EPS,
    recall: float | None = options.RECALL,
    radius: float | None = flag("Find everything within this distance."),
    where: str | None = options.WHERE,
    as_json: bool = options.JSON,
    output: Path | None = options.OUTPUT,
    form: options.OutputFormat | None = options.FORMAT,
    threads: int | None = options.THREADS,
) -> None:
    """Find the neighbours of a vector, an item or a file's rows.

    \b
    Examples:
      annidx search towns.annidx --vector 35.0,135.8 -k 3
      annidx search towns.annidx --id Kyoto --where '{"country": "JP"}' --json
      annidx search towns.annidx places.csv --radius 0.5 -o near.csv
      annidx search sift.annidx sift_query.fvecs --recall 0.95 -o found.npz
    """
    options.exactly_one({"--vector": vectors, "--id": ids, "a file": file, "--queries": queries})
    if radius is not None and (eps or recall is not None):
        raise InputError("a search by --radius is exact, so it takes no --eps or --recall")
    if file := file or queries:
        file, path = common.file_then_folder(file, path)
    destination = Destination.choose(output, form, as_json, source=file)
    with common.open_index(path) as live, live.snapshot() as index:
        shared = {"where": common.parse_where(where, index), "threads": threads}
        payloads = destination.form != "npz"
        searcher = _Searcher(index, k, eps or 0.0, recall, radius, shared, bool(ids), payloads)
        if ids:
            items = common.stored_items(common.typed_ids(ids, index), index)
        elif file:
            items = common.read(file, reading, queries=True, **common.matching(index))
        else:
            items = common.typed_queries(vectors or [], reading, **common.matching(index))
        batch = bool(file) or len(items.vectors) > 1
        with progress("Searching") as report:
            answers = searcher.answers(items, report)
            _write(destination, answers, batch, ragged=radius is not None)


class _Answer(NamedTuple):
    """What one query found."""

    query: Any
    ids: Any
    distances: Any
    eps: float
    payloads: list[Any]


@dataclass
class _Searcher:
    index: "annidx.Index"
    k: int | None
    eps: float
    recall: float | None
    radius: float | None
    shared: dict[str, Any]
    """The arguments that every sort of search takes."""
    stored: bool
    """Whether the queries are items of the index, which must not find themselves."""
    payloads: bool
    """Whether the output has a place for them."""

    def answers(self, items: "Items", report: Report) -> Iterator[_Answer]:
        count = len(items.vectors)
        names = range(count) if items.ids is None else common.as_list(items.ids)
        if self.radius is None:
            find, most = self._nearest, 1 + _NEIGHBOURS_A_STEP // (self.k or _DEFAULT_K)
        else:
            find, most = self._within, _RADIUS_QUERIES_A_STEP
        for step in common.in_steps(count, most, report):
            with items.rows_as_lines(step.start):
                yield from find(list(names[step]), items.vectors[step])

    def _nearest(self, names: list[Any], vectors: Any) -> Iterable[_Answer]:
        find = self.index.neighbors if self.stored else self.index.search
        queries = names if self.stored else vectors
        found = find(queries, self.k or _DEFAULT_K, self.eps, recall=self.recall, **self.shared)
        decoded = found.payloads if self.payloads else [[]] * len(names)
        return map(_Answer, names, found.ids, found.distances, common.as_list(found.eps), decoded)

    def _within(self, names: list[Any], vectors: Any) -> Iterable[_Answer]:
        assert self.radius is not None
        k = self.k and self.k + self.stored
        results = self.index.search_radius(vectors, self.radius, k=k, **self.shared)
        for name, found in zip(names, results, strict=True):
            ids = found.ids.tolist()
            kept = [at for at, id in enumerate(ids) if not self.stored or id != name][: self.k]
            decoded = [found.payloads[at] for at in kept] if self.payloads else []
            yield _Answer(name, found.ids[kept], found.distances[kept], found.eps, decoded)


def _write(destination: Destination, answers: Iterable[_Answer], batch: bool, ragged: bool) -> None:
    if destination.form == "npz":
        destination.write_arrays(_arrays(list(answers), ragged))
    elif destination.form in ("json", "jsonl"):
        destination.write_records((_record(answer, batch) for answer in answers), batch)
    elif destination.form in (None, "table") and not batch:
        [answer] = answers
        destination.write_rows(["rank", "id", "distance"], _rows([answer], False))
        if answer.eps:
            bound = f", by up to {answer.eps:.2%}" if finite_or_none(answer.eps) else ""
            say(f"These may be farther than the true nearest{bound}.")
        elif not len(answer.ids):
            say("Nothing was found.")
    else:
        header = ["query", "rank", "id", "distance", "eps"]
        destination.write_rows(header, _rows(answers, True))


def _record(answer: _Answer, batch: bool) -> Row:
    about = {"query": answer.query} if batch else {}
    found = {"ids": answer.ids.tolist(), "distances": answer.distances.tolist()}
    return about | found | {"eps": finite_or_none(answer.eps), "payloads": answer.payloads}


def _rows(answers: Iterable[_Answer], in_full: bool) -> Iterator[Row]:
    for answer in answers:
        about = {"query": answer.query, "eps": answer.eps} if in_full else {}
        found = zip(answer.ids.tolist(), answer.distances.tolist(), answer.payloads, strict=True)
        for rank, (id, distance, payload) in enumerate(found, 1):
            row = about | {"rank": rank, "id": id, "distance": distance}
            for key, value in (payload or {}).items():
                clashes = key in row or key.startswith("payload.")
                row[f"payload.{key}" if clashes else key] = value
            yield row


def _arrays(answers: list[_Answer], ragged: bool) -> dict[str, Any]:
    import numpy as np

    queries, ids, distances, eps, _ = zip(*answers, strict=True)
    arrays = {"queries": queries, "eps": eps}
    if not ragged:
        return arrays | {"ids": np.stack(ids), "distances": np.stack(distances)}
    offsets = np.cumsum([0, *map(len, ids)])
    return arrays | {"ids": np.hstack(ids), "distances": np.hstack(distances), "offsets": offsets}
