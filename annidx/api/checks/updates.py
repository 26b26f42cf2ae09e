"""Stored items with changed payloads. Their vectors have been checked before."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from annidx.api.checks.ids import check_ids
from annidx.api.checks.intake import check_payloads, encoded, up_to_a_piece
from annidx.api.checks.selection import rows_of
from annidx.engine.ids import last_of_each
from annidx.engine.rows import PIECE_BYTES, Rows, objects
from annidx.engine.snapshot import Snapshot
from annidx.payloads.values import clean_payload


class Updates:
    """A change for each of these ids. Faults in the changes surface in `pieces`."""

    def __init__(self, snapshot: Snapshot, ids: object, changes: object, replacing: bool) -> None:
        self._ids = check_ids(ids, snapshot.settings.id_type)
        rows = self.rows = rows_of(snapshot, self._ids, "raise")
        self._snapshot, self._is_last = snapshot, last_of_each(rows)
        given = iter(check_payloads(changes, len(rows), "id"))
        self._payloads = given if replacing else self._merged(given)
        self.count = int(self._is_last.sum())
        """How many rows `pieces` yields."""

    def pieces(self) -> Iterator[Rows]:
        snapshot, start = self._snapshot, 0
        left = encoded(self._payloads, len(self.rows), "id")
        while start < len(self.rows):
            most = min(len(self.rows) - start, 1 + PIECE_BYTES // snapshot.settings.row_bytes)
            payloads = objects(up_to_a_piece(islice(left, most)))
            some = slice(start, start := start + len(payloads))
            rows = self.rows[some][kept := self._is_last[some]]
            yield Rows(snapshot.vectors_at(rows), self._ids[some][kept], payloads[kept])

    def _merged(self, changes: Iterator[Any]) -> Iterator[object]:
        """A row that comes again keeps its earlier changes."""
        rows, earlier = self.rows, dict[int, Any]()
        for at, (is_last, change) in enumerate(zip(self._is_last, changes, strict=False)):
            payload = earlier.pop(rows[at], None)
            payload = payload or self._snapshot.payloads_at(rows[at : at + 1])[0]
            if change is not None:
                payload = {**(payload or {}), **change} if isinstance(change, Mapping) else change
            if not is_last:
                earlier[rows[at]] = clean_payload(payload, at)
            yield payload
        yield from changes  # A surplus, for `encoded` to refuse.
