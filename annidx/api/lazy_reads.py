"""Reads that copy and decode nothing until asked, for a caller that must bound its memory."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from annidx.api.checks.selection import check_where, rows_of
from annidx.api.checks.vector_fields import table_of
from annidx.api.items import column_at, mean_row_bytes
from annidx.api.listing import rows_of_page
from annidx.api.reading import Reading
from annidx.engine.limits import MAX_DIM, MAX_ID_BYTES, MAX_QUERY_CHARACTERS
from annidx.engine.payload_table import JoinedPayloads
from annidx.engine.snapshot import Snapshot
from annidx.search.plan import plan_for
from annidx.search.results import Ranking, Result, unread_rows
from annidx.storage.arrays import Array
from annidx.storage.codec import decode_in_steps, decode_payloads, encode_payloads

__all__ = [
    "MAX_DIM",
    "MAX_ID_BYTES",
    "MAX_QUERY_CHARACTERS",
    "JoinedPayloads",
    "Unread",
    "decode_in_steps",
    "decode_payloads",
    "encoded_payloads",
]

_MOST_IN_A_PIECE = 4096


class Unread(NamedTuple):
    """What `Items` would hold."""

    snapshot: Snapshot
    rows: Array

    @staticmethod
    def get(index: Reading, ids: object, missing: str, where: object = None) -> "Unread":
        """Without the items that do not match."""
        snapshot = index._store.read()
        rows = rows_of(snapshot, ids, missing)
        if matches := check_where(snapshot, where):
            rows = rows[plan_for(snapshot, matches, None).mask(snapshot)[rows]]
        return Unread(snapshot, rows)

    @staticmethod
    def page(
        index: Reading, where: object, limit: int, after: object, order_by: object = None
    ) -> "Unread":
        snapshot = index._store.read()
        return Unread(snapshot, rows_of_page(snapshot, where, limit, after, order_by))

    def ids(self) -> Array:
        return self.snapshot.ids_at(self.rows)

    @property
    def fields(self) -> list[str]:
        """The names of the vector fields."""
        return list(self.snapshot.field_tables)

    @property
    def row_bytes(self) -> int:
        """The mean size of an item's vectors."""
        return sum(map(mean_row_bytes, self.snapshot.field_tables.values()))

    def pieces(self, size: int) -> Iterator["Unread"]:
        """At least one, each with about so many bytes of vectors."""
        step = min(_MOST_IN_A_PIECE, 1 + size // (1 + self.row_bytes))
        for start in range(0, len(self.rows) or 1, step):
            yield Unread(self.snapshot, self.rows[start : start + step])

    def vectors(self, using: str | None) -> Any:
        """Those of one field, or with None of the first."""
        return column_at(self.snapshot, table_of(self.snapshot, using).settings.name, self.rows)

    def encoded_payloads(self) -> Iterator[bytes]:
        return self.snapshot.payloads_at(self.rows, encoded=True)


def encoded_payloads(found: Result | Ranking) -> Iterator[bytes]:
    """Those of an index's answer, one query after another."""
    if unread := unread_rows(found):
        return unread(encoded=True)
    listed = chain.from_iterable(found.payloads) if found.ids.ndim == 2 else found.payloads
    return iter(encode_payloads(listed))
