"""Writes and searches of a vector store, in which a zero embedding is valid under cosine.

Many models give zeros for a text without a known word, and an index refuses them. Such an item is
stored as all ones, with `MARK` in its payload, and counts as at distance 1 from everything.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import annidx
from annidx.payloads.filter_parser import both
from annidx.search.fusion import hybrid
from annidx.search.merging import for_each_set, merged
from annidx.search.refining import refined
from annidx.search.request import Request, ask

MARK = "_zero_embedding"


def is_zero(embedding: Any) -> bool:
    return np.iterable(embedding) and all(np.isscalar(value) and value == 0 for value in embedding)


def upsert(
    index: "annidx.Index", embeddings: Any, ids: list[str], payloads: list[dict[str, Any]]
) -> None:
    embeddings = list(embeddings)
    for row, (embedding, payload) in enumerate(zip(embeddings, payloads, strict=False)):
        payload.pop(MARK, None)
        if index.metric == "cosine" and is_zero(embedding):
            embeddings[row], payload[MARK] = np.ones(len(embedding)), True
    index.upsert(embeddings, ids=ids, payloads=payloads)


def embeddings_of(items: "annidx.Items") -> NDArray[Any]:
    marked = np.array([MARK in (payload or ()) for payload in items.payloads], bool)
    return np.where(marked[:, None], 0, items.vectors)


def answer(index: "annidx.Index", request: Request) -> Any:
    """The answer to a request of one query. A hybrid one with a zero vector goes by its words."""
    if not _involves_zeros(index, request.q):
        return ask(index, request)
    with index.snapshot() as view:

        def by_one(part: Request) -> Any:
            if part.is_hybrid:
                return hybrid(part, by_one)
            if part.q is None:
                return ask(view, part)
            return _nearest(view, part.changed(among=[]) if is_wordy else part)

        is_wordy = request.is_hybrid and is_zero(request.q)
        return refined(request, by_one, "cosine") if request.is_refined else by_one(request)


def _involves_zeros(index: "annidx.Index", q: Any) -> bool:
    return index.metric == "cosine" and (is_zero(q) or not index.unknown_fields({MARK: True}))


def _nearest(view: "annidx.Index", request: Request) -> "annidx.Result":
    each = at_one = for_each_set(request)
    if request.radius is not None:
        at_one = each.changed(radius=np.inf, among=each.among if request.radius >= 1 else [])

    def among_those(part: Request, is_marked: bool) -> "annidx.Result":
        return ask(view, part.changed(where=both(part.where, {MARK: {"$exists": is_marked}})))

    if is_zero(request.q):
        answers = [ask(view, at_one.changed(q=np.ones(len(request.q))))]
    else:
        answers = [among_those(each, False), among_those(at_one, True)]
    answers[-1].distances = np.ones_like(answers[-1].distances)
    return merged(answers, request)
