"""The index's answers as the values of replies. Long arrays are generators, as `encode` takes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

import annidx
from annidx.api.lazy_reads import Unread, decode_in_steps, decode_payloads, encoded_payloads
from annidx.payloads.projection import shaper
from annidx.server import bodies
from annidx.server.job import Job
from annidx.server.parsing import MOST_GROWTH

_ITEMS_AT_ONCE, _VECTOR_BYTES_AT_ONCE, _PAYLOAD_BYTES_AT_ONCE = 512, 32 << 10, 32 << 10
_PER_VECTOR_BYTE = 80
_MAX_WARNINGS, _LONGEST_NAME = 20, 300


def listed(array: Any) -> Any:
    if len(array) <= _ITEMS_AT_ONCE:
        return array.tolist()
    starts = range(0, len(array), _ITEMS_AT_ONCE)
    return (array[start : start + _ITEMS_AT_ONCE].tolist() for start in starts)


class Replies:
    """The replies to one request."""

    def __init__(self, body: bodies.Shaped, job: Job) -> None:
        self._job, self._shape = job, shaper(body.fields, body.omit_fields)

    def neighbors(self, found: annidx.Result) -> Any:
        return self._neighbors(encoded_payloads(found), found.ids, found.distances, found.eps)

    def each_neighbors(self, found: annidx.Result | list[annidx.Result]) -> Iterator[Any]:
        """Each must be encoded before the next is asked for."""
        if isinstance(found, list):
            return map(self.neighbors, found)
        one: Callable[..., Any] = partial(self._neighbors, encoded_payloads(found))
        return map(one, found.ids, found.distances, found.eps.tolist())

    def ranking(self, found: annidx.Ranking) -> Any:
        payloads = self._payloads(encoded_payloads(found), len(found.ids))
        return {"ids": listed(found.ids), "scores": listed(found.scores), "payloads": payloads}

    def items(self, items: Unread, with_vectors: bool) -> Any:
        reply = {"ids": listed(items.ids())}
        if with_vectors:
            reply["vectors"] = self._vectors(items, None)
            if items.fields != ["vector"]:
                reply["named_vectors"] = {name: self._vectors(items, name) for name in items.fields}
        return reply | {"payloads": self._payloads(items.encoded_payloads(), len(items.rows))}

    def _neighbors(self, encoded: Iterator[bytes], ids: Any, distances: Any, eps: float) -> Any:
        return {
            "ids": listed(ids),
            "distances": listed(distances),
            "eps": eps,
            "payloads": self._payloads(encoded, len(ids)),
        }

    def _vectors(self, items: Unread, field: str | None) -> Iterator[list[Any]]:
        for piece in items.pieces(_VECTOR_BYTES_AT_ONCE) if len(items.rows) else ():
            self._job.borrow(_PER_VECTOR_BYTE * piece.row_bytes * len(piece.rows))
            rows = piece.vectors(field)
            if isinstance(rows, np.ndarray) and rows.dtype != object:
                yield rows.tolist()
            else:
                yield [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]

    def _payloads(self, encoded: Iterator[bytes], count: int) -> Any:
        """The next `count` of them."""
        own = islice(encoded, count)
        run = self._next_run(own)
        return run if len(run) == count else self._runs(run, own)

    def _runs(self, run: list[Any], rest: Iterator[bytes]) -> Iterator[list[Any]]:
        while run:
            yield run
            del run  # Before the next is made.
            run = self._next_run(rest)

    def _next_run(self, encoded: Iterator[bytes]) -> list[Any]:
        run, size = [], 0
        for payload in encoded:
            run.append(payload)
            if (size := size + len(payload) + 1) >= _PAYLOAD_BYTES_AT_ONCE:
                break
        self._job.borrow(MOST_GROWTH * size)
        if run and len(run[-1]) > _PAYLOAD_BYTES_AT_ONCE:  # Such a payload ends its run.
            payloads = [*decode_payloads(run[:-1]), decode_in_steps(run[-1])]
        else:
            payloads = decode_payloads(run)
        return list(map(self._shape, payloads)) if self._shape else payloads


def warnings(index: annidx.Index, where: bodies.Filter, **named: list[str]) -> dict[str, Any]:
    """The part of a reply that tells of unknown fields, in a filter or in the named options."""
    unknown = [("the filter", field) for field in index.unknown_fields(where)] if where else []
    for option, fields in named.items():
        with suppress(annidx.InputError):  # No filter can name a field that starts with "$".
            probe = {field: {"$exists": True} for field in fields}
            unknown += [(option, field) for field in index.unknown_fields(probe)]
    if not unknown:
        return {}
    return {
        "warnings": [
            f"{source} names {field[:_LONGEST_NAME]!r}, a field that no item has"
            + "; to choose items by their ids, use among or exclude" * (field == "id")
            for source, field in unknown[:_MAX_WARNINGS]
        ]
    }
