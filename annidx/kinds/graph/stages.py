"""What calibration's queries miss at each stage of a walk, and what stopping at a risk gives."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.collector import BYTES, DISTANCES, Collector, new_collector
from annidx.kinds.calibration.query_sets import CalibrationSet
from annidx.kinds.graph.graph import ProximityGraph, Segments
from annidx.kinds.graph.risk import NO_RISK, SIGNS, fit_model, risks_of
from annidx.kinds.graph.search import BUDGET_STEP, NODES_STEP
from annidx.kinds.graph.walk import MOST_TAKEN
from annidx.kinds.quantize.search.tree import distances_cost

_SCATTERED_BYTE = 0.45  # Nanoseconds, as in `QuantizedTree.cost`.
_FIRST_BUDGET, _MOST_STAGES, _LEAST_MISSED = 0.2, 24, 0.004
_QUERIES_PER_CALL = 64
_RISKS, _STOPPED_AT_FIRST = 40, 0.4
_STANDARD_ERRORS, _TOLERANCE = 2.0, 0.005  # The second is the least that those may cost in recall.
_UNLIKE_TOLERANCE, _MOST_ERROR = 0.015, 0.015
_MOSTLY = 0.8
_STEP = 0.5  # About what the risk falls by from one stage to the next.
# For the sake of unlike queries, the misses of ordinary ones are divided by at most this.
_MOST_MARGIN = 3.0


def walk_settings(model: Array, *settings: float) -> Array:
    """As `walk_graph` takes them."""
    return np.vstack([np.pad(settings, (0, SIGNS - len(settings))), model])


class Stages(NamedTuple):
    """Each array is by stage and then by query."""

    signs: Array
    missed: Array
    costs: Array
    is_last: Array
    """Whether a walk could not go on from there."""
    exact_cost: float

    def stopping_at(self, model: Array, risk: float, first: int) -> tuple[Array, Array, Array]:
        """Each query's last stage and its cost, and the misses of those that are not given up."""
        is_safe = risks_of(model, self.signs) <= risk
        stops = is_safe | self.is_last
        stops[: min(first, len(stops) - 1)], stops[-1] = False, True
        at = stops.argmax(axis=0), np.arange(stops.shape[1])
        is_given_up = self.is_last[at] & ~is_safe[at]
        costs = self.costs[at] + self.exact_cost * is_given_up
        return at[0], costs, np.zeros(1) if is_given_up.all() else self.missed[at][~is_given_up]


class Walker(NamedTuple):
    graph: ProximityGraph
    segments: Segments
    guide: Array

    def at_budget(
        self, queries: Array, k: int, budget: float, most: float, detour: float
    ) -> tuple[Collector, Array]:
        """What these queries find, and the signs of their walks."""
        best, signs = new_collector(len(queries), k), np.zeros((len(queries), SIGNS))
        best.distances[:] = np.inf
        settings = walk_settings(NO_RISK, np.inf, budget, most, 0.0, detour, 1.0)

        def work(some: slice) -> None:
            given = settings, queries[some], best.part(some)
            self.graph.walk(self.segments, self.guide, *given, signs=signs[some])

        in_parallel(work, len(queries), _QUERIES_PER_CALL)
        return best, signs


class Ladder:
    """The stages for one k. A walk may take so many nodes that it is as dear as an exact search."""

    def __init__(self, k: int, exact_cost: float, node_bytes: int, detour: float) -> None:
        self._detour = detour
        self._k, self._exact_cost, self._node_bytes = k, exact_cost, node_bytes
        self._most = min(MOST_TAKEN, max(2 * k, exact_cost / (node_bytes * _SCATTERED_BYTE)))
        self._budgets = _FIRST_BUDGET * k**0.25 * BUDGET_STEP ** np.arange(_MOST_STAGES)

    def climb(self, walker: Walker, query_set: CalibrationSet, slack: float = 0.0) -> Stages:
        """Until next to nothing is missed, but for this slack."""
        answers, like, stages = query_set.answers[self._k], walker.segments.like, []
        for budget in self._budgets:
            best, signs = walker.at_budget(
                query_set.queries[: len(answers)], self._k, budget, self._most, self._detour
            )
            missed, work = (best.distances > answers[:, None]).mean(axis=1), best.tally.T
            nodes = (work[BYTES] - work[DISTANCES] * like.strides[0]) / self._node_bytes
            is_given_up = ~signs.any(axis=1)
            is_last = is_given_up | (NODES_STEP * nodes >= self._most)
            costs = distances_cost(like, work, _SCATTERED_BYTE)
            signs[is_given_up] = np.nan
            stages.append((signs, missed, costs, is_last))
            if (
                missed.mean() <= _LEAST_MISSED + slack + 1 / best.distances.size
                or is_last.mean() > _MOSTLY
            ):
                break
        return Stages._make([*map(np.array, zip(*stages, strict=True)), self._exact_cost])

    def table(
        self, model: Array, ordinary: Stages, unlike: list[Stages], tolerance: float
    ) -> Iterator[tuple[float, ...]]:
        """Rows as in `annidx.kinds.calibration.tables`, whose budget is e to the minus risk.

        Their further settings are the first budget, the most nodes, the least eligible share and
        the nodes before a detour.
        """
        risks = np.nan_to_num(risks_of(model, ordinary.signs))
        for risk in np.linspace(
            np.quantile(risks[0], 0.9) + _STEP, np.quantile(risks[-1], 0.1) - _STEP, _RISKS
        ):
            first = int(np.quantile(ordinary.stopping_at(model, risk, 0)[0], _STOPPED_AT_FIRST))
            _, costs, missed = ordinary.stopping_at(model, risk, first)
            noise = _STANDARD_ERRORS * _standard_error(missed) - max(tolerance, _TOLERANCE)
            own = missed.mean() + max(0.0, noise) + 0.5 / (len(costs) * self._k)
            worst = _worst([stages.stopping_at(model, risk, first)[2] for stages in unlike])
            promised, cost = max(own, min(worst, _MOST_MARGIN * own)), costs.mean()
            share = min(0.5, cost / self._exact_cost)
            yield (
                self._k,
                promised,
                cost,
                math.exp(-risk),
                self._budgets[first],
                self._most,
                share,
                self._detour,
            )


def model_of(ordinary: Stages, unlike: list[Stages], others: list[Stages]) -> Array:
    """The others tell only of the misses."""
    walked, columns = [ordinary, *unlike, *others], []
    shared = min(len(stages.missed) for stages in (ordinary, *unlike))
    for at, stages in enumerate(walked):
        stage, query = np.nonzero(np.isfinite(stages.signs).all(axis=2))
        is_compared = (stage < shared) & (at <= len(unlike))
        is_unlike = np.full(len(stage), at > 0)
        columns.append(
            (stages.signs[stage, query], stages.missed[stage, query], is_unlike, is_compared)
        )
    signs, *rest = map(np.concatenate, zip(*columns, strict=True))
    return fit_model(signs, *rest) if len(signs) else NO_RISK


def _worst(sorts: list[Array]) -> float:
    """The fewest misses that may be asked for, given those of each sort of unlike queries."""
    if not sorts:
        return 0.0
    # A sort with fewer queries than the largest is likelier to be the worst by chance.
    error = _standard_error(max(sorts, key=len))
    worst = max(own.mean() - max(0.0, _standard_error(own) - error) for own in sorts)
    return worst + _STANDARD_ERRORS * min(error, _MOST_ERROR) - _UNLIKE_TOLERANCE


def _standard_error(values: Array) -> float:
    return math.sqrt(values.var() / len(values))
