"""The search of an inverted index, a window of rows at a time.

Codes give each row's score a ceiling, and only a row whose ceiling is high enough is measured:

1. The postings of the query's rare columns are added to the window's ceilings.
2. The frequent columns are bounded for each block of 64 rows, by the block's extreme codes. This
   block-max step rules out most blocks for a short query, and is where eps is spent.
3. The remaining blocks add the frequent columns' codes, row by row.
4. The rows that still pass wait as *candidates*. A ceiling is near its score, so the k highest say
   how far the answer can reach. Most candidates are thus outdone before they are ever read.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import heap, simd
from annidx.kernels.collector import (
    TIGHTENS,
    Collector,
    discard,
    is_eligible,
    relax,
    spend,
    threshold_from,
)
from annidx.kinds.ragged.numpy_scan import scanned_until_compiled
from annidx.kinds.sparse.ceilings import (
    WINDOW,
    add_frequent,
    add_rare,
    bound_blocks,
    clear,
    fetch_block,
    peaks_of,
)
from annidx.kinds.sparse.distances import (
    Csr,
    Query,
    distances_in_numpy,
    fetch,
    longest_row,
    measure,
    query_at,
    seconds_in_numpy,
    table_size,
)
from annidx.kinds.sparse.postings import BLOCK, Postings
from annidx.kinds.sparse.rows import SparseRows
from annidx.kinds.sparse.terms import (
    TERM,
    Terms,
    ceiling_to_beat,
    farthest_at,
    nearest_at,
    terms_of,
)

_BLOCKS, _BLOCKS_AHEAD = WINDOW // BLOCK, 8
_MOST_CANDIDATES = 1024
_ALL_LANES = 0xFFFF


class _Search(NamedTuple):
    """That of one query. Its ceilings are negated, since heaps keep the lowest keys."""

    metric: int
    vectors: Csr
    query: Query
    terms: Terms
    best: Collector
    keys: Array
    rows: Array
    """With `keys`, the candidates."""
    top_keys: Array
    top_rows: Array
    """A heap of the k highest ceilings so far, which is unused if they settle nothing."""


@routine
def _bar(search: _Search, row: int, eps: float) -> np.float32:
    """The ceiling that this row, or any later one, must beat."""
    metric, query, terms = search.metric, search.query, search.terms
    reach = threshold_from(search.best, query.number, row)
    if search.top_keys[0] < np.inf:
        reach = min(reach, farthest_at(metric, -search.top_keys[0], query, terms))
    return ceiling_to_beat(metric, relax(metric, reach, eps), query, terms)


@routine
def _measure_candidates(search: _Search, count: int) -> None:
    """The most promising first."""
    keys, rows, kept, bar = search.keys, search.rows, 0, _bar(search, 0, 0.0)
    for at in range(count):
        if -keys[at] > bar:
            simd.prefetch(search.vectors[0], rows[at])
            heap.push(keys, rows, kept, keys[at], rows[at])
            kept += 1
    heap.sort(keys, rows, kept)
    for at in range(-4, kept):
        if at + 4 < kept and -keys[at + 4] > bar:
            fetch(search.vectors, rows[at + 4])
        if at >= 0:
            bar = _bar(search, rows[at], 0.0)
            if -keys[at] > bar:
                measure(search.metric, search.vectors, rows[at], search.query, search.best)


@routine
def _keep(search: _Search, count: int, ceiling: float, row: int) -> int:
    """Add one to so many candidates, and say how many there are then."""
    if count == _MOST_CANDIDATES:
        _measure_candidates(search, count)
        count = 0
    search.keys[count], search.rows[count] = -ceiling, row
    if len(search.top_rows) and -ceiling < search.top_keys[0]:
        heap.replace_top(search.top_keys, search.top_rows, len(search.top_rows), -ceiling, row)
    return count + 1


@helper
def _search_windows(search: _Search, index: Postings, eligible: Array, eps: float) -> None:
    ceilings, bounds = simd.on_stack(WINDOW, np.float32), simd.on_stack(_BLOCKS, np.float32)
    kept, terms, number = simd.on_stack(_BLOCKS, np.int64), search.terms, search.query.number
    rows, candidates = len(search.vectors[0]) - 1, 0
    for at in range(0, min(WINDOW, rows), BLOCK):
        clear(ceilings, at)
    for first in range(0, rows, WINDOW):
        blocks = (min(WINDOW, rows - first) + BLOCK - 1) // BLOCK
        add_rare(index.postings, terms, first + WINDOW, WINDOW / (rows - first), ceilings)
        bound_blocks(index, terms, first // BLOCK, blocks, bounds)
        bar, relaxed = _bar(search, first, 0.0), simd.splat(_bar(search, first, eps), 16)
        count, skipped = 0, simd.splat(np.float32(-np.inf), 16)
        for block in range(blocks):
            peaks = peaks_of(ceilings, block * BLOCK) + simd.splat(bounds[np.uint64(block)], 16)
            if simd.at_most(peaks, relaxed) == _ALL_LANES:
                skipped = simd.larger(skipped, peaks)
                clear(ceilings, block * BLOCK)
            else:
                if count < _BLOCKS_AHEAD:
                    fetch_block(index, terms, first + block * BLOCK)
                kept[count], count = first + block * BLOCK, count + 1
        highest = simd.largest(skipped)
        if highest > bar:
            discard(search.best, number, nearest_at(search.metric, highest, search.query, terms))
        spend(search.best, number, 0, (blocks + count * BLOCK) * len(terms.frequent))
        for at in range(count):
            start = kept[at]
            add_frequent(index, terms, start, kept[min(at + _BLOCKS_AHEAD, count - 1)], ceilings)
            bits = ~simd.at_most(simd.load(ceilings, start - first, BLOCK), simd.splat(bar, BLOCK))
            while bits:
                row, bits = start + simd.lowest_bit(bits), bits & bits - 1
                if row < rows and ceilings[row - first] > bar and is_eligible(eligible, row):
                    candidates = _keep(search, candidates, ceilings[row - first], row)
                    bar = _bar(search, row + 1, 0.0)
            clear(ceilings, start - first)
    _measure_candidates(search, candidates)


@helper
def _search_all(
    metric: int,
    vectors: Csr,
    index: Postings,
    eligible: Array,
    queries: Csr,
    scratch: tuple[Array, ...],
    best: Collector,
    eps: float,
) -> None:
    table, places, room, top_keys, top_rows = scratch
    keys = simd.on_stack(_MOST_CANDIDATES, np.float64)
    rows = simd.on_stack(_MOST_CANDIDATES, np.int64)
    for number in range(len(queries[0]) - 1):
        query = query_at(queries, number, table)
        terms = terms_of(index, query, places, room, best)
        for at in range(len(top_keys)):
            top_keys[at], top_rows[at] = np.inf, 0
        own_rows = top_rows[: len(top_rows) - 1 if best.tally[number, TIGHTENS] else 0]
        search = _Search(metric, vectors, query, terms, best, keys, rows, top_keys, own_rows)
        _search_windows(search, index, eligible, eps)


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
    longest, k = longest_row(queries), best.rows.shape[1]
    scratch = (
        np.empty(table_size(longest), np.int32),
        np.empty(longest, np.int32),
        np.empty(longest, TERM),
        np.empty(k + 1),
        np.empty(k + 1, np.int64),
    )
    _search_all(metric, vectors, Postings(*arrays), eligible, queries, scratch, best, eps)
