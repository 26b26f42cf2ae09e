"""The handle on a set of shards: it asks every shard's actor, and merges what they answer."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from operator import add, attrgetter, methodcaller
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import ray
from numpy.typing import NDArray
from ray.exceptions import RayError
from tqdm import tqdm

import annidx
from annidx.api.checks.columns import by_field
from annidx.api.checks.vector_fields import unknown_field
from annidx.api.fields import check_destructive, warn_of_unknown
from annidx.api.searching import Searching
from annidx.api.vector_field import ranking_metric
from annidx.payloads.facets import Facets, merged_facets
from annidx.payloads.filter_parser import Where, parse_filter
from annidx.payloads.ordering import place_of
from annidx.ray import merge, selection
from annidx.ray.cluster import check_connected, gather
from annidx.ray.layout import FORMAT_VERSION, Manifest, read_manifest, rows_by_shard
from annidx.ray.pairs import pairs_within
from annidx.ray.rows import framed, payload_rows, picked
from annidx.ray.shard import add_field_in_shard, answer_in_shard, drop_field_in_shard, start_shard
from annidx.search.fusion import hybrid
from annidx.search.merging import for_each_set, merged
from annidx.search.options import bounded, positive
from annidx.search.pages import Position, check_order, lost_place
from annidx.search.refining import refined
from annidx.search.request import Request

_Done = TypeVar("_Done")
_Filter = dict[str, Any] | None


class _Shards(NamedTuple):
    """The actors of one build, and the type of their ids."""

    manifest: Manifest
    actors: list[Any]
    id_type: type[int] | type[str]


def open(path: str | os.PathLike[str], *, writable: bool = True) -> "ShardedIndex":
    """Open a set of shards. One Ray actor serves each shard until the set is closed.

    Args:
        path: The set's folder.
        writable: Whether to allow writes.

    Returns:
        The set. Its `close()` finishes the shards' merges, and lets the actors go.

    Examples:
        >>> with annidx.ray.open("points.shards") as index:  # doctest: +SKIP
        ...     distances, ids = index.search(np.ones(8), k=5)
    """
    return ShardedIndex(path, writable=writable)


class ShardedIndex(Searching):
    """Many indexes used as one. Its methods are those of `Index`; a write is atomic per shard."""

    __module__ = "annidx.ray"  # Its public home.

    def __init__(self, path: str | os.PathLike[str], *, writable: bool = True) -> None:
        self._root = Path(path).expanduser().absolute()
        self._writable = writable
        self._closed = self._has_written = False
        self._shards: _Shards | None = None
        self._run(
            attrgetter("id_type")
        )  # Starts the actors, so that a missing shard is reported now.

    def _answer(self, request: Request) -> Any:
        if request.is_refined:
            return refined(request, self._answer, ranking_metric(self._field(request.using)))
        if request.is_hybrid:
            return hybrid(request, self._answer)
        if request.ids is not None:
            if request.using is not None:
                self._field(request.using)
            return selection.from_stored(request, self.get, self._answer)
        if request.text is not None and request.statistics is None:
            request = request.changed(statistics=self.text_statistics(request.text))
        answers, unknown = zip(
            *self._each(partial(answer_in_shard, for_each_set(request))), strict=True
        )
        warn_of_unknown("the search", sorted(set.intersection(*unknown)))
        return merged(answers, request)

    def pairs(
        self,
        radius: float,
        *,
        using: str | None = None,
        where: _Filter = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> annidx.Pairs:
        """Every two items that match and are at a distance of at most `radius`, once."""

        def join(shards: _Shards) -> annidx.Pairs:
            with _counting(self.count(where), progress) as bar:
                options = {"using": using, "where": where, "threads": threads}
                return pairs_within(shards.actors, bar.update, radius, **options)

        return self._run(join)

    def text_statistics(self, text: Any, *, where: _Filter = None) -> annidx.TextStatistics:
        """What BM25 counts for the terms of one or more queries, in the items that match."""
        statistics = reduce(add, self._ask("text_statistics", _sendable(text), where=where))
        if where is not None:
            expected = dict.fromkeys(parse_filter(where).expected)
            warn_of_unknown("the filter", self.unknown_fields(expected))
        return statistics

    def analyze(self, text: str) -> list[str]:
        """The terms that the shards make of a text, in order."""
        return self._ask_one("analyze", text)

    def highlight(self, text: str, query: str) -> list[tuple[int, int]]:
        """The `(start, end)` spans of `text` that give a term of the query, in order."""
        return self._ask_one("highlight", text, query)

    def count_radius(
        self,
        q: Any,
        radius: float,
        *,
        using: str | None = None,
        where: _Filter = None,
        among: Any = None,
        threads: int | None = None,
    ) -> int | NDArray[np.int64]:
        """How many items `search_radius` would find."""
        self._warn_of_unknown(where)
        options = {"where": where, "among": _sendable(among), "threads": threads}
        return sum(self._ask("count_radius", q=q, radius=radius, using=using, **options))

    def get(self, ids: Any, *, missing: str = "raise") -> annidx.Items:
        """The items with these ids, in this order. `missing="skip"` leaves absent ones out."""
        if missing not in ("raise", "skip"):
            raise annidx.InputError(f"missing must be 'raise' or 'skip', not {missing!r}")
        ids = _sendable(ids)
        return merge.in_order(self._ask("get", ids=ids, missing="skip"), ids, missing)

    def page(
        self,
        where: _Filter = None,
        *,
        limit: int = 100,
        after: Any = None,
        order_by: str | None = None,
    ) -> annidx.Items:
        """The first `limit` matches in order of `order_by` and then of id, after the id `after`."""
        order = None if order_by is None else check_order(order_by)
        self._warn_of_unknown(where)
        if order:
            warn_of_unknown("order_by", self.unknown_fields(Where(None, (order.field,))))
        if order and after is not None:  # Only one shard holds that item.
            if not (last := self.get([after], missing="skip")):
                raise lost_place(after)
            after = Position(place_of(last.payloads[0], order), last.ids.item())
        pages = self._ask("page", where, limit=limit, after=after, order_by=order_by)
        return merge.first_page(pages, limit, order)

    def facets(self, field: str, where: _Filter = None, *, limit: int = 20) -> Facets:
        """A field's most frequent values among the matches, as `(value, count)` pairs."""
        most = positive("limit", limit)
        # A value that is frequent in all the shards together may be among the first of none.
        answers = self._ask("facets", field, where, limit=sys.maxsize)
        self._warn_of_unknown(where)
        warn_of_unknown("facets", self.unknown_fields(Where(None, (field,))))
        return merged_facets(answers, most)

    def count(self, where: _Filter = None) -> int:
        """How many items there are, or match `where`."""
        self._warn_of_unknown(where)
        return sum(self._ask("count", where=where))

    def unknown_fields(self, where: _Filter | Where) -> list[str]:
        """The fields that a filter names and no payload has, as when one is misspelt."""
        first, *others = self._ask("unknown_fields", where)
        return [field for field in first if all(field in unknown for unknown in others)]

    def upsert(self, vectors: Any, *, ids: Any, payloads: Any = None) -> NDArray[Any]:
        """Add items or replace them whole. Bad input changes no shard. Returns the ids."""
        self._check_writable()
        most = _most_items(vectors)
        ids, payloads = _sendable(ids, most), _sendable(payloads, most)

        def write(shards: _Shards) -> NDArray[Any]:
            with self._scratch() as scratch:
                items = scratch.get(scratch.upsert(vectors, ids=ids, payloads=payloads))
                columns = _columns_of(scratch)
            calls = []
            shares = rows_by_shard(items.ids, len(shards.actors))
            for actor, rows in zip(shards.actors, shares, strict=True):
                if len(rows):
                    own = {"ids": items.ids[rows], "payloads": [items.payloads[r] for r in rows]}
                    job = methodcaller("upsert", _share(items, columns, rows), **own)
                    calls.append(actor.call.remote(job))
            gather(calls)
            return items.ids

        return self._run(write)

    def set_vectors(self, ids: Any, vectors: Any) -> None:
        """Give these items new vectors in the fields named. Bad input changes no shard."""
        self._check_writable()
        ids = self.get(ids).ids

        def write(shards: _Shards) -> None:
            with self._scratch() as scratch:
                scratch.upsert({}, ids=ids)
                scratch.set_vectors(ids, vectors)
                items, columns = scratch.get(ids), _columns_of(scratch)
            columns = {name: columns[name] for name in by_field(vectors, columns)}
            shares = rows_by_shard(ids, len(shards.actors))
            jobs = (
                methodcaller("set_vectors", ids[rows], _share(items, columns, rows))
                for rows in shares
            )
            gather([actor.call.remote(job) for actor, job in zip(shards.actors, jobs, strict=True)])

        self._run(write)

    def add_vector_field(self, name: str, field: annidx.VectorField) -> None:
        """Add a field to each shard that lacks it, so that a call that failed may be repeated."""
        self._check_writable()
        with self._scratch() as scratch:
            scratch.add_vector_field(name, field)
        self._each(partial(add_field_in_shard, name, field))

    def drop_vector_field(self, name: str) -> None:
        """Remove a field from each shard that has it."""
        self._check_writable()
        if not any(self._each(partial(drop_field_in_shard, name))):
            self._ask_one("drop_vector_field", name)  # For its error.

    def update(
        self, ids: Any = None, payloads: Any = None, *, where: _Filter = None, replace: bool = False
    ) -> int:
        """Set top-level keys on payloads, or replace them. Bad input changes no shard."""
        self._check_writable()
        if (ids is None) == (where is None):
            raise annidx.InputError("update takes either ids or where, and not both")
        if where is not None:
            checked = check_destructive(self, where, "update")
            return sum(self._ask("update", payloads=payloads, where=checked, replace=replace))
        items = self.get(ids)
        payloads = _sendable(payload_rows(payloads), len(items) + 1)

        def write(shards: _Shards) -> int:
            with annidx.create(id_type=shards.id_type) as scratch:
                scratch.upsert({}, ids=items.ids, payloads=items.payloads)
                scratch.update(items.ids, payloads, replace=replace)
            changes, calls = list(payloads), []
            shares = rows_by_shard(items.ids, len(shards.actors))
            for actor, rows in zip(shards.actors, shares, strict=True):
                own = items.ids[rows], [changes[row] for row in rows]
                calls.append(actor.call.remote(methodcaller("update", *own, replace=replace)))
            return sum(gather(calls))

        return self._run(write)

    def delete(self, ids: Any = None, *, where: _Filter = None) -> int:
        """Delete by `ids` or by `where`. Returns how many went."""
        self._check_writable()
        checked = None if where is None else check_destructive(self, where)
        return sum(self._ask("delete", ids=_sendable(ids), where=checked))

    def compact(
        self, *, kind: str | None = None, using: str | None = None, threads: int | None = None
    ) -> None:
        """Merge each shard's segments and reclaim space, or rebuild it as another `kind`."""
        self._check_writable()
        self._ask("compact", kind=kind, using=using, threads=threads)

    def calibrate(self, queries: Any, *, using: str | None = None) -> None:
        """Make `recall` hold for queries like these 100 or more, or with None like the items."""
        self._check_writable()
        self._ask("calibrate", queries, using=using)

    def index_text(self, fields: Any, language: str | EllipsisType | None = ...) -> None:
        """Make these payload fields the text that `search_text` looks in."""
        self._check_writable()
        self._ask("index_text", _sendable(fields), language)
        named = self._ask("info")[0]["text_fields"]
        warn_of_unknown("fields", self.unknown_fields(dict.fromkeys(named)))

    def warm(self, *, writes: bool = True) -> None:
        """Call `annidx.warm` in every shard's actor.

        Args:
            writes: Whether to include the kernels that only writing needs.

        Examples:
            >>> index.warm(writes=False)  # doctest: +SKIP
        """
        self._each(partial(annidx.warm, writes=writes))

    def verify(self) -> None:
        """Check every shard, raising `CorruptIndexError`."""
        self._ask("verify")

    def info(self) -> dict[str, Any]:
        """Totals and settings, with each shard's own `info()` under "shards"."""
        shards = self._ask("info")
        return {
            **{key: sum(each[key] for each in shards) for key in ("count", "segments", "bytes")},
            **{key: shards[0][key] for key in ("dim", "metric", "kind", "dtype")},
            "format_version": FORMAT_VERSION,
            "shards": shards,
        }

    def close(self) -> None:
        """Finish any merges, and let the actors go: Ray ends those that nothing refers to."""
        shards, self._closed, self._shards = self._shards, True, None
        if shards and self._has_written and ray.is_initialized():
            # Actors of a cluster that has ended are gone, and leave that to the next writer.
            with suppress(RayError, ValueError):
                gather([actor.finish_merges.remote() for actor in shards.actors])

    @property
    def vector_fields(self) -> dict[str, annidx.VectorField]:
        """Those that every shard has. A shard without a field's vectors may not know all of it."""
        first, *others = each = self._each(attrgetter("vector_fields"))
        return {
            name: min((own[name] for own in each), key=lambda one: (not one.dtype, one.dim or 0))
            for name in first
            if all(name in own for own in others)
        }

    @property
    def dim(self) -> int | None:
        return self._field(None).dim

    @property
    def metric(self) -> str:
        return str(self._field(None).metric)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return None if (name := self._field(None).dtype) is None else np.dtype(name)

    @property
    def id_type(self) -> type[int] | type[str]:
        return self._run(lambda shards: shards.id_type)

    @property
    def writable(self) -> bool:
        return self._writable

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id_: object) -> bool:
        return any(self._ask("__contains__", id_))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"ShardedIndex({str(self._root)!r})"

    def _check_writable(self) -> None:
        if not self._writable:
            raise annidx.ReadOnlyError(f"{self._root} was opened with writable=False")
        self._has_written = True

    def _warn_of_unknown(self, where: _Filter) -> None:
        if where is not None and (expected := parse_filter(where).expected):
            warn_of_unknown("the filter", self.unknown_fields(dict.fromkeys(expected)))

    def _field(self, name: str | None) -> annidx.VectorField:
        fields = self.vector_fields
        if name is not None and name not in fields:
            raise unknown_field(name, fields, "using")
        return next(iter(fields.values())) if name is None else fields[name]

    def _scratch(self) -> annidx.Index:
        """An empty index like the shards, in which to find any fault before they commit."""
        fields = {
            name: dataclasses.replace(one, kind="flat", options={}) if one.type == "dense" else one
            for name, one in self.vector_fields.items()
        }
        return annidx.create(id_type=self.id_type, vector_fields=fields)

    def _ask(self, method: str, /, *values: Any, **named: Any) -> list[Any]:
        """What each shard's index returns from the same call."""
        return self._each(methodcaller(method, *values, **named))

    def _ask_one(self, method: str, /, *values: Any) -> Any:
        """For a call to which every shard would give the same answer."""
        job = methodcaller(method, *values)
        return self._run(lambda shards: gather([shards.actors[0].call.remote(job)])[0])

    def _each(self, work: Callable[[annidx.Index], Any]) -> list[Any]:
        def ask(shards: _Shards) -> list[Any]:
            job = ray.put(work)  # Stored once for all shards.
            return gather([actor.call.remote(job) for actor in shards.actors])

        return self._run(ask)

    def _run(self, job: Callable[[_Shards], _Done]) -> _Done:
        """Do the job on the build that is published, and again if a rebuild took that away."""
        if self._closed:
            raise annidx.ClosedError(f"the shards at {self._root} have been closed")
        check_connected()
        while True:
            manifest = read_manifest(self._root)
            try:
                return job(self._serving(manifest))
            except annidx.AnnidxError:
                if read_manifest(self._root) == manifest:
                    raise

    def _serving(self, manifest: Manifest) -> _Shards:
        shards = self._shards
        if shards is None or shards.manifest != manifest:
            paths = [manifest.shard_path(self._root, number) for number in range(manifest.shards)]
            actors = [start_shard(path, self._writable) for path in paths]
            id_type = gather([actor.call.remote(attrgetter("id_type")) for actor in actors])[0]
            self._shards = shards = _Shards(manifest, actors, id_type)
        return shards


