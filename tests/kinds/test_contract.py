"""The exam that every kind sits, under every metric that it serves.

A plug-in sits it too, if it is installed or if importing MODULE registers it:

    python -m pytest tests/kinds/test_contract.py -p MODULE -k NAME
"""

import functools
import os
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import annidx
from annidx.kernels.collector import BYTES, DISCARDED, FOUND, THRESHOLD, finish, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import find_metric
from annidx.kernels.scan import ALL_ROWS, scan
from annidx.kinds.contract import Kind, build_kind
from annidx.kinds.registry import BUILT_IN, find_kind, kind_names
from tests import naive
from tests.kinds import harness, inputs
from tests.kinds.test_quantized import embeddings

ALL = [(kind, metric) for kind in kind_names() for metric in sorted(find_kind(kind).metrics)]
# A segment of `graph` is one of `cluster`, as a test shows, so only whole indexes of it are tried.
SERVED = [(kind, metric) for kind, metric in ALL if kind != "graph"]
TREES = [(kind, metric) for kind, metric in SERVED if "leaf_size" in find_kind(kind).options]
HARD = [(kind, metric, name) for kind, metric in SERVED for name in inputs.hard_inputs(metric)]
TAKING_NARROW = [pair for pair in SERVED if pair[1] not in ("haversine", "hamming")]
ROUGH = [
    (kind, metric)
    for kind, metric in ALL
    if find_kind(kind).for_metric(find_metric(metric)).search_probably is not Kind.search_probably
]
every_kind = pytest.mark.parametrize(("kind", "metric"), SERVED)
every_tree = pytest.mark.parametrize(("kind", "metric"), TREES)


def leaves_of(kind, size):
    """The options for leaves of about this size, if the kind has leaves."""
    option = find_kind(kind).options.get("leaf_size")
    return {"leaf_size": max(size, option.lowest)} if option else {}


@functools.cache
def ordinary(kind, metric):
    """An index of well-behaved rows, and queries like them."""
    rows = inputs.ordinary(metric, 4040)
    return harness.build(kind, rows[40:], metric, **leaves_of(kind, 16)), rows[:40]


def scanned(index, queries):
    """The distance from each query to each row, with the very bits that a kind must report."""
    best = new_collector(len(queries), len(index.vectors))
    scan(index.metric.code, index.vectors, ALL_ROWS, prepare(index.metric, queries), best)
    return np.take_along_axis(best.distances, best.rows.argsort(axis=1), axis=1)


def assert_nearest(index, queries, k, eps=0.0, eligible=None):
    found = harness.search(index, queries, k, eps, eligible=eligible)
    vectors, metric = index.vectors, index.metric.name
    for query, distances, rows, proved, tally in zip(queries, *found, strict=True):
        held = min(k, int(tally[FOUND]))
        naive.assert_guarantee(
            vectors, query, metric, k, distances[:held], rows[:held], proved, eligible
        )
    assert_certificate(index, queries, found, eps, eligible)
    return found


def assert_certificate(index, queries, found, eps, eligible):
    """`finish` clips the certificate to eps, which would hide a kind that skips too much."""
    metric = index.metric.name
    for query, true, distances, rows, _, tally in zip(
        queries, scanned(index, queries), *found, strict=True
    ):
        held, threshold, bound = (
            min(len(rows), int(tally[FOUND])),
            tally[THRESHOLD],
            tally[DISCARDED],
        )
        assert_array_equal(distances[:held], true[rows[:held]])

        noise = naive.rounding(index.vectors, query, metric)
        missed = np.ones(len(true), bool) if eligible is None else eligible.copy()
        missed[rows[:held]] = False
        assert (true + 1e-9 * np.abs(true) + noise >= min(bound, threshold))[missed].all()

        allowed = min(threshold, threshold * (1 + eps)) if metric == "ip" else threshold / (1 + eps)
        assert bound + 1e-9 * abs(bound) + noise.max() >= allowed


