"""Adding rows to a graph, as a patch of their nodes and of those that gain an edge to one.

A new node chooses its edges among the nodes that two walks take: one to its point, and one to its
residual. The nearest that it chose then give it an edge, each in place of its most redundant one.
An edge is given up only if another neighbour leads to its target, so no node becomes unreachable.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel, routine
from annidx.jit.reference import KEPT_BYTES, by_reference
from annidx.kernels import simd
from annidx.kernels.distances import prepare
from annidx.kernels.memory import aligned_empty, frozen
from annidx.kernels.metrics import IP, Metric
from annidx.kernels.scratch import scratch_array
from annidx.kinds.graph import layout
from annidx.kinds.graph.build import entry_nodes, new_codes
from annidx.kinds.graph.edges import score_pool
from annidx.kinds.graph.encode import (
    Room,
    decode_into,
    encode_points,
    new_room,
    replace_edge,
    squared_norm,
    write_edges,
)
from annidx.kinds.graph.layers import SAME_NUMBERS, Layers, Patch, shelves_of
from annidx.kinds.graph.layout import DEGREE, read, write
from annidx.kinds.graph.prune import Pool, choose, new_pool
from annidx.kinds.graph.residual import place_residual
from annidx.kinds.graph.search import keep_walk, kept
from annidx.kinds.graph.walk import (
    SHELF_BITS,
    SearchParameters,
    Walk,
    begin,
    explore,
    fetch_node,
    is_eligible,
    neighbours_of,
    new_walk,
    node_at,
    occurrences,
)
from annidx.kinds.quantize.transform import chunks

_NEAREST, _NEAREST_TO_RESIDUAL, _BUDGET, _MOST_TAKEN = 16, 10, 1.5, 1024
_FROM_FIRST_WALK, _MOST_CANDIDATES = 100, 160
_NEAR_RESIDUAL = 1.1  # Times the second walk's score to beat.
_LISTED = DEGREE * (DEGREE + 1)
# The neighbours that gain an edge to a new node, and those that are asked to.
_MOST_REVERSE, _MOST_TRIED = 12, 16
_MUTUAL_WEIGHT = 0.5  # An edge whose target leads back is given up less readily.
# Every so many nodes one becomes an entry point, as does one that is this many times farther from
# its nearest than that one's own neighbours are: it may be the first of a new cluster.
_NODES_PER_ENTRY, _FAR, _FEWEST_NODES_PER_ENTRY = 512, 3.0, 64
_ROWS_PER_CALL = 512


class Insertion(NamedTuple):
    """The patch so far, and room for the work on one node."""

    nodes: Array
    numbers: Array
    filled: Array  # How many of those two are in use.
    places: Array  # The walk's own, to write to.
    first_place: int  # That of the patch's first node.
    is_ip: bool
    alive: Array  # The `segments` of a walk in which only nodes with a live row are eligible.
    candidates: Array  # Codes. The last is the new node's.
    candidate_numbers: Array
    chosen: Array
    around: Array  # The codes of a neighbour's neighbours, then the new node's, then its own.
    around_numbers: Array
    kept: Array
    pool: Pool
    room: Room


@helper
def _copy(source: Array, target: Array, words: int) -> None:
    for word in range(0, words, 16):
        simd.store(target, word, simd.load(source, word, 16))


@routine
def _gather(job: Insertion, node: Array, code: Array) -> None:
    """Copy a node's code, with the squared norm by which edges are chosen."""
    _copy(node, code, len(code))
    if job.is_ip:
        write(code, layout.BIAS, squared_norm(code, job.room.points[0]))


@routine
def _make_writable(job: Insertion, walk: Walk, number: int) -> None:
    """Copy a node into the patch, unless it is there."""
    if job.places[number] < job.first_place:
        at = job.filled[0]
        _copy(node_at(walk, number), job.nodes[at], job.nodes.shape[1])
        job.numbers[at], job.places[number], job.filled[0] = (
            number,
            job.first_place + at,
            at + 1,
        )


