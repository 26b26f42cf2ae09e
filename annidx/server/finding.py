"""Searches whose results are claimed before they are made, and kept within a reply's limits."""

from collections.abc import Iterator
from typing import Any

import annidx
from annidx.api.lazy_reads import MAX_ID_BYTES, Unread
from annidx.server import bodies
from annidx.server.job import Job
from annidx.server.refusals import bad_field, blaming

SLICE_BYTES = 128 << 20

# Bytes in the index's arrays and lists.
_PER_ITEM, _PER_QUERY_VALUE, _PER_PAIR = 100, 16, 200
_FETCHED_BYTES = 32_000  # For the rows that a query may pass over, to exclude or to group them.
_VALUES_AT_ONCE = 1 << 18


def item_bytes(index: annidx.Index) -> int:
    """The most that one item of a result takes, without its payload."""
    return _PER_ITEM + MAX_ID_BYTES * (index.id_type is str)


def query_bytes(index: annidx.Index, body: bodies.Selection, k: int) -> int:
    passes_over = body.exclude is not None or body.group_by is not None
    return (k + body.offset) * item_bytes(index) + _FETCHED_BYTES * passes_over


def selection(body: bodies.Selection) -> dict[str, Any]:
    return {
        "k": body.k or bodies.DEFAULT_K,
        "where": body.where,
        "among": body.among,
        "exclude": body.exclude,
        "group_by": body.group_by,
        "offset": body.offset,
    }


def accuracy(body: bodies.Accuracy) -> dict[str, Any]:
    if body.eps and body.recall is not None:
        raise bad_field("recall", "give recall or eps, not both")
    return {"eps": body.eps or 0.0, "recall": body.recall}


def one(index: annidx.Index, body: bodies.Search, job: Job) -> annidx.Result:
    _check_queries(body, "vector", "id")
    job.keep(query_bytes(index, body, _k(body, bodies.MAX_K)))
    with blaming("id", "ids") if body.vector is None else blaming("vector"):
        return _find(index, body, body.vector, body.id, bodies.MAX_K)


def in_slices(index: annidx.Index, body: bodies.BatchSearch, job: Job) -> Iterator[Any]:
    """The answers to so many queries at a time as fit in `SLICE_BYTES`."""
    _check_queries(body, "vectors", "ids")
    queries: Any = body.ids or body.vectors
    count = len(queries)
    share = bodies.MAX_NEIGHBORS // count
    if (body.k or 0) + body.offset > share:
        raise bad_field("k", f"k times the vectors may be at most {bodies.MAX_NEIGHBORS:,}")
    own_lists = body.exclude if body.exclude and isinstance(body.exclude[0], list) else None
    if own_lists and len(own_lists) != count:
        raise bad_field("exclude", f"there are {count} queries but {len(own_lists)} lists")

    most = min(bodies.MAX_K, share)
    with index.snapshot() as view:
        each = query_bytes(view, body, _k(body, most)) + _PER_QUERY_VALUE * (view.dim or 0)
        step = max(1, SLICE_BYTES // each)
        job.keep(each * min(count, 2 * step))  # A slice outlasts the search for the next.
        for start in range(0, count, step):
            some = slice(start, start + step)
            vectors, ids = (None, queries[some]) if body.ids else (queries[some], None)
            part = body.model_copy(update={"exclude": own_lists[some]}) if own_lists else body
            with blaming("ids" if vectors is None else "vectors"):
                try:
                    found = _find(view, part, vectors, ids, most)
                except annidx.InputError as error:
                    first = 0 if error.argument == "exclude" else start
                    raise error.renumbered(first.__add__) from None
            yield found


def pairs(index: annidx.Index, body: bodies.PairSearch, job: Job) -> annidx.Pairs:
    """They are counted first."""
    with blaming("radius"), index.snapshot() as view:
        if (count := view.count(body.where)) > bodies.MAX_BATCH:
            raise bad_field("where", f"over {bodies.MAX_BATCH:,} items match; narrow it")
        job.keep(count * item_bytes(view) + _PER_QUERY_VALUE * _VALUES_AT_ONCE)
        items = Unread.page(view, body.where, bodies.MAX_BATCH, None)
        near = [
            found
            for vectors in items.vectors(_VALUES_AT_ONCE)
            for found in view.count_radius(vectors, body.radius, where=body.where).tolist()
        ]
        if sum(near) - count > 2 * bodies.MAX_NEIGHBORS:
            raise bad_field("radius", f"over {bodies.MAX_NEIGHBORS:,} pairs are this near")
        ids = zip(near, items.ids().tolist(), strict=True)
        id_bytes = sum(found * len(str(id_).encode()) for found, id_ in ids)
        if id_bytes > bodies.MAX_REPLY_BYTES // 2:
            raise bad_field("radius", "the ids of the pairs this near are too long for one reply")
        # The index takes the vectors of thousands of items at a time.
        vector_bytes = _PER_QUERY_VALUE * count * (view.dim or 0)
        job.keep(_PER_PAIR * sum(near) + id_bytes + vector_bytes)
        return view.pairs(body.radius, where=body.where)


def _check_queries(body: bodies.SearchOptions, given: str, stored: str) -> None:
    is_stored = getattr(body, stored) is not None
    if is_stored == (getattr(body, given) is not None):
        raise bad_field(given, f"give either {given} or {stored}")
    if body.radius is not None and (
        is_stored or body.exclude or body.group_by is not None or body.offset
    ):
        raise bad_field("radius", f"a radius takes no {stored}, exclude, group_by or offset")


def _k(body: bodies.SearchOptions, most: int) -> int:
    """One more than the most shows that a radius holds too many."""
    return body.k or (bodies.DEFAULT_K if body.radius is None else most + 1)


def _find(
    index: annidx.Index, body: bodies.SearchOptions, query: Any, stored: Any, most: int
) -> Any:
    """What the index returns, with at most `most` items for each query."""
    wanted = accuracy(body)
    if query is None:
        return index.neighbors(stored, **selection(body), **wanted)
    if body.radius is None:
        return index.search(query, **selection(body), **wanted)
    k = _k(body, most)
    found = index.search_radius(query, body.radius, k=k, where=body.where, among=body.among)
    if any(len(each.ids) > most for each in (found if isinstance(found, list) else [found])):
        raise bad_field("radius", f"over {most:,} items are this near; narrow it, or give k")
    return found
