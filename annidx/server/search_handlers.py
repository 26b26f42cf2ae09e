"""Searches: each builds a `Request`, claims memory for its answer, and keeps to the limits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import annidx
from annidx.api.lazy_reads import MAX_DIM, MAX_ID_BYTES, MAX_QUERY_CHARACTERS, Unread
from annidx.protocol.batches import batch_sizes
from annidx.search.request import Request, ask, fused_queries
from annidx.server import bodies
from annidx.server.job import Job
from annidx.server.refusals import bad_field, blaming

SLICE_BYTES = 128 << 20

# Bytes in the index's arrays and lists.
_PER_ITEM, _PER_QUERY_VALUE, _PER_PAIR = 100, 16, 200
_FETCHED_BYTES = 32_000  # For the rows that a query may pass over, to exclude or to group them.
_VALUES_AT_ONCE = 1 << 18
_USUAL_DEPTH = 100
_PER_CANDIDATE, _PER_CHARACTER = 300, 600
# Every other field of a search's body is an option of a `Request`, under the same name.
_RENAMED = {"vector": "q", "vectors": "q", "id": "ids"}
_FOR_THE_REPLY = {"fields", "omit_fields"}


def item_bytes(index: annidx.Index) -> int:
    """The most that one item of a result takes, without its payload."""
    return _PER_ITEM + MAX_ID_BYTES * (index.id_type is str)


def type_of(index: annidx.Index, using: str | None) -> str:
    """That of a vector field. One that the index lacks is for the search to refuse."""
    fields = index.vector_fields
    return fields.get(next(iter(fields)) if using is None else using, annidx.VectorField()).type


def text_bytes(text: str) -> int:
    """The most that the terms of a text take. A longer one than a query may be is refused."""
    return _PER_CHARACTER * min(len(text), MAX_QUERY_CHARACTERS)


def one(index: annidx.Index, body: bodies.Selection, job: Job, query: str) -> Any:
    """The answer to one query. An error that names no argument is blamed on the field `query`."""
    with blaming(query, q="queries" if query == "queries" else "vector", ids="id"):
        request = _request(body, bodies.MAX_K)
        if batch_sizes(request, partial(type_of, index)) != {None}:
            raise bad_field(query, "this is a list of queries for its field; give just one")
        job.keep(query_bytes(index, request))
        return _answer(index, request, bodies.MAX_K)


def in_slices(index: annidx.Index, body: bodies.BatchSearch, job: Job) -> Iterator[Any]:
    """The answers to a batch, for so many queries at a time as fit in `SLICE_BYTES`."""
    name, queries = ("q", body.vectors) if body.ids is None else ("ids", body.ids)
    count = 1 if queries is None else len(queries)
    share = bodies.MAX_NEIGHBORS // count
    if (body.k or 0) + body.offset > share:
        raise bad_field("k", f"k times the vectors may be at most {bodies.MAX_NEIGHBORS:,}")
    own_lists = body.exclude if body.exclude and isinstance(body.exclude[0], list) else None
    if own_lists and len(own_lists) != count:
        raise bad_field("exclude", f"there are {count} queries but {len(own_lists)} lists")

    most = min(bodies.MAX_K, share)
    with blaming("vectors" if name == "q" else "ids", q="vectors"), index.snapshot() as view:
        request = _request(body, most)
        if None in batch_sizes(request, partial(type_of, view)):
            raise bad_field("vectors", "this is one query for its field; give a list of them")
        each = query_bytes(view, request) + _PER_QUERY_VALUE * min(view.dim or 0, MAX_DIM)
        step = max(1, SLICE_BYTES // each)
        job.keep(each * min(count, 2 * step))  # A slice outlasts the search for the next.
        for start in range(0, count, step):
            some = slice(start, start + step)
            part = request.changed(**{name: getattr(request, name)[some]})
            if own_lists:
                part.exclude = own_lists[some]
            try:
                found = _answer(view, part, most)
            except annidx.InputError as error:
                first = 0 if error.argument == "exclude" else start
                raise error.renumbered(first.__add__) from None
            yield found


def pairs(index: annidx.Index, body: bodies.PairSearch, job: Job) -> annidx.Pairs:
    """The pairs are counted first, so that too many are refused before they are made."""
    with blaming("radius"), index.snapshot() as view:
        if (count := view.count(body.where)) > bodies.MAX_BATCH:
            raise bad_field("where", f"over {bodies.MAX_BATCH:,} items match; narrow it")
        job.keep(count * item_bytes(view) + _PER_QUERY_VALUE * _VALUES_AT_ONCE)
        items = Unread.page(view, body.where, bodies.MAX_BATCH, None)
        near = [
            found
            for piece in items.pieces(_VALUES_AT_ONCE)
            for found in _counts_near(view, piece.vectors(body.using), body)
        ]
        if sum(near) - count > 2 * bodies.MAX_NEIGHBORS:
            raise bad_field("radius", f"over {bodies.MAX_NEIGHBORS:,} pairs are this near")
        ids = zip(near, items.ids().tolist(), strict=True)
        id_bytes = sum(found * len(str(id_).encode()) for found, id_ in ids)
        if id_bytes > bodies.MAX_REPLY_BYTES // 2:
            raise bad_field("radius", "the ids of the pairs this near are too long for one reply")
        # The index takes the vectors of thousands of items at a time.
        vector_bytes = _PER_QUERY_VALUE * count * items.row_bytes // 4
        job.keep(_PER_PAIR * sum(near) + id_bytes + vector_bytes)
        return view.pairs(body.radius, using=body.using, where=body.where)


def _counts_near(index: annidx.Index, vectors: Any, body: bodies.PairSearch) -> list[int]:
    """For each item, of which some may have no vector."""
    given = [row for row in vectors if row is not None] if type(vectors) is list else vectors
    options: dict[str, Any] = {"using": body.using, "where": body.where}
    counts = iter(index.count_radius(given, body.radius, **options).tolist() if len(given) else ())
    return [0 if row is None else next(counts) for row in vectors]


def _request(body: bodies.Selection, most: int) -> Request:
    """A radius search without `k` asks for one item more than the `most`, to see if there are."""
    options = {
        _RENAMED.get(name, name): value
        for name in body.model_fields_set - _FOR_THE_REPLY
        if (value := getattr(body, name)) is not None
    }
    if "queries" in options:
        options |= fused_queries(options.pop("queries"))
    request = Request(**options)
    if request.statistics is not None:
        request.statistics = annidx.TextStatistics(**vars(request.statistics))
    if request.k is None:
        request.k = most + 1
    return request


def query_bytes(index: annidx.Index, request: Request) -> int:
    items, each = request.k + request.offset, item_bytes(index)
    if request.diversity:  # A page may lie across two runs of candidates.
        items = max(items, 2 * (request.depth or 4 * request.k))
    if request.is_hybrid:  # Without a depth, the last stage can go twice as deep as the ranks.
        items, each = 2 * (request.depth or max(2 * items, _USUAL_DEPTH)), each + _PER_CANDIDATE
    if request.others:
        items *= 1 + len(request.others)
    texts = request.text if isinstance(request.text, list) else [request.text]
    longest = max((text for text in texts if isinstance(text, str)), key=len, default="")
    return items * each + _FETCHED_BYTES * request.passes_over_items + text_bytes(longest)


def _answer(index: annidx.Index, request: Request, most: int) -> Any:
    found = ask(index, request)
    if request.radius is not None:
        results = found if isinstance(found, list) else [found]
        if any(len(each.ids) > most for each in results):
            raise bad_field("radius", f"over {most:,} items are this near; narrow it, or give k")
    return found
