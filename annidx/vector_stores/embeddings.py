"""What models give, as an index takes it.

Many models give zeros for a text without a known word, which have no direction under cosine. Such a
document has no vector in that field, and such a query cannot tell one document from another.
"""

from collections.abc import Iterable, Mapping, Sized
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

import annidx
from annidx.api.vector_field import DEFAULT_FIELD, ranking_metric
from annidx.payloads.filter_parser import both
from annidx.search.fusion import hybrid
from annidx.search.refining import refined
from annidx.search.request import Request, ask

MARK = "_zero_embedding"
"""annidx 0.2 stored a zero embedding as all ones, with this key in its payload."""


def as_vector(embedding: Any) -> Any:
    """Some libraries give a sparse embedding as an object with `indices` and `values`."""
    if hasattr(embedding, "toarray") or not np.iterable(getattr(embedding, "indices", None)):
        return embedding
    return dict(zip(embedding.indices, embedding.values, strict=True))


def is_blank(vector: Any, field: "annidx.VectorField") -> bool:
    if field.type == "multi":
        return isinstance(vector, Sized) and not len(vector)
    if field.metric != "cosine" or not (np.iterable(vector) and isinstance(vector, Sized)):
        return False
    if isinstance(vector, Mapping):
        return not any(vector.values())
    return all(np.isscalar(value) and value == 0 for value in vector) and len(vector) > 0


def column(embeddings: Iterable[Any], field: "annidx.VectorField") -> list[Any]:
    return [None if is_blank(one, field) else one for one in map(as_vector, embeddings)]


def upsert(
    index: "annidx.Index",
    embeddings: Mapping[str, Iterable[Any]],
    ids: list[str],
    payloads: list[dict[str, Any]],
) -> None:
    """With a list of embeddings for each field."""
    for payload in payloads:
        payload.pop(MARK, None)
    columns = {name: column(own, field_of(index, name)) for name, own in embeddings.items()}
    is_only = list(columns) == list(index.vector_fields) == [DEFAULT_FIELD]
    index.upsert(columns[DEFAULT_FIELD] if is_only else columns, ids=ids, payloads=payloads)


def field_of(index: "annidx.Index", name: str | None) -> "annidx.VectorField":
    fields = index.vector_fields
    if name is None:
        return next(iter(fields.values()))
    if not isinstance(name, str) or name not in fields:
        listed = ", ".join(map(repr, fields))
        problem = f"the index has no vector field {name!r}; it has {listed}"
        raise annidx.InputError(problem, argument="using")
    return fields[name]


def view_of(index: Any) -> AbstractContextManager[Any]:
    """A snapshot, or else the index itself: a server keeps none between requests."""
    return index.snapshot() if isinstance(index, annidx.Index) else nullcontext(index)


def answer(index: "annidx.Index", request: Request) -> Any:
    """The answer to a request of one query, which names the field of each of its vectors."""
    blank = [name for name, q in request.queries.items() if is_blank(q, field_of(index, name))]
    has_marks = DEFAULT_FIELD in request.queries and not index.unknown_fields({MARK: True})
    if not (blank or has_marks):
        return ask(index, request)
    with view_of(index) as view:

        def by_one(part: Request) -> Any:
            if part.is_hybrid:
                return hybrid(part, by_one)
            if has_marks and part.using == DEFAULT_FIELD:
                part = part.changed(where=both(part.where, {MARK: {"$exists": False}}))
            if part.q is None or part.using not in blank:
                return ask(view, part)
            return _to_a_blank(view, part, is_alone=not request.is_hybrid)

        if request.is_refined:
            return refined(request, by_one, ranking_metric(field_of(view, request.using)))
        return by_one(request)


def _to_a_blank(view: "annidx.Index", request: Request, *, is_alone: bool) -> "annidx.Result":
    """A dense query of zeros is at distance 1 from everything. Beside others, it finds nothing."""
    field, radius = field_of(view, request.using), request.radius
    if field.type == "dense":
        request = request.changed(q=np.ones(len(request.q)))
    else:
        request = request.changed(
            q=np.ones((1, field.dim or 1)) if field.type == "multi" else {0: 1}
        )
    if not (is_alone and field.type == "dense" and (radius is None or radius >= 1)):
        request = request.changed(among=[])
    found = ask(view, request if radius is None else request.changed(radius=np.inf))
    found.distances = np.ones_like(found.distances)
    return found
