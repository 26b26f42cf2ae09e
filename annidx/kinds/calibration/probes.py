"""Calibrating the probe of a cluster tree, step by step. Its settings are the fields of `Probing`.

The budget for doubtful queries is stored as a *haste*, its negative logarithm, because the planner
takes every setting after the first to be safer when it is smaller.
"""

import math
from collections.abc import Iterator

import numpy as np

from annidx.jit.decorators import Array
from annidx.kinds.calibration.query_sets import CalibrationSet
from annidx.kinds.calibration.tables import FAR_SHORT, MISSED, MOST_STEPS, Trial
from annidx.kinds.calibration.unlike import UnlikeSet
from annidx.kinds.quantize.search.tree import QuantizedTree

_FIRST_BUDGET, _LARGEST_BUDGET, _USUAL_SHARE = 0.01, 100.0, 0.8
_TRIMS = np.array([0.6, 0.5, 0.42, 0.35, 0.28, 0.2, 0.1, 0.0])
_TYPICAL_K, _TRIM_QUERIES = 10, 256
_TRIM_SHARE = 1 / 8  # Of the misses at one step, that the next may spend on trimming.
# A step that halves the misses, and by more than this, is taken again in shorter ones.
_STEEP_FALL, _SHORTEST_STEP = 0.05, 1.2
# Of recall: what unlike queries may fall short by, and what their sampling noise may cost.
_UNLIKE_SLACK, _UNLIKE_TOLERANCE = 0.005, 0.01
_MOST_MARGIN = 3.0  # For their sake, the misses of ordinary queries are divided by at most this.


def _usual_radius(tree: QuantizedTree, query_set: CalibrationSet, k: int) -> float:
    radii = tree.radii(query_set.queries[: len(query_set.answers[k])], query_set.answers[k])
    return float(np.quantile(radii, _USUAL_SHARE)) or math.inf


def _settings(budget: float, trim: float, usual: float) -> tuple[float, ...]:
    """The fields of `Probing`, with no budget of their own for doubtful queries."""
    return budget, trim, usual, -math.log(budget)


def _trim_misses(tree: QuantizedTree, query_set: CalibrationSet) -> Array:
    """What each trim misses, of what a probe without any would find."""
    trial = Trial(tree, query_set, _TYPICAL_K, _TRIM_QUERIES)
    usual, asked = _usual_radius(tree, query_set, _TYPICAL_K), np.arange(len(trial.answers))
    trial.answers = trial.search(asked, *_settings(1.0, 0.0, usual))[0].max(axis=1)
    return np.array([trial.step(*_settings(1.0, trim, usual))[0] for trim in _TRIMS])


class _UnlikeTrials:
    """The unlike sets, searched step by step beside the ordinary one."""

    def __init__(self, tree: QuantizedTree, sets: list[UnlikeSet], k: int) -> None:
        self._trials = [
            (Trial(tree, own, k, tolerance=_UNLIKE_TOLERANCE), lenience)
            for own, lenience in sets
            if k in own.answers
        ]
        self._hastes: list[float] = []
        self._misses: list[float] = []

    def step(self, budget: float, trim: float, usual: float) -> float:
        """The fewest misses that a caller may ask for, if these sets get this budget."""
        worst = asked = 0.0
        for trial, lenience in self._trials:
            missed, row = trial.step(*_settings(budget, trim, usual))
            worst = max(worst, missed)
            asked = max(asked, min(row[MISSED] / lenience, row[MISSED] - _UNLIKE_SLACK))
        self._hastes.append(-math.log(budget))
        self._misses.append(worst)
        return asked

    def hastes(self, misses: Array, budget: float, trim: float, usual: float) -> Array:
        """The haste at which they miss each share. They take further steps if they must."""
        targets = misses + _UNLIKE_SLACK
        while self._misses[-1] > targets.min() and budget < _LARGEST_BUDGET:
            budget *= 3.0
            self.step(budget, trim, usual)
        # A step is trusted no further than any later one.
        return np.interp(targets, np.maximum.accumulate(self._misses[::-1]), self._hastes[::-1])


class ProbeClimber:
    """Makes the probe's tables. The unlike sets add a margin to the ordinary one, and its haste."""

    def __init__(
        self, tree: QuantizedTree, ordinary: CalibrationSet, unlike_sets: list[UnlikeSet]
    ) -> None:
        self._tree, self._ordinary, self._unlike_sets = tree, ordinary, unlike_sets
        self._trim_misses = _trim_misses(tree, ordinary)
        self._margins: list[tuple[float, float]] = []
        """By step at the typical k: the ordinary misses, and what they are to be multiplied by."""
        self._typical = self._table(ordinary, _TYPICAL_K)

    def climb(self, query_set: CalibrationSet, k: int) -> Iterator[tuple[float, ...]]:
        is_typical = query_set is self._ordinary and k == _TYPICAL_K
        return map(tuple, self._typical if is_typical else self._table(query_set, k))

    def _table(self, query_set: CalibrationSet, k: int) -> Array:
        is_ordinary = query_set is self._ordinary
        trial, usual = Trial(self._tree, query_set, k), _usual_radius(self._tree, query_set, k)
        unlike = _UnlikeTrials(self._tree, self._unlike_sets if is_ordinary else [], k)
        budget, growth, trim, before, rows = _FIRST_BUDGET, 1.0, _TRIMS[0], 1.0, []
        for _ in range(2 * MOST_STEPS):
            attempt = trial.fork()
            missed, row = attempt.step(*_settings(budget * growth, trim, usual))
            if before - missed > max(missed, _STEEP_FALL) and growth > _SHORTEST_STEP:
                growth = math.sqrt(growth)
                continue
            trial, budget = attempt, budget * growth
            needed = unlike.step(budget, trim, usual)
            margin = self._margin(k, row[MISSED], needed) if is_ordinary else 1.0
            rows.append((k, row[MISSED] * margin, *row[MISSED + 1 :]))
            if trial.is_over(missed * margin):
                break
            trim = self._next_trim(trim, missed, is_stuck=missed > 0.9 * before and budget > 1.0)
            before, growth = missed, 4.0 if missed > FAR_SHORT else 2.0
        table = np.array(rows)
        hastes = unlike.hastes(table[:, MISSED], budget, trim, usual)
        table[:, -1] = np.minimum(table[:, -1], hastes)
        return table

    def _margin(self, k: int, missed: float, needed: float) -> float:
        """It is measured at the typical k, where the noise is least, and serves every k."""
        if k == _TYPICAL_K:
            self._margins.append((missed, np.clip(needed / missed, 1.0, _MOST_MARGIN)))
        return float(np.interp(missed, *np.transpose(self._margins[::-1])))

    def _next_trim(self, trim: float, missed: float, is_stuck: bool) -> float:
        """Where a larger budget does not help, it is the trim that misses."""
        is_lower = trim > _TRIMS if is_stuck else trim >= _TRIMS
        return float(_TRIMS[is_lower & (self._trim_misses <= missed * _TRIM_SHARE)].max(initial=0))
