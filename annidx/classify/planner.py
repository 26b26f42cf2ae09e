"""Whether a call should use an index, or do without one.

An index answers far sooner than a scan, but it must be built, Numba must be imported, and its
kernels may need compiling. So calls do without it until their cost adds up to that price. The build
is charged to the rows that need it, and the rest to the process. Costs are in seconds, but come
from sizes and not from a clock.
"""

import os
import sys
from collections.abc import Callable

_IMPORTING, _LOADING, _COMPILING = 0.5, 0.2, 10.0
_BUILD, _BUILT_ROW, _BUILT_VALUE = 3e-3, 1e-6, 5e-8


class Planner:
    _lost_by_process = 0.0
    """What all calls would have saved if the kernels had been loaded."""

    def __init__(self, rows: int, dim: int) -> None:
        self._build_debt = _BUILD + rows * (_BUILT_ROW + dim * _BUILT_VALUE)

    def index_pays(self, seconds: float, is_built: bool, is_compiled: Callable[[], bool]) -> bool:
        """Given what a call would take without the index. That is counted as spent."""
        if os.environ.get("ANNIDX_COMPILE") == "always":
            return True
        paid = 0.0 if is_built else min(seconds, self._build_debt)
        self._build_debt -= paid
        if self._build_debt > 0 and not is_built:
            return False
        lost = Planner._lost_by_process + seconds - paid
        asking = 0.0 if is_built else _LOADING + _IMPORTING * ("numba" not in sys.modules)
        if lost >= asking and is_compiled():
            Planner._lost_by_process = max(Planner._lost_by_process, _LOADING)
            return True
        Planner._lost_by_process = lost
        return lost >= _COMPILING
