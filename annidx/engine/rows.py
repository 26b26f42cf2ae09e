"""Items on their way into or out of a segment."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from annidx.engine.field_types import FieldType
from annidx.storage.arrays import Array

PIECE_BYTES = 16 << 20
"""Long runs of rows travel in pieces of about this size."""


def objects(values: Iterable[object]) -> Array:
    return np.fromiter(values, object)


def up_to_bytes(payloads: Iterable[bytes], most: int) -> Iterator[bytes]:
    """The first payloads, as far as the one that brings their size to this."""
    for payload in payloads:
        yield payload
        if (most := most - len(payload)) <= 0:
            return


@dataclass(frozen=True, slots=True)
class Rows:
    vectors: Any
    """A matrix, or the ragged rows of another `FieldType`."""
    ids: Array
    """int64, or objects that are strings."""
    payloads: Array | None
    """Objects that are encoded payloads; None if no row has one."""
    keys: Array | None = None
    """Those of their nodes, below 32 bits of the graph's epoch; None unless every row has one."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: slice | Array) -> "Rows":
        return self.chosen(chosen, self.vectors[chosen])

    def chosen(self, rows: slice | Array, vectors: Any) -> "Rows":
        """Some of the rows, whose vectors the caller has taken."""
        payloads, keys = (None if own is None else own[rows] for own in (self.payloads, self.keys))
        return Rows(vectors, self.ids[rows], payloads, keys)

    @property
    def text_bytes(self) -> int:
        """About how much room the payloads and string ids take, and see `ragged_bytes`."""
        texts = [self.payloads, self.ids if self.ids.dtype == object else None]
        own = sum(sum(map(len, text)) for text in texts if text is not None)
        return own + ragged_bytes(self.vectors)


def ragged_bytes(vectors: Any) -> int:
    """Rows that differ in size count towards the limits on text, which allow a quarter as much."""
    return 0 if isinstance(vectors, np.ndarray) else vectors.nbytes // 4


def join(pieces: Sequence[Rows], field_type: FieldType) -> Rows:
    """One or more pieces as a copy that nobody else can change."""
    vectors = field_type.join([piece.vectors for piece in pieces])
    payloads = None
    if any(piece.payloads is not None for piece in pieces):
        payloads = np.concatenate(
            [
                np.full(len(piece), b"", object) if piece.payloads is None else piece.payloads
                for piece in pieces
            ]
        )
    keys = [piece.keys for piece in pieces if piece.keys is not None]
    ids = np.concatenate([piece.ids for piece in pieces])
    return Rows(vectors, ids, payloads, np.concatenate(keys) if len(keys) == len(pieces) else None)
