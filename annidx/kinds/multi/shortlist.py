"""The order in which a search by recall tries rows, and when it has tried enough.

Rows are ranked as if each token were its centroid, as in PLAID (Santhanam and others, 2022). How
far down that ranking to go is decided for each query, from where its best rows have turned up. If
doubling the depth has brought few of them, then few lie beyond. Where centroids tell little, as
for a query unlike the rows, they keep turning up, and the search goes on until it is exact.

A rare, long token outscores its centroid by far, and its row would not turn up in time to give that
sign. So such *outliers* are all tried first.
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.byte_products import larger_bytes
from annidx.kernels.simd import Lanes
from annidx.kinds.multi.codes import TILE, Codes
from annidx.kinds.multi.products import GROUP, LENGTH, RUN, STEP, Query, facts_of, multiply

GRADES = 1024
_EXACT_FROM = 0.995  # The rare misses of a higher recall would show no sign.
_FEWEST_MISSES = 0.499


class Ranking(NamedTuple):
    table: Array
    """For each centroid, its products with one group of the query's tokens, as bytes."""
    grades: Array
    """That of each row in the list that is searched."""
    firsts: Array
    """For each grade and one more, how many rows have a better one."""


def may_stop_early(k: int, recall: float) -> bool:
    """Whether the recall has room for the miss that shows no sign.

    That is a lone row which matches tokens that no centroid stands for, behind many that match one
    common token. Where queries are like that, up to half of them lose such a row.
    """
    return recall < _EXACT_FROM and k * (1 - recall) >= _FEWEST_MISSES


def stopping_rule(k: int, recall: float) -> tuple[int, int]:
    """How many of the best rows to watch, and how many of those may lie in the deeper half.

    The k alone would be too few to judge by. The share that may is about that of the misses while
    it is small, and stays far below the half that a ranking by chance would give.
    """
    one_in = 4 + 1 / (1 - recall)
    witnesses = max(2 * k + 12, 40, math.ceil(one_in))
    return witnesses, int(witnesses / one_in)


@helper
def count_late(depths: Array, depth: int) -> int:
    """Given the depths at which the witnesses were found."""
    late = 0
    for at in range(len(depths)):
        late += 2 * depths[at] >= depth
    return late


@helper
def _tabulate(index: Codes, query: Query, group: int, products: Array, table: Array) -> float:
    """Write the group's products with each centroid as bytes, and say what 1 stands for."""
    steps, first = facts_of(query, STEP, group), len(index.labels)
    step = max(simd.largest(steps * facts_of(query, LENGTH, group)) * index.radius[0] / 127, 1e-300)
    factors = simd.convert(steps * simd.splat(-1.0 / step, GROUP), np.float32)
    zero, least = simd.splat(np.float32(0), GROUP), simd.splat(np.float32(-127), GROUP)
    for start in range(0, len(table), RUN):
        count = min(RUN, len(table) - start)
        multiply(index, query, group, first + start, count, first + start + 2 * TILE, products)
        for at in range(count):
            negated = simd.larger(simd.load(products, GROUP * at, GROUP) * factors, least)
            clipped = simd.convert(simd.larger(zero - negated, least), np.int32)
            simd.store(table, GROUP * (start + at), simd.convert(clipped, np.int8))
    return step


@helper
def _entry(labels: Array, table: Array, token: int, last: int) -> Lanes:
    """Repeating the last token costs less than the branch that would stop there."""
    return simd.load(table, GROUP * np.int64(labels[np.uint64(min(token, last))]), GROUP)


@helper
def _best_of_four(labels: Array, table: Array, token: int, last: int) -> Lanes:
    return larger_bytes(
        larger_bytes(_entry(labels, table, token, last), _entry(labels, table, token + 1, last)),
        larger_bytes(
            _entry(labels, table, token + 2, last), _entry(labels, table, token + 3, last)
        ),
    )


@routine
def grade(
    starts: Array, index: Codes, query: Query, rows: Array, products: Array, ranking: Ranking
) -> None:
    """Give each row its grade, where 1 is the most promising and 0 is for outliers."""
    (table, grades, firsts), labels = ranking, index.labels
    coarsest = 1e-300
    for i in range(len(query.tokens)):
        coarsest = max(coarsest, query.facts[STEP, i] * query.facts[LENGTH, i] * index.radius[0])
    low, high = 0, 0
    for group in range(query.groups):
        weight = int(256 * 127 * _tabulate(index, query, group, products, table) / coarsest + 0.5)
        weight, low, high = min(weight, 256), 1 << 31, -1 << 31
        for at in range(len(rows)):
            row = np.uint64(rows[np.uint64(at)])
            token, last = starts[row], starts[row + np.uint64(1)] - 1
            largest = simd.splat(np.int8(-128), GROUP)
            while token <= last:
                largest = larger_bytes(largest, _best_of_four(labels, table, token, last))
                largest = larger_bytes(largest, _best_of_four(labels, table, token + 4, last))
                token += 8
            score = weight * int(simd.total(simd.convert(largest, np.int16)))
            score = grades[np.uint64(at)] = score + (grades[np.uint64(at)] if group else 0)
            low, high = min(low, score), max(high, score)
    scale = ((GRADES - 2) << 32) // max(high - low, 1)
    for own in range(GRADES + 1):
        firsts[own] = 0
    for at in range(len(rows)):
        is_usual = index.errors[np.uint64(rows[np.uint64(at)]), 1] <= index.usual[0]
        own = is_usual * (1 + ((high - grades[np.uint64(at)]) * scale >> 32))
        grades[np.uint64(at)] = own
        firsts[np.uint64(own + 1)] += 1
    for own in range(GRADES):
        firsts[own + 1] += firsts[own]


@routine
def rank(rows: Array, ranking: Ranking, done: int, wanted: int, out: Array) -> int:
    """Sort more rows by grade into `out`, until at least so many are there, and say how many.

    `done` is what the last call returned, or 0.
    """
    (_, grades, firsts), low = ranking, 0
    places = simd.on_stack(GRADES, np.int64)
    while firsts[low] < done:
        low += 1
    high = low
    while firsts[high] < min(wanted, len(rows)):
        places[high], high = firsts[high], high + 1
    for at in range(len(rows)):
        own = np.int64(grades[np.uint64(at)])
        if np.uint64(own - low) < np.uint64(high - low):
            out[places[own]] = rows[at]
            places[own] += 1
    return firsts[high]
