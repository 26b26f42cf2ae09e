"""The search kernel's entry: it makes room, places the queries, and reports what it skipped."""

import numpy as np

from annidx.kernels.best import Best, discard, spend
from annidx.kernels.compiler import Array, kernel, routine
from annidx.kernels.reference import by_reference
from annidx.kernels.simd import aligned
from annidx.kinds.coded.branches import SWEEP_POOL, SWEEP_VISITS, probe, sweep
from annidx.kinds.coded.layout import BLOCK, FAN_OUT, Codes
from annidx.kinds.coded.lines import RUN
from annidx.kinds.coded.sieve import TOGETHER
from annidx.kinds.coded.space import Scratch, Space, from_space, place_query
from annidx.kinds.coded.state import (
    MARGIN,
    SCORE,
    SKIPPED,
    Job,
    Pool,
    Reading,
    Sifted,
    Visits,
    Walk,
    follow_limit,
)

# Before a sweep: the effort of the probe, and the largest share of the leaves that it may take.
_SEED_EFFORT, _SEED_SHARE = 1.0, 1 / 32
_GUESSED_SLACK = 0.25


@routine
def _run(whole: Job, scratch: Scratch, effort: float) -> int:
    job = by_reference(whole)
    metric, space, nodes, placed = job.metric, job.space, len(job.codes.nodes), 0
    for query in range(len(job.queries)):
        gauges = job.gauges[query]
        gauges[MARGIN], gauges[SCORE] = place_query(
            metric, space, job.queries[query], scratch, job.points[query], job.tails[query]
        )
        if gauges[MARGIN] >= 0.0:
            spend(job.best, query, 0, space.rotation.size * 2)
            job.walk.active[0, placed] = query
            placed += 1

    guessing, active = effort >= 0.0, job.walk.active[0]
    most_leaves = nodes if guessing else 2 + int(nodes * _SEED_SHARE)
    for i in range(placed):
        job.gauges[active[i], SKIPPED] = 0.0 if guessing else np.inf
        follow_limit(job, active[i])
        probe(job, active[i], effort if guessing else _SEED_EFFORT, most_leaves)
    if not guessing:
        sweep(job, placed)
    for i in range(placed):
        gauges = job.gauges[active[i]]
        if gauges[SKIPPED] < np.inf:
            bound = from_space(metric, space, gauges[MARGIN], gauges[SCORE], gauges[SKIPPED])
            discard(job.best, active[i], bound)
    return placed


@kernel
def search(
    metric: int,
    space_arrays: tuple[Array, ...],
    code_arrays: tuple[Array, ...],
    sizes: tuple[int, int, int],
    vectors: Array,
    eligible: Array,
    queries: Array,
    best: Best,
    gauges: Array,
    eps: float,
    effort: float,
    trim: float,
) -> int:
    """Search to within eps or, given an effort that is not negative, only probe.

    Returns how many queries were searched. The rest, whose MARGIN in `gauges` is negative, do not
    fit in the space of the codes.
    """
    space, codes = Space(*space_arrays), Codes(*code_arrays)
    (levels, branches, largest_leaf), count, lines = sizes, len(queries), len(codes.lines)
    head, room = (codes.frames.shape[1] - BLOCK) // 2, SWEEP_POOL + largest_leaf + BLOCK
    reals = np.zeros((2, space.rotation.shape[1]), np.float64)
    shorts = aligned(np.empty((3, space.rotation.shape[1]), np.int16))
    pairs, numbers = np.empty((3, room), np.int64), np.empty((4, room), np.float32)
    visits = Visits(
        pairs[0],
        np.empty((SWEEP_VISITS + 1, head), np.int8),
        np.empty((SWEEP_VISITS, 2), np.float32),
    )
    padded = (largest_leaf + 63) & -64
    facts = aligned(np.empty((3, padded), np.uint32))
    dots = aligned(np.empty((TOGETHER + 2, padded), np.int32))
    marks = np.empty((TOGETHER, padded // BLOCK), np.int16)
    sifted = Sifted(facts[0], dots, marks, facts[1], dots[TOGETHER])
    reading = Reading(
        aligned(np.empty((RUN + 1, BLOCK), np.float32)),
        np.empty((1, RUN), np.uint32)[0],
        np.empty((3, RUN), np.float64),
    )
    walk = Walk(
        np.zeros((count, len(codes.nodes)), np.int8),
        np.empty((branches, FAN_OUT + BLOCK), np.float32),
        np.empty(branches, np.float64),
        np.empty(branches, np.int64),
        np.empty((levels, 4), np.int64),
        np.empty((levels, count), np.int64),
        np.empty((levels, count, FAN_OUT), np.float32),
    )
    job = Job(
        metric,
        space,
        codes,
        vectors,
        eligible,
        queries,
        best,
        eps,
        trim,
        _GUESSED_SLACK if effort >= 0.0 else 1.0,
        aligned(np.zeros((count + 1, head + 64 * lines), np.float32)),
        np.empty((count, lines + 1), np.float32),
        gauges,
        visits,
        sifted,
        reading,
        Pool(pairs[1], numbers[0], numbers[1]),
        Pool(pairs[2], numbers[2], numbers[3]),
        walk,
    )
    return _run(job, (reals[0], reals[1], shorts[0], shorts[1]), effort)
