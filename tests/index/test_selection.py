"""`exclude`, `offset`, `group_by` and `pairs`, against a sort of all the distances."""

from itertools import combinations, count

import numpy as np
import pytest

import annidx
from annidx import InputError
from annidx.api.checks import selection
from annidx.kinds.flat.kind import Flat
from annidx.payloads.paths import group_of
from annidx.search import batch, nearest
from tests.naive_text import first_of_each_group
from tests.stores import every_kind, on_a_line, points


def crowded(kind):
    """Two segments and a buffer, in which one group holds the 2,000 rows nearest the origin."""
    vectors = points(3000, 6)
    groups = np.where(
        np.linalg.norm(vectors, axis=1).argsort().argsort() < 2000, -1, np.arange(3000) % 90
    )
    payloads = [{"in": {"doc": group}} for group in groups.tolist()]
    index = annidx.build(vectors[:2700], payloads=payloads[:2700], kind=kind)
    for some in slice(2700, 2990), slice(2990, None):
        index.add(vectors[some], payloads=payloads[some])
    index.delete(range(0, 3000, 50))
    return index, vectors.astype(float), groups


@every_kind
def test_the_guarantee_holds_however_many_rows_are_passed_over(kind):
    index, vectors, groups = crowded(kind)
    queries = np.vstack([np.zeros(6), 2 * points(2, 6, seed=1)])
    distances = np.linalg.norm(vectors - queries[:, None], axis=2)
    ranked = [[id_ for id_ in row.argsort().tolist() if id_ % 50] for row in distances]
    for seen, group_by, offset in (
        (100, None, 0),
        (1500, None, 3),
        (0, "in.doc", 0),
        (5, "in.doc", 4),
    ):
        exclude = [[*ids[:seen], 10**9] for ids in ranked]
        left = [ids[seen:] for ids in ranked]
        if group_by:
            left = [first_of_each_group(ids, groups.item) for ids in left]
        expected = np.array([ids[offset : offset + 7] for ids in left])
        options = {"group_by": group_by, "offset": offset}
        assert (
            index.search(queries, 7, exclude=exclude, **options).ids.tolist() == expected.tolist()
        )
        assert (
            index.search(queries[0], 7, exclude=exclude[0], **options).ids.tolist()
            == expected[0].tolist()
        )
        rough = index.search(queries, 7, 0.5, exclude=np.array(exclude), **options)
        truth = np.take_along_axis(distances, expected, 1)
        assert (rough.distances <= truth * (1 + rough.eps[:, None]) + 1e-9).all()
        assert (rough.eps <= 0.5).all()


def test_recall_holds_although_the_last_ranks_miss_most(monkeypatch):
    rng = np.random.default_rng(0)

    def miss_more_further_on(self, queries, best, eligible, recall):
        k = best.rows.shape[1]
        for at, query in enumerate(queries):
            nearest = np.linalg.norm(self.vectors - query, axis=1).argsort()[:k]
            mask = np.ones(len(self.vectors), bool)
            mask[nearest] = rng.random(k) > (1 - recall) * (2 * np.arange(k) + 1) / k
            mask.flags.writeable = False
            self.search(queries[at : at + 1], best.part(slice(at, at + 1)), mask, 0.0)

    monkeypatch.setattr(Flat, "search_probably", miss_more_further_on)
    vectors, queries = points(1000), points(300, seed=1)
    payloads = [{"side": n} for n in np.packbits(vectors > 0, axis=1).ravel().tolist()]
    index = annidx.build(vectors, payloads=payloads, kind="flat")
    for options in {"exclude": index.search(queries, 100).ids}, {"group_by": "side"}:
        exact, found = (index.search(queries, recall=r, **options) for r in (None, 0.8))
        assert 0.785 <= np.mean(list(map(np.isin, exact.ids, found.ids))) < 1


@pytest.fixture
def fetches(monkeypatch):
    """The k of every search that is made, once for each of its queries."""
    made, find = [], nearest.VectorFinder.find

    def counting(self, queries, plan, k, surely):
        made.extend([k] * len(queries))
        return find(self, queries, plan, k, surely)

    monkeypatch.setattr(nearest.VectorFinder, "find", counting)
    return made


def test_a_large_batch_learns_how_many_rows_to_fetch(fetches):
    index, queries = annidx.build(points(500), kind="flat"), points(200, seed=1)
    ranked = index.search(queries, 112).ids
    found = index.search(queries, exclude=ranked[:, :100], offset=2)
    assert found.ids.tolist() == ranked[:, 102:].tolist()
    assert len(fetches) < 220
    fetches.clear()
    assert index.search(queries, exclude=ranked[:, 12:]).ids.tolist() == ranked[:, :10].tolist()
    assert fetches == [12] * 200


def test_a_dear_search_is_made_once(fetches, monkeypatch):
    monkeypatch.setattr(nearest, "_VALUES_WORTH_A_MASK", 1000)
    index, query = annidx.build(points(500, 20), kind="flat"), points(1, 20)[0]
    ranked = index.search(query, 112).ids.tolist()
    assert index.search(query, exclude=[*ranked[:100], -1], offset=2).ids.tolist() == ranked[102:]
    assert index.neighbors(0, exclude=ranked[1:100]).ids.tolist() == ranked[100:110]
    assert index.search(query, exclude=ranked[:100]).ids.tolist() == ranked[100:110]
    assert fetches == [12, 10, 10]


