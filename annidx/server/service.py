"""What each route does to the index. The docstrings of the routes go into the OpenAPI document."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec.json import encode as to_json

import annidx
from annidx.api.lazy_reads import Unread
from annidx.server import bodies, search_handlers
from annidx.server.job import Job
from annidx.server.refusals import bad_field, blaming
from annidx.server.replies import Replies, listed, warnings
from annidx.server.route import OwnJob
from annidx.server.sites import Target

_COPIES_IN_A_WRITE = 5
PER_FACET, _PER_UPDATED_ITEM = 1000, 4000  # Bytes, for values and items of the usual sizes.
PER_HIGHLIGHTED = 100  # Bytes, if every other character is a span.


def search(body: bodies.Search, job: OwnJob) -> bodies.Neighbors:
    """The items nearest to one vector, or to a stored item."""
    found = search_handlers.one(job.index, body, job, "vector" if body.id is None else "id")
    return Replies(body, job).neighbors(found) | _warnings(body, job)


def search_batch(body: bodies.BatchSearch, job: OwnJob) -> bodies.BatchNeighbors:
    """The items nearest to each of several vectors or stored items, from one snapshot."""
    slices, each = (
        search_handlers.in_slices(job.index, body, job),
        Replies(body, job).each_neighbors,
    )
    results = (one for found in slices for one in each(found))
    with blaming("where"):
        return {"results": results} | _warnings(body, job)


def search_text(body: bodies.TextSearch, job: OwnJob) -> bodies.Ranking:
    """The best items by BM25."""
    found = search_handlers.one(job.index, body, job, "text")
    return Replies(body, job).ranking(found) | _warnings(body, job)


def search_hybrid(body: bodies.HybridSearch, job: OwnJob) -> bodies.HybridRanking:
    """The vector search and the text search, fused."""
    found = search_handlers.one(job.index, body, job, "vector")
    parts = {"distances": listed(found.distances), "text_scores": listed(found.text_scores)}
    return Replies(body, job).ranking(found) | parts | _warnings(body, job)


def search_fused(body: bodies.FusedSearch, job: OwnJob) -> bodies.FusedRanking:
    """The searches of any vector fields and of a text, fused."""
    found = search_handlers.one(job.index, body, job, "queries")
    named = {name: listed(own) for name, own in (found.named_distances or {}).items()}
    parts: dict[str, Any] = {"named_distances": named}
    if found.text_scores is not None:
        parts["text_scores"] = listed(found.text_scores)
    return Replies(body, job).ranking(found) | parts | _warnings(body, job)


def analyze(body: bodies.Analyze, job: OwnJob) -> bodies.Terms:
    """The terms that the index makes of a text, in order."""
    job.keep(search_handlers.text_bytes(body.text))
    with blaming("text"):
        return {"terms": job.index.analyze(body.text)}


def highlight(body: bodies.Highlight, job: OwnJob) -> bodies.Spans:
    """The spans of a text that a query matches, in order."""
    job.keep(search_handlers.text_bytes(body.query) + PER_HIGHLIGHTED * len(body.text))
    with blaming("text"):
        return {"spans": listed(np.array(job.index.highlight(body.text, body.query)))}


def text_statistics(body: bodies.TextCount, job: OwnJob) -> bodies.TextCounts:
    """What BM25 counts for a query, in the items that match."""
    job.keep(search_handlers.text_bytes(body.text))
    with blaming("where"):
        counts = job.index.text_statistics(body.text, where=body.where)
    return vars(counts) | _warnings(body, job)


def search_pairs(body: bodies.PairSearch, job: OwnJob) -> bodies.Pairs:
    """Every two items within the radius, among at most 10,000 that match."""
    pairs = search_handlers.pairs(job.index, body, job)._asdict()
    return {name: listed(array) for name, array in pairs.items()} | _warnings(body, job)


def count(body: bodies.Filtered, job: OwnJob) -> bodies.Counted:
    """How many items match."""
    with blaming("where"):
        return {"count": job.index.count(body.where)} | _warnings(body, job)


def page(body: bodies.Page, job: OwnJob) -> bodies.Listing:
    """The first matches in order of `order_by` and then of id, after the id `after`."""
    job.keep(body.limit * search_handlers.item_bytes(job.index))
    with blaming("after"):
        items = Unread.page(job.index, body.where, body.limit, body.after, body.order_by)
    ordered = [] if body.order_by is None else [body.order_by.removeprefix("-")]
    warned = warnings(job.index, body.where, order_by=ordered)
    return Replies(body, job).items(items, body.with_vectors) | warned


def facets(body: bodies.Facets, job: OwnJob) -> bodies.FacetCounts:
    """A field's most frequent values among the matches, and how many items have each."""
    job.keep(PER_FACET * body.limit)
    with blaming("field"):
        found = job.index.facets(body.field, body.where, limit=body.limit)
    reply: Any = {"values": ([value] for value, _ in found), "counts": [n for _, n in found]}
    return reply | warnings(job.index, body.where, field=[body.field])


def get(body: bodies.Get, job: OwnJob) -> bodies.StoredItems:
    """Stored items, in the order asked."""
    with blaming("ids"):
        items = Unread.get(job.index, body.ids, body.missing)
    return Replies(body, job).items(items, with_vectors=True)


