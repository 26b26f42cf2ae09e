"""What each route does to the index. The docstrings of the routes go into the OpenAPI document."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from fastapi import HTTPException

import annidx
from annidx.errors import InputError
from annidx.server import bodies
from annidx.server.route import bad_field


class Service:
    def __init__(self, index: annidx.Index, writable: bool) -> None:
        self._index = index
        self._writable = writable
        self._warm_for: list[Any] | None = None

    def search(self, body: bodies.Search) -> bodies.Neighbors:
        """The items nearest to one vector."""
        found = self._find("vector", body.vector, body, bodies.MAX_K)
        return _neighbors(found.ids, found.distances, found.eps, found.payloads)

    def search_batch(self, body: bodies.BatchSearch) -> bodies.BatchNeighbors:
        """The items nearest to each of several vectors, from one snapshot."""
        most = min(bodies.MAX_K, bodies.MAX_NEIGHBORS // len(body.vectors))
        if body.k is not None and body.k > most:
            raise bad_field("k", f"k times the vectors may be at most {bodies.MAX_NEIGHBORS:,}")
        found = self._find("vectors", body.vectors, body, most)
        if isinstance(found, list):
            rows: Iterable[Any] = [(one.ids, one.distances, one.eps, one.payloads) for one in found]
        else:
            rows = zip(found.ids, found.distances, found.eps.tolist(), found.payloads, strict=True)
        return {"results": [_neighbors(*row) for row in rows]}

    def get(self, body: bodies.Get) -> bodies.Items:
        """Stored items, in the order asked."""
        try:
            items = self._index.get(body.ids, missing=body.missing)
        except InputError as error:
            raise bad_field("ids", str(error)) from None
        ids, vectors = items.ids.tolist(), items.vectors.tolist()
        return {"ids": ids, "vectors": vectors, "payloads": items.payloads}

    def upsert(self, body: bodies.Upsert) -> bodies.Upserted:
        """Add items or replace them whole, all or none."""
        self._check_writable()
        try:
            ids = self._index.upsert(body.vectors, ids=body.ids, payloads=body.payloads)
        except InputError as error:
            raise bad_field(error.argument or "vectors", str(error)) from None
        return {"ids": ids.tolist()}

    def delete(self, body: bodies.Delete) -> bodies.Deleted:
        """Delete by `ids` or by `where`. Absent ids are ignored."""
        self._check_writable()
        try:
            return {"deleted": self._index.delete(body.ids, where=body.where)}
        except InputError as error:
            raise bad_field("ids" if body.where is None else "where", str(error)) from None

    def info(self) -> dict[str, Any]:
        """The index's size and settings, and whether this server accepts writes."""
        info = self._index.info()
        del info["path"]  # The layout of the server's disk is not for clients to see.
        info["merge_error"] = info["merge_error"] and info["merge_error"].partition(":")[0]
        return {**info, "writable": self._writable}

    def health(self) -> bodies.Health:
        """Answers once the index can be read and its kernels are loaded."""
        info = self._index.info()
        shape = [info[key] for key in ("dim", "metric", "kind", "dtype", "segments")]
        if shape != self._warm_for:
            with self._index.snapshot() as view:
                _warm_up(view)
            self._warm_for = shape
        return {"status": "ok"}

    def _check_writable(self) -> None:
        if not self._writable:
            raise HTTPException(403, "this server is read-only; start it as writable to allow this")

    def _find(self, field: str, query: list[Any], body: bodies.SearchOptions, most: int) -> Any:
        """What the index returns for `query`, with at most `most` items for each vector."""
        index, where, among = self._index, body.where, body.among
        if body.eps and body.recall is not None:
            raise bad_field("recall", "give recall or eps, not both")
        try:
            if body.radius is None:
                k = body.k or bodies.DEFAULT_K
                return index.search(
                    query, k, body.eps or 0.0, where=where, among=among, recall=body.recall
                )
            k = body.k or most + 1
            found = index.search_radius(query, body.radius, k=k, where=where, among=among)
        except InputError as error:
            named = error.argument or ("recall" if body.radius is None else "radius")
            raise bad_field(field if named == "q" else named, str(error)) from None
        if any(len(each.ids) > most for each in (found if isinstance(found, list) else [found])):
            raise bad_field("radius", f"over {most:,} items are this near; narrow it, or give k")
        return found


def _warm_up(view: annidx.Index) -> None:
    """Run each sort of search once. A scratch index stands in for writes and filters to come."""
    if view.dim is None:
        return
    rows = np.ones((2, view.dim), view.dtype)  # Valid under every metric.
    scratch = annidx.build(rows.repeat(50, axis=0), kind="flat", metric=view.metric)
    scratch.add(rows)
    scratch.search(rows, among=[0])
    for index, query in product((view, scratch), (rows[0], rows)):
        index.search(query, 1)
        index.search(query, 1, recall=0.9)
        index.search_radius(query, 0.0, k=1)


def _neighbors(ids: Any, distances: Any, eps: float, payloads: list[Any]) -> bodies.Neighbors:
    return {"ids": ids.tolist(), "distances": distances.tolist(), "eps": eps, "payloads": payloads}
