"""What a segment holds beside its rows. The rows are the record, and all else is made from them.

A component's arrays are stored as `name/array`, and the catalog records their layout. To change
them, raise that number: a reader then makes the component in memory when it needs it, and the next
writer's merger stores it. The kind's arrays also decide the order of the rows, so in their case the
reader scans and the merger rebuilds the segment. A newly written segment has no component at all.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from annidx.engine.payload_table import encoded_reader
from annidx.engine.settings import Settings
from annidx.errors import CorruptIndexError
from annidx.jit.fallback import compiling
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.contract import Kind, settle_options
from annidx.payloads.paths import text_of
from annidx.payloads.runs import build_in_pieces
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import decode_payloads
from annidx.text.indexing import build_postings

KIND = "kind"
PUT_OFF = 0
"""The layout of a calibration that a merge has left for later. Readers do without it."""
_VALUES_OF_A_SMALL_BUILD = 1 << 24


class Source(Protocol):
    """The segment that a component is made from."""

    arrays: Arrays
    kind: type[Kind]
    settings: Settings
    vectors: Array

    @property
    def payload_arrays(self) -> Arrays | None: ...

    @property
    def searcher(self) -> Kind: ...


class Component(NamedTuple):
    name: str
    layout: int
    make: Callable[[Source], dict[str, Array]]


def _columns(segment: Source) -> dict[str, Array]:
    if segment.payload_arrays is None:
        return {}
    read, starts = encoded_reader(segment.payload_arrays), segment.arrays.checked("payload_starts")
    return build_in_pieces(starts, lambda rows: decode_payloads(map(read, rows)))


def _postings(segment: Source) -> dict[str, Array]:
    fields, read = segment.settings.text_fields, encoded_reader(segment.payload_arrays)
    if not fields:
        return {}
    payloads = (decode_payloads([read(row)])[0] for row in segment.arrays.checked("id_order").data)
    return build_postings((text_of(one, fields) for one in payloads), segment.settings.language)


def _calibration(segment: Source) -> dict[str, Array]:
    settings, kind = segment.settings, segment.kind
    options = settle_options(kind, settings.options_of(kind))
    with compiling():  # It is the kernels that are calibrated.
        return segment.searcher.calibrate(settings.sample_queries, options)


def can_calibration_wait(segment: Source) -> bool:
    """A small build would take far longer to compile the kernel than to do all else.

    Searches by recall are exact meanwhile, as they would be anyway without the kernel.
    """
    is_plain = segment.kind is Cluster and segment.settings.sample_queries is None
    searcher = _small_cluster(segment) if is_plain else None
    return searcher is not None and not searcher.has_kernel()


def is_worth_putting_off(segment: Source) -> bool:
    """Calibrating is most of the work on a small segment, which a stream soon merges away."""
    return _small_cluster(segment) is not None


def _small_cluster(segment: Source) -> Cluster | None:
    if segment.vectors.size <= _VALUES_OF_A_SMALL_BUILD:
        with suppress(CorruptIndexError):  # Whatever goes on to use the segment reports that.
            searcher = segment.searcher
            if isinstance(searcher, Cluster) and searcher.is_worth_calibrating():
                return searcher
    return None


COLUMNS = Component("column", 2, _columns)
CALIBRATION = Component("recall", 1, _calibration)
POSTINGS = Component("text", 1, _postings)
COMPONENTS = COLUMNS, CALIBRATION, POSTINGS
