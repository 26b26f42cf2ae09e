"""What `kind="auto"` picks: from size and dimension if they decide, and otherwise from a sample.

The constants mark where the kinds' times for an exact search of ten neighbours cross, on Gaussian
data of many sizes, dimensions and intrinsic dimensions.
"""

import math
from collections.abc import Callable

from annidx.jit.decorators import Array
from annidx.kernels.metrics import COSINE, HAMMING, HAVERSINE, IP, L1, L2, LINF, Metric
from annidx.kinds.contract import Kind
from annidx.kinds.registry import find_kind
from annidx.kinds.survey import sample_rows, survey

SAMPLE_ROWS, _PROBES = 4096, 48
_TINY = 256  # Up to this many rows, a scan takes a few microseconds.
_SMALL = 1024  # Up to this many, a survey and a costly build would seldom pay.

# Up to these dimensions boxes win, whatever the data.
_BOX_DIMS = {L2: 8, COSINE: 7, HAVERSINE: 2, L1: 16, LINF: 32}
# A search of boxes costs about dim · 2^(intrinsic / 2). Past this, one of codes is cheaper.
_BOX_COST = 112
# From this dimension and intrinsic dimension, means make better centres than rows do.
_MEAN_DIMS, _MEAN_INTRINSIC = 64, 5.5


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
    if metric.code == IP or (metric.code in (L2, COSINE) and dim > _BOX_COST):
        return "cluster"

    found = survey(sample(), metric, _PROBES)
    if metric.code in (L2, COSINE):
        intrinsic = max(found.fine_dim, found.coarse_dim)
        return "bbd" if intrinsic <= 2 * math.log2(_BOX_COST / dim) else "cluster"

    # Without codes the rival is a plain scan, and a tree's work is exponential in the dimension.
    doublings = math.log2(rows)
    if metric.code == LINF:
        return "bbd" if found.coarse_dim <= 0.8 * doublings else "flat"
    if metric.code == HAMMING:
        return "ring" if found.coarse_dim <= 0.5 * doublings - 2.5 else "flat"
    if found.coarse_dim > 0.5 * doublings:
        return "flat"
    return "cluster" if dim >= _MEAN_DIMS and found.fine_dim >= _MEAN_INTRINSIC else "ring"
