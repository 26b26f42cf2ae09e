"""The order in which a search by recall tries rows, and when it has tried enough.

Rows are ranked as if each token were its centroid, as in PLAID (Santhanam and others, 2022). How
far down that ranking to go is decided for each query, from where its best rows have turned up. If
doubling the depth has brought few of them, then few lie beyond. Where centroids tell little, as
for a query unlike the rows, they keep turning up, and the search goes on until it is exact.
"""

import math

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kinds.multi.codes import TILE, Codes
from annidx.kinds.multi.products import GROUP, STEP, Query, facts_of, multiply

_BUCKETS = 2048
_EDGES = _BUCKETS + 1
EXACT_FROM = 0.995
"""No shortlist is made for a higher recall, whose rare misses would show no sign."""


def stopping_rule(k: int, recall: float) -> tuple[int, int]:
    """How many of the best rows to watch, and how many of those may lie in the deeper half.

    The k alone would be too few to judge by. The share that may is about that of the misses while
    it is small, and stays far below the half that a ranking by chance would give.
    """
    one_in = 4 + 1 / (1 - recall)
    witnesses = max(2 * k + 12, 32, math.ceil(one_in))
    return witnesses, int(witnesses / one_in)


@helper
def count_late(depths: Array, depth: int) -> int:
    """Given the depths at which the witnesses were found."""
    late = 0
    for at in range(len(depths)):
        late += 2 * depths[at] >= depth
    return late


@helper
def _add_scores(
    starts: Array, labels: Array, table: Array, steps: simd.Lanes, rows: Array, scores: Array
) -> None:
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        first, last = starts[row], starts[row + np.uint64(1)] - 1
        largest = simd.splat(np.float32(-np.inf), GROUP)
        # Repeating the last token costs less than the branch that would stop there.
        for start in range(first, last + 1, TILE):
            for step in range(TILE):
                label = np.int64(labels[np.uint64(min(start + step, last))])
                largest = simd.larger(largest, simd.load(table, GROUP * label, GROUP))
        scores[at] += simd.total(simd.convert(largest, np.float64) * steps)


@routine
def rank(
    starts: Array, index: Codes, query: Query, rows: Array, table: Array, scores: Array, out: Array
) -> None:
    """Put the rows in `out`, roughly from the most to the least promising."""
    tokens = len(index.labels)
    for at in range(len(rows)):
        scores[at] = 0.0
    for group in range(query.groups):
        multiply(index, query, group, tokens, len(index.codes) - TILE - tokens, tokens + 16, table)
        _add_scores(starts, index.labels, table, facts_of(query, STEP, group), rows, scores)
    low, high, places = np.inf, -np.inf, simd.on_stack(_EDGES, np.int64)
    for at in range(len(rows)):
        low, high = min(low, scores[at]), max(high, scores[at])
    scale = (_BUCKETS - 1) / max(high - low, 1e-300)
    for bucket in range(_EDGES):
        places[bucket] = 0
    for at in range(len(rows)):
        places[1 + (int((high - scores[at]) * scale) & _BUCKETS - 1)] += 1
    for bucket in range(_BUCKETS):
        places[bucket + 1] += places[bucket]
    for at in range(len(rows)):
        bucket = int((high - scores[at]) * scale) & _BUCKETS - 1
        out[np.uint64(places[bucket])] = rows[at]
        places[bucket] += 1
