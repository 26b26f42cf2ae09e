"""Finding leaves. Each query *probes* those nearest to it; then all *sweep* the rest together.

Probing finds most neighbours, so the sweep starts with a threshold that is nearly final. The sweep
goes in storage order, and reads each node once for the whole batch.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel, routine
from annidx.jit.fallback import with_fallback
from annidx.kernels import heap, simd
from annidx.kernels.collector import spend
from annidx.kinds.quantize.coarse import dot_block, lanes, less_error, quantize_query, score_block
from annidx.kinds.quantize.layout import BLOCK, COUNT, FIRST, IS_LEAF, WORD
from annidx.kinds.quantize.search.leaves import scan_leaves
from annidx.kinds.quantize.search.refine import refine, take_largest
from annidx.kinds.quantize.search.state import Job, check_blocks, owner_of, pair, place_of, skips

# Going in larger steps overlaps more memory fetches; smaller ones tighten the threshold sooner.
SWEEP_VISITS, SWEEP_CANDIDATES = 64, 512
_PROBE_VISITS, _PROBE_CANDIDATES = 2, 32
# A branch's nearest leaf is nearer than its mean by about this share of its radius.
_OPTIMISM = 0.25
_FULL_LEAF = 0.75  # Lags count from the leaf that brings the rank to this.
_FIRST_WORDS = 512  # Of a leaf, fetched when it is chosen.

# Columns of `Traversal.path`: the first child, the next, the end, and how many queries are active.
PATH_COLUMNS = 4
_ELDEST, _NEXT, _END, _ACTIVE = range(PATH_COLUMNS)


@routine
def _score_children(job: Job, branch: int, query: int, radius_share: float, gaps: Array) -> None:
    """Write the distance to each child's mean, less a share of its radius: 1 gives a bound."""
    node, quantizer = job.codes.nodes[branch], job.codes.quantizers[branch]
    blocks, weights = job.codes.blocks, job.visits.weights[-1]
    check_blocks(job, query, node)
    constant, dot_unit = quantize_query(quantizer, job.points[query], weights)
    word, own_rest = node[WORD], lanes(job.rest_norms[query, 0])
    for i in range(0, node[COUNT], BLOCK):
        packed = simd.load(blocks, word + 2 * len(weights), BLOCK)
        means = score_block(quantizer, packed, dot_block(blocks, word, weights), constant, dot_unit)
        word += 2 * len(weights) + BLOCK
        rest_gaps = own_rest - means.rest_norm
        squares = simd.multiply_add(rest_gaps, rest_gaps, means.square)
        simd.store(gaps, i, less_error(squares, means.error_bound * lanes(radius_share)))
    spend(job.best, query, 0, 4 * (len(quantizer) + word - node[WORD]))


@routine
def _queue_next_child(job: Job, branch: int, queued: int) -> int:
    nodes, traversal = job.codes.nodes, job.traversal
    place, key = take_largest(traversal.promise[branch], nodes[branch, COUNT])
    if place < 0:
        return queued
    item = pair(nodes[branch, FIRST] + place, branch)
    heap.push(traversal.queue_keys, traversal.queue_items, queued, np.float64(key), item)
    return queued + 1


@routine
def _open_branch(job: Job, branch: int, query: int, queued: int) -> int:
    nodes, promise = job.codes.nodes, job.traversal.promise[branch]
    optimism = 0.0 if nodes[nodes[branch, FIRST], IS_LEAF] else _OPTIMISM
    _score_children(job, branch, query, optimism, promise)
    handicaps = job.guide.handicaps
    is_guided = len(handicaps) > 0 and job.probing.probe_budget >= 0.0
    for i in range(0, nodes[branch, COUNT], BLOCK):
        gaps = simd.load(promise, i, BLOCK)
        if is_guided:
            handicap = simd.load(handicaps, nodes[branch, FIRST] + i, BLOCK)
            gaps = less_error(simd.multiply_add(gaps, gaps, handicap), lanes(0.0))
        simd.store(promise, i, lanes(0.0) - gaps)
    simd.store(promise, nodes[branch, COUNT], lanes(-np.inf))
    return _queue_next_child(job, branch, queued)


@helper
def _eligible_share(eligible: Array, leaf: Array) -> float:
    if not len(eligible):
        return 1.0
    rows, count = simd.as_bytes(eligible[leaf[FIRST] : leaf[FIRST] + leaf[COUNT]]), 0
    for i in range(0, len(rows) & -64, 64):
        count += simd.total(simd.load(rows, i, 64))
    for i in range(len(rows) & -64, len(rows)):
        count += rows[i]
    return count / len(rows)


