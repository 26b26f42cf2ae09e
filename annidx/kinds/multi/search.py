"""MaxSim through compressed tokens.

The codes give every row a floor under its distance. Rows are then measured from the lowest floor
up, for as long as a floor is under the threshold. Even such a row is read only in part: the codes
say which of its tokens can be the best for each token of the query.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import heap, simd
from annidx.kernels.checksums import CODES, ROWS
from annidx.kernels.collector import (
    DAMAGED,
    Collector,
    check_part,
    check_rows,
    offer,
    spend,
    threshold,
)
from annidx.kernels.distances import fetch_row
from annidx.kinds.multi.codes import TILE, Codes
from annidx.kinds.multi.distances import (
    Tokens,
    distances_in_numpy,
    factor_of,
    seconds_in_numpy,
    similarity,
)
from annidx.kinds.multi.products import (
    GROUP,
    LENGTH,
    LOSS,
    RUN,
    STEP,
    Query,
    coded_query,
    facts_of,
    maxima,
    multiply,
)
from annidx.kinds.multi.rows import TokenRows
from annidx.kinds.multi.shortlist import GRADES, Ranking, count_late, grade, rank
from annidx.kinds.ragged.numpy_scan import scanned_until_compiled

EXACT = -1
_FIRST_RANKED = 2048


class _Scratch(NamedTuple):
    weights: Array
    facts: Array
    products: Array
    ranking: Ranking
    ranked: Array
    floors: Array
    """By depth, which is a row's place in the list that is searched."""
    lowest: Array
    depths: Array
    """With `lowest`, a heap of the witnesses: the rows with the lowest floors so far."""


@helper
def _run_from(starts: Array, rows: Array, at: int, stop: int) -> int:
    end, limit = at + 1, starts[rows[at]] + RUN
    while end < stop and rows[end] == rows[end - 1] + 1 and starts[rows[end] + 1] <= limit:
        end += 1
    return end


@routine
def _bound_rows(
    starts: Array,
    index: Codes,
    query: Query,
    rows: Array,
    span: tuple[int, int],
    scratch: _Scratch,
    best: Collector,
) -> None:
    """Work out the floors for a span of depths, and update the witnesses."""
    (at, stop), floors, width = span, scratch.floors, index.codes.shape[1]
    while at < stop:
        end = _run_from(starts, rows, at, stop)
        first, last = starts[rows[at]], starts[rows[end - 1] + 1]
        ahead = starts[rows[min(end, len(rows) - 1)]]
        if end + 1 < len(rows):
            simd.prefetch(starts, rows[end + 1])
            simd.prefetch(index.errors, 2 * rows[end + 1])
        simd.prefetch(index.scales, ahead)
        simd.prefetch(index.biases, ahead)
        ahead = first + 2 * TILE if ahead == last else ahead
        check_part(best, query.number, CODES, index.codes, first * width, (last - first) * width)
        spend(best, query.number, 0, (last - first) * width)
        for depth in range(at, end):
            errors = index.errors[rows[depth]]
            floors[depth] = query.length * errors[0] + query.loss * errors[1]
        for group in range(query.groups):
            multiply(index, query, group, first, last - first, ahead, scratch.products)
            steps = facts_of(query, STEP, group)
            for depth in range(at, end):
                row = rows[depth]
                largest = maxima(scratch.products, starts[row] - first, starts[row + 1] - first)
                floors[depth] += simd.total(simd.convert(largest, np.float64) * steps)
        for depth in range(at, end):
            floor = floors[depth] = -(query.shift + index.unit[0] * floors[depth])
            if depth < len(scratch.lowest):
                heap.push(scratch.lowest, scratch.depths, depth, floor, depth)
            elif floor < scratch.lowest[0]:
                heap.replace_top(scratch.lowest, scratch.depths, len(scratch.lowest), floor, depth)
        at = end


@routine
def _measure(
    metric: int,
    vectors: Tokens,
    index: Codes,
    row: int,
    query: Query,
    products: Array,
    best: Collector,
) -> None:
    """Offer a row at the same distance as a scan would."""
    (starts, tokens), total = vectors, 0.0
    first, count = starts[row], starts[row + 1] - starts[row]
    residual, extent = (
        simd.splat(2 * index.errors[row, 0], GROUP),
        simd.splat(2 * index.errors[row, 1], GROUP),
    )
    found = simd.on_stack(GROUP, np.float64)
    for group in range(query.groups):
        multiply(index, query, group, first, count, first, products)
        doubts = facts_of(query, LENGTH, group) * residual + facts_of(query, LOSS, group) * extent
        bar = maxima(products, 0, count) - simd.convert(doubts, np.float32)
        lanes = min(GROUP, len(query.tokens) - GROUP * group)
        simd.store(found, 0, simd.splat(-np.inf, GROUP))
        for place in range(count):
            if simd.at_most(bar, simd.load(products, GROUP * place, GROUP)) & (1 << lanes) - 1:
                fetch_row(tokens, first + place)
        for place in range(count):
            bits = simd.at_most(bar, simd.load(products, GROUP * place, GROUP)) & (1 << lanes) - 1
            if bits:
                check_rows(best, query.number, tokens, first + place, 1)
                spend(best, query.number, 0, tokens.strides[0])
                token = tokens[first + place]
                factor = factor_of(metric, token)
                while bits:
                    lane, bits = simd.lowest_bit(bits), bits & bits - 1
                    own = query.tokens[GROUP * group + lane]
                    found[lane] = max(found[lane], similarity(token, factor, own))
        for lane in range(lanes):
            total += found[lane]
    offer(best, query.number, 0.0 - total, row)
    spend(best, query.number, 1, 0)


