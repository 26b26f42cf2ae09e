"""The search of an inverted index, a window of rows at a time.

A row's *score* is its product with the query, less half its squared norm under l2. Codes give each
score a ceiling, and only rows whose ceiling beats the threshold are measured:

1. The postings of the query's rare columns are added to the window's ceilings, which stay in cache.
2. The frequent columns are bounded for each block of 64 rows, by the block's extreme codes. This is
   the block-max idea of Ding and Suel (2011), and it rules out most blocks of a short query.
3. The remaining blocks add the frequent columns' codes, row by row.

Ceilings are float32, in a unit that keeps them within ±1, and each term allows for its own
rounding. So a row that shares no column with the query has a ceiling of exactly 0, and can be
skipped for losing a tie.
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import simd
from annidx.kernels.checksums import CODES
from annidx.kernels.collector import (
    Collector,
    check_part,
    discard,
    is_eligible,
    relax,
    spend,
    threshold_from,
)
from annidx.kernels.metrics import COSINE, IP
from annidx.kernels.simd import Lanes
from annidx.kinds.ragged.numpy_scan import scanned_until_compiled
from annidx.kinds.sparse.distances import (
    Csr,
    Query,
    distances_in_numpy,
    last_at_most,
    longest_row,
    measure,
    query_at,
    seconds_in_numpy,
    table_size,
)
from annidx.kinds.sparse.postings import BLOCK, BLOCKS_AT_ONCE, Postings
from annidx.kinds.sparse.rows import SparseRows

_WINDOW = 8192
_BLOCKS = _WINDOW // BLOCK

_TERM = np.dtype(
    [("next", np.int64), ("stop", np.int64), ("base", np.float32), ("slope", np.float32)]
)
"""A column of the query, which adds at most `base + slope · code` to a score. A rare one has the
span of its postings that is still to read, and a frequent one has its line in `next`."""


class _Terms(NamedTuple):
    rare: Array
    frequent: Array
    base: float
    """The sum of those of the frequent terms."""
    offset_weight: float
    unit: float


@helper
def _locate(index: Postings, query: Query, places: Array) -> None:
    """`last_at_most` for all the query's columns in step, so that their cache misses overlap."""
    size = len(index.columns)
    for j in range(len(query.columns)):
        places[j] = 0
    while size > 1:
        half = size >> 1
        for j in range(len(query.columns)):
            places[j] += half * (index.columns[places[j] + half] <= query.columns[j])
        size -= half


@helper
def _extent(index: Postings, place: int) -> float:
    return abs(index.grids[place, 0]) + 255 * index.grids[place, 1]


@routine
def _terms_of(index: Postings, query: Query, places: Array, room: Array, best: Collector) -> _Terms:
    """The rare terms fill `room` from its start, and the frequent ones from its end."""
    _locate(index, query, places)
    unit, count = 1e-300 + index.offset_unit[0], 0
    for j in range(len(query.columns)):
        if index.columns[places[j]] == query.columns[j]:
            unit, count = unit + abs(query.values[j]) * _extent(index, places[j]), count + 1
    rounding, rare, frequent, base = (count + 16) * 2.0**-22, 0, len(room), 0.0
    for j in range(len(query.columns)):
        place = places[j]
        if index.columns[place] != query.columns[j]:
            continue
        weight, low, step = query.values[j], index.grids[place, 0], index.grids[place, 1]
        error = abs(weight) * (0.5 * step + rounding * _extent(index, place))
        own_base = (weight * low + error) / unit + 1e-20
        start, stop = index.starts[place], index.starts[place + 1]
        if start < stop:
            term, rare = room[rare], rare + 1
            check_part(best, query.number, CODES, index.postings, start, stop - start)
            spend(best, query.number, 0, 4 * (stop - start))
            simd.prefetch(index.postings, start)
        else:
            frequent, base = frequent - 1, base + own_base
            term, start = room[frequent], last_at_most(index.frequent, query.columns[j])
            width = index.codes.shape[1]
            check_part(best, query.number, CODES, index.codes, start * width, width)
        term["next"], term["stop"] = start, stop
        term["base"], term["slope"] = own_base, weight * step / unit
    weight = index.offset_unit[0] / unit
    return _Terms(room[:rare], room[frequent:], base, weight if weight > 1e-15 else 0.0, unit)