@helper
def _targets_of(walk: Walk, number: int) -> simd.Lanes:
    return simd.reinterpret(neighbours_of(walk, node_at(walk, number)), np.int32)


@routine
def _walk_to_point(job: Insertion, walk: Walk, k: int) -> None:
    begin(walk, read(job.candidates[-1], layout.BIAS))
    explore(walk, job.alive, SearchParameters(k, _BUDGET, 1.0, _MOST_TAKEN, 0.0, np.inf, 0.0))


@helper
def _score_of_rank(scores: Array, rank: int) -> float:
    """One that about so many of these are within."""
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for score in scores:
        low, high = min(low, score), max(high, score)
    for _ in range(10 if len(scores) > rank else 0):
        middle, within = np.float32(0.5) * (low + high), 0
        for score in scores:
            within += score <= middle
        low, high = (middle, high) if within < rank else (low, middle)
    return float(high)


@routine
def _add_candidates(job: Insertion, walk: Walk, count: int, worst: float) -> int:
    """Add the live nodes that the walk took, up to this score. Returns how many there then are."""
    earlier = job.candidate_numbers[:count]
    for at in range(walk.progress[0].taken):
        number = walk.taken[at]
        is_wanted = walk.scores[at] <= worst and count < _MOST_CANDIDATES
        if is_wanted and is_eligible(walk, job.alive, number) and not occurrences(earlier, number):
            _gather(job, node_at(walk, number), job.candidates[count])
            job.candidate_numbers[count], job.pool.rows[count], count = number, count, count + 1
    return count


@routine
def _find_candidates(job: Insertion, walk: Walk, node: Array) -> int:
    """Gather the candidates for a node's edges, and score them."""
    state = walk.progress[0]
    decode_into(node, read(node, layout.SCALE), walk.point)
    _gather(job, node, job.candidates[-1])
    _walk_to_point(job, walk, _NEAREST)
    worst = _score_of_rank(walk.scores[: state.taken], _FROM_FIRST_WALK)
    count = _add_candidates(job, walk, 0, worst)
    place_residual(walk, job.room.points[0], walk.point)
    _walk_to_point(job, walk, _NEAREST_TO_RESIDUAL)
    count = _add_candidates(job, walk, count, state.last + (_NEAR_RESIDUAL - 1) * abs(state.last))
    score_pool(job.candidates, job.candidates[-1], job.pool, count)
    return count


@helper
def _are_copies(one: Array, other: Array, dim: int) -> bool:
    same = one[layout.SCALE] >> 16 == other[layout.SCALE] >> 16
    for word in range(layout.CODE, layout.CODE + (dim >> 3) if same else 0):
        same &= one[word] == other[word]
    return same


@routine
def _gather_around(job: Insertion, walk: Walk, host: int, number: int) -> int:
    """Gather and score a node's neighbours, and after them the new node. Returns its degree."""
    node, words, degree = node_at(walk, host), job.around.shape[1], 0
    mask = (1 << walk.graph.number_bits) - 1
    for edge in range(DEGREE):
        target = min(node[words + edge] & mask, walk.graph.size - 1)  # It is unchecked.
        job.around_numbers[degree] = target
        degree += target != host
        fetch_node(walk, target, words + DEGREE)
    for at in range(degree):
        _gather(job, node_at(walk, job.around_numbers[at]), job.around[at])
    _copy(job.candidates[-1], job.around[degree], words)
    _gather(job, node, job.around[-1])
    job.around_numbers[degree] = number
    for at in range(degree + 1):
        job.pool.rows[at] = at
    score_pool(job.around, job.around[-1], job.pool, degree + 1)
    return degree


