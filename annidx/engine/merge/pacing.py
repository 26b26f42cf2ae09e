"""Slowing writers evenly while indexing is behind."""

from collections.abc import Callable
from time import monotonic, sleep

MERGING_GUESS, LINKING_GUESS = 20e-6, 300e-6  # Seconds a row, until some have been timed.
# A write never waits longer than this many times what its own rows take to index.
_MOST_PRESSURE = 32
_POLL_SECONDS = 0.02


class Pace:
    """Each write waits in proportion to its rows and to the backlog, so that none waits for all."""

    def __init__(self, guess: float = MERGING_GUESS) -> None:
        self._seconds_per_row = guess, guess
        """Those of the last two jobs. The lower counts, since a job may have had to compile."""

    def record(self, rows: int, seconds: float) -> None:
        if rows:
            self._seconds_per_row = self._seconds_per_row[1], seconds / rows

    def wait(self, rows: int, backlog: Callable[[], float]) -> None:
        """After a write of this many rows. `backlog` is 1 where waiting is to begin."""
        started, unit = monotonic(), rows * min(self._seconds_per_row)
        while unit > 0:
            left = started + unit * min(backlog() - 1, _MOST_PRESSURE) - monotonic()
            if left <= 0:
                return
            sleep(min(left, _POLL_SECONDS))
