"""Finding leaves. Each query *probes* those nearest to it; then all *sweep* the rest together.

Probing finds most neighbours, so the sweep starts with a limit that is nearly final. The sweep
goes in storage order, and reads each node once for the whole batch.
"""

import numpy as np

from annidx.kernels import heap, simd
from annidx.kernels.best import spend
from annidx.kernels.compiler import Array, routine
from annidx.kinds.coded.heads import aim, dot_block, lanes, less_slack, score_block
from annidx.kinds.coded.layout import BLOCK, COUNT, FIRST, IS_LEAF, WORD
from annidx.kinds.coded.leaves import scan_leaves
from annidx.kinds.coded.refine import drain, take_largest
from annidx.kinds.coded.state import REACH, Job, pair, skips, unpair

# Going in larger steps overlaps more memory fetches; smaller ones tighten the limit sooner.
SWEEP_VISITS, SWEEP_POOL = 64, 512
_PROBE_VISITS, _PROBE_POOL = 2, 32
_OPTIMISM = (
    0.25  # A branch's nearest leaf is nearer than its mean by about this share of its radius.
)
_FIRST_WORDS = 512  # Of a leaf, fetched when it is chosen.


@routine
def _score_children(job: Job, branch: int, query: int, slack_share: float, gaps: Array) -> None:
    """Write the distance to each child's mean, less a share of its radius: 1 gives a bound."""
    (nodes, frames, blocks, _), weights = job.codes, job.visits.weights[-1]
    aimed = aim(frames[branch], job.points[query], weights)
    word, own_tail = nodes[branch, WORD], lanes(job.tails[query, 0])
    for i in range(0, nodes[branch, COUNT], BLOCK):
        facts = simd.load(blocks, word + 2 * len(weights), BLOCK)
        dots = dot_block(blocks, word, weights)
        squares, tails, slacks = score_block(frames[branch], facts, dots, aimed)
        word += 2 * len(weights) + BLOCK
        squares = simd.multiply_add(own_tail - tails, own_tail - tails, squares)
        simd.store(gaps, i, less_slack(squares, slacks * lanes(slack_share)))
    spend(job.best, query, 0, frames.strides[0] + 4 * (word - nodes[branch, WORD]))


@routine
def _queue_next_child(job: Job, branch: int, queued: int) -> int:
    nodes, walk = job.codes.nodes, job.walk
    place, key = take_largest(walk.promise[branch], nodes[branch, COUNT])
    if place < 0:
        return queued
    child = nodes[branch, FIRST] + place
    heap.push(walk.queue_keys, walk.queue_items, queued, np.float64(key), pair(child, branch))
    return queued + 1


@routine
def _open_branch(job: Job, branch: int, query: int, queued: int) -> int:
    nodes, promise = job.codes.nodes, job.walk.promise[branch]
    _score_children(
        job, branch, query, 0.0 if nodes[nodes[branch, FIRST], IS_LEAF] else _OPTIMISM, promise
    )
    for i in range(0, nodes[branch, COUNT], BLOCK):
        simd.store(promise, i, lanes(0.0) - simd.load(promise, i, BLOCK))
    simd.store(promise, nodes[branch, COUNT], lanes(-np.inf))
    return _queue_next_child(job, branch, queued)


@routine
def probe(job: Job, query: int, effort: float, most_leaves: int) -> None:
    """Scan leaves, nearest mean first, until rank · (lag / limit)² exceeds the effort.

    A leaf's lag is how much farther its mean is than the nearest. A query that lies well inside
    one leaf, or has close neighbours, therefore stops early.
    """
    (nodes, frames, blocks, _), walk = job.codes, job.walk
    pooled = visits = rank = node = 0
    queued, nearest = _open_branch(job, node, query, 0), np.inf
    while queued:
        key, item = heap.pop(walk.queue_keys, walk.queue_items, queued)
        node, parent = unpair(item)
        reach, lag = job.gauges[query, REACH], max(0.0, -key - nearest)
        spent = (rank + 1) * lag * lag > effort * reach * reach or rank >= most_leaves
        if reach < 0.0 or (spent and reach < np.inf):
            break
        queued = _queue_next_child(job, parent, queued - 1)
        if not nodes[node, IS_LEAF]:
            queued = _open_branch(job, node, query, queued)
            continue
        for j in range(0, min(frames.shape[1], _FIRST_WORDS), BLOCK):
            simd.prefetch(frames, node * frames.shape[1] + j)
        for j in range(0, _FIRST_WORDS, BLOCK):
            simd.prefetch(blocks, nodes[node, WORD] + j)
        walk.seen[query, node], job.visits.pairs[visits] = 1, pair(node, query)
        nearest, rank, visits = min(nearest, -key), rank + 1, visits + 1
        if visits == _PROBE_VISITS or reach == np.inf:
            pooled = scan_leaves(job, visits, pooled, _PROBE_POOL if reach < np.inf else 1)
            visits = 0
    drain(job, scan_leaves(job, visits, pooled, SWEEP_POOL))


@routine
def sweep(job: Job, count: int) -> None:
    """Visit every leaf that the first `count` active queries need and have not seen."""
    nodes, walk = job.codes.nodes, job.walk
    path, active, bounds = walk.path, walk.active, walk.bounds
    path[0, 0], path[0, 1], path[0, 2], path[0, 3] = 0, 0, 1, count
    level = pooled = visits = 0
    while level >= 0:
        first, node = path[level, 0], path[level, 1]
        if node == path[level, 2]:
            level -= 1
            continue
        path[level, 1] += 1
        entered = 0
        for i in range(path[level, 3]):
            query = active[level, i]
            if walk.seen[query, node] or (
                node and skips(job, query, bounds[level, i, node - first])
            ):
                continue
            if nodes[node, IS_LEAF]:
                job.visits.pairs[visits] = pair(node, query)
                visits += 1
                if visits == SWEEP_VISITS:
                    pooled, visits = scan_leaves(job, visits, pooled, SWEEP_POOL), 0
            else:
                _score_children(job, node, query, 1.0, bounds[level + 1, entered])
                active[level + 1, entered] = query
                entered += 1
        if entered:
            level += 1
            path[level, 0] = path[level, 1] = nodes[node, FIRST]
            path[level, 2], path[level, 3] = nodes[node, FIRST] + nodes[node, COUNT], entered
    drain(job, scan_leaves(job, visits, pooled, SWEEP_POOL))
