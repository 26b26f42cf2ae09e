import numpy as np
import pytest

import annidx
from annidx.kernels.collector import BYTES
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.calibration.tables import BUDGET, MISSED, K, interpolate
from tests import naive
from tests.kinds.harness import Found, build, calibrated, frozen, search
from tests.kinds.test_quantized import embeddings

POINTS = embeddings(41_000, 96).astype(np.float32)
QUERIES, ROWS = POINTS[:1000], POINTS[1000:]


@pytest.fixture(scope="module", params=["l2", "cosine", "ip"])
def index(request):
    return calibrated(build("cluster", ROWS, request.param), "cluster")


def one_at_a_time(index, queries, k, recall):
    """In a batch, so small an index may be searched exactly."""
    runs = [
        search(index, queries[at : at + 5], k, recall=recall) for at in range(0, len(queries), 5)
    ]
    return Found(*map(np.concatenate, zip(*runs, strict=True)))


def recall_of(found, true):
    return (found <= true[:, -1:]).mean()


@pytest.mark.parametrize("k", [1, 5, 10, 100])
def test_the_recall_asked_for_is_delivered_with_less_work(index, k):
    exact = search(index, QUERIES, k)
    work = []
    for recall in 0.8, 0.9, 0.95, 0.99:
        found = one_at_a_time(index, QUERIES, k, recall)
        delivered = recall_of(found.distances, exact.distances)
        assert (
            recall - (0.02 if k == 1 else 0.01) <= delivered <= recall + (1 - recall) * 0.7 + 0.01
        )
        work.append(found.tally[:, BYTES].mean())
    assert work == sorted(work)
    assert work[2] < 0.6 * exact.tally[:, BYTES].mean()


def test_distances_stay_true_and_the_certificate_valid(index):
    found = search(index, QUERIES[:20], 10, recall=0.5)
    for query, *answer in zip(QUERIES, found.distances, found.rows, found.proved, strict=False):
        naive.assert_guarantee(index.vectors, query, index.metric.name, 10, *answer)


def test_a_stored_row_finds_itself():
    index = calibrated(build("cluster", ROWS), "cluster")
    found = search(index, index.vectors[::40], 1, recall=0.95)
    assert (found.distances == 0).mean() > 0.95
    assert not found.proved[found.distances[:, 0] == 0].any()


@pytest.mark.parametrize(("k", "recall"), [(1001, 0.9), (10, 0.999999)])
def test_beyond_the_calibration_the_answer_is_exact(index, k, recall):
    found = search(index, QUERIES[:20], k, recall=recall)
    assert found.distances.tolist() == search(index, QUERIES[:20], k).distances.tolist()
    assert not found.proved.any()


def test_the_likely_cost_follows_the_recall_and_the_filter(index):
    low, high, exact = (index.likely_cost(10, r, ALL_ROWS, False) for r in (0.8, 0.95, 0.999999))
    assert 0 < low < high < exact
    assert high < index.likely_cost(10, 0.95, frozen(np.arange(len(ROWS)) % 4 == 0), False) <= exact
    guessed = build("cluster", ROWS, index.metric.name).likely_cost(10, 0.9, ALL_ROWS, False)
    assert exact / 4 < guessed < exact * 4


def test_settings_are_interpolated_in_logarithms():
    table = np.array(
        [
            [1, 0.1, 5, 1, 0.4],
            [1, 0.001, 20, 100, 0],
            [100, 0.1, 45, 4, 0.6],
            [100, 0.001, 90, 400, 0],
        ]
    )
    assert interpolate(table, 1, 0.99) == pytest.approx((10, 10, 0.2))
    assert interpolate(table, 10, 0.9) == pytest.approx((15, 2, 0.4))
    assert interpolate(table, 10, 0.9999) is None


def test_recall_holds_after_adds_and_deletes():
    index = annidx.build(ROWS[:25_000], kind="cluster")
    for batch in np.split(ROWS[25_000:], 15):
        index.add(batch)
    index.delete(np.arange(0, 40_000, 5))
    for _ in "before", "after compacting":
        true = index.search(QUERIES).distances
        found = np.array([index.search(query, recall=0.9).distances for query in QUERIES])
        assert 0.89 <= recall_of(found, true) < 0.99
        index.compact()


def test_calibration_takes_short_steps_through_the_recalls_that_may_be_asked():
    noise = np.random.default_rng(0).standard_normal((8200, 128), np.float32)
    table = calibrated(build("cluster", noise[200:]), "cluster", noise[:200]).arrays["probes"]
    before, after = table[:-1], table[1:]
    asked = (before[:, K] == after[:, K]) & (before[:, MISSED] < 0.7)
    assert before[asked, MISSED].max() > 0.4
    assert (after[asked, BUDGET] / before[asked, BUDGET]).max() == pytest.approx(2.0)
