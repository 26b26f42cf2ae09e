"""Payloads that wait in a temporary file, so that only one batch of them is in memory."""

import marshal
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

Payload = dict[str, Any] | None


class PayloadSpool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes: list[int] = []

    def add_rows(self, payloads: list[Payload]) -> None:
        self._add(payloads)

    def add_columns(self, columns: dict[str, "list[Any] | pa.Array"]) -> None:
        self._add({name: _packed(cells) for name, cells in columns.items()})

    def __iter__(self) -> Iterator[Payload]:
        return chain.from_iterable(self._batches())

    def _add(self, batch: Any) -> None:
        self._sizes.append(self._file.write(marshal.dumps(batch)))
        self._file.flush()

    def _batches(self) -> Iterator[Iterable[Payload]]:
        start = 0
        for size in self._sizes:
            batch = marshal.loads(os.pread(self._file.fileno(), size, start))
            start += size
            if isinstance(batch, list):
                yield batch
            else:
                rows = zip(*map(_unpacked, batch.values()), strict=True)
                yield map(dict, map(zip, repeat(list(batch)), rows))


def _packed(cells: "list[Any] | pa.Array") -> list[Any] | bytes:
    if isinstance(cells, list):
        return cells
    batch, sink = pa.record_batch([cells], ["cells"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write(batch)
    return sink.getvalue().to_pybytes()


def _unpacked(cells: list[Any] | bytes) -> list[Any]:
    if isinstance(cells, list):
        return cells
    return pa.ipc.open_stream(cells).read_all().column(0).to_pylist()