def assert_within(index, queries, radius, eligible=None):
    """Counting, listing, and listing the nearest three, all agree with a scan to the last bit."""
    true = scanned(index, queries)
    inside = (true <= radius) & (True if eligible is None else eligible)
    for k, count in [(0, True), (len(index.vectors), True), (3, False)]:
        found = harness.search(index, queries, k, eligible=eligible, radius=radius, count=count)
        if count:
            assert_array_equal(found.tally[:, FOUND], inside.sum(axis=1))
        for i, tally in enumerate(found.tally):
            held = min(k, int(tally[FOUND]))
            rows = found.rows[i, :held]
            assert_array_equal(found.distances[i, :held], np.sort(true[i, inside[i]])[:k])
            assert inside[i, rows].all()
            assert len(np.unique(rows)) == held


def assert_answered_rightly(kind, metric, vectors, rng):
    small = leaves_of(kind, 3)
    for options, eps in [(small, 0.7), ({}, 0.0)] if small else [({}, 0.7)]:
        index = harness.build(kind, vectors, metric, **options)
        index.verify()
        queries = inputs.probes(rng, vectors, metric)
        exact = assert_nearest(index, queries, 7)
        assert not exact.proved.any()
        if eps:
            assert_nearest(index, queries[::2], 2, eps)

        # A radius taken from an answer includes that item, however the bounds round.
        last = exact.distances[:, min(7, len(vectors)) - 1]
        for query, radius, true in zip(queries, last, scanned(index, queries), strict=True):
            counted = harness.search(index, query, 0, radius=radius, count=True)
            assert counted.tally[0, FOUND] == (true <= radius).sum()
        assert_within(index, queries[:2], 0.0)


def test_graph_only_adds_to_cluster():
    """Once it replaces anything else, it must sit the whole exam itself."""
    graph, cluster = find_kind("graph"), find_kind("cluster")

    class Renamed(cluster):
        name, metrics = graph.name, graph.metrics

    assert graph.__bases__ == (cluster,)
    assert graph.metrics <= cluster.metrics
    replaced = (vars(graph).keys() - vars(Renamed).keys()).intersection(dir(cluster))
    assert replaced == {"is_worth_calibrating"}  # Which can only make a search exact.


@pytest.mark.parametrize(("kind", "metric", "name"), HARD)
def test_hard_input_is_answered_rightly(kind, metric, name):
    rng = np.random.default_rng(0)
    for dtype in inputs.dtypes(metric):
        vectors = inputs.valid(inputs.hard_inputs(metric)[name](rng, dtype), metric, dtype)
        assert_answered_rightly(kind, metric, vectors, rng)


def narrow_dtypes(kind, metric):
    """Each is compiled for anew, so a kernel gets one unless ANNIDX_TEST_ALL_DTYPES is set."""
    if os.environ.get("ANNIDX_TEST_ALL_DTYPES") or kind not in BUILT_IN:
        return np.float16, np.int8, np.uint8
    if kind == "ring" or (kind == "cluster" and metric in ("l1", "linf")):
        return (np.uint8,)
    return (np.int8,) if kind == "flat" and metric in ("l1", "linf") else (np.float16,)


@pytest.mark.parametrize(("kind", "metric"), TAKING_NARROW)
def test_narrow_rows_are_answered_rightly(kind, metric):
    rng = np.random.default_rng(0)
    for dtype, make in product(narrow_dtypes(kind, metric), inputs.NARROW.values()):
        assert_answered_rightly(kind, metric, inputs.valid(make(rng, dtype), metric, dtype), rng)


@every_kind
def test_the_guarantee_holds_on_any_input(kind, metric):
    @settings(max_examples=25)
    @given(
        problem=inputs.small_problems(metric),
        leaf_size=st.sampled_from([1, 2, 5, 32]),
        k=st.integers(1, 12),
        eps=st.sampled_from([0.0, 0.01, 1.0, 1e6]),
        mask_seed=st.none() | st.integers(0, 99),
    )
    def check(problem, leaf_size, k, eps, mask_seed):
        vectors, queries = problem
        index = harness.build(kind, vectors, metric, **leaves_of(kind, leaf_size))
        index.verify()
        eligible = None
        if mask_seed is not None:
            eligible = np.random.default_rng(mask_seed).random(len(vectors)) < 0.6
        assert_nearest(index, queries, k, eps, eligible)
        assert_within(index, queries, scanned(index, queries)[0, k % len(vectors)], eligible)

    check()


