"""Recall without a sample, where the signs of a query show that it is unlike the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import annidx
from annidx.jit.decorators import lean_kernel
from annidx.kernels.collector import BYTES
from annidx.kinds.graph import risk
from tests.graph import twins
from tests.graph.harness import (
    QUERIES,
    ROWS,
    one_walk,
    planned,
    recall_of,
    view,
    walked,
)

pytestmark = pytest.mark.usefixtures("walks_preferred")

NOISE = np.random.default_rng(1).normal(0, ROWS.std(), QUERIES.shape)
UNLIKE = {
    "random": NOISE,
    "noisy": QUERIES + 2 * NOISE,
    "one shared direction": NOISE + 10 * NOISE[0],
    "shrunk": QUERIES / 5,
    "midpoints": (QUERIES + QUERIES[::-1]) / 2,
    "means": ROWS[100:1700].reshape(200, 8, -1).mean(axis=1),
    "stored": ROWS[100:300],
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
    found = planned(index, QUERIES, 0.9)
    recall = recall_of(index, found)
    assert recall >= 0.885
    plain = (walked(index, QUERIES, 10, 0.3 * 1.1**step)[0] for step in range(40))
    least = next(one for one in plain if recall_of(index, one) >= recall)
    assert found.tally[:, BYTES].mean() < 1.3 * least.tally[:, BYTES].mean()


def test_the_signs_and_their_risk_equal_their_twins(index):
    own, signs = view(index), np.empty((1, risk.SIGNS))
    settings, walk = own.tables.plan(10, 0.9, False).settings, one_walk(index, QUERIES[0], signs)[1]
    assert_allclose(signs[0], twins.signs(walk, 2.0, 0.0), atol=1e-5)
    within = np.clip(signs[0], *settings[1:][risk.LEAST :])
    assert compiled_risk(settings[1:], within) == pytest.approx(risk.risks_of(settings[1:], within))


@lean_kernel
def compiled_risk(model, signs):
    return risk.risk_of(model, signs)


def test_the_model_recovers_the_weights_that_made_its_data():
    rng = np.random.default_rng(0)
    signs = np.column_stack([rng.normal(2, 0.5, (20_000, 11)), np.ones(20_000)])
    of_misses, of_odds = np.array(
        [[-1, 0.5, 0, 0.3, 0, 0, -0.5, 0, 0, 0, 0, -1], [0, 0, 0, 0, 0, 0, 0, 0, 3, 0, -1, -4]]
    )
    missed = rng.poisson(10 * np.exp(signs @ of_misses)) / 10
    is_unlike = rng.random(20_000) < 1 / (1 + np.exp(-signs @ of_odds))
    model = risk.fit_model(signs, missed, is_unlike, np.ones(20_000, bool))
    assert_allclose(model[risk.MISSES], of_misses - 0.7 * np.eye(12)[1], atol=0.12)
    assert_allclose(model[risk.ODDS, :-1], 0.4 * of_odds[:-1], atol=0.05)
