"""What each route does to the index. The docstrings of the routes go into the OpenAPI document."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import product
from typing import Any

import numpy as np
from fastapi import HTTPException

import annidx
from annidx.errors import InputError
from annidx.server import bodies, replies
from annidx.server.route import bad_field


class Service:
    def __init__(self, index: annidx.Index, writable: bool) -> None:
        self._index = index
        self._writable = writable
        self._warm_for: list[Any] | None = None

    def search(self, body: bodies.Search) -> bodies.Neighbors:
        """The items nearest to one vector, or to a stored item."""
        found = self._find(("vector", "id"), body, bodies.MAX_K)
        reply = replies.neighbors(body, found.ids, found.distances, found.eps, found.payloads)
        return self._warned(reply, body)

    def search_batch(self, body: bodies.BatchSearch) -> bodies.BatchNeighbors:
        """The items nearest to each of several vectors or stored items, from one snapshot."""
        share = bodies.MAX_NEIGHBORS // len(body.vectors or body.ids or [None])
        if (body.k or 0) + body.offset > share:
            raise bad_field("k", f"k times the vectors may be at most {bodies.MAX_NEIGHBORS:,}")
        found = self._find(("vectors", "ids"), body, min(bodies.MAX_K, share))
        if isinstance(found, list):
            rows: Iterable[Any] = [(one.ids, one.distances, one.eps, one.payloads) for one in found]
        else:
            rows = zip(found.ids, found.distances, found.eps.tolist(), found.payloads, strict=True)
        return self._warned({"results": [replies.neighbors(body, *row) for row in rows]}, body)

    def search_text(self, body: bodies.TextSearch) -> bodies.Ranking:
        """The best items by BM25."""
        with _blaming("text"):
            found = self._index.search_text(body.text, **_selection(body))
        return self._warned(replies.ranking(body, found), body)

    def search_hybrid(self, body: bodies.HybridSearch) -> bodies.Ranking:
        """The vector search and the text search, fused by reciprocal rank."""
        options = {
            "weight": body.weight,
            "depth": body.depth,
            **_selection(body),
            **_accuracy(body),
        }
        with _blaming("vector"):
            found = self._index.search_hybrid(body.vector, body.text, **options)
        return self._warned(replies.ranking(body, found), body)

    def search_pairs(self, body: bodies.PairSearch) -> bodies.Pairs:
        """Every two items within the radius, among at most 10,000 that match."""
        with _blaming("radius"), self._index.snapshot() as view:
            if view.count(body.where) > bodies.MAX_BATCH:
                raise bad_field("where", f"over {bodies.MAX_BATCH:,} items match; narrow it")
            items = view.page(body.where, limit=bodies.MAX_BATCH)
            near = view.count_radius(items.vectors, body.radius, where=body.where) if items else []
            if sum(near) - len(items) > 2 * bodies.MAX_NEIGHBORS:
                raise bad_field("radius", f"over {bodies.MAX_NEIGHBORS:,} pairs are this near")
            pairs = view.pairs(body.radius, where=body.where)
        return self._warned({name: each.tolist() for name, each in pairs._asdict().items()}, body)

    def count(self, body: bodies.Filtered) -> bodies.Counted:
        """How many items match."""
        with _blaming("where"):
            return self._warned({"count": self._index.count(body.where)}, body)

    def page(self, body: bodies.Page) -> bodies.Listing:
        """The first matches in order of id, above the id `after`."""
        with _blaming("after"):
            items = self._index.page(body.where, limit=body.limit, after=body.after)
        reply = {"ids": items.ids.tolist(), "payloads": replies.shaped(body, items.payloads)}
        if body.with_vectors:
            reply["vectors"] = items.vectors.tolist()
        return self._warned(reply, body)

    def get(self, body: bodies.Get) -> bodies.Items:
        """Stored items, in the order asked."""
        with _blaming("ids"):
            items = self._index.get(body.ids, missing=body.missing)
        ids, vectors = items.ids.tolist(), items.vectors.tolist()
        return {"ids": ids, "vectors": vectors, "payloads": replies.shaped(body, items.payloads)}

    def upsert(self, body: bodies.Upsert) -> bodies.Upserted:
        """Add items or replace them whole, all or none."""
        with self._writing("vectors"):
            ids = self._index.upsert(body.vectors, ids=body.ids, payloads=body.payloads)
        return {"ids": ids.tolist()}

    def update(self, body: bodies.Update) -> bodies.Upserted:
        """Set top-level keys on payloads, or replace them, all or none. The vectors stay."""
        with self._writing("payloads"):
            self._index.update(body.ids, body.payloads, replace=body.replace)
        return {"ids": body.ids}

    def delete(self, body: bodies.Delete) -> bodies.Deleted:
        """Delete by `ids` or by `where`. Absent ids are ignored."""
        with self._writing("ids" if body.where is None else "where"):
            reply = self._warned({}, body)  # Afterwards, no item may have the field.
            return reply | {"deleted": self._index.delete(body.ids, where=body.where)}

    def index_text(self, body: bodies.IndexText) -> dict[str, Any]:
        """Set the payload fields that text search looks in. Answers as /info does."""
        with self._writing("language"):
            self._index.index_text(body.fields, body.language)
        return self.info()

    def calibrate(self, body: bodies.Calibrate) -> dict[str, Any]:
        """Make `recall` hold for queries like these, or with null like the items."""
        with self._writing("queries"):
            self._index.calibrate(body.queries)
        return self.info()

    def compact(self, body: bodies.Compact) -> dict[str, Any]:
        """Merge the segments, and perhaps turn the index into another kind."""
        with self._writing("kind"):
            self._index.compact(kind=body.kind)
        return self.info()

    def info(self) -> dict[str, Any]:
        """The index's size and settings, and whether this server accepts writes."""
        info = self._index.info()
        del info["path"]  # The layout of the server's disk is not for clients to see.
        info["merge_error"] = info["merge_error"] and info["merge_error"].partition(":")[0]
        return {**info, "writable": self._writable}

    def health(self) -> bodies.Health:
        """Answers once the index can be read and its kernels are loaded."""
        info = self._index.info()
        shape = [info[key] for key in ("dim", "metric", "kind", "dtype", "segments", "text_fields")]
        if shape != self._warm_for:
            with self._index.snapshot() as view:
                _warm_up(view)
            self._warm_for = shape
        return {"status": "ok"}

    def _writing(self, field: str) -> AbstractContextManager[None]:
        if not self._writable:
            raise HTTPException(403, "this server is read-only; start it as writable to allow this")
        return _blaming(field)

    def _warned(self, reply: Any, body: bodies.Filtered) -> Any:
        return replies.with_warnings(reply, self._index, body.where)

    def _find(self, fields: tuple[str, str], body: bodies.SearchOptions, most: int) -> Any:
        """What the index returns for the one of `fields` that is given, vectors or stored ids.

        There are at most `most` items for each query.
        """
        index, (query, stored) = self._index, (getattr(body, field) for field in fields)
        if (query is None) == (stored is None):
            raise bad_field(fields[0], f"give either {fields[0]} or {fields[1]}")
        accuracy = _accuracy(body)
        with _blaming(fields[1], "ids") if query is None else _blaming(fields[0]):
            if body.radius is None:
                search = index.neighbors if query is None else index.search
                return search(query or stored, **_selection(body), **accuracy)
            if query is None or body.exclude or body.group_by is not None or body.offset:
                raise bad_field(
                    "radius", f"a radius takes no {fields[1]}, exclude, group_by or offset"
                )
            k = body.k or most + 1
            found = index.search_radius(query, body.radius, k=k, where=body.where, among=body.among)
        if any(len(each.ids) > most for each in (found if isinstance(found, list) else [found])):
            raise bad_field("radius", f"over {most:,} items are this near; narrow it, or give k")
        return found


