"""Searches through the public API, over several segments, deletions and a write buffer."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import annidx
from annidx.kernels.metrics import METRICS
from annidx.kinds.flat.kind import Flat
from annidx.kinds.registry import BUILT_IN, find_kind
from annidx.search import batch, plan
from tests import naive
from tests.stores import every_kind, on_a_line, points, small_leaves

SERVED = [(kind, name) for kind in BUILT_IN for name in METRICS if name in find_kind(kind).metrics]


def sample(metric, count, seed):
    if metric == "hamming":
        return np.random.default_rng(seed).integers(0, 256, (count, 5), np.uint8)
    return np.tanh(points(count, 2, seed)) if metric == "haversine" else points(count, 6, seed)


def lived_in(kind, metric="l2"):
    """An index whose ids are row numbers, its vectors, and which of them are live."""
    vectors = sample(metric, 660, 0)
    payloads = [{"n": number} for number in range(660)]
    index = annidx.build(
        vectors[:500], metric=metric, payloads=payloads[:500], **small_leaves(kind)
    )
    index.add(vectors[500:650], payloads=payloads[500:650])
    index.add(vectors[650:], payloads=payloads[650:])
    index.delete(range(0, 660, 7))
    assert (index.info()["segments"], index.info()["tail"]) == (2, 8)
    return index, vectors, np.arange(660) % 7 != 0


@pytest.mark.parametrize(("kind", "metric"), SERVED)
def test_the_guarantee_holds_across_segments(kind, metric):
    index, vectors, live = lived_in(kind, metric)
    queries, numbers = sample(metric, 4, 1), np.arange(660)
    for more, eligible in (
        ({}, live),
        ({"eps": 0.7}, live),
        ({"recall": 0.8}, live),
        ({"where": {"n": {"$gte": 300}}}, live & (numbers >= 300)),
        ({"where": {"n": {"$lt": 655}}, "among": range(5, 660, 50)}, live & (numbers % 50 == 5)),
    ):
        eligible[655] &= "among" not in more
        many = index.search(queries, 7, **more)
        for at, query in enumerate(queries):
            one = index.search(query, 7, **more)
            for found in (*one, one.eps), (many.distances[at], many.ids[at], many.eps[at]):
                naive.assert_guarantee(vectors, query, metric, 7, *found, eligible)
                assert found[2] <= more.get("eps", np.inf if "recall" in more else 0)


@pytest.mark.parametrize(("kind", "metric"), SERVED)
def test_a_radius_is_inclusive_and_exact(kind, metric):
    index, _, _ = lived_in(kind, metric)
    query = sample(metric, 1, 1)[0]
    everything = index.search(query, 1000)
    radius = everything.distances[40]
    inside = everything.distances <= radius
    found = index.search_radius(query, radius)
    assert_array_equal(found.distances, everything.distances[inside])
    assert set(found.ids) == set(everything.ids[inside])
    assert found.eps == 0.0
    assert index.count_radius(query, radius) == inside.sum()
    assert_array_equal(index.search_radius(query, radius, k=3).distances, everything.distances[:3])


@every_kind
@pytest.mark.parametrize("k", [None, 100])
def test_queries_that_overflow_their_first_room_are_searched_again(kind, k, monkeypatch):
    monkeypatch.setattr(batch, "_FIRST_ROOM", 0)
    index, vectors, live = lived_in(kind)
    queries = points(30, 6, 2) * np.linspace(0, 3, 30, dtype=np.float32)[:, None]
    results = index.search_radius(queries, 2.5, k=k)
    sizes = [len(found.ids) for found in results]
    assert min(sizes) == 0
    assert max(sizes) >= 100
    for query, found, count in zip(queries, results, index.count_radius(queries, 2.5), strict=True):
        true = np.sort(naive.distances(vectors[live], query))
        assert_allclose(found.distances, true[true <= 2.5][:k], rtol=1e-9)
        assert found.payloads == [{"n": id_} for id_ in found.ids]
        assert count == (true <= 2.5).sum()


@every_kind
def test_neighbors_leave_out_only_the_item_itself(kind):
    index = annidx.build(on_a_line([5, 5, 5, 9]), ids=list("abcd"), **small_leaves(kind))
    found = index.neighbors(list("abcd"), k=1)
    assert found.distances.ravel().tolist() == [0, 0, 0, 4]
    assert (found.ids.ravel() != list("abcd")).all()
    assert index.neighbors(["a", "d"]).distances.tolist() == [[0, 0, 4], [4, 4, 4]]
    one = index.neighbors("d", among=["a", "b"])
    assert (sorted(one.ids), one.eps) == (["a", "b"], 0.0)
    ragged = index.neighbors(["d", "a"], among=["a", "b"])
    assert [one.distances.tolist() for one in ragged] == [[4, 4], [0]]
    assert index.neighbors([]).ids.shape[0] == 0
    with pytest.raises(annidx.IdNotFoundError, match="'e'"):
        index.neighbors(["a", "e"])


def test_neighbors_under_ip_where_an_item_is_not_its_own_nearest():
    index = annidx.build(on_a_line([1, 2, 3, 4]), metric="ip")
    assert index.neighbors([0, 2, 3], k=2).ids.tolist() == [[3, 2], [3, 1], [2, 1]]


def test_neighbors_shrink_k_only_for_an_eligible_item():
    index, _, _ = lived_in("flat")
    for own in 1, 501, 652:
        assert index.neighbors([own], among=[own, 2, 502]).ids.shape == (1, 2)
        assert index.neighbors([own], among=[2, 502, 653]).ids.shape == (1, 3)
        assert index.neighbors([own], 1000).ids.shape == (1, len(index) - 1)


def test_a_result_has_the_shape_of_its_query(index):
    one, many = index.search([2.2], k=2), index.search([[2.2], [9]], k=2)
    assert isinstance(one, annidx.Result)
    assert (one.distances.dtype, one.ids.dtype, type(one.eps)) == (np.float64, np.int64, float)
    assert one.payloads == [{"n": 2}, {"n": 3}]
    assert many.payloads == [one.payloads, [{"n": 9}, {"n": 8}]]
    assert many.eps.tolist() == [0, 0]
    assert index.search(np.empty((0, 1))).ids.shape == (0, 10)
    assert index.search_radius(np.empty((0, 1)), 1) == []
    assert type(index.count_radius([0], 1)) is int


def test_a_result_outlives_later_searches_writes_and_its_index(index):
    found = index.search([2.2], k=2)
    index.search([7], k=2)
    index.clear()
    index.close()
    for result in found, pickle.loads(pickle.dumps(found)):
        assert (result.ids.tolist(), result.payloads) == ([2, 3], [{"n": 2}, {"n": 3}])
        assert_allclose(result.distances, [0.2, 0.8])


def test_queries_are_never_rounded():
    assert annidx.build(on_a_line([1])).search([1 + 1e-12]).distances[0] == 1 + 1e-12 - 1


def test_an_index_with_no_dimension_yet_finds_nothing():
    index = annidx.create()
    assert index.search([1, 2]).ids.shape == index.search([1, 2, 3]).ids.shape == (0,)
    assert index.search([[1, 2]]).ids.shape == (1, 0)
    assert index.count_radius([1, 2], 5) == 0
    assert index.get([], missing="skip").payloads == []


@pytest.fixture
def calls(monkeypatch):
    """What the flat kind is asked: the method, and the rows and queries that it is given."""
    log = []

    def spy(name, search=Flat.search):
        def method(self, queries, best, eligible, _):
            log.append((name, len(self.vectors), len(queries)))
            for array in self.vectors, *self.arrays.values():
                assert not array.flags.writeable
                assert array.flags.c_contiguous
                assert array.ctypes.data % 64 == 0
            assert not eligible.flags.writeable
            search(self, queries, best, eligible, 0.0)

        monkeypatch.setattr(Flat, name, method)

    spy("search")
    spy("search_probably")
    return log


def test_recall_applies_to_every_segment_with_or_without_a_filter(calls):
    index, vectors, _ = lived_in("flat")
    index.search(vectors[0], recall=0.9, where={})
    assert calls == [("search_probably", 500, 1), ("search_probably", 150, 1)]
    calls.clear()
    index.search(vectors[0], recall=0.9, where={"n": {"$gt": 5}})
    assert {name for name, *_ in calls} == {"search_probably"}
    calls.clear()
    index.search(vectors[0], recall=1)
    assert {name for name, *_ in calls} == {"search"}


def test_a_handful_of_eligible_rows_is_scanned_directly(calls):
    index, vectors, _ = lived_in("flat")
    assert len(index.search(vectors[0], among=[1, 2, 501]).ids) == 3
    assert calls == []


def test_a_filter_is_evaluated_once_for_each_segment(monkeypatch):
    index, vectors, _ = lived_in("flat")
    masks, step_over = [], plan.step_over
    monkeypatch.setattr(plan, "step_over", lambda *a: masks.append(a) or step_over(*a))
    for query in vectors[:3]:
        index.search(query, where={"n": {"$gt": 5}})
    assert len(masks) == 3


def test_a_batch_is_cut_into_equal_slices_for_each_thread(calls, place, monkeypatch):
    index = annidx.build(points(50, 64), kind="flat", path=place)
    queries = points(1000, 64, 1)
    whole = index.search(queries, threads=1)
    monkeypatch.setattr(Flat, "batch_size", 400)
    sliced = index.search(queries, threads=2)
    assert [size for *_, size in calls] == [1000, 250, 250, 250, 250]
    assert_array_equal(sliced.distances, whole.distances)


def test_too_large_a_result_is_refused(monkeypatch):
    index = annidx.build(points(100), kind="flat")
    monkeypatch.setattr(batch, "MAX_RESULT_ITEMS", 999)
    with pytest.raises(annidx.InputError, match="1,000 items"):
        index.search(points(10), 100)
    with pytest.raises(annidx.InputError, match="1,000 items"):
        index.search_radius(points(10), np.inf)
    assert len(index.search_radius(points(2000, seed=1), 0.01)) == 2000
    assert index.count_radius(points(10), np.inf).sum() == 1000


@pytest.mark.parametrize("step", [1, 3, 1000], ids=["dense", "with gaps", "sparse"])
def test_among_passes_over_ids_that_are_absent(step):
    ids = np.random.default_rng(0).permutation(300) * step - 40
    index = annidx.build(points(300, 3, 0), ids=ids)
    listed = [*range(-60, 200), 7, 7, ids.max(), ids.max() + 1, -(2**63), 2**63 - 1]
    found = index.search(np.zeros(3), 300, among=listed).ids
    assert sorted(found) == sorted(set(listed) & set(ids))


@pytest.mark.filterwarnings("error")
def test_the_largest_finite_radius_takes_everything():
    index = annidx.build(np.float32([[0], [3]]), kind="flat")
    assert index.count_radius([1], np.finfo(float).max) == 2