def upsert(body: bodies.Upsert, job: OwnJob) -> bodies.Upserted:
    """Add items or replace them whole, all or none."""
    with _writing(job, "vectors"):
        ids = job.index.upsert(body.vectors, ids=body.ids, payloads=body.payloads)
    return {"ids": listed(ids)}


def update(body: bodies.Update, job: OwnJob) -> bodies.Updated:
    """Set top-level keys on payloads, or replace them, by `ids` or by `where`: all or none."""
    with _writing(job, "payloads", lambda: _claim_for_update(job.index, body, job)):
        warned = _warnings(body, job)
        count = job.index.update(body.ids, body.payloads, where=body.where, replace=body.replace)
    return warned | ({"updated": count} if body.ids is None else {"ids": body.ids})


def set_vectors(body: bodies.SetVectors, job: OwnJob) -> bodies.Upserted:
    """Give items new vectors in some fields, all or none. Null removes one."""
    with _writing(job, "vectors"):
        job.index.set_vectors(body.ids, body.vectors)
    return {"ids": body.ids}


def add_vector_field(body: bodies.NewField, job: OwnJob) -> dict[str, Any]:
    """Add a field in which no item has a vector yet. Answers as /info does."""
    with _writing(job, "field"):
        job.index.add_vector_field(body.name, annidx.VectorField(**body.field.model_dump()))
    return info(job.index, job.target)


def drop_vector_field(body: bodies.FieldName, job: OwnJob) -> dict[str, Any]:
    """Remove a field with all its vectors. Answers as /info does."""
    with _writing(job, "name"):
        job.index.drop_vector_field(body.name)
    return info(job.index, job.target)


def delete(body: bodies.Delete, job: OwnJob) -> bodies.Deleted:
    """Delete by `ids` or by `where`. Absent ids are ignored."""
    with _writing(job, "ids" if body.where is None else "where"):
        warned = _warnings(body, job)  # Afterwards, no item may have the field.
        return warned | {"deleted": job.index.delete(body.ids, where=body.where)}


def index_text(body: bodies.IndexText, job: OwnJob) -> dict[str, Any]:
    """Set the payload fields that text search looks in. Answers as /info does."""
    language = body.language if "language" in body.model_fields_set else ...
    with rebuilding(job, "language"):
        job.index.index_text(body.fields, language)
    return info(job.index, job.target) | warnings(job.index, None, fields=list(body.fields))


def calibrate(body: bodies.Calibrate, job: OwnJob) -> dict[str, Any]:
    """Calibrate `recall` on a sample of queries. Null goes back to the stored vectors."""
    with rebuilding(job, "queries"):
        job.index.calibrate(body.queries, using=body.using)
    return info(job.index, job.target)


def compact(body: bodies.Compact, job: OwnJob) -> dict[str, Any]:
    """Merge the segments, and perhaps turn the index into another kind."""
    with rebuilding(job, "kind"):
        job.index.compact(kind=body.kind, using=body.using)
    return info(job.index, job.target)


def info(index: annidx.Index, target: Target) -> dict[str, Any]:
    """The index's size and settings, and whether this server accepts writes."""
    facts = index.info()
    del facts["path"]  # The layout of the server's disk is not for clients to see.
    facts["merge_error"] = facts["merge_error"] and facts["merge_error"].partition(":")[0]
    return {**facts, "writable": target.is_writable}


def health(index: annidx.Index, target: Target) -> bodies.Health:
    """Answers if the index can be read."""
    len(index)
    return {"status": "ok"}


@contextmanager
def _writing(job: Job, field: str, prepare: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Waits for the lock, and then goes on only if the write is still wanted."""
    with blaming(field), job.index.transaction():
        prepare()
        job.begin_write()
        yield


def rebuilding(job: Job, field: str) -> AbstractContextManager[None]:
    with _writing(job, field):
        return blaming(field)  # Outside the transaction, so that other writes go on.


def _warnings(body: bodies.Filtered, job: Job) -> Any:
    where, group_by = body.where, vars(body).get("group_by")
    if group_by is not None:
        return warnings(job.index, where, group_by=[group_by])
    return warnings(job.index, where) if where else {}


def claim_for_update_by_filter(where: Any, change: Any, job: Job) -> None:
    count, added = 0 if where is None else job.index.count(where), len(to_json(change))
    if count * added > bodies.MAX_ADDED_BYTES:
        most = bodies.MAX_ADDED_BYTES
        raise bad_field("where", f"this would add over {most:,} bytes; match fewer at a time")
    size = count * (added + _PER_UPDATED_ITEM)  # Past that limit, items go a piece at a time.
    job.borrow(_COPIES_IN_A_WRITE * min(size, bodies.MAX_UPDATED_BYTES))


def _claim_for_update(index: annidx.Index, body: bodies.Update, job: Job) -> None:
    """However short its body, an update writes each item again."""
    if body.ids is None:
        claim_for_update_by_filter(body.where, body.payloads, job)
        return
    items = Unread.get(index, body.ids, "raise")
    payloads = () if body.replace else map(len, items.encoded_payloads())
    for size in accumulate(payloads, initial=len(items.rows) * items.row_bytes):
        if size > bodies.MAX_UPDATED_BYTES:
            most = bodies.MAX_UPDATED_BYTES
            raise bad_field("ids", f"these items take over {most:,} bytes; update fewer at a time")
        job.borrow(_COPIES_IN_A_WRITE * size)