@every_kind
@pytest.mark.parametrize("k", [1, 10, 150])
def test_eps_is_kept_and_certified(kind, metric, k):
    index, queries = ordinary(kind, metric)
    for eps in (0.0, 0.3, 4.0):
        assert_nearest(index, queries[:6], k, eps)


@every_tree
def test_the_certificate_says_more_than_eps(kind, metric):
    index, queries = ordinary(kind, metric)
    assert (harness.search(index, queries, 10, 0.5).proved < 0.499).any()


@every_tree
def test_a_larger_eps_does_less_work(kind, metric):
    index, queries = ordinary(kind, metric)
    exact, near, rough = (
        harness.search(index, queries, 10, eps).tally[:, BYTES].sum() for eps in (0.0, 0.5, 5.0)
    )
    assert exact > near >= rough > 0


@every_kind
@pytest.mark.parametrize("admitted", [0, 1, 4, 60, 2000, 3999])
def test_only_eligible_rows_are_found(kind, metric, admitted):
    index, queries = ordinary(kind, metric)
    eligible = np.random.default_rng(0).permutation(len(index.vectors)) < admitted
    found = assert_nearest(index, queries[:4], 10, eligible=eligible)
    assert_nearest(index, queries[:2], 10, 1.0, eligible)
    assert_within(index, queries[:2], found.distances[0, 0] if admitted else 1.0, eligible)


@every_kind
def test_k_above_the_count_finds_every_row(kind, metric):
    rows = inputs.ordinary(metric, 53)
    index = harness.build(kind, rows[3:], metric, **leaves_of(kind, 4))
    for eps in (0.0, 2.0):
        found = assert_nearest(index, rows[:3], 80, eps)
        assert (found.tally[:, FOUND] == 50).all()
        assert not found.proved.any()


@every_kind
def test_a_radius_is_inclusive(kind, metric):
    index, queries = ordinary(kind, metric)
    # Under ip the nearer of these radii are negative.
    for radius in np.sort(scanned(index, queries[:1])[0])[[0, 30, 1000, -1]]:
        assert_within(index, queries[:3], radius)
        assert_within(index, queries[:1], np.nextafter(radius, -np.inf))
    assert_within(index, index.vectors[:3], 0.0)
    assert_within(index, queries[:1], np.inf)


@every_kind
@pytest.mark.parametrize("eps", [0.0, 1.0])
def test_segments_share_one_collector(kind, metric, eps):
    rows, k = inputs.ordinary(metric, 1020), 10
    queries, parts = rows[:20], np.split(rows[20:], [4, 600, 601])
    segments = [harness.build(kind, part, metric, **leaves_of(kind, 8)) for part in parts]
    metric = find_metric(metric)
    best, base = new_collector(len(queries), k), 0
    for segment in segments:
        segment.search(prepare(metric, queries), best._replace(base=base), ALL_ROWS, eps)
        base += len(segment.vectors)
    proved = np.empty(len(queries))
    finish(metric.code, best, np.inf, proved)

    assert (proved <= eps + 1e-9).all()
    stored = np.vstack([segment.vectors for segment in segments])
    for query, *answer in zip(queries, best.distances, best.rows, proved, strict=True):
        naive.assert_guarantee(stored, query, metric.name, k, *answer)


@every_kind
def test_a_batch_equals_its_single_queries(kind, metric):
    index, _ = ordinary(kind, metric)
    queries = inputs.ordinary(metric, 300)
    batch = harness.search(index, queries, 5)
    singles = [harness.search(index, query, 5).distances[0] for query in queries]
    assert_array_equal(batch.distances, singles)
    assert_array_equal(batch.rows, harness.search(index, queries, 5).rows)
    assert index.batch_size >= 1


@every_kind
def test_a_search_by_recall_reports_what_it_proved(kind, metric):
    index, queries = ordinary(kind, metric)
    found = harness.search(index, queries[:8], 10, recall=0.9)
    for query, *answer in zip(queries[:8], *found[:3], strict=True):
        naive.assert_guarantee(index.vectors, query, metric, 10, *answer)


