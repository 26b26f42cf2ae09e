"""Sparse and multi-vector searches agree with their naive twins, whatever does the work."""

import os
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import annidx
from annidx.api.checks.columns import READERS
from annidx.kernels.collector import BYTES, DISTANCES, new_collector
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.multi import distances as multi_distances
from annidx.kinds.multi import kind as multi_kind
from annidx.kinds.sparse import distances as sparse_distances
from annidx.kinds.sparse import kind as sparse_kind
from tests.ragged import twins
from tests.ragged.twins import CASES, assert_guarantee

seeds = st.integers(0, 2**32)


@contextmanager
def in_numpy():
    """Every search is left to its fallback."""
    with (
        mock.patch.object(sparse_kind, "search", sparse_kind.search.deferral._substitute),
        mock.patch.object(multi_kind, "search", multi_kind.search.deferral._substitute),
        mock.patch.object(sparse_kind, "scan", sparse_distances.scan.deferral._substitute),
        mock.patch.object(multi_kind, "scan", multi_distances.scan.deferral._substitute),
        np.errstate(all="ignore"),
    ):
        yield


def work_of(index, queries, k=10, eps=0.0):
    """The mean number of rows measured and of bytes read."""
    snapshot = index._store.read()
    [part], own = snapshot.parts[:1], snapshot.settings
    prepared = READERS[own.field_type.name].queries(queries, own).prepared(own.metric.code)
    best = new_collector(len(queries), k)
    part.segment.searcher.search(prepared, best, ALL_ROWS, eps)
    return best.tally[:, [DISTANCES, BYTES]].mean(axis=0)


