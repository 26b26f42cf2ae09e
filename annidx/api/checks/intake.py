"""New items: vectors, ids and payloads, checked against an index and read a piece at a time."""

from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from dataclasses import replace
from itertools import islice

import numpy as np

from annidx.api.checks.vectors import Vectors
from annidx.engine.ids import ABSENT, last_of_each
from annidx.engine.limits import MAX_INT_ID
from annidx.engine.rows import PIECE_BYTES, Rows, objects, up_to_bytes
from annidx.engine.snapshot import Snapshot
from annidx.engine.validity import to_stored
from annidx.errors import InputError, Remedy, concerning
from annidx.payloads.frames import FrameRows
from annidx.payloads.values import clean_payload
from annidx.storage.arrays import Array
from annidx.storage.codec import encode_payloads


class Intake:
    """One or more items for a snapshot. Faults in vectors and payloads surface in `pieces`."""

    def __init__(
        self,
        snapshot: Snapshot,
        vectors: Vectors,
        ids: Array | None,
        payloads: object,
        *,
        replacing: bool = False,
    ) -> None:
        self._settings = vectors.settle(snapshot.settings)
        self._vectors, self._given_ids, self._first_id = vectors, ids, snapshot.next_id
        self._payloads = None if payloads is None else encoded(payloads, len(vectors))
        self._kept: Array | None = None
        self.count = len(vectors)
        """How many rows `pieces` yields."""
        next_id = snapshot.next_id
        if ids is None:
            next_id += self.count
            if self._settings.id_type is str:
                raise InputError("this index has string ids, so ids must be given", argument="ids")
            if next_id - 1 > MAX_INT_ID:
                problem = "no integer id is left above the largest used"
                raise InputError(problem, argument="ids", remedy="give ids")
        else:
            snapshot = self._make_way(snapshot, ids, replacing)
            if ids.dtype != object:
                next_id = max(next_id, int(ids.max()) + 1)
        self.snapshot = replace(snapshot, settings=self._settings, next_id=next_id)
        """The snapshot to add the pieces to."""

    def ids(self, start: int, stop: int) -> Array:
        if self._given_ids is None:
            return np.arange(start, stop) + self._first_id
        return self._given_ids[start:stop]

    def pieces(self) -> Iterator[Rows]:
        settings, total, start = self._settings, len(self._vectors), 0
        assert settings.dtype is not None
        while start < total:
            stop, payloads = min(total, start + 1 + PIECE_BYTES // settings.row_bytes), None
            if self._payloads is not None:
                payloads = objects(up_to_bytes(islice(self._payloads, stop - start), PIECE_BYTES))
                stop = start + len(payloads)
            given = self._vectors.read(start, stop, settings)
            vectors = to_stored(given, settings.metric, settings.dtype, start)
            rows = Rows(vectors, self.ids(start, stop), payloads)
            yield rows if self._kept is None else rows[self._kept[start:stop]]
            start = stop

    def _make_way(self, snapshot: Snapshot, ids: Array, replacing: bool) -> Snapshot:
        """Refuse ids that are repeated or present, or else drop the items that they replace."""
        last = last_of_each(ids)
        if not last.all():
            if not replacing:
                repeated = ids.item(last.argmin())
                first, second, *_ = (row for row, id_ in enumerate(ids) if id_ == repeated)
                raise InputError.at_row(
                    f"the id {repeated!r} of ", first, " is repeated in ", second, argument="ids"
                )
            self._kept, self.count = last, int(last.sum())
        if not snapshot.count:
            return snapshot
        rows = snapshot.find(ids)
        present = rows != ABSENT
        if not present.any():
            return snapshot
        if not replacing:
            row = present.argmax()
            problem = f"the id {ids.item(row)!r} of ", row, " is already in the index"
            raise InputError.at_row(*problem, argument="ids", remedy=Remedy.UPSERT)
        return snapshot.without(rows[present])


@concerning("payloads")
def check_payloads(payloads: object, count: int, each: str = "vector") -> Iterable[object]:
    """What can be checked without reading any. `each` names what there are `count` of."""
    if hasattr(payloads, "columns"):  # Iterating over a data frame gives its column names.
        payloads = FrameRows(payloads)
    if isinstance(payloads, Mapping | Set | str | bytes) or not np.iterable(payloads):
        raise InputError(
            f"payloads must be a list with a dict or None for each {each}, "
            f"not {type(payloads).__name__}"
        )
    if isinstance(payloads, Sized) and len(payloads) != count:
        raise _miscounted(count, each, len(payloads))
    return payloads


def _miscounted(count: int, each: str, given: int | str) -> InputError:
    return InputError(f"there are {count} {each}s but {given} payloads", argument="payloads")


def encoded(payloads: object, count: int, each: str = "vector") -> Iterator[bytes]:
    def cleaned(given: Iterator[object]) -> Iterator[dict[str, object] | None]:
        seen = 0
        for seen, payload in enumerate(given, 1):
            copy = clean_payload(payload, seen - 1)  # Before a generator goes on and changes it.
            # Nobody asks for more after the last, so a surplus must be noticed before it.
            if seen == count and list(islice(given, 1)):
                raise _miscounted(count, each, "more")
            yield copy
        raise _miscounted(count, each, seen)

    return iter(encode_payloads(cleaned(iter(check_payloads(payloads, count, each)))))
