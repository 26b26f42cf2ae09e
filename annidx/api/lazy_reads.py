"""Reads that copy and decode nothing until asked, for a caller that must bound its memory."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from annidx.api.checks.selection import rows_of
from annidx.api.checks.vector_fields import table_of
from annidx.api.items import column_at
from annidx.api.listing import rows_of_page
from annidx.api.reading import Reading
from annidx.engine.limits import MAX_DIM, MAX_ID_BYTES, MAX_QUERY_CHARACTERS
from annidx.engine.snapshot import Snapshot
from annidx.search.results import Ranking, Result
from annidx.storage.arrays import Array
from annidx.storage.codec import decode_in_steps, decode_payloads, encode_payloads

__all__ = [
    "MAX_DIM",
    "MAX_ID_BYTES",
    "MAX_QUERY_CHARACTERS",
    "Unread",
    "decode_in_steps",
    "decode_payloads",
    "encoded_payloads",
]


class Unread(NamedTuple):
    """What `Items` would hold."""

    snapshot: Snapshot
    rows: Array

    @staticmethod
    def get(index: Reading, ids: object, missing: str) -> "Unread":
        snapshot = index._store.read()
        return Unread(snapshot, rows_of(snapshot, ids, missing))

    @staticmethod
    def page(
        index: Reading, where: object, limit: int, after: object, order_by: object = None
    ) -> "Unread":
        snapshot = index._store.read()
        return Unread(snapshot, rows_of_page(snapshot, where, limit, after, order_by))

    def ids(self) -> Array:
        return self.snapshot.ids_at(self.rows)

    def vectors(self, values: int, name: str | None = None) -> Iterator[Any]:
        """Those of one field, by default the first, about so many values at a time."""
        table = table_of(self.snapshot, name)
        step = 1 + values // (table.settings.dim or 1)
        for start in range(0, len(self.rows), step):
            yield column_at(self.snapshot, table.settings.name, self.rows[start : start + step])

    def encoded_payloads(self) -> Iterator[bytes]:
        return self.snapshot.payloads_at(self.rows, encoded=True)


def encoded_payloads(found: Result | Ranking) -> Iterator[bytes]:
    """Those of an index's answer, one query after another."""
    source: Any = found._payloads
    if isinstance(source, partial) and isinstance(source.args[0], np.ndarray):  # Rows to read.
        return source(encoded=True)
    listed = chain.from_iterable(found.payloads) if found.ids.ndim == 2 else found.payloads
    return iter(encode_payloads(listed))