@contextmanager
def _blaming(field: str, alias: str = "q") -> Iterator[None]:
    """Turn an `InputError` into a 422 on its argument, or on `field` if that is none or `alias`."""
    try:
        yield
    except InputError as error:
        named = error.argument if error.argument and error.argument != alias else field
        raise bad_field(named, str(error)) from None


def _selection(body: bodies.Selection) -> dict[str, Any]:
    chosen = {"where": body.where, "among": body.among, "exclude": body.exclude}
    return chosen | {
        "k": body.k or bodies.DEFAULT_K,
        "group_by": body.group_by,
        "offset": body.offset,
    }


def _accuracy(body: bodies.Accuracy) -> dict[str, Any]:
    if body.eps and body.recall is not None:
        raise bad_field("recall", "give recall or eps, not both")
    return {"eps": body.eps or 0.0, "recall": body.recall}


def _warm_up(view: annidx.Index) -> None:
    """Run each sort of search once. A scratch index stands in for writes and filters to come."""
    if view.dim is None:
        return
    rows = np.ones((2, view.dim), view.dtype)  # Valid under every metric.
    scratch = annidx.build(
        rows.repeat(50, axis=0), kind="flat", metric=view.metric, dtype=view.dtype
    )
    scratch.add(rows)
    scratch.search(rows, among=[0])
    for index, query in product((view, scratch), (rows[0], rows)):
        index.search(query, 1)
        index.search(query, 1, recall=0.9)
        index.search_radius(query, 0.0, k=1)
    if view.info()["text_fields"]:
        words = annidx.build(
            rows, payloads=[{"": "a"}] * 2, kind="flat", metric=view.metric, text_fields=[""]
        )
        words.delete([0])
        words.search_text("a")
        view.search_text("a")
