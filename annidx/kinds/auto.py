"""What `kind="auto"` picks: from size and dimension if they decide, and otherwise from a sample.

The constants mark where the kinds' times for an exact search of ten neighbours cross, on Gaussian
data of many sizes, dimensions and intrinsic dimensions.
"""

import math
from collections.abc import Callable

from annidx.kernels.compiler import Array
from annidx.kinds.contract import Kind
from annidx.kinds.registry import find_kind
from annidx.kinds.survey import Survey, sample_rows, survey
from annidx.metrics import COSINE, HAMMING, HAVERSINE, IP, L1, L2, LINF, Metric

SAMPLE_ROWS, _PROBES = 4096, 48
_TINY, _SMALL = (
    256,
    2048,
)  # Rows up to which a scan is never much slower, and a survey not worth it.
_CODES_NEED_A_TREE = 2048

# Up to these dimensions boxes win, whatever the data.
_BOX_DIMS = {L2: 8, COSINE: 9, HAVERSINE: 2, L1: 16, LINF: 32}
# A search of boxes costs about dim · 2^(intrinsic / 2). Past this, one of codes is cheaper.
_BOX_COST = 200
# On a curve or a sheet in many dimensions, a few distances locate a query better than boxes do.
_SHEET, _SHEET_DIMS = 2.5, 24


def choose_kind(vectors: Array, metric: Metric) -> type[Kind]:
    """The kind that should search these valid rows fastest."""
    rows, dim = vectors.shape
    return find_kind(
        choose_name(rows, dim, metric, lambda: vectors[sample_rows(rows, SAMPLE_ROWS)])
    )


def choose_name(rows: int, dim: int, metric: Metric, sample: Callable[[], Array]) -> str:
    """The same choice for rows that are not at hand. `sample` fetches those of `sample_rows`."""
    if rows <= _TINY:
        return "flat"
    if dim <= _BOX_DIMS.get(metric.code, 0):
        return "bbd"
    if rows <= _SMALL:
        return "flat"
    if metric.code in (L1, LINF, HAMMING):
        return _without_codes(rows, metric, survey(sample(), metric, _PROBES))
    coded = "cluster" if rows > _CODES_NEED_A_TREE else "flat"
    if metric.code == IP or 2 * dim > _BOX_COST:
        return coded
    found = survey(sample(), metric, _PROBES)
    intrinsic = max(found.fine_dim, found.coarse_dim)
    if intrinsic <= _SHEET and dim > _SHEET_DIMS:
        return "ring"
    return "bbd" if dim * 2 ** (intrinsic / 2) <= _BOX_COST else coded


def _without_codes(rows: int, metric: Metric, found: Survey) -> str:
    """A tree visits a number of rows that is exponential in the dimension, and a scan them all."""
    if metric.code == LINF and _SHEET < found.coarse_dim <= 0.8 * math.log2(rows):
        return "bbd"
    head_start = 2.5 if metric.code == HAMMING else 0.0  # The scan of bits is that much quicker.
    return "ring" if found.coarse_dim <= 0.5 * math.log2(rows) - head_start else "flat"
