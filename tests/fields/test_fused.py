"""`search_fused`, against fusing the searches by hand."""

import pickle

import numpy as np
import pytest

import annidx
from annidx.search.request import FUSIONS
from tests.fields.test_fields import BODY, PAYLOADS, TITLE, built

QUERIES, TEXT = {"title": TITLE[0], "body": BODY[9]}, "w1 w3"
WEIGHTS, SHARES = {"title": 2, "text": 5}, np.array([2, 1, 5]) / 8


@pytest.fixture(scope="module")
def index():
    index = built()
    index.set_vectors(range(0, 300, 9), {"body": BODY[::-9]})
    index.delete(range(5, 300, 50))
    return index


def each_search(index, k, **options):
    near = [index.search(q, k, using=name, **options) for name, q in QUERIES.items()]
    return [*near, index.search_text(TEXT, k, **options)]


def test_rank_adds_the_reciprocal_ranks(index):
    expected, where = {}, {"n": {"$ne": 3}}
    for share, found in zip(SHARES, each_search(index, 40, where=where), strict=True):
        for rank, id_ in enumerate(found.ids.tolist(), 1):
            expected[id_] = expected.get(id_, 0) + share / (60 + rank)
    found = index.search_fused(
        QUERIES, TEXT, 30, weights=WEIGHTS, fusion="rank", depth=40, where=where
    )
    assert found.scores == pytest.approx(sorted(expected.values(), reverse=True)[:30])
    assert found.scores == pytest.approx([expected[id_] for id_ in found.ids])
    assert found.payloads == [PAYLOADS[id_] for id_ in found.ids]


def test_score_is_the_weighted_mean_and_a_missing_vector_is_the_worst(index):
    true = np.array([[np.nan], [np.nan], [0]]).repeat(300, axis=1)
    for own, (values, ids) in zip(true, each_search(index, 300), strict=True):
        own[ids] = values
    ids = np.unique(np.concatenate([found.ids for found in each_search(index, 20)]))
    better = true[:, ids] * [[-1], [-1], [1]]
    low, high = np.nanmin(better, 1, keepdims=True), np.nanmax(better, 1, keepdims=True)
    means = SHARES @ np.nan_to_num((better - low) / (high - low))
    batches = {name: [q + 1, q] for name, q in QUERIES.items()}
    for found in (
        pickle.loads(
            pickle.dumps(index.search_fused(QUERIES, TEXT, 99, weights=WEIGHTS, depth=20))
        ),
        index.search_fused(batches, ["w2", TEXT], 99, weights=WEIGHTS, depth=20)[1],
    ):
        assert found.scores == pytest.approx(sorted(means, reverse=True))
        assert found.scores == pytest.approx(means[ids.searchsorted(found.ids)])
        given = [*found.named_distances.values(), found.text_scores]
        np.testing.assert_array_equal(given, true[:, found.ids])
        assert np.isnan(found.distances).any()
        assert list(found.to_frame())[3:6] == ["distance.title", "distance.body", "text_score"]


@pytest.mark.parametrize("fusion", FUSIONS)
def test_one_field_and_a_text_are_a_hybrid_search(index, fusion):
    fused = index.search_fused({"title": TITLE[0]}, TEXT, fusion=fusion, group_by="doc")
    hybrid = index.search_hybrid(TITLE[0], TEXT, using="title", fusion=fusion, group_by="doc")
    assert np.array_equal(list(fused), list(hybrid))
    alone = index.search_fused({"body": BODY[9]}, fusion=fusion)
    assert alone.ids.tolist() == index.search(BODY[9]).ids.tolist()
    assert alone.text_scores is None
    alone = index.search_fused({}, TEXT, fusion=fusion)
    assert alone.ids.tolist() == index.search_text(TEXT).ids.tolist()


@pytest.mark.parametrize("fusion", FUSIONS)
def test_pages_never_repeat_or_skip_an_item(index, fusion):
    pages = [
        index.search_fused(QUERIES, k=70, offset=at, fusion=fusion) for at in range(0, 350, 70)
    ]
    whole = index.search_fused(QUERIES, k=999, fusion=fusion).ids.tolist()
    assert np.concatenate([page.ids for page in pages]).tolist() == whole
    assert len(set(whole)) == len(index)


def test_max_distance_and_diversity_apply_in_the_first_field(index):
    near = index.search_radius(TITLE[0], 0.2, using="title").ids
    expected = index.search_fused(QUERIES, TEXT, among=near).ids.tolist()
    assert index.search_fused(QUERIES, TEXT, max_distance=0.2).ids.tolist() == expected
    batches = {name: [q + 1, q] for name, q in QUERIES.items()}
    assert index.search_fused(batches, [TEXT] * 2, max_distance=0.2)[1].ids.tolist() == expected
    plain, varied = (index.search_fused(QUERIES, diversity=share) for share in (None, 0.9))
    assert varied.ids[0] == plain.ids[0]
    assert varied.ids.tolist() != plain.ids.tolist()
    np.testing.assert_array_equal(varied.named_distances["title"], varied.distances)


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        (BODY[0], {}, "queries must be a dict"),
        ({}, {}, "give a query"),
        ({"body": None}, {}, "the query for 'body' must not be None"),
        ({**QUERIES, "x": [1]}, {}, "no vector field 'x'"),
        ({**QUERIES, "body": [1, 1, 1, np.nan]}, {}, "in the field 'body', the query holds NaN"),
        ({**QUERIES, "body": BODY[:1]}, {}, "batches of the same length"),
        ({"title": TITLE[:2], "body": BODY[:3]}, {"max_distance": 1}, "of the same length"),
        (QUERIES, {"weights": {"text": 1}}, "'text', which is no search of this call"),
        (QUERIES, {"weights": {"body": -1}}, "the weight of 'body' must be a number from 0"),
        (QUERIES, {"weights": dict.fromkeys(QUERIES, 0)}, "must not all be 0"),
        (QUERIES, {"weights": [1, 2]}, "weights must be a dict"),
        (QUERIES, {"match": "all"}, "without text takes no match"),
    ],
)
def test_a_bad_fused_search_is_refused(index, queries, options, message):
    with pytest.raises(annidx.InputError, match=message):
        index.search_fused(queries, **options)


@pytest.mark.parametrize("options", [{}, {"max_distance": 1}, {"diversity": 0.5}])
def test_a_bad_query_is_named_by_its_field(options):
    index = annidx.build({"a": [[1.0]], "b": [[1.0]]}, kind="flat")
    with pytest.raises(annidx.InputError, match=r"^in the field 'b', the query holds NaN"):
        index.search_fused({"a": [1], "b": [np.nan]}, **options)
