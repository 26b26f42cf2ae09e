"""Judging, from the signs of a walk that has stopped, whether it should go on.

Calibration fits two functions that are linear in the signs: the logarithm of the share of the
neighbours that are missed, and the log-odds that a query is unlike the rows. The *risk* is the
first, plus part of the second where that is above the usual. A walk goes on until its risk is low
enough, so the recall holds for nearly any mix of queries, and not only for the calibration's.

A *model* has a row of weights for each function, and rows with the least and the most that
calibration saw of each sign. Its last column is for the constant 1.
"""

import math
from collections.abc import Callable

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kinds.graph.layout import DEGREE
from annidx.kinds.graph.walk import Walk, occurrences

SIGNS = 12
_BUDGET, _NODES, _IN_DOUBT, _NEAR, _FAIRLY_NEAR, _FIRST, _WAYS, _DETOURED = range(8)
_LAST, _SQUARE, _NOVELTY, _ONE = range(8, SIGNS)
MISSES, ODDS, LEAST, MOST = range(4)
NO_RISK = np.array([[0.0], [0.0], [-np.inf], [np.inf]]).repeat(SIGNS, axis=1)

_NEAR_SCORE, _FAIRLY_NEAR_SCORE = 1.08, 1.22  # Times the score to beat.
_MOST_WAYS_COUNTED = 24
_TINY, _ORDINARY_NOVELTY = 1e-3, 0.5
# A query is left to the trees if it is so far beyond all that calibration saw, in logarithms.
_STRANGE_SQUARE, _STRANGE_NOVELTY = 0.7, 0.3
# What a further node finds is worth less to a long walk, and more to an unlike query.
_PER_NODES, _PER_ODDS, _MOST_FOR_ODDS = 0.7, 0.4, 3.0
_RIDGE, _NEWTON_STEPS, _LEAST_DEVIATION = 0.5, 16, 0.02


@helper
def _within(walk: Walk, first: int, score: float) -> int:
    """A bit for each of 32 nodes taken, from this one on, whose floor is within the score."""
    floors, left = simd.load(walk.floors, first, DEGREE), walk.progress[0].taken - first
    return (
        simd.at_most(floors, simd.splat(np.float32(score), DEGREE)) & (1 << min(DEGREE, left)) - 1
    )


@helper
def _count_within(walk: Walk, score: float) -> int:
    count = 0
    for first in range(0, walk.progress[0].taken, DEGREE):
        count += simd.bit_count(_within(walk, first, score))
    return max(count, 1)


@helper
def _ways_in(walk: Walk, in_doubt: int) -> float:
    """How often the walk queued each node that may be among the best, on average.

    Where those were each found by few edges, others were probably found by none.
    """
    state, step, passed, counted, ways = walk.progress[0], in_doubt // _MOST_WAYS_COUNTED, 0, 0, 0
    queued = walk.queue.rows[1 : state.queued]
    for first in range(0, state.taken, DEGREE):
        near = _within(walk, first, state.last)
        while near:
            if not passed:
                ways += occurrences(queued, walk.taken[first + simd.lowest_bit(near)])
                counted += 1
            near, passed = near & near - 1, (passed + 1) * (passed < step)
    return max(ways, 1) / max(counted, 1)


@routine
def read_signs(walk: Walk, budget: float, share: float, novelty: float, signs: Array) -> None:
    """Many nodes that are nearly as good as the k-th mean that more may have been passed over."""
    state = walk.progress[0]
    last, size, k, in_doubt = state.last, abs(state.last), state.k, _count_within(walk, state.last)
    signs[_BUDGET], signs[_NODES] = math.log(budget), math.log(max(state.counted, 1) / k)
    signs[_IN_DOUBT] = math.log(in_doubt / k)
    signs[_NEAR] = math.log(_count_within(walk, last + size * (_NEAR_SCORE - 1)) / k)
    signs[_FAIRLY_NEAR] = math.log(_count_within(walk, last + size * (_FAIRLY_NEAR_SCORE - 1)) / k)
    signs[_WAYS], signs[_DETOURED] = math.log(_ways_in(walk, in_doubt)), state.aside > 0
    best = state.best
    for score in walk.scores[: state.taken * (share < 1)]:  # As it would be without the filter.
        best = min(best, score)
    signs[_FIRST] = math.sqrt(max(best, 0.0) / max(state.last, 1e-30))
    signs[_LAST], signs[_SQUARE] = math.log(max(state.last, _TINY)), math.log(state.bias + _TINY)
    signs[_NOVELTY], signs[_ONE] = math.log(max(novelty, _ORDINARY_NOVELTY)), 1.0


