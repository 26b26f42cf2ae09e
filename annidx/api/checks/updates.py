"""Stored items with changed payloads."""

from collections.abc import Iterator, Mapping
from itertools import compress, islice, repeat
from typing import Any

from annidx.api.checks.intake import check_payloads, encoded
from annidx.api.checks.selection import rows_of
from annidx.engine.ids import last_of_each
from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError
from annidx.payloads.filters import Filter
from annidx.payloads.values import clean_change, clean_payload
from annidx.storage.codec import encode_payloads


class Updates:
    """A change for each of these ids. Faults in the changes surface in `payloads`."""

    def __init__(self, snapshot: Snapshot, ids: object, changes: object, replacing: bool) -> None:
        self._named = rows_of(snapshot, ids, "raise")
        self._snapshot, self._is_last = snapshot, last_of_each(self._named)
        given = iter(check_payloads(changes, len(self._named), "id"))
        self._payloads = given if replacing else self._merged(given)
        self.rows = self._named[self._is_last]
        """Those of the items, once each."""

    def payloads(self) -> Iterator[bytes]:
        """The new payload of each of the `rows`, encoded."""
        count = len(self._named)
        return compress(islice(encoded(self._payloads, count, "id"), count), self._is_last)

    def _merged(self, changes: Iterator[Any]) -> Iterator[object]:
        """A row that comes again keeps its earlier changes."""
        rows, earlier = self._named, dict[int, Any]()
        for at, (is_last, change) in enumerate(zip(self._is_last, changes, strict=False)):
            payload = earlier.pop(rows[at], None)
            payload = payload or self._snapshot.payloads_at(rows[at : at + 1])[0]
            if change is not None:
                payload = {**(payload or {}), **change} if isinstance(change, Mapping) else change
            if not is_last:
                earlier[rows[at]] = clean_payload(payload, at)
            yield payload
        yield from changes  # A surplus, for `encoded` to refuse.


class SameUpdate:
    """One change for all the items that match. Its members are those of `Updates`."""

    def __init__(
        self, snapshot: Snapshot, where: Filter | None, change: object, replacing: bool
    ) -> None:
        self._snapshot, self._change, self._replacing = snapshot, clean_change(change), replacing
        self.rows = snapshot.matching(where)

    def payloads(self) -> Iterator[bytes]:
        if self._replacing:
            return repeat(b"".join(encode_payloads([self._change])), len(self.rows))
        return iter(encode_payloads(map(self._merged, range(len(self.rows)))))

    def _merged(self, at: int) -> Any:
        rows = self.rows[at : at + 1]
        try:
            return clean_payload((self._snapshot.payloads_at(rows)[0] or {}) | self._change, at)
        except InputError as error:  # It has grown too large.
            name = f"the item {self._snapshot.ids_at(rows).item()!r}"
            raise InputError(error.problem(lambda _: name), argument="payloads") from None