@pytest.mark.parametrize(("type_", "metric"), CASES)
@settings(max_examples=30)
@given(
    seed=seeds,
    count=st.sampled_from([1, 2, 63, 65, 300]),
    values=st.sampled_from(list(twins.VALUES)),
    k=st.sampled_from([1, 5, 400]),
    eps=st.sampled_from([0.1, 3.0]),
)
def test_every_way_of_searching_gives_the_twins_answer(type_, metric, seed, count, values, k, eps):
    rng = np.random.default_rng(seed)
    rows = twins.rows_of(type_, rng, count, values)
    rows += [rows[at] for at in rng.integers(count, size=count // 4)]
    queries = [*twins.rows_of(type_, rng, 2, values, 20), *twins.rows_of(type_, rng, 1), rows[0]]
    if type_ == "sparse" and metric != "cosine":
        rows[1:1], queries = [{}, {}], [*queries, {}]
    index = annidx.build(rows, metric=metric)
    index.compact()
    index.verify()
    assert index.kind == {"sparse": "inverted", "multi": "tokens"}[type_]

    exact = index.search(queries, k)
    snapshot = index._store.read()
    scan = snapshot.settings.field_type.scan(
        snapshot.parts[0].segment.vectors, {}, snapshot.settings.metric
    )
    with mock.patch.dict(vars(snapshot.parts[0].segment), searcher=scan):
        scanned = index.search(queries, k)
    with in_numpy():
        plain = index.search(queries, k)
    for other in scanned, plain:
        assert other.ids.tolist() == exact.ids.tolist()
        assert other.distances.tolist() == exact.distances.tolist()

    is_eligible = rng.random(len(rows)) < 0.6
    for query, ids, distances in zip(queries, exact.ids, exact.distances, strict=True):
        alone = index.search(query, k)
        assert (alone.ids.tolist(), alone.eps) == (ids.tolist(), 0.0)
        assert_guarantee(rows, query, metric, k, alone)
        relaxed = index.search(query, k, eps, among=np.flatnonzero(is_eligible))
        assert relaxed.eps <= eps
        assert_guarantee(rows, query, metric, k, relaxed, is_eligible)
        within = index.search_radius(query, distances[-1])
        assert within.ids[: len(ids)].tolist() == ids.tolist()
        assert index.count_radius(query, distances[-1]) == len(within.ids)


@pytest.fixture(scope="module")
def wide_rows():
    """Enough for three windows, of which the last is partly filled."""
    return twins.sparse_rows(np.random.default_rng(0), 17_000)


@pytest.mark.parametrize("metric", twins.METRICS["sparse"])
def test_postings_rule_out_most_rows_and_eps_rules_out_more(wide_rows, metric):
    rng = np.random.default_rng(1)
    index, queries = annidx.build(wide_rows, metric=metric), twins.sparse_rows(rng, 30, shortest=6)
    everything = index.search(queries, len(wide_rows))
    assert index.search(queries).ids.tolist() == everything.ids[:, :10].tolist()
    assert_guarantee(wide_rows, queries[0], metric, 10, index.search(queries[0]))
    (measured, read), (_, read_relaxed) = work_of(index, queries), work_of(index, queries, eps=3.0)
    assert measured < 50
    assert read_relaxed < read

    relaxed = index.search(queries, eps=3.0)
    assert (relaxed.distances > everything.distances[:, :10]).any()
    best, factor = everything.distances[:, :10], 1 + relaxed.eps[:, None]
    assert (relaxed.distances <= np.where(best < 0, best / factor, best * factor) + 1e-12).all()


@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_rows_that_share_no_column_tie_in_order_and_are_not_all_measured(wide_rows, metric):
    index = annidx.build([*wide_rows, {7: 1.0}], metric=metric)
    assert index.search({7: 2.0, 8: 1.0}, 4).ids.tolist() == [len(wide_rows), 0, 1, 2]
    assert work_of(index, [{7: 2.0}])[0] < 20


def test_nearly_equal_sparse_rows_keep_their_digits():
    row = {column: 1e6 + column for column in range(50)}
    index = annidx.build([row, row | {3: 1e6 + 3.5}, row | {99: 1e-3}], metric="l2")
    assert index.search(row, 3).distances.tolist() == [0.0, 1e-3, 0.5]
    doubled = {column: 2.3 * value for column, value in row.items()}
    assert annidx.build([row], metric="cosine").search(doubled, 1).distances[0] == 0.0


def test_long_rows_and_queries():
    rng = np.random.default_rng(0)
    rows = sparse.random_array((70, 2**32), density=5e-7, format="coo", rng=rng).tocsr()
    index, query = annidx.build(rows, metric="ip"), rows[:40].tocoo()
    query = dict(zip(query.col.tolist(), query.data.tolist(), strict=True))
    assert_guarantee(index.get(range(70)).vectors, query, "ip", 50, index.search(query, 50))

    rows, query = twins.token_rows(rng, 12, longest=400), rng.normal(size=(150, 19))
    index = annidx.build(rows, metric="cosine")
    index.add(rows[:2])
    assert_guarantee(rows + rows[:2], query, "cosine", 9, index.search(query, 9))


@pytest.fixture(scope="module")
def documents():
    rows = twins.texts(np.random.default_rng(0), 4000)
    return rows, annidx.build(rows, metric="cosine", payloads=[{"n": n} for n in range(len(rows))])


def test_an_exact_answer_reads_few_full_tokens(documents):
    rows, index = documents
    measured, read = work_of(index, twins.texts(np.random.default_rng(1), 20))
    codes = sum(map(np.size, rows))
    assert measured < 100
    assert codes < read < codes + 0.01 * 8 * codes


@pytest.mark.parametrize(("k", "recall"), [(1, 0.9), (10, 0.5), (10, 0.95), (30, 0.9)])
@pytest.mark.parametrize("where", [None, {"n": {"$gte": 1500}}])
@pytest.mark.parametrize("are_like", [True, False], ids=["like", "unlike"])
def test_recall_is_delivered(documents, k, recall, where, are_like):
    rng, index = np.random.default_rng(2), documents[1]
    queries = twins.texts(rng, 150) if are_like else twins.token_rows(rng, 150, dim=32)
    exact, quick = (index.search(queries, k, where=where, recall=own) for own in (None, recall))
    assert (quick.distances <= exact.distances[:, -1:]).mean() >= recall - 0.015
    is_right = (quick.ids == exact.ids).all(axis=1)
    assert (np.isinf(quick.eps) | is_right).all()
    assert np.isinf(index.search(queries[0], k, where=where, recall=recall).eps) or is_right[0]
    assert where is None or quick.ids.min() >= 1500


def test_a_search_by_recall_reads_few_codes(documents):
    snapshot, queries = documents[1]._store.read(), twins.texts(np.random.default_rng(1), 20)
    prepared = (
        READERS["multi"].queries(queries, snapshot.settings).prepared(snapshot.settings.metric.code)
    )
    best = new_collector(20, 10)
    snapshot.parts[0].segment.calibrated.search_probably(prepared, best, ALL_ROWS, 0.9)
    assert best.tally[:, BYTES].mean() < work_of(documents[1], queries)[1] / 3


@pytest.mark.parametrize("type_", twins.METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_narrow_rows_are_searched_as_they_are_stored(type_, dtype):
    rng = np.random.default_rng(0)
    index = annidx.build(twins.rows_of(type_, rng, 300), metric="cosine", dtype=dtype)
    stored, [query] = index.get(range(300)).vectors, twins.rows_of(type_, rng, 1)
    values = list(stored[0].values()) if type_ == "sparse" else stored[0]
    assert np.array_equal(values, np.array(values, dtype))
    with in_numpy():
        plain = index.search(query)
    assert_guarantee(stored, query, "cosine", 10, plain)
    if dtype == "float32" or os.environ.get("ANNIDX_TEST_ALL_DTYPES"):  # Each compiles anew.
        assert index.search(query).distances.tolist() == plain.distances.tolist()


def test_more_tied_candidates_than_can_wait():
    rows = [{1: 1.0 + (row % 1000 == 999), 2 + row: 1.0} for row in range(3000)]
    index = annidx.build(rows, metric="ip")
    assert index.search({1: 1.0}, 5).ids.tolist() == [999, 1999, 2999, 0, 1]
    assert index.count_radius({1: 1.0}, -1.0) == 3000


@pytest.mark.parametrize("recall", [0.5, 0.9])
def test_recall_is_delivered_where_centroids_tell_little(recall):
    rng = np.random.default_rng(0)
    index = annidx.build(twins.token_rows(rng, 3000, dim=64), metric="ip")
    queries = twins.token_rows(rng, 100, longest=20, dim=64)
    exact, quick = index.search(queries), index.search(queries, recall=recall)
    assert (quick.distances <= exact.distances[:, -1:]).mean() >= recall - 0.015


def test_recall_is_delivered_where_a_few_tokens_are_long():
    rng = np.random.default_rng(0)
    rows, queries = twins.texts(rng, 3000), twins.texts(rng, 100)
    for row in rows[::30]:
        row[0] = 4 * rng.permutation(row[0])
    index = annidx.build(rows, metric="ip")
    exact, quick = index.search(queries), index.search(queries, recall=0.9)
    assert np.isinf(quick.eps).all()
    assert (quick.distances <= exact.distances[:, -1:]).mean() >= 0.9


def test_a_recall_with_no_room_for_one_hidden_row_is_exact(documents):
    [query] = twins.texts(np.random.default_rng(0), 1)
    assert [documents[1].search(query, k, recall=0.8).eps for k in (1, 2, 3)] == [0, 0, np.inf]


def test_a_few_searches_compile_nothing(tmp_path):
    script = """
import annidx
from annidx.kinds.multi import kind as multi
from annidx.kinds.sparse import kind as sparse

rows = {"terms": [{n: 1.0, 999: n} for n in range(600)], "tokens": [[[1, n]] for n in range(600)]}
index = annidx.build(rows, metric="cosine")
index.add({name: own[:1] for name, own in rows.items()})
for name, own in rows.items():
    assert index.search(own[0], 2, using=name, recall=0.9).ids.tolist() == [0, 600]
assert not any(kernel.overloads for own in (multi, sparse) for kernel in (own.scan, own.search))
"""
    environment = os.environ | {"ANNIDX_COMPILE": "auto", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = "import annidx.jit.fallback as own; own.is_at_hand = lambda *_: False" + script
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
