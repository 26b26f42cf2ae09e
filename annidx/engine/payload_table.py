"""From rows to their stored payloads."""

from collections.abc import Iterator, Sequence
from operator import getitem
from typing import Any

import numpy as np

from annidx.engine import packed_strings
from annidx.engine.lazy import lazy
from annidx.engine.rows import objects
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import decode_payloads
from annidx.storage.on_demand import on_demand

_FEWEST_IN_BULK = 256


def encoded_reader(arrays: Arrays | None, *, whole: bool = False) -> packed_strings.Reader:
    """Gives a row's encoded payload, once it is checked. `whole` is quicker for reading most."""
    if arrays is None:
        return lambda row: b""
    if whole or not (check := arrays.span_checker("payload_text")):
        return packed_strings.reader(*map(arrays.checked, ("payload_text", "payload_starts")))
    content, places = (
        arrays.unchecked["payload_text"].data,
        on_demand(arrays, "payload_starts").data,
    )

    def read(row: int) -> bytes:
        check(start := places[row], stop := places[row + 1])
        return content[start:stop].tobytes()

    return read


def request_payloads(arrays: Arrays, rows: Array) -> None:
    """Read these rows' payloads from the disk side by side, and not one after another."""
    arrays.check_spans("payload_text", *arrays.at("payload_starts", np.array([rows, rows + 1])))


def decoded_at(read: packed_strings.Reader, row: int) -> dict[str, Any] | None:
    return decode_payloads([read(row)])[0]


class PayloadTable:
    """The payloads of a snapshot. Every undecoded result keeps this alive, so it holds no more."""

    def __init__(self, by_segment: Sequence[Arrays | None], bases: list[int]) -> None:
        self._by_segment, self._bases = by_segment, bases
        self._on_disk = [
            (at, own) for at, own in enumerate(by_segment) if own and not own.is_resident
        ]

    def at(self, rows: Array, *, encoded: bool = False) -> Any:
        """A list, or a list of lists for a table of rows. Or each row's bytes, as they are read."""
        if encoded and rows.size >= _FEWEST_IN_BULK:
            return self._in_bulk(rows.ravel())
        for at, arrays in self._on_disk if encoded or rows.ndim == 1 else ():
            first, end = self._bases[at : at + 2]
            if len(own := rows[(rows >= first) & (rows < end)]):
                request_payloads(arrays, own - first)
        if encoded:
            return map(self._encoded or encoded_reader(None), rows.ravel().tolist())
        if rows.ndim == 2:
            return objects(self.at(rows.ravel())).reshape(rows.shape).tolist()
        if self._encoded is None:
            return [None] * len(rows)
        return decode_payloads(map(self._encoded, rows.tolist()))

    def _in_bulk(self, rows: Array) -> Iterator[bytes]:
        """All are checked at once, which takes a third of the time for each."""
        owners = np.searchsorted(self._bases, rows, "right") - 1
        spans, contents = np.zeros((2, len(rows)), np.int64), list[Any]()
        for at, arrays in enumerate(self._by_segment):
            contents.append(arrays.unchecked["payload_text"].data if arrays else b"")
            if arrays and len(places := np.flatnonzero(owners == at)):
                own = rows[places] - self._bases[at]
                spans[:, places] = arrays.at("payload_starts", np.array([own, own + 1]))
                arrays.check_spans("payload_text", *spans[:, places])
        texts = map(contents.__getitem__, owners.tolist())
        return map(bytes, map(getitem, texts, map(slice, *spans.tolist())))

    @lazy
    def _encoded(self) -> packed_strings.Reader | None:
        if not any(self._by_segment):
            return None
        return packed_strings.chained(list(map(encoded_reader, self._by_segment)), self._bases)
