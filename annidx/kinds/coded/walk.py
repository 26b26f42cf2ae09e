"""The search: each query first probes the leaves nearest to it, then all sweep the rest together.

Probing finds most neighbours, so the sweep starts with a limit that is nearly final. The sweep
goes in storage order and reads each node once for the whole batch. A search by recall is the
probe alone.
"""

import numpy as np

from annidx.kernels import heap, simd
from annidx.kernels.best import Best, discard, spend
from annidx.kernels.compiler import Array, helper, kernel, routine
from annidx.kernels.reference import by_reference
from annidx.kinds.coded import state
from annidx.kinds.coded.heads import aim, lanes, less_slack, score_block, units_of
from annidx.kinds.coded.layout import BLOCK, COUNT, FAN_OUT, FIRST, IS_LEAF, WORD, Codes
from annidx.kinds.coded.leaves import scan_leaves
from annidx.kinds.coded.refine import drain
from annidx.kinds.coded.space import Space, from_space, place_query
from annidx.kinds.coded.state import QUERY_BITS, REACH, RELAXED, Job, follow_limit, skips

# A branch's nearest leaf tends to be nearer than its mean by this share of its radius.
_BRANCH_OPTIMISM = 0.25
# Before a sweep: how wide to probe, and the largest share of the nodes to spend on it.
_SEED_WIDTH, _SEED_SHARE = 0.2, 1 / 32
_GUESSED_SLACK = 0.25
# A large pool overlaps more memory fetches, and a small one tightens the limit sooner.
_PROBE_POOL, _SWEEP_POOL = 64, 512
_VISITS = 32


@routine
def _score_children(
    codes: Codes, branch: int, point: Array, tail: float, weights: Array, gaps: Array, bounds: Array
) -> int:
    """For each child: the distance to its mean, and a bound for its rows. Returns bytes read."""
    nodes, frames, blocks, _ = codes
    constant, dot_unit = aim(frames[branch], point, weights)
    units, word = units_of(frames[branch], len(weights), constant, dot_unit), nodes[branch, WORD]
    for i in range(0, nodes[branch, COUNT], BLOCK):
        squares, tails, slacks = score_block(blocks, word, weights, units)
        word += 2 * len(weights) + BLOCK
        squares = simd.multiply_add(lanes(tail) - tails, lanes(tail) - tails, squares)
        simd.store(gaps, i, less_slack(squares, lanes(0.0)))
        simd.store(bounds, i, less_slack(squares, slacks))
    return frames.strides[0] + 4 * (word - nodes[branch, WORD])


@helper
def _expand(job: Job, branch: int, query: int, gaps: Array, bounds: Array) -> None:
    point, tail, weights = job.points[query], job.tails[query, 0], job.visits.weights[0]
    spend(job.best, query, 0, _score_children(job.codes, branch, point, tail, weights, gaps, bounds))


@helper
def _probe(
    job: Job,
    query: int,
    width: float,
    budget: int,
    seen: Array,
    queue: tuple[Array, Array],
    scores: Array,
) -> None:
    """Scan leaves, nearest mean first, while they are within `width` limits of the nearest."""
    nodes, frames, blocks, _ = job.codes
    (nearness, waiting), gaps, bounds = queue, scores[0], scores[1]
    nearness[0], waiting[0] = 0.0, 0
    queued, pooled, nearest = np.int64(1), np.int64(0), np.inf
    while queued:
        key, node = heap.pop(nearness, waiting, queued)
        queued -= 1
        reach = job.gauges[query, REACH]
        cutoff = nearest + width * reach if reach < np.inf else np.inf
        if -key > cutoff or (budget <= 0 and reach < np.inf):
            break
        if queued:
            for j in range(0, min(frames.shape[1], 512), BLOCK):
                simd.prefetch(frames, waiting[0] * frames.shape[1] + j)
            for j in range(0, 512, BLOCK):
                simd.prefetch(blocks, nodes[waiting[0], WORD] + j)
        if nodes[node, IS_LEAF]:
            seen[node], nearest, budget = True, min(nearest, -key), budget - 1
            job.visits.pairs[0] = node << QUERY_BITS | query
            pooled = scan_leaves(job, np.int64(1), pooled, _PROBE_POOL if reach < np.inf else 1)
            continue
        _expand(job, node, query, gaps, bounds)
        for i in range(nodes[node, COUNT]):
            child, gap = nodes[node, FIRST] + i, gaps[i]
            if not nodes[child, IS_LEAF]:
                gap -= _BRANCH_OPTIMISM * (gap - bounds[i])
            if gap <= cutoff and bounds[i] <= job.gauges[query, RELAXED]:
                heap.push(nearness, waiting, queued, -gap, child)
                queued += 1
    drain(job, pooled)