def _leaf_shares_in_numpy(leaves: Array, eligible: Array) -> tuple[float, float]:
    before, (firsts, counts) = np.append(0, eligible.cumsum()), leaves[:, [FIRST, COUNT]].T
    shares, weights = (before[firsts + counts] - before[firsts]) / counts, counts / len(eligible)
    mean, square = np.cumsum([weights * shares, weights * shares * shares], axis=1)[:, -1].tolist()
    return mean, square - mean * mean


@with_fallback(_leaf_shares_in_numpy, lambda call: 1e-8 * len(call.eligible))
@lean_kernel
def leaf_shares(leaves: Array, eligible: Array) -> tuple[float, float]:
    mean = square = 0.0
    for leaf in leaves:
        share, weight = _eligible_share(eligible, leaf), leaf[COUNT] / len(eligible)
        mean, square = mean + weight * share, square + weight * share * share
    return mean, square - mean * mean


@routine
def probe(job: Job, query: int, most_leaves: int) -> None:
    """Scan leaves, nearest mean first, until rank · (lag / radius)² exceeds its budget.

    A leaf's lag is how much farther its mean is than the nearest, with the guide's handicaps. A
    query that lies well inside one leaf, or has close neighbours, therefore stops early. A leaf
    counts towards the rank by the share of its rows that are eligible.
    """
    nodes, quantizers, traversal = job.codes.nodes, job.codes.quantizers, job.traversal
    held = visits = scanned = node = 0
    queued, nearest, rank = _open_branch(job, node, query, 0), np.inf, 0.0
    while queued:
        key, item = heap.pop(traversal.queue_keys, traversal.queue_items, queued)
        node, radius, lag = place_of(item), job.states[query].radius, max(0.0, -key - nearest)
        allowed = job.states[query].budget * radius * radius
        spent = (rank >= _FULL_LEAF and (rank + 1) * lag * lag > allowed) or scanned >= most_leaves
        if radius < 0.0 or (spent and radius < np.inf):
            break
        queued = _queue_next_child(job, owner_of(item), queued - 1)
        if not nodes[node, IS_LEAF]:
            queued = _open_branch(job, node, query, queued)
            continue
        share = _eligible_share(job.eligible, nodes[node])
        if share == 0.0 or nodes[node, FIRST] > job.states[query].last_row:
            continue
        for j in range(0, min(quantizers.shape[1], _FIRST_WORDS), BLOCK):
            simd.prefetch(quantizers, node * quantizers.shape[1] + j)
        for j in range(0, _FIRST_WORDS, BLOCK):
            simd.prefetch(job.codes.blocks, nodes[node, WORD] + j)
        traversal.seen[query, node], job.visits.pairs[visits] = 1, pair(node, query)
        nearest = min(nearest, -key) if rank >= _FULL_LEAF else -key
        rank, scanned, visits = rank + share, scanned + 1, visits + 1
        if visits == _PROBE_VISITS or radius == np.inf:
            held = scan_leaves(job, visits, held, _PROBE_CANDIDATES if radius < np.inf else 1)
            visits = 0
    refine(job, scan_leaves(job, visits, held, SWEEP_CANDIDATES))


@helper
def _enter(step: Array, first: int, children: int, active: int) -> None:
    step[_ELDEST], step[_NEXT], step[_END], step[_ACTIVE] = first, first, first + children, active


@routine
def sweep(job: Job, count: int) -> None:
    """Visit every leaf that the first `count` active queries need and have not seen."""
    nodes, seen = job.codes.nodes, job.traversal.seen
    path, active, bounds = job.traversal.path, job.traversal.active, job.traversal.bounds
    _enter(path[0], 0, 1, count)
    depth = held = visits = 0
    while depth >= 0:
        first, node = path[depth, _ELDEST], path[depth, _NEXT]
        if node == path[depth, _END]:
            depth -= 1
            continue
        path[depth, _NEXT] += 1
        entered = 0
        for i in range(path[depth, _ACTIVE]):
            query = active[depth, i]
            if seen[query, node] or (node and skips(job, query, bounds[depth, i, node - first])):
                continue
            if nodes[node, IS_LEAF]:
                job.visits.pairs[visits] = pair(node, query)
                visits += nodes[node, FIRST] <= job.states[query].last_row
                if visits == SWEEP_VISITS:
                    held, visits = scan_leaves(job, visits, held, SWEEP_CANDIDATES), 0
            else:
                _score_children(job, node, query, 1.0, bounds[depth + 1, entered])
                active[depth + 1, entered] = query
                entered += 1
        if entered:
            depth += 1
            _enter(path[depth], nodes[node, FIRST], nodes[node, COUNT], entered)
    refine(job, scan_leaves(job, visits, held, SWEEP_CANDIDATES))
