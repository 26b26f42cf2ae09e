"""Each kernel of the graph against its plain twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from annidx.jit.decorators import lean_kernel
from annidx.kernels import simd
from annidx.kernels.distances import dot
from annidx.kernels.metrics import IP, L2, METRICS
from annidx.kernels.pieces import whole
from annidx.kinds.graph import edges, estimate, layout, nearest, novelty, partition, prune, queue
from annidx.kinds.graph.build import build_nodes
from annidx.kinds.graph.candidates import Candidates
from annidx.kinds.graph.layers import SAME_NUMBERS, Base, Layers
from annidx.kinds.graph.space import choose_space, place
from annidx.kinds.graph.walk import new_walk
from tests.graph import twins
from tests.kinds.test_quantized import embeddings

ROWS, DIM = embeddings(1520, 100).astype(np.float32), 128
QUERIES, ROWS = ROWS[:20], ROWS[20:]


@pytest.fixture(scope="module")
def graph():
    rng = np.random.default_rng(0)
    space = choose_space(METRICS["l2"], ROWS, None, rng)
    leaves = np.column_stack([np.arange(0, 1500, 100), np.full(15, 100)])
    return space, whole(build_nodes(METRICS["l2"], space, ROWS.__getitem__, leaves, rng))


@lean_kernel
def placed(metric, space, walk):
    return place(metric, space, walk.values, True, walk.spare, walk.point)


@lean_kernel
def score(walk, node, bias, scores):
    weights, unit = (
        estimate.weigh(walk.point, walk.weights),
        estimate.tabulate(walk.point, walk.tables),
    )
    product = estimate.product(node, weights)
    simd.store(scores, 0, estimate.edge_scores(node, product, bias, walk.tables, unit, 24))
    return estimate.node_score(node, product, bias)


def walk_over(space, nodes):
    return new_walk(
        Layers(Base(space, nodes, 1500, 24), [], 1500).for_kernels(SAME_NUMBERS), 1500, 1
    )


def walk_for(metric, space, nodes, query):
    walk = walk_over(space, nodes)
    walk.values[: len(query)] = query
    return walk, placed(metric, space, walk)


def test_scores_equal_their_twins_and_err_as_little_as_they_should(graph):
    space, nodes = graph
    node_errors, edge_errors, scores = [], [], np.empty(32, np.float32)
    for query in QUERIES:
        (walk, _), own = walk_for(L2, space, nodes, query), twins.point(space, query)
        assert_allclose(walk.point, own, atol=1e-5)
        true = ((ROWS - query) ** 2).sum(axis=1) / space.unit**2
        for row in true.argsort()[:10]:
            found = score(walk, nodes[row], np.float32(own @ own), scores)
            bias = nodes[row, :8].view(np.float32)[layout.BIAS]
            assert found == pytest.approx(
                own @ own + bias - 2 * own @ twins.decoded(nodes[row], DIM), abs=0.01
            )
            used = twins.neighbours(nodes[row], DIM) != row
            assert_allclose(scores[used], twins.edge_scores(nodes[row], own)[used], atol=0.04)
            node_errors.append(found / true[row] - 1)
            edge_errors += [*(scores / true[twins.neighbours(nodes[row], DIM)] - 1)[used]]
    assert np.std(node_errors) < 0.04
    assert np.std(edge_errors) < 0.12
    assert abs(np.mean(node_errors)) + abs(np.mean(edge_errors)) < 0.03


def test_stretching_for_a_sample_keeps_every_product(graph):
    queries = embeddings(200, 100, seed=1) + 30 * np.eye(100)[3]
    space = choose_space(METRICS["ip"], ROWS, queries, np.random.default_rng(0))
    assert space.stretches.max() > 5
    walk, (factor, offset) = walk_for(IP, space, graph[1], queries[0])
    assert_allclose(walk.point, twins.point(space, queries[0], is_ip_query=True), atol=1e-5)
    scores = [2 - 2 * walk.point @ twins.point(space, row) for row in ROWS[:50]]
    assert_allclose(scores, factor * -(ROWS[:50] @ queries[0]) + offset, atol=1e-4)


@lean_kernel
def novelty_of(guide, point):
    return novelty.novelty(guide, point, dot(point, point))


def test_novelty_equals_its_twin_and_marks_what_is_unlike_the_rows(graph):
    points = novelty.place_queries(L2, graph[0], ROWS.astype(float))
    assert_allclose(points[7], twins.point(graph[0], ROWS[7]), atol=1e-5)
    guide = novelty.learn_guide(points[:500], points[500:1000])
    noise = np.random.default_rng(0).normal(0, DIM**-0.5, (50, DIM)).astype(np.float32)
    for some, low, high in (points[1000:], 0, 0.12), (noise, 0.9, 1), (3 * points[:50], 0.9, 1):
        found = np.array([novelty_of(guide, point) for point in some])
        assert_allclose(found, twins.novelty(guide, some), atol=1e-3)
        assert low <= (found > 1).mean() <= high


@lean_kernel
def chosen(nodes, pool, count, neighbours):
    prune.choose(nodes, 0, pool, count, neighbours)


@given(st.integers(0, prune.MOST_CANDIDATES))
def test_pruning_equals_its_twin(graph, count):
    nodes, pool, found = graph[1], prune.new_pool(DIM), np.empty(32, np.int32)
    rows = np.random.default_rng(count).permutation(np.arange(1, 1500))[:count]
    between = twins.between(nodes[[0, *rows]], DIM)
    pool.rows[:count], pool.scores[:count] = rows, between[0, 1:]
    chosen(nodes, pool, count, found)
    wanted = rows[twins.choose(between[0, 1:], between[1:, 1:], prune.MARGINS)]
    assert sorted(found) == sorted([*wanted, *[0] * (32 - len(wanted))])


def codes_of(graph):
    return graph[1][:1500, : layout.CODE + DIM // 8].copy()


def found_by_kernel(codes, rows, targets, spans, are_leaders, k):
    found = np.empty((len(rows), k), np.int32)
    scratch = nearest.new_scratch(DIM)
    nearest.find_nearest(codes, rows, targets, np.array(spans), are_leaders, scratch, found)
    return found


@given(st.integers(1, nearest.MOST_TARGETS), st.integers(1, nearest.MOST_FOUND))
def test_the_nearest_leaders_equal_their_twins(graph, count, k):
    codes, rng, k = codes_of(graph), np.random.default_rng(count), min(k, count)
    rows, leaders = (rng.permutation(1500)[:size].astype(np.int32) for size in (37, count))
    found = found_by_kernel(codes, rows, leaders, [[0, 37, count]], True, k)
    scores = twins.between(codes, DIM, by_angle=True)[rows][:, leaders]
    assert_allclose(np.take_along_axis(scores, found, 1), np.sort(scores)[:, :k], atol=1e-3)
    assert all(len(set(own)) == k for own in found)


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 600)), min_size=1, max_size=4))
def test_the_nearest_in_leaves_equal_their_twins(graph, leaves):
    codes, rows = codes_of(graph), np.random.default_rng(0).permutation(1500).astype(np.int32)
    ends = np.cumsum([size for size, _ in leaves])
    spans = [[end - size, end, min(size, n)] for end, (size, n) in zip(ends, leaves, strict=True)]
    found = found_by_kernel(codes, rows, rows, spans, False, 2)
    scores = twins.between(codes[rows], DIM)
    np.fill_diagonal(scores, np.inf)
    for start, stop, count in spans:
        own = np.c_[scores[start:stop, start : start + count], np.full(stop - start, np.inf)]
        got, wanted = np.take_along_axis(scores[start:stop], found[start:stop], 1), np.sort(own)
        assert_allclose(got[:, 0], wanted[:, 0], atol=1e-3)
        # The second is lost if it shares a lane with the first.
        assert (got[:, 1] > wanted[:, 1] + 1e-3).sum() <= 2 + 0.15 * len(got)


def lists_of(candidates):
    """For each row, those that it found and those that found it."""
    lists = []
    for number in range(len(candidates.bounds) - 1):
        starts, others = candidates.of_range(number)
        lists += [own.tolist() for own in np.split(others, starts[1:-1])]
    return lists[::2], lists[1::2]


def found_among(codes):
    found = Candidates(1500)
    rows = np.arange(1500, dtype=np.int32)
    partition.find_candidates(codes, DIM, rows, np.random.default_rng(0), 0.0, found)
    return enumerate(lists_of(found)[0])


@pytest.mark.parametrize(("largest", "least"), [(partition.LARGEST_GROUP, 0.98), (150, 0.93)])
def test_candidates_hold_the_nearest_and_reach_past_near_copies(graph, monkeypatch, largest, least):
    monkeypatch.setattr(partition, "LARGEST_GROUP", largest)
    monkeypatch.setattr(partition, "_ROWS_PER_SORT", 400)
    scores = twins.between(codes := codes_of(graph), DIM)
    np.fill_diagonal(scores, np.inf)
    assert np.mean([scores[row].argmin() in own for row, own in found_among(codes)]) > least
    found = found_among(codes.repeat(10, axis=0)[:1500])
    assert (
        np.mean([any(one // 10 != row // 10 for one in own) for row, own in found]) > least - 0.03
    )


@given(st.integers(0, 999), st.integers(1, 4))
def test_candidates_come_back_by_row_in_both_directions(seed, groups):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("annidx.kinds.graph.candidates._FEWEST_ROWS_PER_RANGE", 7)
        rng, candidates, pairs = np.random.default_rng(seed), Candidates(30), set()
    for _ in range(groups):
        rows = rng.permutation(30)[: rng.integers(1, 30)].astype(np.int32)
        candidates.add(rows, found := rng.choice(rows, (len(rows), 3)))
        pairs |= {
            (row, one) for row, own in zip(rows, found, strict=True) for one in own if one != row
        }
    assert lists_of(candidates) == (
        [sorted(b for a, b in pairs if a == row) for row in range(30)],
        [sorted(a for a, b in pairs if b == row) for row in range(30)],
    )


@lean_kernel
def through_the_queue(own, scores, order):
    top, buckets = queue.top_for(np.float32(1)), simd.on_stack(32, np.int32)
    simd.store(buckets, 0, queue.buckets_of(simd.load(scores, 0, 32), top))
    for at in range(32):
        queue.push(own, at + 1, buckets[at], at)
    for at in range(32):
        order[at] = queue.pop(own, queue.first_bucket(own, 0, queue.BUCKETS))
    return queue.first_bucket(own, 0, queue.BUCKETS)


@given(st.lists(st.floats(width=32), min_size=32, max_size=32))
def test_the_queue_gives_each_entry_once_and_nearly_in_order(graph, values):
    scores, order = np.array(values, np.float32), np.empty(32, np.int64)
    assert through_the_queue(walk_over(*graph).queue, scores, order) == queue.BUCKETS
    assert sorted(order) == list(range(32))
    within = np.clip(scores[order][~np.isnan(scores[order])], 1e-3, 32)
    assert (within[1:] >= within[:-1] * 0.995).all()


@given(st.integers(0, 999), st.integers(0, 32))
def test_edges_are_connected(seed, degree):
    rng, rows = np.random.default_rng(seed), np.arange(200)
    lists = np.repeat(rows[:, None], 32, axis=1).astype(np.int32)
    # Islands of 40 rows, whose lists may be full.
    steps = rng.permuted(np.tile(np.arange(1, 40), (200, 1)), axis=1)[:, :degree]
    lists[:, :degree] = rows[:, None] // 40 * 40 + (rows[:, None] + steps) % 40
    before, entry = lists.copy(), np.array([rng.integers(200)], np.int32)
    edges.connect(lists, rows, entry)
    assert twins.reachable(lists, entry.tolist()) == set(rows)
    assert (lists != before).sum() <= 200 - len(twins.reachable(before, entry.tolist()))
