"""Recall without a sample, for queries unlike the rows and for rows with outliers."""

import numpy as np
import pytest

import annidx
from annidx.jit.decorators import kernel
from annidx.kernels.collector import BYTES
from annidx.kernels.distances import prepare
from annidx.kinds.calibration.guide import query_points
from annidx.kinds.quantize.search.novelty import Guide, novelty
from tests.kinds.harness import build, calibrated, search
from tests.kinds.test_quantized import DISTORTIONS, embeddings
from tests.kinds.test_recall import one_at_a_time, recall_of

ASKED, SIZE = 500, 20_000


def far_clusters(rows):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((100, 48))[rng.integers(100, size=rows)]
    return centres + 0.5 * rng.standard_normal((rows, 48))


def uneven_subspaces(rows):
    """Each cluster varies along its own few directions, and some are far wider than others."""
    rng = np.random.default_rng(0)
    cluster, bases = rng.integers(30, size=rows), rng.standard_normal((30, 8, 48))
    bases *= rng.uniform(0.1, 0.6, (30, 1, 1))
    offsets = np.einsum("ni,nij->nj", rng.standard_normal((rows, 8)), bases[cluster])
    return rng.standard_normal((30, 48))[cluster] + offsets


DATA = {
    "embeddings, cosine": (lambda rows: embeddings(rows, 64), "cosine"),
    "embeddings, ip": (lambda rows: embeddings(rows, 64), "ip"),
    "far clusters": (far_clusters, "l2"),
    "uneven subspaces": (uneven_subspaces, "l2"),
}
UNLIKE = {
    "mixed": lambda own, noise: (own + own[::-1]) / 2,
    "shrunk": lambda own, noise: own / 3,
    "noisy": lambda own, noise: own + noise,
    "shifted": lambda own, noise: own + noise[0],
    "random": lambda own, noise: noise,
}


@pytest.fixture(scope="module", params=DATA)
def case(request):
    make, metric = DATA[request.param]
    points = make(ASKED + SIZE).astype(np.float32)
    return calibrated(build("cluster", points[ASKED:], metric), "cluster"), points[:ASKED]


def noise_like(queries):
    return np.random.default_rng(1).normal(0, queries.std(), queries.shape)


def work(found):
    return found.tally[:, BYTES].mean()


@pytest.mark.parametrize("unlike", UNLIKE)
def test_unlike_queries_get_the_recall_asked_for(case, unlike):
    index, own = case
    queries = UNLIKE[unlike](own, noise_like(own))
    ten, hundred = search(index, queries, 10).distances, search(index, queries[:60], 100).distances
    for k, recall in (1, 0.95), (10, 0.5), (10, 0.8), (10, 0.95), (100, 0.9):
        true = ten[:, :k] if k < 100 else hundred
        found = one_at_a_time(index, queries[: len(true)], k, recall)
        assert recall_of(found.distances, true) >= recall - 0.015


def test_ordinary_queries_pay_little_for_the_care(case):
    index, own = case
    sampled = calibrated(index, "cluster", own)
    assert work(one_at_a_time(index, own, 10, 0.95)) < 1.2 * work(
        one_at_a_time(sampled, own, 10, 0.95)
    )


def test_a_query_is_answered_alike_whatever_is_asked_with_it(case):
    index, own = case
    queries = np.vstack([own[:3], noise_like(own)[:2], own[3:5] * 1e3 + 1e3])[::-1]
    together = search(index, queries, 10, recall=0.8)
    alone = [search(index, query, 10, recall=0.8).rows[0].tolist() for query in queries]
    assert together.rows.tolist() == alone


def test_far_beyond_the_calibration_the_answer_is_exact():
    rows = embeddings(SIZE, 64).astype(np.float32)
    index, queries = calibrated(build("cluster", rows), "cluster"), 1e3 * noise_like(rows[:5])
    found, exact = search(index, queries, 10, recall=0.5), search(index, queries, 10)
    assert found.rows.tolist() == exact.rows.tolist()
    assert work(found) == work(exact)


@kernel
def compiled_novelty(guide, point, rest_norm):
    return novelty(guide, point, rest_norm)


def test_the_kernel_finds_most_ordinary_queries_ordinary(case):
    index, own = case
    guide, found = Guide(*(index.arrays[name] for name in Guide._fields)), []
    for point in query_points(index._tree, prepare(index.metric, own)):
        found.append(compiled_novelty(guide, point[:-1].astype(np.float32), point[-1]))
        whole = point @ point
        shares = np.append(point[-1] ** 2, guide.axis_weights @ point[:-1] ** 2) / whole
        naive = np.linalg.norm(guide.whitening @ [*np.log([whole, *shares + 1e-3]), 1])
        assert found[-1] == pytest.approx(naive, abs=1e-3)
    assert np.mean(np.less(found, 1)) == pytest.approx(0.85, abs=0.06)


def with_outliers(rows):
    rows = rows.copy()
    rows[:20] *= 1e4
    rows[20:30] = -9999
    rows[30:33, 5] = 1e12
    return rows


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_outliers_cost_neither_recall_nor_much_work(metric):
    points = embeddings(ASKED + SIZE, 64).astype(np.float32)
    queries, rows = points[:ASKED], points[ASKED:]
    index = calibrated(build("cluster", with_outliers(rows), metric), "cluster")
    index.verify()
    true = search(index, queries, 100).distances
    for k, recall in (10, 0.5), (100, 0.95), (10, 0.8):
        found = one_at_a_time(index, queries, k, recall)
        assert recall_of(found.distances, true[:, :k]) >= recall - 0.015
    if metric != "ip":  # There the outliers are every query's neighbours.
        clean = calibrated(build("cluster", rows, metric), "cluster")
        assert work(found) < 1.3 * work(one_at_a_time(clean, queries, 10, 0.8))


def test_recall_holds_for_unlike_batches_over_several_segments():
    points = far_clusters(ASKED + 2 * SIZE).astype(np.float32)
    own, index = points[:ASKED], annidx.build(points[ASKED : ASKED + 28_000], kind="cluster")
    index.add(points[ASKED + 28_000 :])
    for make in UNLIKE.values():
        queries = make(own, noise_like(own))
        true = index.search(queries).distances
        assert recall_of(index.search(queries, recall=0.9).distances, true) >= 0.885
        singly = np.array([index.search(query, recall=0.9).distances for query in queries])
        assert recall_of(singly, true) >= 0.885


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_rows_of_any_scale_are_calibrated(distortion):
    rng, metric = np.random.default_rng(0), ("l2", "ip", "cosine")[len(distortion) % 3]
    points = DISTORTIONS[distortion](embeddings(10_300, 24), rng).astype(np.float32)
    index, queries = calibrated(build("cluster", points[300:], metric), "cluster"), points[:300]
    found = one_at_a_time(index, queries, 10, 0.9)
    assert recall_of(found.distances, search(index, queries, 10).distances) >= 0.885
