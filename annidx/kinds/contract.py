"""What an index type must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from annidx.errors import InputError
from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.memory import aligned_empty
from annidx.kernels.metrics import HAMMING, Metric
from annidx.kernels.scan import scan, scan_rows
from annidx.kinds.query import Query

# A kernel cannot be interrupted, so one call should at worst compare about this many values.
_VALUES_PER_CALL = 1 << 30


class Option(NamedTuple):
    """A whole-number setting of a kind. A default of None leaves the choice to the kind."""

    default: int | None
    lowest: int
    highest: int


SEED = Option(0, 0, 2**63 - 1)


class Kind(ABC):
    """A function from vectors to named arrays (`build`), and a search over those arrays.

    An instance searches one immutable segment, from any number of threads at once. It knows
    nothing of ids, payloads or files. Every array that it is given is C-contiguous and, apart from
    the queries and the collector, read-only.
    """

    name: ClassVar[str]
    metrics: ClassVar[frozenset[str]]
    options: ClassVar[Mapping[str, Option]] = {}
    layout: ClassVar[int] = 1
    """The version of the arrays. A segment of another is scanned until a write rebuilds it."""
    lazily_checked: ClassVar[frozenset[str]] = frozenset()
    """For built-in kinds: the large arrays, and "vectors", whose blocks are checked by the kernels
    that rest a proof on them. All others are checked whole before an instance is made."""
    takes_narrow_rows: ClassVar[bool] = False
    """Otherwise float16, int8 and uint8 rows are given as a float32 copy, except under hamming."""

    def __init__(self, vectors: Array, arrays: Mapping[str, Array], metric: Metric) -> None:
        self.vectors, self.arrays, self.metric = vectors, arrays, metric

    @classmethod
    def for_metric(cls, metric: Metric) -> type["Kind"]:
        """The class that builds and searches under this metric."""
        return cls

    @classmethod
    @abstractmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        """Index one or more valid rows, given every option. The same input gives the same result.

        Returns the order in which to store the rows (None keeps it), and arrays of numbers. An
        instance gets `vectors[order]`, and its row numbers refer to that order.
        """

    @abstractmethod
    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        """Offer to `best` every eligible row that may be within its threshold, up to eps.

        This is the kind's claim of proof: what it neither offers nor discards is certified absent.
        """

    def calibrate(self, queries: Array | None, options: Mapping[str, Any]) -> dict[str, Array]:
        """More arrays, which `search_probably` finds among the others and nothing else needs.

        They are to suit queries like these valid ones or, given None, like the stored rows.
        """
        return {}

    def search_probably(
        self, queries: Array, best: Collector, eligible: Array, recall: float
    ) -> bool | None:
        """Like `search`, but free to miss a share 1 − recall of the neighbours.

        The answer counts as proved only if this returns True.
        """
        self.search(queries, best, eligible, 0.0)
        return True

    def search_rows_probably(
        self, queries: Array, best: Collector, rows: Array, recall: float
    ) -> bool | None:
        """Like `search_probably`, where a filter has left only these few rows."""
        scan_rows(self.metric.code, self.vectors, rows, queries, best)
        return True

    def has_gaps(self, eligible: Array) -> bool:
        """Whether this mask empties or thins out some regions, and not all of them alike."""
        return False

    def at_gaps(self) -> "Kind":
        """What is to search by recall once deletions have left such gaps anywhere in the index."""
        return self

    def each_query(
        self, queries: Array, best: Collector, eligible: Array, eps: float
    ) -> Iterator[Query]:
        """For a `search` that is written in plain Python: its arguments, a query at a time."""
        for at in range(len(queries)):
            one = slice(at, at + 1)
            own = best.part(one)
            yield Query(self.metric.code, self.vectors, queries[one], own, eligible, eps)

    def verify(self) -> None:  # noqa: B027 (a kind need not have invariants)
        """Raise `CorruptIndexError` unless the arrays keep the kind's invariants."""

    @property
    def batch_size(self) -> int:
        """The most queries to pass at once, so that Ctrl-C is answered promptly."""
        return max(1, _VALUES_PER_CALL // (self.vectors.size + 8 * len(self.vectors)))


class Scan(Kind):
    """The true distance to every row. It stands in wherever rows have no usable index."""

    lazily_checked = frozenset({"vectors"})
    takes_narrow_rows = True

    @classmethod
    def build(
        cls, vectors: Array, metric: Metric, options: Mapping[str, Any]
    ) -> tuple[Array | None, dict[str, Array]]:
        return None, {}

    def search(self, queries: Array, best: Collector, eligible: Array, eps: float) -> None:
        scan(self.metric.code, self.vectors, eligible, queries, best)


def settle_options(kind: type[Kind], given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a kind's options: the given ones, checked, and defaults for the rest."""
    settled = {name: option.default for name, option in kind.options.items()}
    for name, value in given.items():
        if name not in kind.options:
            known = ", ".join(kind.options) or "none"
            raise InputError(f"kind {kind.name!r} has no option {name!r}; it takes {known}")
        _, lowest, highest = kind.options[name]
        whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if not (whole and lowest <= value <= highest):
            raise InputError(
                f"option {name!r} must be a whole number from {lowest} to {highest}, not {value!r}"
            )
        settled[name] = int(value)
    return settled


def rows_for(kind: type[Kind], vectors: Array, metric: Metric) -> Array:
    """The rows in a type that the kind expects. Its sums and differences of bytes would wrap."""
    if kind.takes_narrow_rows or vectors.itemsize >= 4 or metric.code == HAMMING:
        return vectors
    widened = aligned_empty(vectors.shape, np.float32)
    widened[...] = vectors
    widened.flags.writeable = False
    return widened


def build_kind(
    kind: type[Kind], vectors: Array, metric: Metric, given: Mapping[str, Any]
) -> tuple[Array | None, dict[str, Array]]:
    """`kind.build` with these options, checked so that a faulty plug-in cannot lose rows."""
    builder, options = kind.for_metric(metric), settle_options(kind, given)
    order, arrays = builder.build(rows_for(builder, vectors, metric), metric, options)
    if order is not None:
        order = np.asarray(order)
        if order.dtype.kind != "i" or not np.array_equal(np.sort(order), np.arange(len(vectors))):
            raise InputError(f"kind {kind.name!r} built an order that does not list each row once")
    for name, array in arrays.items():
        if not (isinstance(array, np.ndarray) and array.dtype.kind in "biuf"):
            raise InputError(f"kind {kind.name!r} built {name!r}, which is no array of numbers")
    return order, arrays
