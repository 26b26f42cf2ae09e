"""`max_distance` and `diversity`."""

import numpy as np
import pytest

import annidx
from annidx import InputError
from tests import naive
from tests.stores import points

ROWS, QUERIES = points(600), points(3, seed=1)
PAYLOADS = [{"n": n, "g": n % 150, "t": f"all w{n % 7} " + "x " * (n % 13)} for n in range(600)]
TEXTS = ["all w1", "w2", "absent"]


@pytest.fixture(scope="module")
def index():
    return annidx.build(ROWS, kind="flat", payloads=PAYLOADS, text_fields=["t"])


def reach_of(count):
    return np.sort(naive.distances(ROWS, QUERIES[0]))[count - 1 : count + 1].mean()


def listed(found):
    return found.ids.tolist(), found.distances.tolist(), found.payloads


@pytest.mark.parametrize("k", [3, 20, 10**9])
def test_nothing_farther_is_returned(index, k):
    reach = reach_of(8)
    expected = index.search_radius(QUERIES, reach, k=k)
    found = index.search(QUERIES, k, max_distance=reach)
    assert list(map(listed, found)) == list(map(listed, expected))
    assert listed(index.search(QUERIES[0], k, max_distance=reach)) == listed(expected[0])
    on_the_edge = index.search(QUERIES[0], k, max_distance=expected[0].distances[1])
    assert len(on_the_edge.ids) == 2
    assert isinstance(index.search(QUERIES, 2, max_distance=np.inf), list)


def test_a_reach_goes_with_pages_groups_and_stored_queries(index):
    options = {"group_by": "g", "offset": 2, "exclude": [1], "where": {"n": {"$lt": 500}}}
    whole = index.neighbors(5, 30, **options)
    [found] = index.neighbors([5], 30, max_distance=whole.distances[6], **options)
    assert listed(found) == tuple(part[:7] for part in listed(whole))


@pytest.mark.parametrize("count", [5, 60, 590])
@pytest.mark.parametrize(
    "options", [{"depth": 10}, {"fusion": "rank", "offset": 3}, {"group_by": "g", "depth": 20}]
)
def test_a_hybrid_search_sees_only_the_items_in_reach(index, count, options):
    reach, excluded = reach_of(count), [[1, 8], [2], []]
    batch = index.search_hybrid(QUERIES, TEXTS, max_distance=reach, exclude=excluded, **options)
    for q, text, exclude, found in zip(QUERIES, TEXTS, excluded, batch, strict=True):
        own = options | {"exclude": exclude}
        expected = index.search_hybrid(q, text, among=index.search_radius(q, reach).ids, **own)
        for one in found, index.search_hybrid(q, text, max_distance=reach, **own):
            assert listed(one) == listed(expected)
            assert one.scores.tolist() == expected.scores.tolist()


def marginal_order(query, metric, depth, weight, k):
    near = naive.distances(ROWS, query, metric)
    best, *left = np.argsort(near)[:depth].tolist()
    picks = [best]
    while len(picks) < k:
        gaps = {row: naive.distances(ROWS[picks], ROWS[row], metric).min() for row in left}
        picks.append(min(left, key=lambda row: (1 - weight) * near[row] - weight * gaps[row]))
        left.remove(picks[-1])
    return picks


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize(("weight", "depth"), [(0, None), (0.6, None), (1, 70)])
def test_diversity_is_maximal_marginal_relevance(metric, weight, depth):
    index = annidx.build(ROWS, kind="flat", metric=metric, payloads=PAYLOADS)
    found = index.search(QUERIES, 5, diversity=weight, depth=depth)
    for query, ids, distances, payloads in zip(QUERIES, found.ids, *listed(found)[1:], strict=True):
        assert ids.tolist() == marginal_order(query, metric, depth or 20, weight, 5)
        assert distances == pytest.approx(naive.distances(ROWS[ids], query, metric))
        assert [payload["n"] for payload in payloads] == ids.tolist()


def test_varied_pages_never_repeat_or_skip(index):
    pages = [index.search(QUERIES[0], 3, diversity=0.7, offset=n) for n in range(0, 24, 3)]
    ids = np.concatenate([page.ids for page in pages]).tolist()
    assert ids != (nearest := index.search(QUERIES[0], 24).ids.tolist())
    assert sorted(ids) == sorted(nearest)
    assert len(index.search(QUERIES[0], 9, diversity=0.5, max_distance=reach_of(4)).ids) == 4
    assert index.search(QUERIES, diversity=0.5, among=[]).ids.shape == (3, 0)
    assert 7 not in index.neighbors(7, diversity=0.5).ids


def test_diversity_passes_over_copies_in_a_hybrid_search():
    rows = [[0.0, 1], [0, 1], [0, 1], [1.1, 0], [9, 9]]
    index = annidx.build(rows, kind="flat", payloads=[{"t": "cat"}] * 5, text_fields=["t"])
    assert set(index.search_hybrid([0, 0], "cat", 2).ids) < {0, 1, 2}
    found = index.search_hybrid([0, 0], "cat", 2, diversity=0.3)
    assert (found.ids[1], found.distances[1]) == (3, pytest.approx(1.1))


@pytest.mark.parametrize(
    "options",
    [
        {"max_distance": -1},
        {"max_distance": np.nan},
        {"diversity": 1.5},
        {"diversity": True},
        {"depth": 5},
        {"depth": 10**6, "diversity": 0.5},
    ],
)
def test_bad_options_are_refused_by_name(index, options):
    with pytest.raises(InputError) as refusal:
        index.search(QUERIES[0], **options)
    assert refusal.value.argument == next(iter(options))


def test_a_reach_does_not_hide_queries_that_do_not_pair_up(index):
    for q, text in (QUERIES, "all"), (QUERIES[0], TEXTS), (QUERIES[:2], TEXTS):
        with pytest.raises(InputError, match="one vector and one text"):
            index.search_hybrid(q, text, max_distance=1)
