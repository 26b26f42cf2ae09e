"""Queries with known answers, by which a segment learns how much searching reaches each recall.

They are the caller's sample or, without one, stored rows. A fresh query has no twin among the rows,
so those rows are hidden, along with their exact and near copies.

Deletions and filters can leave a query with no eligible row anywhere near it. Its neighbours are
then spread thinly over many leaves, and take far more finding. A second set of queries falls into
such a *gap*, which is made by hiding half of the leaves.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.collector import Collector, finish, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import COSINE, IP
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.quantize.search.tree import QuantizedTree

# In a smaller segment, an exact search is about as quick as any.
_ENOUGH_ROWS, _ENOUGH_VALUES, FEWEST_ROWS = 10_000, 750_000, 2000
_ROWS_PER_QUERY, _FEWEST_QUERIES, _MOST_QUERIES = 16, 256, 1024
# By k: the most queries. More neighbours need fewer.
QUERIES = {1: _MOST_QUERIES, 10: _MOST_QUERIES, 100: 160, 1000: 24}
QUERIES_IN_GAP, _FEWEST_DISTINCT = {1: 192, 10: 96, 100: 24}, 32
_ROWS_PER_NEIGHBOUR, _MOST_HIDDEN = 16, 1 / 8
# The nearest n others are copies if the next is farther by a factor of 1 + n times this. A large
# group must stand out more, or any tight cluster would count as one point.
_GAP_PER_COPY = 0.15
_SCOUTS, _SCOUTED_ROWS = 16, 1024


class CalibrationSet(NamedTuple):
    queries: Array
    eligible: Array
    answers: dict[int, Array]
    """By k: the k-th distance of each of the first so many queries."""
    costs: Array
    """For each k: itself, and the cost of an exact search for one query and for one in a batch."""
    neighbours: Array
    """The ten nearest rows of each of the first so many queries."""


def _nearest(tree: QuantizedTree, queries: Array, k: int, eligible: Array) -> Collector:
    best = new_collector(len(queries), k)
    in_parallel(
        lambda some: tree.search(queries[some], best.part(some), eligible, 0.0),
        len(queries),
        tree.batch_size,
    )
    finish(tree.metric.code, best, 0.0, np.empty(len(queries)))
    return best


def _copies(tree: QuantizedTree, rows: Array, depth: int) -> list[Array]:
    """For each row, those of its `depth` nearest that are exact or near copies of it."""
    queries = prepare(tree.metric, tree.vectors[rows])
    best, groups = _nearest(tree, queries, depth, ALL_ROWS), []
    needed = 1 + _GAP_PER_COPY * np.maximum(np.arange(depth - 1), 1)
    for query, found, gaps in zip(queries, best.rows, best.distances, strict=True):
        if tree.metric.code == IP:
            gaps = np.linalg.norm(tree.vectors[found] - query, axis=1)
            found, gaps = found[gaps.argsort()], np.sort(gaps)
        elif tree.metric.code == COSINE:
            gaps = np.sqrt(gaps)
        ends = np.flatnonzero((gaps[1:] > needed * gaps[:-1]) | (gaps[:-1] == 0))
        groups.append(found[: ends.max(initial=-1) + 1 + (gaps[-1] == 0)])
    return groups


def hide_rows(tree: QuantizedTree, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows to serve as queries, and a mask without them or their copies."""
    size = len(tree.vectors)
    count = np.clip(size // _ROWS_PER_QUERY, _FEWEST_QUERIES, _MOST_QUERIES)
    rows, eligible = rng.choice(size, count, replace=False), np.ones(size, np.bool_)
    # A few deep searches tell whether the others need look for copies at all, and how far.
    scouted = sorted(map(len, _copies(tree, rows[:_SCOUTS], _SCOUTED_ROWS)))
    groups = [rows[:0]] * count
    if scouted[-_SCOUTS // 4] > 1:
        groups = _copies(tree, rows, min(2 * scouted[-2] + 2, _SCOUTED_ROWS))
    kept, hidden = [], 0
    for row, group in zip(rows, groups, strict=True):
        if eligible[row] and hidden < _MOST_HIDDEN * size:
            eligible[group], eligible[row], hidden = False, False, hidden + max(1, len(group))
            kept.append(row)
    eligible.flags.writeable = False
    return prepare(tree.metric, tree.vectors[kept]), eligible


def _hide_half(tree: QuantizedTree, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows from deep within the leaves on one side of a plane, and a mask without those leaves."""
    firsts, counts = tree.leaves.T
    centres = tree.codes.quantizers[-len(firsts) :, : tree.coarse_dim].astype(np.float64)
    centres -= np.median(centres, axis=0)
    side = np.argsort(centres @ (rng.standard_normal(len(centres)) @ centres))
    rows = np.concatenate([np.arange(firsts[leaf], firsts[leaf] + counts[leaf]) for leaf in side])
    eligible = np.ones(len(rows), np.bool_)
    eligible[rows[: len(rows) // 2]] = False
    eligible.flags.writeable = False
    asked = rng.choice(rows[: len(rows) // 3], _FEWEST_QUERIES, replace=False)
    return prepare(tree.metric, tree.vectors[asked]), eligible


def answer_queries(
    tree: QuantizedTree, queries: Array, eligible: Array, counts: dict[int, int]
) -> CalibrationSet:
    answers, costs, known = {}, [], np.empty((0, max(counts)))
    rows = neighbours = known.astype(np.int64)
    for k in sorted(counts, reverse=True):
        if k * _ROWS_PER_NEIGHBOUR <= len(tree.vectors):
            # Those that have more neighbours need no new search, but for a few to show its cost.
            first = max(0, min(len(known), min(counts[k], len(queries)) - _FEWEST_DISTINCT))
            best = _nearest(tree, queries[first : counts[k]], k, eligible)
            known = np.vstack([known[:first, :k], best.distances])
            rows = np.vstack([rows[:first, :k], best.rows])
            answers[k], neighbours = known[:, -1], rows if k >= 10 else neighbours
            costs.append((k, *tree.exact_costs(best.tally.mean(axis=0))))
    answers = dict(sorted(answers.items()))
    return CalibrationSet(queries, eligible, answers, np.array(costs[::-1]), neighbours[:, :10])


def is_worth_calibrating(tree: QuantizedTree) -> bool:
    size, dim = tree.vectors.shape
    return size >= max(FEWEST_ROWS, min(_ENOUGH_ROWS, _ENOUGH_VALUES // dim))


def calibration_sets(
    tree: QuantizedTree, sample: Array | None, rng: np.random.Generator
) -> list[CalibrationSet]:
    """The ordinary set and the one with a gap, unless there are too few distinct rows."""
    in_gap, around_gap = _hide_half(tree, rng)
    if (ordinary := ordinary_set(tree, sample, rng)) is None:
        return []
    in_gap = in_gap if sample is None else ordinary.queries
    return [ordinary, answer_queries(tree, in_gap, around_gap, QUERIES_IN_GAP)]


def ordinary_set(
    tree: QuantizedTree, sample: Array | None, rng: np.random.Generator
) -> CalibrationSet | None:
    """Of the sample or of hidden rows, unless too few of those are distinct."""
    queries, eligible = (
        hide_rows(tree, rng) if sample is None else (prepare(tree.metric, sample), ALL_ROWS)
    )
    if len(queries) < _FEWEST_DISTINCT:
        return None
    return answer_queries(tree, queries, eligible, QUERIES)