def _most_items(vectors: Any) -> int | None:
    """Enough ids or payloads to see a surplus, if the vectors tell how many there should be."""
    if isinstance(vectors, Mapping) or hasattr(vectors, "tocsr"):
        return None
    return len(vectors) + 1 if hasattr(vectors, "__len__") else 1


def _columns_of(scratch: annidx.Index) -> dict[str, Any]:
    """For each field, the names of a vector's stored values, if they have any."""
    info = scratch.info()
    return {
        name: info.get("vector_fields", {name: info})[name]["columns"]
        for name in scratch.vector_fields
    }


def _share(items: annidx.Items, columns: dict[str, Any], rows: NDArray[Any]) -> dict[str, Any]:
    """The vectors of one shard's items, in the fields that have `columns`."""
    return {
        name: framed(picked(items.named_vectors[name], rows), own) for name, own in columns.items()
    }


def _counting(items: int, progress: bool) -> Any:
    return tqdm(total=items, desc="Searching", unit=" items", disable=not progress)


def _sendable(values: Any, most: int | None = None) -> Any:
    """Iterators and views of a dict as lists, since they can be neither pickled nor reread."""
    if isinstance(values, Iterator):
        return bounded("an iterator", values) if most is None else list(islice(values, most))
    return list(values) if isinstance(values, KeysView | ValuesView) else values
