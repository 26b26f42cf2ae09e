"""Sending calls so that the server applies them all together, and once."""

import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from annidx.api.sending import is_sliceable
from annidx.client.arguments import size_of
from annidx.errors import AnnidxError
from annidx.protocol.messages import encode
from annidx.protocol.values import PayloadRuns, to_short_json

if TYPE_CHECKING:
    from annidx.client.transport import Transport

CALL_BYTES, REQUEST_BYTES = 16 << 20, 32 << 20
MOST_ROWS, MOST_LISTED_ROWS = 100_000, 10_000
"""In one call: of arrays, and of lists whose rows are sent one by one."""

_RUN_CHARACTERS = 16 << 10  # The server's other requests wait while it parses a run.
_DISCARDING_SECONDS = 2.0


@dataclass(slots=True)
class _Writer:
    """It has one write under way at most, so the index need keep only its last receipt."""

    name: str = field(default_factory=lambda: secrets.token_hex(16))
    number: int = 0


class Commits:
    def __init__(self, transport: "Transport") -> None:
        self._transport, self._process, self._idle = transport, os.getpid(), list[_Writer]()

    def commit(self, calls: Iterable[bytes]) -> list[int]:
        """What the first call returns, and the sum of what all do."""
        if self._process != os.getpid():  # The parent goes on with its writers.
            self._process, self._idle = os.getpid(), []
        try:
            writer = self._idle.pop()
        except IndexError:
            writer = _Writer()
        writer.number += 1
        try:
            return self._send([writer.name, writer.number], calls)
        finally:
            self._idle.append(writer)

    def _send(self, name: list[Any], calls: Iterable[bytes]) -> list[int]:
        """Calls that do not fit in the last request are uploaded before it."""
        ask, checksums, held = self._transport.ask, list[int](), bytearray()
        try:
            for call in calls:
                if held and len(held) + len(call) > REQUEST_BYTES:
                    checksums.append(zlib.crc32(held))
                    ask("upload", encode([*name, len(checksums) - 1]) + held)
                    held = bytearray()
                held += call
            timeout = self._transport.timeout * (1 + len(checksums))
            return ask("write", lambda age: encode([*name, age, checksums]) + held, timeout)[0]
        except Exception:
            if checksums:
                with suppress(AnnidxError):  # The server discards what is left, in time.
                    ask("upload", encode([*name, None]), _DISCARDING_SECONDS)
            raise


def one_call(method: str, arguments: dict[str, Any], first_row: int = 0) -> bytes:
    return encode([first_row, [method, arguments]])


def calls_by_rows(
    method: str,
    count: int,
    by_row: dict[str, Any],
    payloads: Iterator[Any] | None = None,
    **fixed: Any,
) -> Iterator[bytes]:
    """The calls that together make one of `count` rows. The values of `by_row` have a row each."""

    def calls(start: int, stop: int, texts: list[str]) -> Iterator[bytes]:
        own = {name: _rows_at(rows, slice(start, stop), count) for name, rows in by_row.items()}
        if payloads is not None:
            own["payloads"] = _in_runs(texts)
        call = one_call(method, fixed | own, start)
        if len(call) <= REQUEST_BYTES or stop - start <= 1:
            yield call
        else:  # These rows are far longer than most.
            half = (stop - start) // 2
            yield from calls(start, start + half, texts[:half])
            yield from calls(start + half, stop, texts[half:])

    row_bytes = 1 + size_of(list(by_row.values())) // max(1, count)
    most, start = MOST_LISTED_ROWS if _has_lists(by_row.get("vectors")) else MOST_ROWS, 0
    while True:
        stop, texts = min(count, start + most, start + 1 + CALL_BYTES // row_bytes), []
        if payloads is not None:
            texts = _texts(islice(payloads, stop - start), row_bytes)
            stop = start + len(texts)
        yield from calls(start, stop, texts)
        if (start := stop) >= count:
            return


def _has_lists(vectors: Any) -> bool:
    columns = vectors.values() if isinstance(vectors, dict) else [vectors]
    return any(isinstance(column, list) for column in columns)


def _rows_at(rows: Any, some: slice, count: int) -> Any:
    """A write of one item may give just its vector, which is not to be cut."""
    if isinstance(rows, dict) and all(isinstance(name, str) for name in rows):
        return {name: _rows_at(column, some, count) for name, column in rows.items()}
    own = rows if rows is None or count <= 1 else rows[some]
    return np.asarray(own) if is_sliceable(own) else own


def _texts(payloads: Iterator[Any], row_bytes: int) -> list[str]:
    texts, size = [], 0
    for payload in payloads:
        texts.append(text := to_short_json(payload))
        if (size := size + row_bytes + len(text)) > CALL_BYTES:
            break
    return texts


def _in_runs(texts: list[str]) -> PayloadRuns:
    runs, start, size = [], 0, 0
    for stop, text in enumerate(texts, 1):
        if (size := size + len(text) + 1) >= _RUN_CHARACTERS or stop == len(texts):
            runs.append(f"[{','.join(texts[start:stop])}]".encode())
            start, size = stop, 0
    return PayloadRuns(len(texts), runs)
