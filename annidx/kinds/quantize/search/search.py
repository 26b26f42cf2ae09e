"""The search kernel's entry: it makes room, places the queries, and reports what it skipped."""

import math

import numpy as np

from annidx.jit.decorators import Array, kernel, routine
from annidx.jit.reference import by_reference
from annidx.kernels.collector import Collector, discard, is_eligible, measure, spend
from annidx.kernels.numpy_scan import scanned_until_compiled
from annidx.kernels.simd import aligned
from annidx.kinds.quantize.layout import BLOCK, FAN_OUT, Codes
from annidx.kinds.quantize.search.blocks import TOGETHER
from annidx.kinds.quantize.search.branches import (
    PATH_COLUMNS,
    SWEEP_CANDIDATES,
    SWEEP_VISITS,
    probe,
    sweep,
)
from annidx.kinds.quantize.search.levels import RUN
from annidx.kinds.quantize.search.novelty import Guide, novelty
from annidx.kinds.quantize.search.state import (
    LIKELY_ERROR_SHARE,
    Candidates,
    Job,
    LevelRun,
    Probing,
    QueryState,
    Scanned,
    Traversal,
    Visits,
    follow_threshold,
)
from annidx.kinds.quantize.transform import Scratch, Transform, from_radius, place_query

# Before a sweep: the budget of the probe, and the largest share of the leaves that it may take.
_FIRST_BUDGET, _FIRST_SHARE = 1.0, 1 / 32
_MOST_NOVELTY = 8.0  # Past this, calibration says nothing of a query, and its search is exact.


@routine
def _run(whole: Job, scratch: Scratch) -> None:
    job = by_reference(whole)
    metric, transform, active, placed = job.metric, job.transform, job.traversal.active[0], 0
    for query in range(len(job.queries)):
        state = job.states[query]
        state.margin, state.score = place_query(
            metric, transform, job.queries[query], scratch, job.points[query], job.rest_norms[query]
        )
        if state.margin >= 0.0:
            spend(job.best, query, 0, transform.rotation.size * 2)
            active[placed] = query
            placed += 1
            continue
        for row in range(len(job.vectors)):  # The query does not fit in the space of the codes.
            if is_eligible(job.eligible, row):
                measure(metric, job.vectors, row, job.queries, query, job.best)

    nodes, swept = len(job.codes.nodes), 0
    for i in range(placed):
        query, found = active[i], np.inf
        if job.probing.probe_budget >= 0.0:
            found = novelty(job.guide, job.points[query], np.float64(job.rest_norms[query, 0]))
        state, most_leaves = job.states[query], nodes
        state.skipped, state.budget = np.inf, _FIRST_BUDGET
        if found < _MOST_NOVELTY:
            state.novelty, state.error_share = 1.0 + math.log(max(found, 1.0)), LIKELY_ERROR_SHARE
        else:
            state.novelty, state.error_share = np.inf, 1.0
            active[swept], most_leaves = query, 2 + int(nodes * _FIRST_SHARE)
            swept += 1
        follow_threshold(job, query)
        probe(job, query, most_leaves)
    if swept:
        sweep(job, swept)
    for i in range(swept):
        state = job.states[active[i]]
        if state.skipped < np.inf:
            bound = from_radius(metric, transform, state.margin, state.score, state.skipped)
            discard(job.best, active[i], bound)


@scanned_until_compiled(8.0)
@kernel
def search(
    metric: int,
    transform_arrays: tuple[Array, ...],
    code_arrays: tuple[Array, ...],
    guide_arrays: tuple[Array, ...],
    height: int,
    branches: int,
    largest_leaf: int,
    vectors: Array,
    eligible: Array,
    queries: Array,
    best: Collector,
    eps: float,
    probe_budget: float,
    trim: float,
    usual_radius: float,
    haste: float,
) -> None:
    """Search to within eps or, given a budget that is not negative, only probe."""
    transform, codes, count = Transform(*transform_arrays), Codes(*code_arrays), len(queries)
    coarse_dim, levels = (codes.quantizers.shape[1] - BLOCK) // 2, len(codes.levels)
    # Arrays of a type are allocated together, since each allocation takes time to run and compile.
    room, padded = SWEEP_CANDIDATES + largest_leaf + BLOCK, (largest_leaf + 63) & -64
    pairs, numbers = np.empty((3, room), np.int64), np.empty((6, room), np.float32)
    factors = aligned(np.empty((4, padded), np.uint32))
    dots = aligned(np.empty((TOGETHER + 2, padded), np.int32))
    own, reals = np.empty((3, RUN), np.float64), np.zeros((2, transform.rotation.shape[1]))
    shorts = aligned(np.empty((3, transform.rotation.shape[1]), np.int16))
    points = aligned(np.zeros((count + 1, coarse_dim + 64 * levels), np.float32))
    rest_norms = np.empty((count, levels + 1), np.float32)
    states = np.zeros(count, QueryState)
    visits = Visits(
        pairs=pairs[0],
        weights=np.empty((SWEEP_VISITS + 1, coarse_dim), np.int8),
        constants=numbers[4],
        dot_units=numbers[5],
    )
    scanned = Scanned(
        factors=factors[0],
        dots=dots,
        marks=np.empty((TOGETHER, padded // BLOCK), np.int16),
        kept_factors=factors[1],
        kept_dots=dots[TOGETHER],
    )
    run = LevelRun(
        sums=aligned(np.empty((RUN + 1, BLOCK), np.float32)),
        trailers=factors[2],
        rest_norms=own[0],
        credits=own[1],
        radii=own[2],
    )
    candidates = Candidates(pairs=pairs[1], squares=numbers[0], nearness=numbers[1])
    seeds = Candidates(pairs=pairs[2], squares=numbers[2], nearness=numbers[3])
    traversal = Traversal(
        seen=np.zeros((count, len(codes.nodes)), np.int8),
        promise=np.empty((branches, FAN_OUT + BLOCK), np.float32),
        queue_keys=np.empty(branches, np.float64),
        queue_items=np.empty(branches, np.int64),
        path=np.empty((height, PATH_COLUMNS), np.int64),
        active=np.empty((height, count), np.int64),
        bounds=np.empty((height, count, FAN_OUT), np.float32),
    )
    # Numba cannot compile a call with this many keywords.
    job = Job(
        metric,
        transform,
        codes,
        vectors,
        eligible,
        queries,
        best,
        eps,
        Probing(probe_budget, trim, usual_radius, haste),
        Guide(*guide_arrays),
        points,
        rest_norms,
        states,
        visits,
        scanned,
        run,
        candidates,
        seeds,
        traversal,
    )
    scratch = Scratch(centred=reals[0], residue=reals[1], high=shorts[0], low=shorts[1])
    _run(job, scratch)