@routine
def _edge_to_give_up(job: Insertion, walk: Walk, host: int) -> int:
    """A full node's most redundant edge, or DEGREE if each is the only way to its target.

    That is a long one whose target many other neighbours lead to. Pruning by distance alone would
    feed the hubs, and leave a quarter of the nodes with too few edges to be found by.
    """
    numbers, lists, worst, most = job.around_numbers, simd.on_stack(_LISTED, np.int32), DEGREE, 0.0
    for other in range(DEGREE + 1):
        simd.store(lists, DEGREE * other, _targets_of(walk, numbers[other]))
    for edge in range(DEGREE):
        own = lists[DEGREE * edge : DEGREE * (edge + 1)]
        detours = occurrences(lists, numbers[edge]) - occurrences(own, numbers[edge])
        weight = _MUTUAL_WEIGHT if occurrences(own, host) else 1.0
        redundancy = weight * detours * max(1e-9, float(job.pool.scores[edge])) ** 4
        if redundancy > most:
            worst, most = edge, redundancy
    return worst


@routine
def _point_edge(job: Insertion, walk: Walk, host: int, degree: int, edge: int) -> None:
    """Make this edge of the node whose neighbours were gathered lead to the new node."""
    _make_writable(job, walk, host)
    node, numbers = node_at(walk, host), job.around_numbers
    if degree == DEGREE and replace_edge(
        node, edge, job.around[degree], numbers[degree], job.is_ip, job.room
    ):
        return
    count = min(degree + 1, DEGREE)
    for at in range(count):
        job.kept[at] = at
    job.kept[edge], numbers[edge] = degree, numbers[degree]
    write_edges(node, host, job.around, job.kept[:count], numbers, job.is_ip, job.room)


@routine
def _write_chosen(job: Insertion, node: Array, number: int, degree: int) -> None:
    for at in range(degree):
        job.kept[at] = job.candidate_numbers[job.chosen[at]]
    write_edges(node, number, job.candidates, job.chosen[:degree], job.kept, job.is_ip, job.room)


@routine
def _insert(job: Insertion, walk: Walk, number: int) -> bool:
    """Link one node, and return whether it should become an entry point."""
    node, dim = node_at(walk, number), len(walk.point)
    count, unused = _find_candidates(job, walk, node), len(job.candidates) - 1
    for at in range(count):
        if _are_copies(job.candidates[at], node, dim):
            _make_writable(job, walk, job.candidate_numbers[at])
            head = node_at(walk, job.candidate_numbers[at])
            node[layout.NEXT_COPY], head[layout.NEXT_COPY] = head[layout.NEXT_COPY], number
            _write_chosen(job, node, number, 0)
            return False
    choose(job.candidates, unused, job.pool, count, job.chosen)
    degree = 0
    while degree < DEGREE and job.chosen[degree] != unused:
        degree += 1
    _write_chosen(job, node, number, degree)

    hosts, is_far = 0, degree == 0
    for at in range(min(degree, _MOST_TRIED)):
        host = job.candidate_numbers[job.chosen[at]]
        others = _gather_around(job, walk, host, number)
        if at == 0:
            farthest = np.float32(0)
            for edge in range(others):
                farthest = max(farthest, job.pool.scores[edge])
            is_far = job.pool.scores[others] > _FAR * farthest
        edge = others if others < DEGREE else _edge_to_give_up(job, walk, host)
        if edge < DEGREE:
            _point_edge(job, walk, host, others, edge)
            hosts += 1
            if hosts == _MOST_REVERSE:
                break
    if degree and not hosts:
        # The nearest must give it an edge, and the new node leads on to that edge's old target.
        host = job.candidate_numbers[job.chosen[0]]
        _gather_around(job, walk, host, number)
        if not occurrences(job.kept[:degree], job.around_numbers[DEGREE - 1]):
            degree = min(degree + 1, DEGREE)
            _copy(job.around[DEGREE - 1], job.candidates[count], job.around.shape[1])
            job.candidate_numbers[count], job.chosen[degree - 1] = (
                job.around_numbers[DEGREE - 1],
                count,
            )
            _write_chosen(job, node, number, degree)
        _point_edge(job, walk, host, DEGREE, DEGREE - 1)
    return is_far or number % _NODES_PER_ENTRY == 0


