"""The collector under the names by which the first release gave it to plug-ins.

New kinds import from `annidx.plugins`.
"""

from annidx.kernels.collector import (
    BYTES,
    DISCARDED,
    DISTANCES,
    FOUND,
    TIGHTENS,
    discard,
    finish,
    finish_one,
    is_eligible,
    measure,
    offer,
    relax,
    spend,
)
from annidx.kernels.collector import THRESHOLD as LIMIT
from annidx.kernels.collector import Collector as Best
from annidx.kernels.collector import new_collector as new_best
from annidx.kernels.collector import threshold as limit

__all__ = [
    "BYTES",
    "DISCARDED",
    "DISTANCES",
    "FOUND",
    "LIMIT",
    "TIGHTENS",
    "Best",
    "discard",
    "finish",
    "finish_one",
    "is_eligible",
    "limit",
    "measure",
    "new_best",
    "offer",
    "relax",
    "spend",
]