@helper
def _score_to_beat(metric: int, reach: float, query: Query, unit: float) -> Lanes:
    """A row whose ceiling is no higher lies at `reach` or beyond."""
    if metric == IP:
        score = -reach
    elif metric == COSINE:
        score = 1.0 - reach
    else:
        score = 0.5 * (query.squares * (1 - 1e-9) - reach * reach * (1 + 1e-9)) - 1e-300
    share = score / unit
    rounded = share * (1 - 2.0**-22) if score >= 0.0 else share * (1 + 2.0**-22) - 1e-30
    return simd.splat(np.float32(rounded), 16)


@helper
def _floor_of(metric: int, score: float, query: Query) -> float:
    """No row with at most this score is nearer."""
    if metric == IP:
        return -score
    if metric == COSINE:
        return 1.0 - score
    return math.sqrt(max(0.0, query.squares * (1 - 1e-9) - 2.0 * score))


@helper
def _add_rare(postings: Array, terms: Array, stop_row: int, ceilings: Array) -> None:
    for number in range(len(terms)):
        term = terms[number]
        at, stop, base, slope = term["next"], term["stop"], term["base"], term["slope"]
        while at < stop:
            posting = np.int64(postings[np.uint64(at)])
            if posting >= stop_row << 8:
                break
            ceilings[posting >> 8 & _WINDOW - 1] += base + slope * np.float32(posting & 255)
            at += 1
        term["next"] = at
        simd.prefetch(postings, at + 16)
        simd.prefetch(postings, at + 32)


@helper
def _sixteen(codes: Array, position: int) -> Lanes:
    return simd.convert(simd.load(codes, position, 16), np.float32)


@helper
def _bound_blocks(index: Postings, terms: _Terms, first: int, count: int, bounds: Array) -> None:
    """The most that the frequent columns and the offsets add to any row of each of some blocks."""
    for at in range(0, count, BLOCKS_AT_ONCE):
        sums = simd.splat(np.float32(terms.base), 16)
        for number in range(len(terms.frequent)):
            term = terms.frequent[number]
            line = (2 * term["next"] + (term["slope"] < 0)) * index.extremes.shape[2]
            codes = _sixteen(index.extremes, line + first + at)
            sums = simd.multiply_add(codes, simd.splat(term["slope"], 16), sums)
        if len(index.offsets):
            weight = simd.splat(np.float32(terms.offset_weight), 16)
            sums = simd.multiply_add(simd.load(index.offset_peaks, first + at, 16), weight, sums)
        simd.store(bounds, at, sums)


@helper
def _peaks(ceilings: Array, at: int) -> Lanes:
    """Sixteen ceilings that include the highest of a block."""
    low = simd.larger(simd.load(ceilings, at, 16), simd.load(ceilings, at + 16, 16))
    high = simd.larger(simd.load(ceilings, at + 32, 16), simd.load(ceilings, at + 48, 16))
    return simd.larger(low, high)


@helper
def _clear(ceilings: Array, at: int) -> None:
    simd.store(ceilings, at, simd.splat(np.float32(0), BLOCK))


@helper
def _add_frequent(index: Postings, terms: _Terms, row: int, ahead: int, ceilings: Array) -> None:
    """For the block that starts at `row`. That which starts at `ahead` is fetched meanwhile."""
    at = row & _WINDOW - 1
    sums = simd.load(ceilings, at, BLOCK) + simd.splat(np.float32(terms.base), BLOCK)
    for number in range(len(terms.frequent)):
        term = terms.frequent[number]
        line = term["next"] * index.codes.shape[1]
        simd.prefetch(index.codes, line + ahead)
        codes = simd.convert(simd.load(index.codes, line + row, BLOCK), np.float32)
        sums = simd.multiply_add(codes, simd.splat(term["slope"], BLOCK), sums)
    if len(index.offsets):
        weight = simd.splat(np.float32(terms.offset_weight), BLOCK)
        sums = simd.multiply_add(simd.load(index.offsets, row, BLOCK), weight, sums)
    simd.store(ceilings, at, sums)


