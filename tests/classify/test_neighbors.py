"""The scan and the index give the same neighbours, and the planner chooses between them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import annidx
from annidx.api import readiness
from annidx.classify.neighbors import Neighbors
from annidx.classify.planner import Planner
from annidx.classify.scan import GaveUp, Scan
from tests.classify import twins

SCANNED = ["l2", "l1", "linf", "cosine", "ip"]
SHAPES = {
    "plain": lambda rows: rows,
    "float32": lambda rows: rows.astype(np.float32),
    "ties": lambda rows: (rows > 0) + np.int8(1),
    "far from zero": lambda rows: rows + 1e7,
    "tight clusters": lambda rows: 1e-5 * rows + 100 * np.sign(rows[:, :1]),
    "outliers": lambda rows: rows * np.where(np.arange(len(rows)) % 97, 1, 1e9)[:, None],
    "tiny": lambda rows: rows * 1e-60,
    "huge": lambda rows: rows * 1e60,
}


def scanned(rows, queries, metric, k, radius=0.0):
    return Scan(rows, metric).search(queries, k, radius, 2, lambda seconds: False)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric", SCANNED)
def test_a_scan_answers_as_an_index_does_to_the_last_bit(metric, shape):
    values = SHAPES[shape](np.random.default_rng(0).normal(size=(740, 37)))
    rows, queries = values[:701], values[690:]
    neighbors = Neighbors(rows, metric)
    for k in 1, 7, 701:
        hits, expected = scanned(rows, queries, metric, k), neighbors.nearest(queries, k)
        assert_array_equal(hits.distances.reshape(-1, k), expected.distances)
        assert_array_equal(hits.rows.reshape(-1, k), expected.ids)
    radius = expected.distances[20, 30]
    pairs = zip(
        scanned(rows, queries, metric, None, radius), neighbors.within(queries, radius), strict=True
    )
    for ours, theirs in pairs:
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("metric", [*SCANNED, "haversine"])
def test_a_scan_of_many_blocks_is_the_textbooks(metric, monkeypatch):
    monkeypatch.setattr("annidx.classify.scan._block_size", lambda *_: 7)
    rows, queries = np.split(np.random.default_rng(0).uniform(-1.5, 1.5, (330, 2)), [300])
    apart, hits = twins.all_distances(rows, queries, metric), scanned(rows, queries, metric, 3)
    assert_array_equal(hits.rows.reshape(-1, 3), np.argsort(apart)[:, :3])
    assert_allclose(hits.distances.reshape(-1, 3), np.sort(apart)[:, :3], atol=1e-12)


def test_a_scan_gives_up_on_far_queries_and_on_costly_ties():
    with pytest.raises(GaveUp):
        scanned(np.eye(3), np.full((1, 3), 1e40), "l2", 1)
    with pytest.raises(GaveUp):
        Scan(np.ones((500, 3)), "l2").search(np.eye(3), 1, 0.0, 1, lambda seconds: True)


def test_a_tree_gives_ties_in_order_of_id_and_copies_are_searched_once(monkeypatch):
    rows = np.random.default_rng(0).integers(4, size=(1500, 2)).astype(float)
    sizes, search = [], annidx.Index.search

    def spy(index, q, *arguments, **options):
        sizes.append(len(q))
        return search(index, q, *arguments, **options)

    monkeypatch.setattr(annidx.Index, "search", spy)
    found = Neighbors(rows, "l2", kind="bbd").nearest(rows + 0.5, 4)
    apart = twins.all_distances(rows, rows[:50] + 0.5)
    assert_array_equal(found.ids[:50], np.argsort(apart, kind="stable")[:, :4])
    assert max(sizes) == 16


@pytest.fixture
def new_process(monkeypatch):
    monkeypatch.delenv("ANNIDX_COMPILE")
    monkeypatch.setattr(Planner, "_lost_by_process", 0.0)


@pytest.mark.parametrize(("is_compiled", "calls_without"), [(True, 2), (False, 12)])
def test_calls_do_without_an_index_until_they_have_paid_for_it(
    is_compiled, calls_without, new_process
):
    planner = Planner(60_000, 784)
    answers = [planner.index_pays(1.0, False, lambda: is_compiled) for _ in range(14)]
    assert answers == [False] * calls_without + [True] * (14 - calls_without)


def test_a_model_moves_to_an_index_without_changing_its_answers(new_process, monkeypatch):
    builds, build = [], annidx.build
    monkeypatch.setattr(annidx, "build", lambda *a, **k: builds.append(1) or build(*a, **k))
    monkeypatch.setattr(Neighbors, "_is_compiled", lambda _: False)
    rows = np.random.default_rng(0).integers(5, size=(600, 3)) / 10
    model = annidx.KNNClassifier().fit(rows, np.arange(600) % 3)
    first = model.decide(rows[:20])
    assert not builds
    monkeypatch.setattr(Planner, "_lost_by_process", 100.0)
    later = [model.decide(rows) for _ in range(5)][-1]
    assert builds == [1]
    assert_array_equal(first.ids, later.ids[:20])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("flat", "float16"), ("bbd", "float64"), ("cluster", "float32"), ("ring", "float64")],
)
def test_a_kernel_that_has_run_counts_as_compiled(kind, dtype):
    assert readiness.is_compiled(kind, "l2", dtype, 3)
    assert not readiness._is_loaded("flat", "complex128")
