"""Adding up the ceilings of a window of rows, which is small enough to stay in the first cache."""

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd
from annidx.kernels.scatter import add_at
from annidx.kernels.simd import Lanes
from annidx.kinds.sparse.postings import AT_ONCE, BLOCK, Postings
from annidx.kinds.sparse.terms import Terms

WINDOW = 8192
_MOST_AHEAD = 256
_ONES_THEN_ZEROS = np.repeat(np.array([1, 0], np.float32), AT_ONCE)


@helper
def add_rare(postings: Array, terms: Terms, stop_row: int, share: float, ceilings: Array) -> None:
    """Add the postings that are still to read, up to a row: about this share of them."""
    last = simd.splat(np.uint32(min(stop_row << 8, 1 << 32) - 1), AT_ONCE)
    eight, byte = simd.splat(np.uint32(8), AT_ONCE), simd.splat(np.uint32(255), AT_ONCE)
    window = simd.splat(np.uint32(WINDOW - 1), AT_ONCE)
    for number in range(len(terms.rare)):
        term = terms.rare[number]
        at, stop, count = term["next"], term["stop"], AT_ONCE
        base, slope = simd.splat(term["base"], AT_ONCE), simd.splat(term["slope"], AT_ONCE)
        ahead = 2 * AT_ONCE + min(int((stop - at) * share), _MOST_AHEAD)  # About a window's worth.
        while count == AT_ONCE:
            some = simd.load(postings, at, AT_ONCE)
            simd.prefetch(postings, at + ahead)
            count = min(simd.lowest_bit(~simd.at_most(some, last)), stop - at)
            if count:
                added = simd.multiply_add(simd.convert(some & byte, np.float32), slope, base)
                is_wanted = simd.load(_ONES_THEN_ZEROS, AT_ONCE - count, AT_ONCE)
                add_at(ceilings, some >> eight & window, added * is_wanted)
            if count < AT_ONCE:
                term["next"] = at + count
            at += AT_ONCE  # Adding the count would make each load wait for the last.


@helper
def _sixteen(codes: Array, position: int) -> Lanes:
    return simd.convert(simd.load(codes, position, 16), np.float32)


@helper
def bound_blocks(index: Postings, terms: Terms, first: int, count: int, bounds: Array) -> None:
    """The most that the frequent columns and the offsets add to any row of each of some blocks."""
    for at in range(0, count, AT_ONCE):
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
def peaks_of(ceilings: Array, at: int) -> Lanes:
    """Sixteen ceilings that include the highest of a block."""
    low = simd.larger(simd.load(ceilings, at, 16), simd.load(ceilings, at + 16, 16))
    high = simd.larger(simd.load(ceilings, at + 32, 16), simd.load(ceilings, at + 48, 16))
    return simd.larger(low, high)


@helper
def clear(ceilings: Array, at: int) -> None:
    simd.store(ceilings, at, simd.splat(np.float32(0), BLOCK))


@helper
def fetch_block(index: Postings, terms: Terms, row: int) -> None:
    for number in range(len(terms.frequent)):
        simd.prefetch(index.codes, terms.frequent[number]["next"] * index.codes.shape[1] + row)


@helper
def add_frequent(index: Postings, terms: Terms, row: int, ahead: int, ceilings: Array) -> None:
    """For the block that starts at `row`. That which starts at `ahead` is fetched meanwhile."""
    at = row & WINDOW - 1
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
