"""From rows to their stored payloads."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from annidx.engine import packed_strings
from annidx.engine.lazy import lazy
from annidx.engine.rows import objects
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import decode_payloads
from annidx.storage.on_demand import on_demand

_FEWEST_JOINED, _JOINED_MEAN_BYTES, _JOINED_BYTES = 256, 200, 2 << 20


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


class JoinedPayloads(Iterator[bytes]):
    """Encoded payloads end to end, which can also be taken one by one."""

    def __init__(self, lengths: Array, content: bytes) -> None:
        self.lengths, self.content = lengths, content
        self._spans = pairwise(np.append(0, lengths.cumsum()).data)

    def __next__(self) -> bytes:
        start, stop = next(self._spans)
        return self.content[start:stop]


class PayloadTable:
    """The payloads of a snapshot. Every undecoded result keeps this alive, so it holds no more."""

    def __init__(self, by_segment: Sequence[Arrays | None], bases: list[int]) -> None:
        self._by_segment, self._bases = by_segment, bases
        self._on_disk = [
            (at, own) for at, own in enumerate(by_segment) if own and not own.is_resident
        ]

    def at(self, rows: Array, *, encoded: bool = False) -> Any:
        """A list, or a list of lists for a table of rows. Or each row's bytes, as they are read."""
        if encoded and rows.size >= _FEWEST_JOINED and (joined := self._joined(rows.ravel())):
            return joined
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

    def _joined(self, rows: Array) -> "JoinedPayloads | None":
        """Unless they are so long that reading them one by one is quicker, or takes less room."""
        owners, shares = np.searchsorted(self._bases, rows, "right") - 1, []
        starts, stops = np.zeros((2, len(rows)), np.int64)
        for at, arrays in enumerate(self._by_segment):
            if arrays and len(places := np.flatnonzero(owners == at)):
                own = rows[places] - self._bases[at]
                starts[places], stops[places] = arrays.at(
                    "payload_starts", np.array([own, own + 1])
                )
                shares.append((arrays, places))
        lengths = stops - starts
        if (size := int(lengths.sum())) > min(_JOINED_BYTES, _JOINED_MEAN_BYTES * len(rows)):
            return None
        sources = (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(size)
        content = np.empty(size, np.uint8)
        for arrays, places in shares:
            arrays.check_spans("payload_text", starts[places], stops[places])
            some = (owners == owners[places[0]]).repeat(lengths) if len(shares) > 1 else slice(None)
            content[some] = arrays.unchecked["payload_text"].take(sources[some])
        return JoinedPayloads(lengths, content.tobytes())

    @lazy
    def _encoded(self) -> packed_strings.Reader | None:
        if not any(self._by_segment):
            return None
        return packed_strings.chained(list(map(encoded_reader, self._by_segment)), self._bases)
