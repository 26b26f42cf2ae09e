"""The search kernels: scores choose a few rows, and true distances rank them."""

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel, routine
from annidx.jit.reference import by_reference
from annidx.kernels.collector import Collector, is_eligible, measure, spend, threshold
from annidx.kernels.distances import dot, fetch_row, touch_row
from annidx.kernels.metrics import L2
from annidx.kernels.numpy_scan import scanned_until_compiled
from annidx.kinds.graph import layout
from annidx.kinds.graph.estimate import node_score, product, weigh
from annidx.kinds.graph.layout import fetch
from annidx.kinds.graph.space import Space, place
from annidx.kinds.graph.walk import SearchParameters, Walk, admit, explore, floor_of, next_copy

_WALK_DOUBT, _SCAN_DOUBT = 2.6, 3.0  # A scan is not calibrated, so it must miss next to nothing.
_NODES_PER_BUDGET = 20  # Few walks end sooner.
_ROWS_AHEAD, _NODES_AHEAD = 2, 12


@routine
def _place_query(
    metric: int, space: Space, walk: Walk, queries: Array, query: int, best: Collector
) -> tuple[np.float32, float]:
    """Returns the point's squared norm, and the collector's threshold as a score."""
    for j in range(queries.shape[1]):
        walk.values[j] = queries[query, j]
    factor, offset = place(metric, space, walk.values, True, walk.spare, walk.point)
    last = threshold(best, query)
    return np.float32(dot(walk.point, walk.point)), factor * (
        last * last if metric == L2 else last
    ) + offset


@helper
def _shortlist(vectors: Array, rows: Array, floors: Array, last: float, chosen: Array) -> int:
    """Write the rows whose floors are within the score to beat, and return their number."""
    count = 0
    for at in range(len(rows)):
        chosen[count] = rows[at]
        count += floors[at] <= last
    for at in range(count):
        touch_row(vectors, chosen[at])
    for at in range(min(count, _ROWS_AHEAD)):
        fetch_row(vectors, chosen[at])
    return count


@routine
def _walk(
    metric: int,
    space: Space,
    whole: Walk,
    vectors: Array,
    eligible: Array,
    queries: Array,
    best: Collector,
    budget: float,
    most: int,
    fewest_eligible: float,
    start: int,
) -> int:
    walk, k = by_reference(whole), best.rows.shape[1]
    for query in range(start, len(queries)):
        bias, ceiling = _place_query(metric, space, walk, queries, query, best)
        parameters = SearchParameters(
            k, budget, int(_NODES_PER_BUDGET * budget), most, fewest_eligible, ceiling, _WALK_DOUBT
        )
        taken, last = explore(walk, bias, eligible, parameters)
        # The entry nodes are always in cache, and cost about a quarter.
        spend(best, query, 0, (taken + (len(walk.nodes) - walk.size >> 2)) * walk.nodes.strides[0])
        if not last < np.inf:
            return query
        rows = walk.taken[: _shortlist(vectors, walk.taken[:taken], walk.floors, last, walk.taken)]
        for at in range(len(rows)):
            fetch_row(vectors, rows[min(at + _ROWS_AHEAD, len(rows) - 1)])
            row, wanted = rows[at], k  # No answer holds more than k copies.
            while wanted:
                if is_eligible(eligible, row):
                    measure(metric, vectors, row, queries, query, best)
                    wanted -= 1
                row = next_copy(walk, row)
                if not row:
                    break
    return len(queries)


@scanned_until_compiled(6.0)
@lean_kernel
def walk_graph(
    metric: int,
    space: Space,
    walk: Walk,
    vectors: Array,
    eligible: Array,
    queries: Array,
    best: Collector,
    budget: float,
    most: int,
    fewest_eligible: float,
    start: int,
) -> int:
    """Answer the queries from `start` on, up to the first that is given up. Returns its number."""
    return _walk(
        metric, space, walk, vectors, eligible, queries, best, budget, most, fewest_eligible, start
    )


@routine
def _scan(
    metric: int,
    space: Space,
    whole: Walk,
    vectors: Array,
    rows: Array,
    queries: Array,
    best: Collector,
    floors: Array,
    chosen: Array,
) -> None:
    walk, k = by_reference(whole), best.rows.shape[1]
    nodes, words = walk.nodes, layout.edges_at(len(walk.point))
    for query in range(len(queries)):
        bias, last = _place_query(metric, space, walk, queries, query, best)
        weights, held = weigh(walk.point, walk.weights), 0
        for at in range(len(rows)):
            fetch(nodes, rows[min(at + _NODES_AHEAD, len(rows) - 1)], 0, words)
            node = nodes[rows[at]]
            score = node_score(node, product(node, weights), bias)
            floors[at] = floor_of(node, score, _SCAN_DOUBT)
            if score < last:
                held = admit(walk, float(score), k, held)
                last = min(last, walk.nearest[0]) if held == k else last
        spend(best, query, 0, len(rows) * 4 * words)
        near = chosen[: _shortlist(vectors, rows, floors, last, chosen)]
        for at in range(len(near)):
            fetch_row(vectors, near[min(at + _ROWS_AHEAD, len(near) - 1)])
            measure(metric, vectors, near[at], queries, query, best)


@scanned_until_compiled(3.0)
@lean_kernel
def scan_codes(
    metric: int,
    space: Space,
    walk: Walk,
    vectors: Array,
    rows: Array,
    queries: Array,
    best: Collector,
    floors: Array,
    chosen: Array,
) -> None:
    """Search just these rows by their codes. The last two arrays are room for as many."""
    _scan(metric, space, walk, vectors, rows, queries, best, floors, chosen)
