"""What a kind of your own is written with. docs/reference/plugins.md has the contract."""

from annidx.errors import require
from annidx.jit.decorators import helper, kernel
from annidx.kernels.collector import Collector, discard, is_eligible, measure, relax, threshold
from annidx.kinds.contract import SEED, Kind, Option
from annidx.kinds.query import Query

__all__ = [
    "SEED",
    "Collector",
    "Kind",
    "Option",
    "Query",
    "discard",
    "helper",
    "is_eligible",
    "kernel",
    "measure",
    "relax",
    "require",
    "threshold",
]
