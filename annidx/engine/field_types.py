"""The types of vector field, and all that the engine needs to know about the rows of each.

Rows travel and are stored as one object for many: a matrix for a dense field. Whatever its class,
it has a length and `nbytes`, and a slice, an array of numbers or a mask picks some of its rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np

from annidx.engine.limits import MAX_DIM
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import HAMMING, METRICS, Metric
from annidx.kinds.auto import choose_kind
from annidx.kinds.contract import Kind, Scan
from annidx.kinds.registry import find_kind
from annidx.storage.arrays import Array, Arrays

# Named rather than imported, so that a process loads only the types that it uses.
FIELD_TYPES = {
    "dense": "annidx.engine.field_types:DENSE",
    "sparse": "annidx.engine.ragged_types:SPARSE",
    "multi": "annidx.engine.ragged_types:MULTI",
}


class FieldType(ABC):
    """It has no state. A kind that is not for dense rows names its type in `field_type`."""

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    """The first is the default."""
    dtypes: ClassVar[tuple[str, ...]]
    arrays: ClassVar[tuple[str, ...]]
    """The names under which a segment stores its rows."""
    scan: ClassVar[type[Kind]]
    """What searches rows that have no index."""
    most_dim: ClassVar[int] = MAX_DIM
    is_ragged: ClassVar[bool] = True
    """Whether its rows differ in size."""
    is_symmetric: ClassVar[bool] = True
    """Whether the distance between two rows is the same whichever of them is the query."""

    @abstractmethod
    def plain_kind(self) -> type[Kind]:
        """The kind that "auto" stands for until some rows are indexed."""

    def choose_kind(self, rows: Any, metric: Metric) -> type[Kind]:
        """The kind that "auto" picks for these rows."""
        return self.plain_kind()

    def suits(self, kind: type[Kind]) -> bool:
        return getattr(kind, "field_type", "dense") == self.name

    def row_bytes(self, dim: int | None, dtype: Any, metric: Metric) -> int:
        """The room that every row takes. What ragged rows take besides is counted as they come."""
        return 8

    @abstractmethod
    def empty(self, dim: int | None, dtype: Any) -> Any:
        """No rows. The dimension and dtype may be unsettled."""

    @abstractmethod
    def join(self, pieces: Sequence[Any]) -> Any:
        """One or more pieces as a copy that nobody else can change."""

    def take(self, rows: Any, chosen: Array) -> Any:
        """A copy of those with these numbers."""
        return rows[chosen]

    def gather(
        self, pieces: Iterable[tuple[Array, Any]], count: int, dim: int | None, dtype: Any
    ) -> Any:
        """So many rows, from pieces that each come with a mask of their places."""
        if not (listed := list(pieces)):
            return self.empty(dim, dtype)
        if len(listed) == 1:
            return listed[0][1]
        places = np.concatenate([np.flatnonzero(here) for here, _ in listed])
        return self.join([rows for _, rows in listed])[np.argsort(places)]

    @abstractmethod
    def to_arrays(self, rows: Any) -> dict[str, Array]: ...

    @abstractmethod
    def from_arrays(self, arrays: Mapping[str, Array], dim: int | None) -> Any:
        """The inverse of `to_arrays`. It reads no value, since none has been checked yet."""

    @abstractmethod
    def check_rows(self, file: Arrays, rows: Array) -> None:
        """Check the stored bytes of the rows with these numbers."""

    def encode(self, rows: Any) -> Any:
        """As plain values, for the catalog. Equal rows give equal values."""
        return {
            name: [array.dtype.str, list(array.shape), array.tobytes()]
            for name, array in self.to_arrays(rows).items()
        }

    def decode(self, record: Any, count: int, dim: int | None, dtype: Any) -> Any:
        arrays = {
            name: np.frombuffer(content, own_dtype).reshape(shape)
            for name, (own_dtype, shape, content) in record.items()
        }
        return self.from_arrays(arrays, dim)

    def to_user(self, rows: Any) -> Any:
        """As `get` returns them: a sequence that `add` takes back."""
        return rows


class Dense(FieldType):
    name = "dense"
    metrics = tuple(METRICS)
    dtypes = "float32", "float64", "float16", "int8", "uint8"
    arrays: ClassVar[tuple[str, ...]] = ("vectors",)
    scan = Scan
    is_ragged = False

    def plain_kind(self) -> type[Kind]:
        return find_kind("flat")

    def choose_kind(self, rows: Array, metric: Metric) -> type[Kind]:
        return choose_kind(rows, metric)

    def row_bytes(self, dim: int | None, dtype: Any, metric: Metric) -> int:
        """A narrow row counts as float32, since it takes as much time and memory to index."""
        assert dim is not None
        return dim * (1 if metric.code == HAMMING else max(4, dtype.itemsize))

    def empty(self, dim: int | None, dtype: Any) -> Array:
        return np.empty((0, dim or 0), dtype)

    def join(self, pieces: Sequence[Array]) -> Array:
        rows = aligned_empty((sum(map(len, pieces)), pieces[0].shape[1]), pieces[0].dtype)
        np.concatenate(pieces, out=rows)
        rows.flags.writeable = False
        return rows

    def take(self, rows: Array, chosen: Array) -> Array:
        taken = aligned_empty((len(chosen), rows.shape[1]), rows.dtype)
        return np.take(rows, chosen, 0, taken, mode="clip")  # The default mode makes another copy.

    def gather(
        self, pieces: Iterable[tuple[Array, Array]], count: int, dim: int | None, dtype: Any
    ) -> Array:
        gathered = np.empty((count, dim or 0), dtype)
        for here, rows in pieces:
            gathered[here] = rows
        return gathered

    def to_arrays(self, rows: Array) -> dict[str, Array]:
        return {"vectors": rows}

    def from_arrays(self, arrays: Mapping[str, Array], dim: int | None) -> Array:
        return arrays["vectors"]

    def check_rows(self, file: Arrays, rows: Array) -> None:
        file.check_rows("vectors", rows)

    def encode(self, rows: Array) -> bytes:
        return rows.tobytes()

    def decode(self, record: bytes, count: int, dim: int | None, dtype: Any) -> Array:
        return np.frombuffer(record, dtype).reshape(count, dim or 0)


class NoIndex(Scan):
    """The kind of a segment that holds only items. Nothing searches it."""

    name = "none"


class NoVectors(Dense):
    """The type of the table of items, whose rows have no values and are not stored."""

    name = "none"
    arrays = ()

    def plain_kind(self) -> type[Kind]:
        return NoIndex

    def choose_kind(self, rows: Array, metric: Metric) -> type[Kind]:
        return NoIndex

    def row_bytes(self, dim: int | None, dtype: Any, metric: Metric) -> int:
        return 16  # An id, and its place in the order of the ids.

    def of(self, count: int) -> Array:
        return np.empty((count, 0), np.uint8)

    def to_arrays(self, rows: Array) -> dict[str, Array]:
        return {}

    def from_arrays(self, arrays: Mapping[str, Array], dim: int | None) -> Array:
        """Given the arrays of the ids."""
        return self.of(len(arrays["ids"]) if "ids" in arrays else len(arrays["id_starts"]) - 1)

    def check_rows(self, file: Arrays, rows: Array) -> None:
        pass


DENSE, NO_VECTORS = Dense(), NoVectors()


def find_type(name: str) -> FieldType:
    return NO_VECTORS if name == NO_VECTORS.name else resolve_name(FIELD_TYPES[name])
