"""Learning the budget with which a walk reaches each recall, and looking it up."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.collector import Collector
from annidx.kernels.distances import prepare
from annidx.kernels.memory import frozen
from annidx.kernels.metrics import L2
from annidx.kinds.calibration.query_sets import CalibrationSet, sets_with_gap
from annidx.kinds.calibration.tables import (
    AT_GAPS,
    EXACT_COSTS,
    FAR_SHORT,
    MOST_STEPS,
    WORTHWHILE,
    Method,
    Trial,
    interpolate,
    tabulate,
)
from annidx.kinds.graph.forest import Forest
from annidx.kinds.graph.graph import ProximityGraph, Segments
from annidx.kinds.graph.novelty import NO_GUIDE, learn_guide, place_queries
from annidx.kinds.graph.walk import MOST_TAKEN
from annidx.kinds.quantize.search.tree import distances_cost
from annidx.kinds.quantize.transform import chunks

WALKS, _GUIDE, _SCORES = "walks", "guide", "scores"
_SCATTERED_BYTE = 0.45  # Nanoseconds, as in `QuantizedTree.cost`.
_FIRST_BUDGET = 0.2
_FEWEST_ROWS, _QUERIES_FOR_A_GAP, _ROWS_FOR_AXES = 2000, 256, 768
_NEARLY_ALL, NO_UNUSUAL_SCORE = 0.98, (0.0, np.inf)
_LEAST_SPREAD = 0.02  # Between the usual k-th score and an unusual one, as a share of the first.
_MISSES_AT_GAPS = 0.4  # Of those allowed. A real gap may be harder than the one that was tried.


def calibrate(
    graph: ProximityGraph,
    forest: Forest,
    numbers: Sequence[Array],
    sample: Array | None,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """The tables for the sample or else the rows. `numbers` has each row's node, by segment."""
    if np.count_nonzero(forest.live) < _FEWEST_ROWS:
        return {}
    if not (sets := sets_with_gap(cast(Any, forest), sample, rng, *_hide_half(forest, rng))):
        return {}
    queries, eligible = sets[0].queries, sets[0].eligible
    shown = np.flatnonzero(eligible) if len(eligible) else len(forest.vectors)
    rows = prepare(forest.metric, forest.vectors[rng.choice(shown, _ROWS_FOR_AXES)])
    code, space = forest.metric.code, graph.layers.space
    guide = learn_guide(*(place_queries(code, space, own)[0] for own in (rows, queries)))
    climb = functools.partial(_climb, graph, forest, np.concatenate(numbers))
    scores = {
        name: np.array([(k, *_usual_scores(graph, own, k)) for k in own.answers])
        for name, own in zip((_SCORES, _SCORES + AT_GAPS), sets, strict=True)
    }
    return {EXACT_COSTS: sets[0].costs, _GUIDE: guide, **scores, **tabulate(WALKS, climb, sets)}


def _usual_scores(graph: ProximityGraph, query_set: CalibrationSet, k: int) -> tuple[float, float]:
    """The k-th scores that half of the queries reach, and that nearly all do."""
    code, distances = graph.metric.code, query_set.answers[k]
    terms = place_queries(code, graph.layers.space, query_set.queries[: len(distances)])[1]
    scores = terms[:, 0] * distances ** (2 if code == L2 else 1) + terms[:, 1]
    usual, unusual = np.quantile(scores, [0.5, _NEARLY_ALL])
    return usual, max(unusual, usual + _LEAST_SPREAD * max(abs(usual), _LEAST_SPREAD))