@pytest.mark.parametrize(
    ("exclude", "k", "expected", "searches"),
    [
        ([], 2, [0, 1], 0),
        ([2, 77], 2, [0, 1], 0),
        ([1], 2, [0, 2], 0),
        (range(6), 2, [6, 7], 1),
        (range(1, 9), 10**30, [0, 9], 0),
    ],
)
def test_one_query_searches_again_only_if_too_many_exclusions_turn_up(
    index, fetches, exclude, k, expected, searches
):
    found = index.search([0], k, exclude=exclude)
    assert found.ids.tolist() == found.distances.tolist() == expected
    assert [payload["n"] for payload in found.payloads] == expected
    assert len(fetches) == searches


LONG = "x" * 300
VALUES = [1, 1.0, True, True, "1", "1", None, None, [1], [1], {}, LONG, LONG, LONG + "y", 0, False]


@pytest.mark.parametrize("copies", [1, 400])
def test_what_makes_a_group(copies):
    payloads = [{"g": value} for value in VALUES] + [{}, None]
    index = annidx.build(on_a_line(range(18)), payloads=payloads, kind="flat", metric="l1")
    for id_ in 0, 2, 4, 11:  # With many, these groups have to be masked.
        index.add(on_a_line([id_ + 0.5] * copies), payloads=[payloads[id_]] * copies)
    expected = [0, 2, 4, 6, 7, 8, 9, 10, 11, 13, 14, 15, 16, 17]
    assert index.search([-1], 14, group_by="g").ids.tolist() == expected
    assert index.search([-1], 99, group_by="g").ids.tolist() == expected
    assert first_of_each_group(range(18), lambda id_: group_of(payloads[id_], "g")) == expected


def test_pages_and_shrinking(index):
    assert index.search([0], 3, offset=8).ids.tolist() == [8, 9]
    assert index.search([[0]], 3, offset=10).ids.shape == (1, 0)
    assert index.search([[0], [9]], 2, exclude={0, 9}).ids.tolist() == [[1, 2], [8, 7]]
    ragged = index.search([[0], [9]], 5, exclude=[[], range(1, 9)])
    assert [one.ids.tolist() for one in ragged] == [[0, 1, 2, 3, 4], [9, 0]]
    assert ragged[1].payloads == [{"n": 9}, {"n": 0}]


def test_neighbors(index, capsys):
    index.update(range(10), [{"pair": n // 2} for n in range(10)])
    assert index.neighbors(0, 3, group_by="pair").ids.tolist() == [1, 2, 4]
    found = index.neighbors([0, 9], 2, exclude=[[1], [7]], offset=1, progress=True)
    assert (found.ids.tolist(), found.payloads[0][0]["n"]) == ([[3, 4], [6, 5]], 3)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": -1}, "from 0 to 1,000,000"),
        ({"offset": None}, "offset must be"),
        ({"offset": True}, "offset must be"),
        ({"exclude": np.ma.masked_equal([1, 2], 2)}, "row 1 of exclude is masked"),
        ({"group_by": ["a"]}, "the name of a field"),
        ({"exclude": 3}, r"pass \[3\]"),
        ({"exclude": ["3"]}, "row 0 of exclude"),
        ({"exclude": [[1]]}, "2 queries but 1 lists"),
        ({"exclude": count()}, "more than 50"),
        ({"exclude": count(), "q": [0]}, "more than 50"),
        ({"exclude": [[1]], "q": [0]}, "row 0 of exclude"),
        ({"exclude": [range(30)] * 2}, "more than 50"),
        ({"offset": 1, "q": [[0], [np.nan]]}, "row 1 of the queries"),
    ],
)
def test_bad_selections(options, message, monkeypatch):
    monkeypatch.setattr(selection, "MAX_EXCLUDED", 50)
    monkeypatch.setattr("annidx.search.request.MAX_EXCLUDED", 50)
    with pytest.raises(InputError, match=message):
        annidx.build(on_a_line([1]), kind="flat").search(**{"q": [[0], [1]]} | options)


@pytest.mark.parametrize("id_type", [int, str])
def test_pairs(id_type, monkeypatch):
    vectors, ids = points(90, 2).round(), [id_type(89 - n) for n in range(90)]
    payloads = [{"n": n} for n in range(90)]
    index = annidx.build(vectors[:80], ids=ids[:80], payloads=payloads[:80], kind="flat")
    index.add(vectors[80:], ids=ids[80:], payloads=payloads[80:])
    index.delete(ids[20:21])
    expected = [
        (*sorted((ids[a], ids[b])), distance)
        for a, b in combinations({*range(10, 90)} - {20}, 2)
        if (distance := np.linalg.norm(vectors[a] - vectors[b])) <= 1
    ]
    assert list(zip(*index.pairs(1, where={"n": {"$gte": 10}}), strict=True)) == sorted(expected)
    assert len(index.pairs(1, where={"n": -1}).first) == 0
    monkeypatch.setattr(batch, "MAX_RESULT_ITEMS", 300)
    with pytest.raises(InputError, match="limit is 300"):
        index.pairs(9)