@helper
def _search_one(
    metric: int,
    vectors: Tokens,
    index: Codes,
    rows: Array,
    query: Query,
    scratch: _Scratch,
    best: Collector,
    most_late: int,
) -> bool:
    starts, floors, witnesses = vectors[0], scratch.floors, len(scratch.lowest)
    done, depth, listed, ranked = 0, len(rows), rows, len(rows)
    if most_late != EXACT:
        grade(starts, index, query, rows, scratch.products, scratch.ranking)
        depth, ranked = min(scratch.ranking.firsts[1] + 4 * witnesses, len(rows)), 0
    while done < depth:
        if ranked < depth:
            wanted = max(4 * depth, _FIRST_RANKED)
            ranked = rank(rows, scratch.ranking, ranked, wanted, scratch.ranked)
            listed = scratch.ranked[:ranked]
        _bound_rows(starts, index, query, listed, (done, depth), scratch, best)
        done = depth
        if done < len(rows) and count_late(scratch.depths, done) > most_late:
            depth = min(done + done // 8 + 1, len(rows))
    heap.sort(scratch.lowest, scratch.depths, witnesses)
    for turn in range(witnesses + done):
        at = scratch.depths[turn] if turn < witnesses else turn - witnesses
        if floors[at] < threshold(best, query.number):
            _measure(metric, vectors, index, listed[at], query, scratch.products, best)
            floors[at] = np.inf
    return done == len(rows)


@helper
def _search_all(
    metric: int,
    vectors: Tokens,
    index: Codes,
    rows: Array,
    queries: Tokens,
    scratch: _Scratch,
    best: Collector,
    most_late: int,
) -> bool:
    check_part(best, 0, ROWS, vectors[0], 0, len(vectors[0]))
    if best.tally[0, DAMAGED]:
        return False
    if most_late != EXACT:
        first, count = len(index.labels) * index.codes.shape[1], index.codes.size
        check_part(best, 0, CODES, index.codes, first, count - first)
    is_exact = True
    for number in range(len(best.tally)):
        tokens = queries[1][queries[0][number] : queries[0][number + 1]]
        query = coded_query(index, number, tokens, scratch.weights, scratch.facts)
        is_exact &= _search_one(metric, vectors, index, rows, query, scratch, best, most_late)
    return is_exact


@scanned_until_compiled(TokenRows, distances_in_numpy, seconds_in_numpy, 5.0)
@kernel
def search(
    metric: int,
    vectors: Tokens,
    arrays: tuple[Array, ...],
    rows: Array,
    queries: Tokens,
    best: Collector,
    witnesses: int,
    most_late: int,
) -> bool:
    """Search some rows for some queries, and say whether that was exact.

    The last two arguments are a `stopping_rule`, with from 1 witness to as many as the rows. With
    EXACT for `most_late`, every row is bounded.
    """
    index, lanes = Codes(*arrays), 0
    for number in range(len(best.tally)):
        lanes = max(lanes, queries[0][number + 1] - queries[0][number] + GROUP)
    graded = 0 if most_late == EXACT else len(rows)
    centroids = 0 if most_late == EXACT else len(index.codes) - len(vectors[1]) - TILE
    places = max(RUN, index.longest[0]) + TILE
    scratch = _Scratch(
        simd.aligned(np.empty((lanes * index.codes.shape[1] // 64 + 2, 64), np.uint8)),
        np.empty((3, lanes)),
        simd.aligned(np.empty((places + 1, GROUP), np.float32)),
        Ranking(
            np.empty((centroids, GROUP), np.int8),
            np.empty(graded, np.int32),
            np.empty(GRADES + 1, np.int32),
        ),
        np.empty(graded, np.int64),
        np.empty(len(rows)),
        np.empty(witnesses),
        np.empty(witnesses, np.int64),
    )
    return _search_all(metric, vectors, index, rows, queries, scratch, best, most_late)