@helper
def _sweep(job: Job, seen: Array, path: Array, active: Array, bounds: Array, gaps: Array) -> None:
    """Visit depth first, with the queries that still need each node, every leaf not yet seen.

    For each level, `path` holds the next child, the last, and the number of `active` queries.
    """
    nodes = job.codes.nodes
    level = pooled = visits = np.int64(0)
    while level >= 0:
        node, stop, count = path[level, 0], path[level, 1], path[level, 2]
        if node == stop:
            level -= 1
            continue
        path[level, 0] += 1
        entered = 0
        for i in range(count):
            query = active[level, i]
            if seen[query, node] or skips(job, query, bounds[level, i, node - path[level, 3]]):
                continue
            if nodes[node, IS_LEAF]:
                job.visits.pairs[visits] = node << QUERY_BITS | query
                visits += 1
                if visits == _VISITS:
                    pooled, visits = scan_leaves(job, visits, pooled, np.int64(_SWEEP_POOL)), 0
            else:
                _expand(job, node, query, gaps, bounds[level + 1, entered])
                active[level + 1, entered] = query
                entered += 1
        if entered:
            level += 1
            path[level, 0] = path[level, 3] = nodes[node, FIRST]
            path[level, 1], path[level, 2] = nodes[node, FIRST] + nodes[node, COUNT], entered
    drain(job, scan_leaves(job, visits, pooled, np.int64(_SWEEP_POOL)))


@routine
def _run(whole: Job, scratch: tuple[Array, ...], width: float, walk: tuple[Array, ...]) -> int:
    job = by_reference(whole)
    seen, nearness, waiting, scores, path, active, bounds = walk
    metric, space, guessing, placed = job.metric, job.space, width >= 0, 0
    for query in range(len(job.queries)):
        gauges = job.gauges[query]
        gauges[state.MARGIN], gauges[state.SCORE] = place_query(
            metric, space, job.queries[query], scratch, job.points[query], job.tails[query]
        )
        if gauges[state.MARGIN] >= 0.0:
            spend(job.best, query, 0, space.rotation.size * 2)
            active[0, placed], bounds[0, placed, 0] = query, 0.0
            placed += 1
    for i in range(placed):
        query = active[0, i]
        job.gauges[query, state.SKIPPED] = 0.0 if guessing else np.inf
        follow_limit(job, query)
        budget = seen.shape[1] if guessing else 2 + int(seen.shape[1] * _SEED_SHARE)
        reach = width if guessing else _SEED_WIDTH
        _probe(job, query, reach, budget, seen[query], (nearness[0], waiting[0]), scores)
    if not guessing:
        path[0, 0], path[0, 1], path[0, 2], path[0, 3] = 0, 1, placed, 0
        _sweep(job, seen, path, active, bounds, scores[0])
    for i in range(placed):
        gauges = job.gauges[active[0, i]]
        margin, score, skipped = gauges[state.MARGIN], gauges[state.SCORE], gauges[state.SKIPPED]
        if skipped < np.inf:
            discard(job.best, active[0, i], from_space(metric, space, margin, score, skipped))
    return placed


@kernel
def search(
    metric: int,
    space_arrays: tuple[Array, ...],
    code_arrays: tuple[Array, ...],
    levels: int,
    largest_leaf: int,
    vectors: Array,
    eligible: Array,
    queries: Array,
    best: Best,
    gauges: Array,
    eps: float,
    width: float,
    tail_cosine: float,
) -> int:
    """Search to within eps or, given a `width` that is not negative, only probe that wide.

    Returns how many queries were searched. The rest, whose MARGIN in `gauges` is negative, do not
    fit in the space of the codes.
    """
    space, codes = Space(*space_arrays), Codes(*code_arrays)
    count, nodes, lines = len(queries), len(codes.nodes), len(codes.lines)
    head, room = (codes.frames.shape[1] - BLOCK) // 2, _SWEEP_POOL + largest_leaf + BLOCK
    reals = np.zeros((2, space.rotation.shape[1]), np.float64)
    shorts = np.empty((2, space.rotation.shape[1]), np.int16)
    pairs, numbers = np.empty((2, room), np.int64), np.empty((2, room), np.float32)
    weights, terms = np.empty((_VISITS, head), np.int8), np.empty((_VISITS, 2), np.float32)
    job = Job(
        metric,
        space,
        codes,
        vectors,
        eligible,
        queries,
        best,
        eps,
        2.0 * (1.0 - tail_cosine),
        _GUESSED_SLACK if width >= 0 else 1.0,
        np.zeros((count, head + 64 * lines), np.float32),
        np.empty((count, lines + 1), np.float32),
        gauges,
        state.Visits(pairs[0], weights, terms),
        state.Pool(pairs[1], numbers[0], numbers[1]),
    )
    walk = (
        np.zeros((count, nodes), np.int8),
        np.empty((1, nodes), np.float32),
        np.empty((1, nodes), np.int64),
        np.empty((2, FAN_OUT), np.float32),
        np.empty((levels + 1, 4), np.int64),
        np.empty((levels + 1, count), np.int64),
        np.empty((levels + 1, count, FAN_OUT), np.float32),
    )
    return _run(job, (reals[0], reals[1], shorts[0], shorts[1]), width, walk)
