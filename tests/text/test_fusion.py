"""Hybrid search, against fusing the two searches by hand."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx.search.fusion import fuse_ranks, fuse_scores
from annidx.search.request import FUSIONS
from tests.text.test_search import TEXTS, built


@pytest.fixture(scope="module")
def index():
    """Two segments with many ties, in which the two searches disagree."""
    rng = np.random.default_rng(0)
    vectors, words = rng.integers(0, 6, (900, 3)).astype(np.float32), rng.integers(0, 9, (900, 4))
    payloads = [{"body": " ".join(map(str, row)), "doc": n // 2} for n, row in enumerate(words)]
    index = annidx.build(vectors[:800], payloads=payloads[:800], kind="bbd", text_fields=["body"])
    index.add(vectors[800:], payloads=payloads[800:])
    index.delete(range(0, 900, 50))
    return index


@pytest.mark.parametrize("group_by", [None, "doc"])
def test_rank_is_the_reciprocal_rank_fusion_of_the_two(group_by):
    index, options, expected = built(TEXTS), {"exclude": [27], "group_by": group_by}, {}
    near, matching = index.search([30.2], 9, **options), index.search_text("fox", 9, **options)
    for share, found in (0.3, near), (0.7, matching):
        for rank, key in enumerate(found.ids // (3 if group_by else 1), 1):
            expected[key] = expected.get(key, 0) + share / (60 + rank)
    assert len(expected) < 18
    best = sorted(expected, key=expected.get, reverse=True)[1:13]
    options |= {"fusion": "rank", "weight": 0.3, "depth": 9, "offset": 1}
    [batched] = index.search_hybrid([[30.2]], ["fox"], 12, **options)
    for scores, ids in batched, index.search_hybrid([30.2], "fox", 12, **options):
        assert (ids // (3 if group_by else 1)).tolist() == best
        assert scores.tolist() == pytest.approx([expected[key] for key in best])


keys = st.lists(st.integers(0, 12), unique=True)


@given(keys, keys, st.sampled_from([0, 0.3, 0.5, 1]), st.integers(1, 14))
def test_rank_leaves_out_only_keys_that_cannot_win(by_vector, by_text, weight, stop):
    scores = dict.fromkeys(both := by_vector + by_text, 0)
    for share, ranked in (weight, by_vector), (1 - weight, by_text):
        for rank, key in enumerate(ranked, 1):
            scores[key] += share / (60 + rank)
    fused = fuse_ranks([by_vector, by_text], [weight, 1 - weight], stop)
    found = [(both[place], score) for score, place in fused]
    assert found == sorted(scores.items(), key=lambda entry: -entry[1])[:stop]


def true_values(index, q, text, match):
    distances, text_scores = np.zeros((2, 900))
    near, matching = index.search(q, 900), index.search_text(text, 900, match=match)
    distances[near.ids], text_scores[matching.ids] = near.distances, matching.scores
    return distances, text_scores


@pytest.mark.parametrize("group_by", [None, "doc"])
@pytest.mark.parametrize("match", ["any", "phrase"])
def test_score_is_the_weighted_mean_of_the_scaled_true_values(index, match, group_by):
    q, text, options = [2.2, 1.1, 4.4], "1 2", {"group_by": group_by, "exclude": [1, 2]}
    distances, text_scores = true_values(index, q, text, match)
    offered = index.search(q, 30, **options), index.search_text(text, 30, match=match, **options)
    ids = np.union1d(*(found.ids for found in offered))
    near, matching = -distances[ids], text_scores[ids]
    means = 0.3 * (near - near.min()) / np.ptp(near) + 0.7 * (matching - matching.min()) / np.ptp(
        matching
    )
    best = {}
    for key, mean in zip(ids // (2 if group_by else 1), means, strict=True):
        best[key] = max(mean, best.get(key, 0))
    options |= {"match": match, "weight": 0.3, "depth": 30}
    batched = index.search_hybrid([[0, 0, 0], q], ["8", text], 100, **options)[1]
    for found in batched, index.search_hybrid(q, text, 100, fusion="score", **options):
        assert found.scores == pytest.approx(sorted(best.values(), reverse=True))
        assert found.scores == pytest.approx(means[ids.searchsorted(found.ids)])


@pytest.mark.parametrize("fusion", FUSIONS)
@pytest.mark.parametrize("match", ["any", "all"])
def test_each_item_has_its_true_distance_and_text_score(index, fusion, match):
    distances, text_scores = true_values(index, [2.2, 1.1, 4.4], "1 2", match)
    found = index.search_hybrid([2.2, 1.1, 4.4], "1 2", 150, fusion=fusion, match=match, offset=3)
    found = pickle.loads(pickle.dumps(found))
    assert found.distances.tolist() == distances[found.ids].tolist()
    assert found.text_scores.tolist() == text_scores[found.ids].tolist()
    assert found.to_frame()["text_score"].tolist() == found.text_scores.tolist()
    assert found.payloads == index.get(found.ids).payloads


@pytest.mark.parametrize("fusion", FUSIONS)
@pytest.mark.parametrize("options", [{}, {"eps": 2.0}, {"group_by": "doc"}, {"depth": 150}])
def test_pages_never_repeat_or_skip_an_item(index, fusion, options):
    def search(k, offset=0):
        return index.search_hybrid([1, 2, 3], "1 2", k, offset=offset, fusion=fusion, **options)

    whole, pages = search(10**9), [search(70, offset) for offset in range(0, 980, 70)]
    assert np.concatenate([page.ids for page in pages]).tolist() == whole.ids.tolist()
    assert np.concatenate([page.scores for page in pages]).tolist() == sorted(whole.scores)[::-1]
    assert len(set(whole.ids)) == len(whole.ids)
    assert "depth" in options or len(whole.ids) == (450 if "group_by" in options else len(index))


@pytest.mark.parametrize("fusion", FUSIONS)
def test_a_search_without_weight_offers_no_items(fusion):
    index = built(TEXTS)
    by_text = index.search_hybrid([30], "w3 w4", fusion=fusion, weight=0)
    assert by_text.ids.tolist() == index.search_text("w3 w4").ids.tolist()
    assert len(index.search_hybrid([30], "absent", fusion=fusion, weight=0).ids) == 0
    by_vector = index.search_hybrid([30.2], "w3", fusion=fusion, weight=1, depth=3)
    assert by_vector.ids.tolist() == [30, 31, 29]


def test_values_that_are_equal_or_unknown_are_scaled_sensibly():
    assert fuse_scores([np.array([2.0, 2.0])], np.zeros(2), [0.5, 0.5]) == [(0.5, 0), (0.5, 1)]
    assert fuse_scores([np.array([np.nan, 2.0])], np.ones(2), [0.25, 0.75]) == [(1.0, 1), (0.75, 0)]
    assert fuse_scores([np.empty(0)], np.empty(0), [0.5, 0.5]) == []
