"""From rows to their stored payloads."""

from collections.abc import Sequence
from typing import Any

from annidx.engine import packed_strings
from annidx.engine.lazy import lazy
from annidx.engine.rows import objects
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import decode_payloads


def encoded_reader(arrays: Arrays | None, *, whole: bool = False) -> packed_strings.Reader:
    """Gives a row's encoded payload, once it is checked. `whole` is quicker for reading most."""
    if arrays is None:
        return lambda row: b""
    starts = arrays.checked("payload_starts")
    if whole or not (check := arrays.span_checker("payload_text")):
        return packed_strings.reader(arrays.checked("payload_text"), starts)
    content, places = arrays.unchecked["payload_text"].data, starts.data

    def read(row: int) -> bytes:
        check(start := places[row], stop := places[row + 1])
        return content[start:stop].tobytes()

    return read


def decoded_at(read: packed_strings.Reader, row: int) -> dict[str, Any] | None:
    return decode_payloads([read(row)])[0]


class PayloadTable:
    """The payloads of a snapshot. Every undecoded result keeps this alive, so it holds no more."""

    def __init__(self, by_segment: Sequence[Arrays | None], bases: list[int]) -> None:
        self._by_segment, self._bases = by_segment, bases

    def at(self, rows: Array, *, encoded: bool = False) -> Any:
        """A list, or a list of lists for a table of rows. Or each row's bytes, as they are read."""
        if encoded:
            return map(self._encoded or encoded_reader(None), rows.ravel().tolist())
        if rows.ndim == 2:
            return objects(self.at(rows.ravel())).reshape(rows.shape).tolist()
        if self._encoded is None:
            return [None] * len(rows)
        return decode_payloads(map(self._encoded, rows.tolist()))

    @lazy
    def _encoded(self) -> packed_strings.Reader | None:
        if not any(self._by_segment):
            return None
        return packed_strings.chained(list(map(encoded_reader, self._by_segment)), self._bases)