@routine
def _search_one(
    metric: int,
    vectors: Csr,
    index: Postings,
    eligible: Array,
    query: Query,
    terms: _Terms,
    best: Collector,
    eps: float,
) -> None:
    ceilings, bounds = simd.on_stack(_WINDOW, np.float32), simd.on_stack(_BLOCKS, np.float32)
    kept = simd.on_stack(_BLOCKS, np.int64)
    rows, number, unit = len(vectors[0]) - 1, query.number, terms.unit
    for at in range(0, min(_WINDOW, rows), BLOCK):
        _clear(ceilings, at)
    for first in range(0, rows, _WINDOW):
        blocks = (min(_WINDOW, rows - first) + BLOCK - 1) // BLOCK
        _add_rare(index.postings, terms.rare, first + _WINDOW, ceilings)
        _bound_blocks(index, terms, first // BLOCK, blocks, bounds)
        reach = threshold_from(best, number, first)
        needed = _score_to_beat(metric, reach, query, unit)
        relaxed = _score_to_beat(metric, relax(metric, reach, eps), query, unit)
        count, skipped = 0, simd.splat(np.float32(-np.inf), 16)
        for block in range(blocks):
            peaks = _peaks(ceilings, block * BLOCK) + simd.splat(bounds[block], 16)
            if simd.at_most(peaks, relaxed) == 0xFFFF:
                skipped = simd.larger(skipped, peaks)
                _clear(ceilings, block * BLOCK)
            else:
                kept[count], count = first + block * BLOCK, count + 1
        if simd.at_most(skipped, needed) != 0xFFFF:
            discard(best, number, _floor_of(metric, simd.largest(skipped) * unit, query))
        spend(best, number, 0, (blocks + count * BLOCK) * len(terms.frequent))
        for at in range(count):
            start, ahead = kept[at], kept[min(at + 4, count - 1)]
            _add_frequent(index, terms, start, ahead, ceilings)
            if simd.at_most(_peaks(ceilings, start - first), needed) != 0xFFFF:
                for row in range(start, min(start + BLOCK, rows)):
                    ceiling = simd.splat(ceilings[row - first], 16)
                    if not simd.at_most(ceiling, needed) and is_eligible(eligible, row):
                        measure(metric, vectors, row, query, best)
                        reach = threshold_from(best, number, row + 1)
                        needed = _score_to_beat(metric, reach, query, unit)
            _clear(ceilings, start - first)


@helper
def _search_all(
    metric: int,
    vectors: Csr,
    index: Postings,
    eligible: Array,
    queries: Csr,
    scratch: tuple[Array, Array, Array],
    best: Collector,
    eps: float,
) -> None:
    table, places, room = scratch
    for number in range(len(queries[0]) - 1):
        query = query_at(queries, number, table)
        terms = _terms_of(index, query, places, room, best)
        _search_one(metric, vectors, index, eligible, query, terms, best, eps)


@scanned_until_compiled(SparseRows, distances_in_numpy, seconds_in_numpy, 4.0)
@kernel
def search(
    metric: int,
    vectors: Csr,
    arrays: tuple[Array, ...],
    eligible: Array,
    queries: Csr,
    best: Collector,
    eps: float,
) -> None:
    index, longest = Postings(*arrays), longest_row(queries)
    table, places = np.empty(table_size(longest), np.int32), np.empty(longest, np.int32)
    room = np.empty(longest, _TERM)
    _search_all(metric, vectors, index, eligible, queries, (table, places, room), best, eps)
