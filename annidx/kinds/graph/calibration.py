"""Learning the risk at which a walk reaches each recall, and looking it up."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import IP, Metric
from annidx.kinds.calibration import unlike
from annidx.kinds.calibration.query_sets import (
    FEWEST_ROWS,
    CalibrationSet,
    answer_queries,
    ordinary_set,
)
from annidx.kinds.calibration.tables import EXACT_COSTS, WORTHWHILE, interpolate
from annidx.kinds.graph.forest import Forest
from annidx.kinds.graph.graph import ProximityGraph, Segments
from annidx.kinds.graph.novelty import NO_GUIDE, learn_guide, place_queries
from annidx.kinds.graph.risk import LEAST, MOST
from annidx.kinds.graph.stages import Ladder, Walker, model_of, walk_settings
from annidx.kinds.graph.walk import MOST_TAKEN

WALKS, _GUIDE, _MODELS = "walks", "guide", "models"
_ROWS_FOR_AXES = 768
# By k: the most midpoints. The other sorts of unlike queries have a share of that.
_UNLIKE_QUERIES = {1: 384, 10: 768, 100: 48, 1000: 4}
# A hidden row leaves a hole just where its query goes, unless the metric is ip. For ten neighbours,
# that understates the recall by more than this.
_HOLE = 0.01
# Walks take a detour after so many nodes, or never: whichever makes the usual search cheaper.
_DETOURS, _USUAL_RECALL, _JUDGED_K = (MOST_TAKEN, 64), 0.95, {10, 100}
# Beyond the tables, a walk's cost grows as this power of the nodes for each eligible one.
_THINNING, _THINNING_AT_GAPS = 0.8, 2.0


def calibrate(
    graph: ProximityGraph,
    forest: Forest,
    numbers: Sequence[Array],
    sample: Array | None,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """The tables for the sample or else the rows. `numbers` has each row's node, by segment."""
    if np.count_nonzero(forest.live) < FEWEST_ROWS:
        return {}
    if (ordinary := ordinary_set(cast(Any, forest), sample, rng)) is None:
        return {}
    shown = np.flatnonzero(ordinary.eligible) if len(ordinary.eligible) else len(forest.vectors)
    rows = prepare(forest.metric, forest.vectors[rng.choice(shown, _ROWS_FOR_AXES)])
    code, space = forest.metric.code, graph.layers.space
    guide = learn_guide(*(place_queries(code, space, own) for own in (rows, ordinary.queries)))
    stored_sets = _answered(forest, ordinary, [(rows, 4)] if sample is None else [])
    sorts = _unlike_queries(forest.metric, ordinary.queries, rows, rng) if sample is None else []
    unlike_sets = _answered(forest, ordinary, sorts)
    walker = _walker(graph, forest, np.concatenate(numbers), ordinary, guide)

    hole, exact_costs = (
        _HOLE * (sample is None and code != IP),
        dict(ordinary.costs[:, :2].tolist()),
    )

    @functools.cache
    def learn(k: int, detour: int) -> tuple[Array, Array]:
        """A model of the risk, and its table."""
        ladder = Ladder(k, exact_costs[k], graph.layers.entries.strides[0], detour)
        own = ladder.climb(walker, ordinary)
        made_up = [ladder.climb(walker, one, _HOLE) for one in unlike_sets]
        stored = [ladder.climb(walker, one, _HOLE) for one in stored_sets]
        model = model_of(own, made_up, stored)
        rows = ladder.table(model, own, made_up + stored, hole * min(1.0, 10 / k))
        return model, np.array(list(rows))

    def usual_cost(k: int, detour: int) -> float:
        found = interpolate(learn(k, detour)[1], k, _USUAL_RECALL)
        return np.inf if found is None else found[0]

    def best_for(k: int) -> tuple[Array, Array]:
        """With too few queries to judge by, or too dear ones, it follows the nearest other k."""
        judged = min(exact_costs.keys() & _JUDGED_K, key=lambda other: abs(other - k))
        return learn(k, min(_DETOURS, key=functools.partial(usual_cost, judged)))

    models, walks = zip(*map(best_for, ordinary.answers), strict=True)
    return {
        EXACT_COSTS: ordinary.costs,
        _GUIDE: guide,
        WALKS: np.vstack(walks),
        _MODELS: np.array(models),
    }