@routine
def _insert_all(whole: Insertion, room: Array, start: int, stop: int) -> int:
    job, walk = by_reference(whole), kept(room)
    for number in range(start, stop):
        if _insert(job, walk, number):
            return number
    return stop


@lean_kernel
def insert_nodes(job: Insertion, room: Array, start: int, stop: int) -> int:
    """Link the nodes from `start` on, as far as one that should become an entry point.

    Returns its number, or `stop` if there is none.
    """
    return _insert_all(job, room, start, stop)


def insert(
    layers: Layers, metric: Metric, vectors_at: Callable[[Array], Array], count: int, alive: Array
) -> Patch:
    """The patch that adds a node for each of so many rows. `alive` masks the earlier nodes."""
    first, size, dim, is_ip = layers.size, layers.size + count, layers.dim, metric.code == IP
    most, first_place = count + min(first, _MOST_REVERSE * count), len(layers.shelves) << SHELF_BITS
    nodes = scratch_array((most, layout.node_words(dim)), np.uint32)
    nodes[:count] = 0
    for some in chunks(count, dim):
        rows = prepare(metric, vectors_at(np.arange(*some.indices(count))))
        encode_points(metric.code, layers.space, rows, nodes[some])
    if is_ip:
        nodes[:count, layout.BIAS] = np.float32(1).view(np.uint32)
    places, mask = aligned_empty((size,), np.uint32), np.append(alive, np.ones(count, np.bool_))
    places[:first] = layers.places if layers.patches else np.arange(first, dtype=np.uint32)
    places[first:] = np.arange(count) + first_place
    job = Insertion(
        nodes=nodes,
        numbers=np.arange(first, first + most, dtype=np.uint32),
        filled=np.array([count]),
        places=places,
        first_place=first_place,
        is_ip=is_ip,
        alive=np.array([[0 if alive.all() else mask.ctypes.data, 0, 0, 0]]),
        candidates=new_codes(_MOST_CANDIDATES + 2, layers.space),
        candidate_numbers=np.empty(_MOST_CANDIDATES + DEGREE, np.int32),
        chosen=np.empty(DEGREE, np.int32),
        around=new_codes(DEGREE + 2, layers.space),
        around_numbers=np.empty(DEGREE + 1, np.int32),
        kept=np.empty(DEGREE, np.int32),
        pool=new_pool(dim),
        room=new_room(dim, layers.number_bits),
    )
    points, entries = layers.entry_points(), layers.entries
    shelves = frozen(np.append(layers.shelves, shelves_of(nodes)))
    graph = layers.for_kernels(SAME_NUMBERS)._replace(
        size=size, shelves=shelves, places=frozen(places)
    )
    walk, room = new_walk(graph, size, _MOST_TAKEN), aligned_empty((KEPT_BYTES,), np.uint8)
    words, number_mask = layout.words_before_edges(dim), (1 << layers.number_bits) - 1

    def codes_of(numbers: Array) -> Array:
        codes, is_new = aligned_empty((len(numbers), words), np.uint32), numbers >= first
        codes[is_new] = nodes[numbers[is_new] - first, :words]
        codes[~is_new] = layers.take(numbers[~is_new], slice(words))
        return codes

    start = first
    while start < size:
        keep_walk(room, walk._replace(graph=graph._replace(entries=entries)))
        stop = min(size, start + _ROWS_PER_CALL)
        start = insert_nodes(job, room, start, stop)
        if start < stop:
            has_no_edge = nodes[start - first, words] & number_mask == start
            if has_no_edge or len(points) * _FEWEST_NODES_PER_ENTRY < size:
                whole, points = len(points) // DEGREE, np.append(points, start)
                last = entry_nodes(codes_of, points[DEGREE * whole :], is_ip, job.room)
                entries = frozen(np.vstack([entries[:whole], last]))
            start += 1
    filled = job.filled[0]
    return Patch(nodes[:filled], job.numbers[:filled], entries)
