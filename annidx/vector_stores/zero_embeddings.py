"""Writes and searches of a vector store, in which a zero embedding is valid under cosine.

Many models give zeros for a text without a known word, and an index refuses them. Such an item is
stored as all ones, with `MARK` in its payload, and counts as at distance 1 from everything.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import annidx
from annidx.search import merging
from annidx.search.fusion import default_depth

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


def search(index: "annidx.Index", q: Any, k: int, **options: Any) -> "annidx.Result":
    """`Index.search`, for one query."""
    if not _involves_zeros(index, q):
        return index.search(q, k, **options)
    wanted = merging.ranks(k, options.pop("offset", 0))
    with index.snapshot() as view:
        found, proved = _nearest(view, q, wanted, **_rereadable(options))
    return merging.as_result([found], [proved], str, single=True)


def search_hybrid(
    index: "annidx.Index", q: Any, text: str, k: int, **options: Any
) -> "annidx.Ranking":
    """`Index.search_hybrid`, for one query. A zero query is ranked by its words alone."""
    if not _involves_zeros(index, q):
        return index.search_hybrid(q, text, k, **options)
    options = _rereadable(options)
    wanted = merging.ranks(k, options.pop("offset", 0))
    weight, depth = options.pop("weight", 0.5), options.pop("depth", None)
    accuracy = {name: options.pop(name) for name in ("eps", "recall") if name in options}
    with index.snapshot() as view:
        view.search_hybrid(np.ones(len(q)), text, weight=weight, depth=depth, among=[])  # Checks.
        deep, group_by = slice(depth or default_depth(wanted.stop)), options.get("group_by")
        near = [] if is_zero(q) else _nearest(view, q, deep, **options, **accuracy)[0]
        matching = merging.merged([view.search_text(text, deep.stop, **options)], group_by, deep)
    return merging.as_ranking(merging.fused(near, matching, group_by, weight)[wanted], str)


def _involves_zeros(index: "annidx.Index", q: Any) -> bool:
    return index.metric == "cosine" and (is_zero(q) or not index.unknown_fields({MARK: True}))


def _nearest(
    view: "annidx.Index", q: Any, wanted: slice, where: Any = None, **options: Any
) -> tuple[list[merging.Hit], float]:
    def among_those(query: Any, condition: dict[str, Any]) -> "annidx.Result":
        both = {"$and": [{} if where is None else where, condition]}
        return view.search(query, wanted.stop, where=both, **options)

    if is_zero(q):
        answers = [among_those(np.ones(len(q)), {})]
    else:
        answers = [among_those(q, {MARK: {"$ne": True}}), among_those(q, {MARK: True})]
    answers[-1].distances = np.ones_like(answers[-1].distances)
    return merging.merged(answers, options.get("group_by"), wanted), answers[0].eps


def _rereadable(options: dict[str, Any]) -> dict[str, Any]:
    return {name: list(v) if isinstance(v, Iterator) else v for name, v in options.items()}
