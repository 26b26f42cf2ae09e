"""The search: each query first probes the leaves nearest to it, then all sweep the rest together.

Probing finds most neighbours, so the sweep starts with a limit that is nearly final. The sweep
goes in storage order and reads each node once for the whole batch. A search by recall is the
probe alone.
"""

import numpy as np

from annidx.kernels import heap, simd
from annidx.kernels.best import Best, discard, is_eligible, measure, spend
from annidx.kernels.compiler import Array, helper, kernel, routine
from annidx.kinds.coded import state
from annidx.kinds.coded.heads import aim, lanes, score_block
from annidx.kinds.coded.layout import BLOCK, COUNT, FAN_OUT, FIRST, IS_LEAF, WORD, Codes
from annidx.kinds.coded.rows import drain, scan_leaf
from annidx.kinds.coded.space import ROTATION_LANES, Space, from_space, place_query
from annidx.kinds.coded.state import POOL_FULL, REACH, RELAXED, Job, Pool, follow_limit, skips

# A branch's nearest leaf tends to be nearer than its mean by this share of its radius.
_BRANCH_OPTIMISM = 0.25
# Before a sweep: how wide to probe, and the largest share of the nodes to spend on it.
_SEED_WIDTH, _SEED_SHARE = 0.2, 1 / 32
_GUESSED_SLACK = 0.25


@helper
def _score_children(job: Job, branch: int, query: int, gaps: Array, bounds: Array) -> None:
    """For each child: the distance to its mean, and a lower bound for its rows."""
    nodes, frames, blocks, _ = job.codes
    at = aim(frames[branch], job.points[query], job.weights)
    word = nodes[branch, WORD]
    for i in range(0, nodes[branch, COUNT], BLOCK):
        squares, tails, slacks = score_block(blocks, word, job.weights, at)
        word += 2 * len(job.weights) + BLOCK
        rest = lanes(job.tails[query, 0]) - tails
        to_means = simd.root(simd.larger(simd.multiply_add(rest, rest, squares), lanes(0.0)))
        simd.store(gaps, i, to_means)
        simd.store(bounds, i, simd.larger(to_means - slacks, lanes(0.0)))
    spend(job.best, query, 0, frames.strides[0] + 4 * (word - nodes[branch, WORD]))


@routine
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
    queued, pooled, nearest = 1, 0, np.inf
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
            pooled = scan_leaf(job, node, query, pooled)
            if pooled >= POOL_FULL or reach == np.inf:
                drain(job, pooled)
                pooled = 0
            continue
        _score_children(job, node, query, gaps, bounds)
        for i in range(nodes[node, COUNT]):
            child, gap = nodes[node, FIRST] + i, gaps[i]
            if not nodes[child, IS_LEAF]:
                gap -= _BRANCH_OPTIMISM * (gap - bounds[i])
            if gap <= cutoff and bounds[i] <= job.gauges[query, RELAXED]:
                heap.push(nearness, waiting, queued, -gap, child)
                queued += 1
    drain(job, pooled)


@routine
def _sweep(job: Job, seen: Array, path: Array, active: Array, bounds: Array, gaps: Array) -> None:
    """Visit depth first, with the queries that still need each node, every leaf not yet seen.

    For each level, `path` holds the next child, the last, and the number of `active` queries.
    """
    nodes = job.codes.nodes
    level = pooled = 0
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
                pooled = scan_leaf(job, node, query, pooled)
                if pooled >= POOL_FULL:
                    drain(job, pooled)
                    pooled = 0
            else:
                _score_children(job, node, query, gaps, bounds[level + 1, entered])
                active[level + 1, entered] = query
                entered += 1
        if entered:
            level += 1
            path[level, 0] = path[level, 3] = nodes[node, FIRST]
            path[level, 1], path[level, 2] = nodes[node, FIRST] + nodes[node, COUNT], entered
    drain(job, pooled)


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
    eps: float,
    width: float,
    tail_cosine: float,
) -> None:
    """Search to within eps or, given a `width` that is not negative, only probe that wide."""
    space, codes = Space(*space_arrays), Codes(*code_arrays)
    count, nodes, line_count = len(queries), len(codes.nodes), len(codes.lines)
    head, room, guessing = (
        (codes.frames.shape[1] - BLOCK) // 2,
        POOL_FULL + largest_leaf,
        width >= 0,
    )
    places, numbers = np.empty((2, room), np.int64), np.empty((3, room + BLOCK), np.float32)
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
        _GUESSED_SLACK if guessing else 1.0,
        np.zeros((count, head + 64 * line_count), np.float32),
        np.empty((count, line_count + 1), np.float32),
        np.empty((count, 5), np.float64),
        np.empty(head, np.int8),
        Pool(places[0], places[1], numbers[0], numbers[1], numbers[2]),
    )
    centred = np.zeros(len(space.origin) + ROTATION_LANES)
    seen = np.zeros((count, nodes), np.bool_)
    queue = np.empty((1, nodes), np.float32)[0], np.empty((1, nodes), np.int64)[0]
    scores = np.empty((2, FAN_OUT), np.float32)
    path, active = np.empty((levels + 1, 4), np.int64), np.empty((levels + 1, count), np.int64)
    bounds = np.empty((levels + 1, count, FAN_OUT), np.float32)

    placed = 0
    for query in range(count):
        gauges = job.gauges[query]
        margin, gauges[state.SCORE] = place_query(
            metric, space, queries[query], centred, job.points[query], job.tails[query]
        )
        gauges[state.MARGIN], gauges[state.SKIPPED] = margin, np.inf
        spend(best, query, 0, space.rotation.size * 2)
        if margin < 0.0:
            for row in range(len(vectors)):
                if is_eligible(eligible, row):
                    measure(metric, vectors, row, queries, query, best)
            continue
        active[0, placed], bounds[0, placed, 0] = query, 0.0
        placed += 1
    for i in range(placed):
        query = active[0, i]
        follow_limit(job, query)
        budget = nodes if guessing else 2 + int(nodes * _SEED_SHARE)
        _probe(job, query, width if guessing else _SEED_WIDTH, budget, seen[query], queue, scores)
        if guessing:
            job.gauges[query, state.SKIPPED] = 0.0
    if not guessing:
        path[0, 0], path[0, 1], path[0, 2], path[0, 3] = 0, 1, placed, 0
        _sweep(job, seen, path, active, bounds, scores[0])
    for query in range(count):
        gauges = job.gauges[query]
        if gauges[state.SKIPPED] < np.inf:
            margin, score = gauges[state.MARGIN], gauges[state.SCORE]
            discard(best, query, from_space(metric, space, margin, score, gauges[state.SKIPPED]))