@pytest.mark.parametrize(("kind", "metric"), ROUGH)
def test_the_recall_asked_for_is_delivered(kind, metric):
    """On enough rows, of enough dimensions, that an exact search is not the cheaper one."""
    if metric in ("haversine", "hamming"):
        rows = inputs.ordinary(metric, 20_300)
    else:
        rows = embeddings(20_300, 96).astype(np.float32)
    index, queries = annidx.build(rows[300:], kind=kind, metric=metric), rows[:300]
    found, true = index.search(queries, 10, recall=0.9), index.search(queries, 10).distances
    assert (found.distances <= true[:, -1:]).mean() >= 0.88  # Less the noise of 300 queries.
    for query, *answer in zip(queries[:8], found.distances, found.ids, found.eps, strict=False):
        naive.assert_guarantee(rows[300:], query, metric, 10, *answer)
    if kind in BUILT_IN and metric in ("l2", "cosine", "ip"):
        assert np.isinf(found.eps).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "metric"), [pair for pair in ALL if pair[1] in ("cosine", "haversine")]
)
def test_an_index_is_sound_on_a_system_that_rounds_otherwise(kind, metric, dtype, monkeypatch):
    def rounded_up(metric, rows):
        return np.nextafter(prepare(metric, rows), 2)

    rows = inputs.ordinary(metric, 1500).astype(dtype)
    with monkeypatch.context() as patch:
        for module in "bbd.kind", "ball.tree", "quantize.transform":
            patch.setattr(f"annidx.kinds.{module}.prepare", rounded_up)
        index = annidx.build(rows, kind=kind, metric=metric, dtype=dtype)
    index.verify()
    assert not index.search(rows[:100], 1).distances.any()


@every_kind
def test_the_same_input_builds_the_same_plain_arrays(kind, metric):
    vectors = harness.frozen(inputs.ordinary(metric, 1500))
    options = leaves_of(kind, 8)
    (order, arrays), again = (
        build_kind(find_kind(kind), vectors, find_metric(metric), options) for _ in range(2)
    )
    np.testing.assert_equal((order, arrays), again)
    assert all(array.dtype.kind in "biuf" for array in arrays.values())
    if order is not None:
        assert_array_equal(np.sort(order), np.arange(len(vectors)))


@every_tree
def test_any_seed_builds_a_valid_tree(kind, metric):
    rows = inputs.ordinary(metric, 503)
    index = harness.build(kind, rows[3:], metric, seed=2**63 - 1, **leaves_of(kind, 8))
    index.verify()
    assert_nearest(index, rows[:3], 5)


@every_kind
@pytest.mark.parametrize("fill", [0x00, 0xFF, None], ids=["zeros", "ones", "noise"])
def test_damaged_arrays_cannot_send_a_search_astray(kind, metric, fill):
    """A kernel goes on after it has reported damage, and must stay within its arrays."""
    index, queries = ordinary(kind, metric)
    for name in sorted(index.lazily_checked & index.arrays.keys()):
        damaged = index.arrays[name].copy()
        raw = damaged.reshape(-1).view(np.uint8)
        raw[:] = np.random.default_rng(0).integers(256, size=len(raw)) if fill is None else fill
        arrays = {**index.arrays, name: harness.frozen(damaged)}
        found = harness.search(
            type(index)(index.vectors, arrays, index.metric), queries[:2], 5, sound=False
        )
        for rows, tally in zip(found.rows, found.tally, strict=True):
            assert np.isin(rows[: int(tally[FOUND])], np.arange(len(index.vectors))).all()


@every_kind
def test_nothing_that_is_given_is_changed(kind, metric):
    """Compiled code can write even to a read-only array."""
    original = inputs.ordinary(metric, 600)
    vectors = harness.frozen(original)
    build_kind(find_kind(kind), vectors, find_metric(metric), {})
    assert_array_equal(vectors, original)

    index = harness.build(kind, vectors, metric, **leaves_of(kind, 8))
    queries, eligible = prepare(index.metric, vectors[:70]), harness.frozen(np.arange(600) % 3 > 0)
    given = [index.vectors, queries, eligible, *index.arrays.values()]
    before = [array.copy() for array in given]
    index.search(queries, new_collector(len(queries), 5), eligible, 0.5)
    index.verify()
    np.testing.assert_equal(given, before)
