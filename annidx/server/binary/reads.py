"""The reads. Each gives its answer in one or more pieces, within the server's limits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import annidx
from annidx.api.lazy_reads import Unread
from annidx.errors import InputError
from annidx.payloads.filter_parser import Where
from annidx.protocol.batches import batch_sizes, numbered_from, part_of
from annidx.protocol.messages import MalformedError
from annidx.protocol.values import EncodedItems, Json
from annidx.search.options import check_field, positive
from annidx.search.request import Request, ask
from annidx.server import bodies, search_handlers, service
from annidx.server.binary.calls import GROWTH, call, messages_of, threads_within
from annidx.server.job import Job
from annidx.server.refusals import too_long
from annidx.server.route import OwnJob
from annidx.server.search_handlers import item_bytes, query_bytes, text_bytes

_PIECE_BYTES = 1 << 20
_OPTIONS = frozenset(Request.__slots__) - {"progress"}


def read(job: OwnJob) -> Iterable[Any]:
    job.keep(GROWTH * len(job.body))
    return call(next(messages_of(job.body, job), None), _METHODS, job)


def _search(job: Job, /, **options: Any) -> Iterator[Any]:
    if not (options.keys() <= _OPTIONS and isinstance(options.get("others", {}), dict)):
        raise MalformedError("no search")
    request, index = Request(**options), job.index
    request.threads = threads_within(request.threads)
    sizes = batch_sizes(request, lambda using: search_handlers.type_of(index, using))
    count = max((size or 1 for size in sizes), default=1)
    if (most := bodies.MAX_NEIGHBORS // count) <= min(request.offset, len(index)) and count > 1:
        raise too_long(f"a reply may hold {bodies.MAX_NEIGHBORS:,} neighbours")
    each = _query_bytes(index, request, min(most, bodies.MAX_K))
    step = count if len(sizes) > 1 else max(1, search_handlers.SLICE_BYTES // each)
    with index.snapshot() if step < count else nullcontext(index) as view:
        for start in range(0, count, step):
            part = part_of(request, slice(start, start + step)) if step < count else request
            with numbered_from(start):
                found = _within_limit(view, part, most, min(step, count), job)
            yield found


def _within_limit(index: annidx.Index, request: Request, most: int, count: int, job: Job) -> Any:
    """A filter or a radius may leave few items, whatever k is. So it first asks for a usual k."""
    for cap in sorted({min(most, bodies.MAX_K), most}):
        job.borrow(count * _query_bytes(index, request, cap))
        if (request.k is not None and request.k <= cap) or len(index) <= cap:
            return ask(index, request)
        found = ask(index, request.changed(k=cap + 1))
        if all(one.ids.shape[-1] <= cap for one in (found if type(found) is list else [found])):
            return found
    raise too_long(f"a reply may hold {bodies.MAX_NEIGHBORS:,} neighbours")


def _query_bytes(index: annidx.Index, request: Request, cap: int) -> int:
    if request.k is None or request.k > cap:
        request = request.changed(k=min(cap, len(index)) + 1)
    if request.depth is not None and request.depth > bodies.MAX_K:
        request = request.changed(depth=min(request.depth, len(index) + 1))
    return query_bytes(index, request)


def _count_radius(
    job: Job, q: Any, radius: Any, using: Any = None, where: Any = None, among: Any = None
) -> list[Any]:
    return [job.index.count_radius(q, radius, using=using, where=where, among=among)]


def _pairs(job: Job, radius: Any, using: Any, where: Any) -> list[annidx.Pairs]:
    body = bodies.PairSearch.model_construct(radius=radius, using=using, where=where)
    return [search_handlers.pairs(job.index, body, job)]


def _get(job: Job, ids: Any, missing: Any, where: Any = None) -> Iterator[EncodedItems]:
    return _in_pieces(Unread.get(job.index, ids, str(missing), where), job)


def _page(job: Job, where: Any, limit: Any, after: Any, order_by: Any) -> Iterator[EncodedItems]:
    return _in_pieces(_unread_page(job, where, limit, after, order_by), job)


def _ids(job: Job, where: Any, limit: Any, after: Any) -> list[Any]:
    return [_unread_page(job, where, limit, after, None).ids()]


def _unread_page(job: Job, where: Any, limit: Any, after: Any, order_by: Any) -> Unread:
    if positive("limit", limit) > bodies.MAX_K:
        raise too_long(f"a page may have {bodies.MAX_K:,} items")
    job.keep(limit * item_bytes(job.index))
    return Unread.page(job.index, where, limit, after, order_by)


def _in_pieces(items: Unread, job: Job) -> Iterator[EncodedItems]:
    job.borrow(GROWTH * _PIECE_BYTES * (len(items.rows) > 100))
    for piece in items.pieces(_PIECE_BYTES):
        named = {name: piece.vectors(name) for name in piece.fields}
        yield EncodedItems(piece.ids(), named, piece.encoded_payloads())


def _count(job: Job, where: Any) -> list[int]:
    return [job.index.count(where)]


def _contains(job: Job, id_: Any) -> list[bool]:
    return [id_ in job.index]


def _facets(job: Job, field: Any, where: Any, limit: Any) -> list[Json]:
    most = min(positive("limit", limit), bodies.MAX_NEIGHBORS + 1)
    job.keep(service.PER_FACET * min(most, len(job.index)))
    if len(found := job.index.facets(field, where, limit=most)) > bodies.MAX_NEIGHBORS:
        raise too_long(f"a reply may hold {bodies.MAX_NEIGHBORS:,} values")
    return [Json.of(found)]


def _unknown_fields(job: Job, fields: Any) -> list[list[str]]:
    if type(fields) is not list:
        raise MalformedError("no fields")
    named: Any = Where(None, tuple(check_field("where", field) for field in fields))
    return [job.index.unknown_fields(named)]


def _text_statistics(job: Job, text: Any, where: Any) -> list[annidx.TextStatistics]:
    texts = text if isinstance(text, list | set) else [text]
    job.keep_for_body(sum(text_bytes(one) for one in texts if type(one) is str))
    return [job.index.text_statistics(text, where=where)]


def _analyze(job: Job, text: Any) -> list[list[str]]:
    job.keep(text_bytes(_passage(text, bodies.MAX_ANALYZED)))
    return [job.index.analyze(text)]


def _highlight(job: Job, text: Any, query: Any) -> list[Json]:
    size = service.PER_HIGHLIGHTED * len(_passage(text, bodies.MAX_HIGHLIGHTED))
    job.keep(size + text_bytes(query if type(query) is str else ""))
    return [Json.of(job.index.highlight(text, query))]


def _passage(text: Any, most: int) -> str:
    """Anything else is for the index to refuse."""
    if type(text) is str and len(text) > most:
        problem = f"the text has {len(text):,} characters, and the server's limit is {most:,}"
        raise InputError(problem, argument="text")
    return text if type(text) is str else ""


def _settings(job: Job) -> list[Json]:
    with job.index.snapshot() as view:
        fields = {name: asdict(field) for name, field in view.vector_fields.items()}
        settings = {"vector_fields": fields, "kind": view.kind, "id_type": view.id_type.__name__}
    own = {"writable": job.target.is_writable, "lock_timeout": job.index.lock_timeout}
    return [Json.of(settings | own)]


def _metadata(job: Job) -> list[Json]:
    return [Json.of(job.index.metadata)]


def _info(job: Job) -> list[Json]:
    return [Json.of(service.info(job.index, job.target))]


def _verify(job: Job) -> list[None]:
    job.index.verify()
    return [None]


_METHODS: dict[str, Callable[..., Iterable[Any]]] = {
    "search": _search,
    "count_radius": _count_radius,
    "pairs": _pairs,
    "get": _get,
    "page": _page,
    "ids": _ids,
    "count": _count,
    "contains": _contains,
    "facets": _facets,
    "unknown_fields": _unknown_fields,
    "text_statistics": _text_statistics,
    "analyze": _analyze,
    "highlight": _highlight,
    "settings": _settings,
    "metadata": _metadata,
    "info": _info,
    "verify": _verify,
}
