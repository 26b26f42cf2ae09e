"""The components of a segment, each of which is some arrays in a file of its own.

The items (their ids), the payloads and a vector field's rows are the *record*. All other components
are made from those, and are stored with the *recipe* that made them: their layout, and whatever
settings they depend on. Where the stored recipe is not today's, a reader makes the component in
memory when it needs it, and the next writer's merge stores it. There are two exceptions. The kind's
arrays decide the order of the rows, so without them a reader scans, and the merge builds the
segment again. And the keys of its rows' nodes come with joining the index's graph.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from annidx.engine.payload_table import encoded_reader
from annidx.engine.settings import Settings
from annidx.errors import CorruptIndexError
from annidx.jit.fallback import compiling
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.contract import Kind, settle_options
from annidx.payloads.paths import texts_of
from annidx.payloads.runs import build_in_pieces
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import decode_payloads
from annidx.text.analyzer import analyzer_recipe
from annidx.text.indexing import build_postings

ITEMS, PAYLOADS, ROWS, KIND = "items", "payloads", "rows", "kind"
NODES = "nodes"
"""Its recipe is the graph's epoch, and the first key if they count up. Or `keys` has them."""
RECORD = ITEMS, PAYLOADS, ROWS
RECORD_ARRAYS = {
    ITEMS: ("ids", "id_text", "id_starts", "id_order"),
    PAYLOADS: ("payload_text", "payload_starts"),
}
"""The field's type names those of the rows. Any other component's are named `component/array`."""
RECORD_LAYOUT = 1
PUT_OFF = 0
"""The recipe of a calibration that a merge has left for later. Readers do without it."""
_VALUES_OF_A_SMALL_BUILD = 1 << 24


class Source(Protocol):
    """The segment that a component is made from."""

    kind: type[Kind]
    settings: Settings
    vectors: Any
    payload_arrays: Arrays | None

    @property
    def id_order(self) -> Array: ...

    @property
    def searcher(self) -> Kind: ...

    def checked_searcher(self) -> Kind: ...


class Component(NamedTuple):
    name: str
    recipe: Callable[[Source], Any]
    """Gives JSON values, without tuples, or None if the segment needs no such component."""
    make: Callable[[Source], dict[str, Array]]


def _columns_recipe(segment: Source) -> Any:
    return segment.payload_arrays and 2


def _columns(segment: Source) -> dict[str, Array]:
    if (stored := segment.payload_arrays) is None:
        return {}
    read, starts = encoded_reader(stored, whole=True), stored.checked("payload_starts")
    return build_in_pieces(starts, lambda rows: decode_payloads(map(read, rows)))


def _postings_recipe(segment: Source) -> Any:
    fields, language = segment.settings.text_fields, segment.settings.language
    return [2, dict(fields), analyzer_recipe(language)] if fields else None


def _postings(segment: Source) -> dict[str, Array]:
    fields, read = segment.settings.text_fields, encoded_reader(segment.payload_arrays, whole=True)
    if not fields:
        return {}
    payloads = (decode_payloads([read(row)])[0] for row in segment.id_order.data)
    documents = (texts_of(payload, fields) for payload in payloads)
    return build_postings(documents, list(fields.values()), segment.settings.language)


def sample_digest(settings: Settings) -> int | None:
    return None if settings.sample_queries is None else zlib.crc32(settings.sample_queries.data)


def _calibration_recipe(segment: Source) -> Any:
    return [2, sample_digest(segment.settings)] if segment.settings.name else None


def _calibration(segment: Source) -> dict[str, Array]:
    searcher = segment.checked_searcher()
    with compiling():  # It is the kernels that are calibrated.
        return searcher.calibrate(segment.settings.sample_queries, _options(segment))


def _options(segment: Source) -> dict[str, Any]:
    return settle_options(segment.kind, segment.settings.options_of(segment.kind))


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
    if (
        not segment.settings.field_type.is_ragged
        and segment.vectors.size <= _VALUES_OF_A_SMALL_BUILD
    ):
        with suppress(CorruptIndexError):  # Whatever goes on to use the segment reports that.
            searcher = segment.searcher
            if isinstance(searcher, Cluster) and searcher.is_worth_calibrating():
                return searcher
    return None


COLUMNS = Component("column", _columns_recipe, _columns)
POSTINGS = Component("text", _postings_recipe, _postings)
CALIBRATION = Component("recall", _calibration_recipe, _calibration)
COMPONENTS = COLUMNS, POSTINGS, CALIBRATION
"""In the order in which they are made."""
OF_A_FIELD = ROWS, KIND, NODES, CALIBRATION.name
"""The components of a vector field. The others belong to the items, and both need the ids."""
