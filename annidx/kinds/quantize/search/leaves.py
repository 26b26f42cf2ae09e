"""Visiting leaves, which yields candidates."""

import numpy as np

from annidx.jit.decorators import routine
from annidx.kernels import simd
from annidx.kernels.collector import is_eligible, spend
from annidx.kinds.quantize.coarse import lanes, leaf_bound, less_error, quantize_query, score_block
from annidx.kinds.quantize.layout import BLOCK, COUNT, FIRST
from annidx.kinds.quantize.search.blocks import TOGETHER, scan_blocks, scan_blocks_together
from annidx.kinds.quantize.search.refine import refine
from annidx.kinds.quantize.search.state import (
    Job,
    as_index,
    check_blocks,
    owner_of,
    pair,
    place_of,
    request_blocks,
    skips,
)


@routine
def _take_survivors(job: Job, visit: int, scan: int, held: int) -> int:
    """Add the rows marked in that row of `job.scanned` to the candidates, with their bounds."""
    visits, scanned, levels, eligible = job.visits, job.scanned, job.codes.levels, job.eligible
    leaf, query = place_of(visits.pairs[visit]), owner_of(visits.pairs[visit])
    first, count = job.codes.nodes[leaf, FIRST], job.codes.nodes[leaf, COUNT]
    dots, marks, pairs, added = scanned.dots[scan], scanned.marks[scan], job.candidates.pairs, 0
    block_bytes = 4 * (2 * visits.weights.shape[1] + BLOCK)
    spend(job.best, query, 0, (count + BLOCK - 1) // BLOCK * block_bytes)
    for start in range(0, count, 64):
        survivors = simd.total(simd.reinterpret(simd.load(marks, start >> 4, 4), np.int64))
        if count - start < 64:
            survivors &= (1 << count - start) - 1
        while survivors:
            i, at = as_index(start + simd.lowest_bit(survivors)), as_index(added)
            survivors &= survivors - 1
            simd.prefetch(levels, 16 * (first + i))
            pairs[as_index(held + at)] = pair(first + i, query)
            scanned.kept_factors[at], scanned.kept_dots[at] = scanned.factors[i], dots[i]
            added += is_eligible(eligible, first + i)

    share, own_rest = job.states[query].error_share, lanes(job.rest_norms[query, 0])
    credit = own_rest * lanes(job.states[query].credit)
    for i in range(0, added, BLOCK):
        rows = score_block(
            job.codes.quantizers[leaf],
            simd.load(scanned.kept_factors, i, BLOCK),
            simd.load(scanned.kept_dots, i, BLOCK),
            visits.constants[visit],
            visits.dot_units[visit],
        )
        coarse = rows.square - lanes(1 - share * share) * rows.error_bound * rows.error_bound
        gaps, errors = own_rest - rows.rest_norm, lanes(share) * rows.error_bound
        whole = simd.multiply_add(gaps, gaps, simd.multiply_add(credit, rows.rest_norm, coarse))
        floors, bounds = less_error(coarse, errors), less_error(whole, errors)
        simd.store(job.candidates.squares, held + i, floors * floors)
        simd.store(job.candidates.nearness, held + i, lanes(0.0) - bounds * bounds)
    return held + added


@routine
def scan_leaves(job: Job, count: int, held: int, full: int) -> int:
    """Make the first `count` visits, refining the `held` candidates whenever they are `full`.

    Returns how many are held then.
    """
    quantizers, points, visits, pairs = (
        job.codes.quantizers,
        job.points,
        job.visits,
        job.visits.pairs,
    )
    bounds, kept = visits.constants, 0  # The constants are not yet known.
    for i in range(count):
        leaf, query = place_of(pairs[i]), owner_of(pairs[i])
        bounds[i] = leaf_bound(quantizers[leaf], points[query], visits.weights.shape[1])
        spend(job.best, query, 0, quantizers.strides[0])
    for i in range(count):
        pairs[kept] = pairs[i]
        kept += not skips(job, owner_of(pairs[i]), bounds[i])
    for i in range(kept):
        if i == 0 or place_of(pairs[i - 1]) != place_of(pairs[i]):
            request_blocks(job, job.codes.nodes[place_of(pairs[i])])
        visits.constants[i], visits.dot_units[i] = quantize_query(
            quantizers[place_of(pairs[i])], points[owner_of(pairs[i])], visits.weights[i]
        )
    start = end = 0
    for i in range(kept):
        if i == end:
            leaf = place_of(pairs[i])
            is_cold = i == 0 or place_of(pairs[i - 1]) != leaf
            if is_cold:
                check_blocks(job, owner_of(pairs[i]), job.codes.nodes[leaf])
            if i + TOGETHER <= kept and place_of(pairs[i + TOGETHER - 1]) == leaf:
                start, end = i, i + TOGETHER
                scan_blocks_together(job, leaf, i, is_cold)
            else:
                start, end = i, i + 1
                scan_blocks(job, leaf, i, is_cold)
        held = _take_survivors(job, i, i - start, held)
        if held >= full:
            refine(job, held)
            held = 0
    return held
