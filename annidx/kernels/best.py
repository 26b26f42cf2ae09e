"""The collector under the names by which the first release gave it to plug-ins.

New kinds import from `annidx.plugins`.
"""

from annidx.kernels.collector import *  # noqa: F403 (most names have not changed)
from annidx.kernels.collector import THRESHOLD, Collector, new_collector, threshold

LIMIT, Best, new_best, limit = THRESHOLD, Collector, new_collector, threshold