@routine
def risk_of(model: Array, signs: Array) -> float:
    """Infinite for a query of which calibration says nothing."""
    least, most = model[LEAST], model[MOST]
    misses = odds = 0.0
    for at in range(SIGNS):
        # Only the budget is trusted beyond what calibration saw.
        sign = signs[at] if at == _BUDGET else min(max(signs[at], least[at]), most[at])
        misses, odds = misses + model[MISSES, at] * sign, odds + model[ODDS, at] * sign
    is_far = signs[_SQUARE] > most[_SQUARE] + _STRANGE_SQUARE
    is_central = signs[_SQUARE] < least[_SQUARE] - _STRANGE_SQUARE
    is_novel = signs[_NOVELTY] > most[_NOVELTY] + _STRANGE_NOVELTY
    # With close neighbours a query lies among the rows. Far out, though, the codes are too coarse.
    if is_far or (odds >= 0 and (is_central or is_novel)):
        return np.inf
    return misses + min(max(odds, 0.0), _MOST_FOR_ODDS)


def risks_of(model: Array, signs: Array) -> Array:
    """`risk_of`, for the signs that the model was fitted to."""
    return signs @ model[MISSES] + np.clip(signs @ model[ODDS], 0.0, _MOST_FOR_ODDS)


def fit_model(signs: Array, missed: Array, is_unlike: Array, is_compared: Array) -> Array:
    """From some walks. Only those that are compared tell unlike queries from ordinary ones."""
    model = np.array([*np.zeros((2, SIGNS)), signs.min(axis=0), signs.max(axis=0)])
    # The other signs only tell what sort a query is, and would make a short one seem easy.
    of_the_walk = [*range(_LAST), _ONE]
    model[MISSES, of_the_walk] = _regress(signs[:, of_the_walk], missed, _poisson)
    model[MISSES, _NODES] -= _PER_NODES
    if is_unlike[is_compared].any() and not is_unlike.all():
        # Made-up queries find many ways in, which would excuse real ones that find few.
        of_the_sort, odds = [at for at in range(SIGNS) if at != _WAYS], model[ODDS]
        compared = signs[is_compared][:, of_the_sort]
        odds[of_the_sort] = _PER_ODDS * _regress(compared, is_unlike[is_compared], _logistic)
        odds[_ONE] -= np.median(signs[~is_unlike] @ odds)
    return model


def _poisson(values: Array) -> tuple[Array, Array]:
    means = np.exp(np.minimum(values, 1.0))
    return means, means


def _logistic(values: Array) -> tuple[Array, Array]:
    means = 0.5 + 0.5 * np.tanh(values / 2)
    return means, means * (1 - means)


def _regress(signs: Array, targets: Array, link: Callable[[Array], tuple[Array, Array]]) -> Array:
    """A generalised linear model, by Newton's method. `link` gives the means and the variances."""
    centre, deviation = signs.mean(axis=0), signs.std(axis=0) + _LEAST_DEVIATION
    centre[-1], deviation[-1] = 0.0, 1.0
    standard, weights = (signs - centre) / deviation, np.zeros(len(centre))
    ridge = np.append(np.full(len(centre) - 1, _RIDGE), _TINY)
    for _ in range(_NEWTON_STEPS):
        means, variances = link(standard @ weights)
        curvature = standard.T @ (standard * variances[:, None]) + np.diag(ridge)
        step = np.linalg.solve(curvature, standard.T @ (targets - means) - ridge * weights)
        weights += step / max(1.0, np.abs(step).max())
    weights /= deviation
    weights[-1] -= weights @ centre
    return weights
