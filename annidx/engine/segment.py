"""A segment: immutable rows with their ids, payloads, filter columns and a kind's arrays."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from annidx.engine import texts
from annidx.engine.ids import IntIds, TextIds, id_arrays, last_of_each
from annidx.engine.lazy import lazy
from annidx.engine.payload_table import PAYLOAD_ARRAYS, encoded_reader
from annidx.engine.rows import Rows, join, objects
from annidx.engine.settings import Settings
from annidx.errors import CorruptIndexError
from annidx.kernels.best import Best
from annidx.kernels.scan import scan
from annidx.kinds.auto import choose_kind
from annidx.kinds.contract import Kind, build_kind
from annidx.metrics import Metric
from annidx.payloads.columns import Columns, build_columns
from annidx.storage.arrays import Array, Arrays, aligned_empty
from annidx.storage.codec import decode_payloads

Keep: TypeAlias = Callable[[dict[str, Array]], Arrays]
"""Gives a new segment's arrays their home, in memory or in a file. It may empty the dict."""

_KIND, _COLUMN = "kind/", "column/"


class Segment:
    """Checks each stored array when it is first needed, so that opening reads none."""

    def __init__(self, arrays: Arrays, kind: type[Kind], metric: Metric) -> None:
        self.arrays, self.kind, self.metric = arrays, kind, metric
        self.vectors = arrays.unchecked["vectors"]

    def __len__(self) -> int:
        return len(self.vectors)

    @lazy
    def searcher(self) -> Kind:
        return self.kind(self.vectors, self._group(_KIND, self.kind.bulk), self.metric)

    @lazy
    def ids(self) -> IntIds | TextIds:
        return IntIds(self.arrays) if "ids" in self.arrays.unchecked else TextIds(self.arrays)

    @lazy
    def columns(self) -> Columns:
        return Columns(self._group(_COLUMN), len(self))

    @property
    def text_bytes(self) -> int:
        """How much room the payloads and string ids take."""
        return sum(len(self.arrays.unchecked.get(name, ())) for name in ("payload_text", "id_text"))

    @lazy
    def payload_arrays(self) -> Arrays | None:
        """None if no row has a payload."""
        return self.arrays.only(PAYLOAD_ARRAYS) if "payload_text" in self.arrays.unchecked else None

    def take(self, rows: Array) -> Rows:
        stored = self.payload_arrays
        payloads = objects(map(encoded_reader(stored), rows.tolist())) if stored else None
        return Rows(self.vectors.take(rows, 0), self.ids.take(rows), payloads)

    def verify(self) -> None:
        self.arrays.verify()
        try:
            self.searcher.verify()
        except CorruptIndexError as error:
            raise CorruptIndexError(f"in {self.arrays}, {error}") from error

    def _group(self, prefix: str, bulk: Collection[str] = ()) -> dict[str, Array]:
        group = {}
        for name, array in self.arrays.unchecked.items():
            if name.startswith(prefix):
                short = name.removeprefix(prefix)
                group[short] = array if short in bulk else self.arrays.checked(name)
        return group


class _Scan(Kind):
    """Searches the tail, which changes too often to be worth any preparation."""

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[None, dict[str, Array]]:
        return None, {}

    def search(self, queries: Array, best: Best, eligible: Array, eps: float) -> None:
        scan(self.metric.code, self.vectors, eligible, queries, best)


class Tail(Segment):
    """The few newest rows. They are stored in the catalog, and searched by a plain scan."""

    def __init__(self, pieces: list[Rows], metric: Metric) -> None:
        self.rows = join(pieces)
        arrays = _item_arrays(self.rows)
        # Unlike a sealed segment, the tail can hold an id many times. Only the last may be live.
        order = arrays["id_order"]
        arrays["id_order"] = order[last_of_each(self.rows.ids)[order]]
        super().__init__(Arrays(arrays), _Scan, metric)

    @lazy
    def columns(self) -> Columns:
        return Columns(_column_arrays(self.rows), len(self))


def seal(pieces: list[Rows], settings: Settings, keep: Keep) -> Segment:
    """Index some rows. This empties `pieces`, so that at most two copies are ever alive."""
    rows = join(pieces)
    pieces.clear()
    kind = settings.kind or choose_kind(rows.vectors, settings.metric)
    given = {name: value for name, value in settings.options.items() if name in kind.options}
    order, built = build_kind(kind, rows.vectors, settings.metric, given)
    if order is not None:
        rows = _reordered(rows, order)
    arrays = _item_arrays(rows)
    arrays |= {_COLUMN + name: array for name, array in _column_arrays(rows).items()}
    arrays |= {_KIND + name: array for name, array in built.items()}
    del rows, built
    return Segment(keep(arrays), kind, settings.metric)


def _reordered(rows: Rows, order: Array) -> Rows:
    vectors = aligned_empty(rows.vectors.shape, rows.vectors.dtype)
    np.take(rows.vectors, order, 0, vectors, mode="clip")  # The default mode makes a third copy.
    return Rows(vectors, rows.ids[order], None if rows.payloads is None else rows.payloads[order])


def _item_arrays(rows: Rows) -> dict[str, Array]:
    arrays = {"vectors": rows.vectors, **id_arrays(rows.ids)}
    if rows.payloads is not None and any(rows.payloads):
        arrays["payload_text"], arrays["payload_starts"] = texts.pack(rows.payloads)
    return arrays


def _column_arrays(rows: Rows) -> dict[str, Array]:
    return {} if rows.payloads is None else build_columns(decode_payloads(rows.payloads))