def _unlike_queries(
    metric: Metric, queries: Array, rows: Array, rng: np.random.Generator
) -> list[tuple[Array, int]]:
    """Some sorts that are made from these queries, each with how rare it is to be."""
    spreads = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    centre = rows[spreads <= 10 * np.median(spreads)].mean(axis=0)  # Outliers must not move it.
    return [
        (unlike.midpoints(metric, queries), 1),
        (unlike.means(metric, queries, 5, rng), 6),
        (unlike.noisy(metric, queries, centre, rng), 12),
        (unlike.random_directions(metric, queries, centre, rng), 24),
    ]


def _answered(
    forest: Forest, ordinary: CalibrationSet, sorts: list[tuple[Array, int]]
) -> list[CalibrationSet]:
    return [
        answer_queries(
            cast(Any, forest),
            own,
            ordinary.eligible,
            {k: max(1, most // rarity) for k, most in _UNLIKE_QUERIES.items()},
        )
        for own, rarity in sorts
    ]


def _walker(
    graph: ProximityGraph, forest: Forest, numbers: Array, query_set: CalibrationSet, guide: Array
) -> Walker:
    """Over the graph as it would be without the rows that this set hides."""
    absent, matrices = np.zeros(graph.layers.size + 1, np.bool_), forest.vectors.matrices
    if len(query_set.eligible):
        absent[numbers[~query_set.eligible]] = True
    masks = forest.masks(query_set.eligible)
    return Walker(
        ProximityGraph(graph.layers, graph.items, graph.metric, absent[:-1]),
        Segments(matrices, [0] * len(matrices), forest.guards, masks),
        guide,
    )


class WalkPlan(NamedTuple):
    settings: Array
    cost: float
    """In nanoseconds, for one query."""
    pays: bool
    """Whether that is less than an exact search without a filter."""


class Tables:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.plan = functools.lru_cache(functools.partial(_plan, arrays))
        """Gives the `WalkPlan` for a k, a recall, whether there are gaps and a share, or None."""
        self.guide = arrays.get(_GUIDE, NO_GUIDE)


def _plan(
    arrays: Mapping[str, Array], k: int, recall: float, at_gaps: bool, share: float = 1.0
) -> WalkPlan | None:
    """If a random share of the rows is eligible, the best k are among the best k / share of all.

    At gaps they may be anywhere. A walk then counts only eligible nodes, and its signs show it.
    """
    if WALKS not in arrays or k > (most_k := arrays[EXACT_COSTS][-1, 0]):
        return None
    rank = k if at_gaps else min(k / share, most_k)
    if (found := interpolate(arrays[WALKS], rank, recall)) is None:
        return None
    cost, caution, *others = found
    cost *= (k / share / rank) ** (_THINNING_AT_GAPS if at_gaps else _THINNING)
    settings = walk_settings(_model_at(arrays, rank), -np.log(caution), *others, k / rank)
    exact = np.interp(k, *arrays[EXACT_COSTS][:, :2].T)
    return WalkPlan(settings, cost, bool(cost < WORTHWHILE * exact))


def _model_at(arrays: Mapping[str, Array], k: float) -> Array:
    """Between the models of the two nearest k."""
    ks, models = np.log(arrays[EXACT_COSTS][:, 0]), arrays[_MODELS]
    place = np.interp(np.log(k), ks, np.arange(len(ks)))
    low, high = models[int(place)], models[int(np.ceil(place))]
    model = low + (place % 1) * (high - low) if place % 1 else low.copy()
    model[LEAST], model[MOST] = (
        np.minimum(low[LEAST], high[LEAST]),
        np.maximum(low[MOST], high[MOST]),
    )
    return model
