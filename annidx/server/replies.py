"""The index's answers as the JSON of replies."""

from typing import Any

import annidx
from annidx.server import bodies


def neighbors(
    body: bodies.Shaped, ids: Any, distances: Any, eps: float, payloads: list[Any]
) -> Any:
    found = {"ids": ids.tolist(), "distances": distances.tolist(), "eps": eps}
    return found | {"payloads": shaped(body, payloads)}


def ranking(body: bodies.Shaped, found: annidx.Ranking) -> Any:
    payloads = shaped(body, found.payloads)
    return {"ids": found.ids.tolist(), "scores": found.scores.tolist(), "payloads": payloads}


def shaped(body: bodies.Shaped, payloads: list[Any]) -> list[Any]:
    """With only the top-level fields that were asked for."""
    if body.fields is None and not body.omit_fields:
        return payloads
    kept, omitted = None if body.fields is None else set(body.fields), set(body.omit_fields or ())
    return [
        payload
        and {k: v for k, v in payload.items() if k not in omitted and (kept is None or k in kept)}
        for payload in payloads
    ]


def with_warnings(reply: Any, index: annidx.Index, where: bodies.Filter) -> Any:
    if where and (unknown := index.unknown_fields(where)):
        reply["warnings"] = [
            f"the filter names {field!r}, a field that no item has"
            + "; to choose items by their ids, use among or exclude" * (field == "id")
            for field in unknown
        ]
    return reply
