"""Recall without a sample, where the signs of a query show that it is unlike the rows."""

import numpy as np
import pytest

import annidx
from annidx.kernels.collector import BYTES
from tests.graph.harness import QUERIES, ROWS, planned, recall_of, view, walked

pytestmark = pytest.mark.usefixtures("walks_preferred")

NOISE = np.random.default_rng(1).normal(0, ROWS.std(), QUERIES.shape)
UNLIKE = {
    "random": NOISE,
    "noisy": QUERIES + 2 * NOISE,
    "one shared direction": NOISE + 10 * NOISE[0],
    "shrunk": QUERIES / 5,
}


@pytest.fixture(scope="module", params=["l2", "ip"])
def index(request):
    rows = ROWS.copy()
    if request.param == "l2":
        rows[:6], rows[6:9] = 1e4 * rows[:6], -9999
    return annidx.build(rows, kind="graph", metric=request.param)


@pytest.mark.parametrize("unlike", UNLIKE)
@pytest.mark.parametrize("recall", [0.8, 0.95])
def test_unlike_queries_get_the_recall_asked_for(index, unlike, recall):
    found = planned(index, UNLIKE[unlike], recall)
    assert recall_of(index, found, UNLIKE[unlike]) >= recall - 0.015


def test_ordinary_queries_are_walked_and_pay_little_for_the_care(index):
    found, budget = (
        planned(index, QUERIES, 0.8),
        view(index).tables.plan(10, 0.8, False).settings[0],
    )
    assert recall_of(index, found) >= 0.785
    plain = walked(index, QUERIES, 10, budget)[0]
    assert found.tally[:, BYTES].mean() < 1.3 * plain.tally[:, BYTES].mean()