def _hide_half(forest: Forest, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows from deep on one side of a plane, and a mask of the rows on the other."""
    metric, live = forest.metric, np.flatnonzero(forest.live)
    some = prepare(metric, forest.vectors[rng.choice(live, _QUERIES_FOR_A_GAP)])
    some -= np.median(some, axis=0)
    normal = rng.standard_normal(len(some)) @ (
        some / np.maximum(np.linalg.norm(some, axis=1), 1e-300)[:, None]
    )
    heights = [
        prepare(metric, forest.vectors[live[part]]) @ normal
        for part in chunks(len(live), forest.vectors.shape[1])
    ]
    order = live[np.concatenate(heights).argsort()]
    eligible = np.ones(len(forest.vectors), np.bool_)
    eligible[order[: len(order) // 2]] = False
    asked = rng.choice(order[: len(order) // 3], _QUERIES_FOR_A_GAP)
    return prepare(metric, forest.vectors[asked]), frozen(eligible)


def _climb(
    graph: ProximityGraph, forest: Forest, numbers: Array, query_set: CalibrationSet, k: int
) -> Iterator[tuple[float, ...]]:
    """The rows of a table, with the first three settings of a walk."""
    absent, matrices = np.zeros(graph.layers.size + 1, np.bool_), forest.vectors.matrices
    if len(query_set.eligible):
        absent[numbers[~query_set.eligible]] = True
    tested = ProximityGraph(graph.layers, graph.items, graph.metric, absent[:-1])
    segments = Segments(
        matrices, [0] * len(matrices), forest.guards, forest.masks(query_set.eligible)
    )

    def walk(queries: Array, best: Collector, _: Array, *settings: float) -> None:
        """No query is doubtful here, so that doubt only ever adds to the recall."""
        tested.walk(segments, NO_GUIDE, np.append(settings, NO_UNUSUAL_SCORE), queries, best)

    cost = functools.partial(distances_cost, matrices[0], per_byte=_SCATTERED_BYTE)
    # A hidden row leaves a hole just where its query goes, which understates the recall.
    trial = Trial(Method(walk, cost, tolerance=0.01 * bool(absent.any())), query_set, k)
    node_cost, budget = graph.layers.entries.strides[0] * _SCATTERED_BYTE, _FIRST_BUDGET * k**0.25
    most = min(MOST_TAKEN, max(2 * k, trial.exact_cost / node_cost))
    for _ in range(MOST_STEPS):
        missed, (_, doubted, spent, *_) = trial.step(budget, most, 0.0)
        yield k, doubted, spent, budget, most, min(0.5, spent / trial.exact_cost)
        if trial.is_over(missed):
            return
        budget *= 2.0 if missed > FAR_SHORT else 1.5


class WalkPlan(NamedTuple):
    settings: Array
    cost: float
    """In nanoseconds, for one query without a filter."""
    pays: bool
    """Whether that is less than an exact search."""


class Tables:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.plan = functools.lru_cache(functools.partial(_plan, arrays))
        """Gives the `WalkPlan` for a k, a recall and whether there are gaps, or None."""
        self.guide, self._arrays = arrays.get(_GUIDE, NO_GUIDE), arrays

    def usual_scores(self, rank: float, at_gaps: bool) -> list[float]:
        """The last two settings of a walk that ends at this rank among all the nodes."""
        table = self._arrays[_SCORES + AT_GAPS * at_gaps]
        if rank > table[-1, 0]:
            return [table[-1, 1], np.inf]
        return [np.interp(np.log(rank), np.log(table[:, 0]), table[:, at]) for at in (1, 2)]


def _plan(arrays: Mapping[str, Array], k: int, recall: float, at_gaps: bool) -> WalkPlan | None:
    if WALKS not in arrays or k > arrays[EXACT_COSTS][-1, 0]:
        return None
    own = in_gap = interpolate(arrays[WALKS], k, recall)
    if at_gaps:
        in_gap = interpolate(arrays[WALKS + AT_GAPS], k, 1 - (1 - recall) * _MISSES_AT_GAPS)
    if own is None or in_gap is None:
        return None
    settings = np.append(max(own[1], in_gap[1]), np.minimum(own[2:], in_gap[2:]))
    cost, exact = max(own[0], in_gap[0]), np.interp(k, *arrays[EXACT_COSTS][:, :2].T)
    return WalkPlan(settings, cost, bool(cost < WORTHWHILE * exact))
