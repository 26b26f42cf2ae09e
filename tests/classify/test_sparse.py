"""Sparse rows give the answers of their dense form, without being made dense."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import annidx
from annidx import InputError, KNNClassifier

rng = np.random.default_rng(0)
Y = rng.integers(3, size=260)
DENSE = rng.normal(size=(260, 30)) * (rng.random((260, 30)) < 0.3)
DENSE[np.arange(260), Y] += 1.5
X, Q, y = DENSE[:200], DENSE[200:], Y[:200]


def widened(rows):
    """In so many columns that a dense copy could not be made."""
    own = sparse.csr_array(rows)
    return sparse.csr_array(
        (own.data, own.indices * np.int64(10**8), own.indptr), (len(rows), 2**32)
    )


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_the_classifier(metric, tmp_path):
    dense, ours = (KNNClassifier(metric=metric, max_reject=0.1, reject_label=-1) for _ in range(2))
    dense.fit(X[:150], y[:150]).add(X[150:], y[150:])
    ours.fit(widened(X[:150]), y[:150]).save(tmp_path / "model")
    ours = KNNClassifier.load(tmp_path / "model").add(widened(X[150:]), y[150:])
    assert ours.index.kind == "inverted"
    assert ours.thresholds_ == pytest.approx(dense.thresholds_)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(widened(Q)), dense.predict(Q))
    assert_allclose(ours.predict_proba(widened(Q[:1])), dense.predict_proba(Q[:1]))
    sets = ours.calibrate(widened(Q), Y[200:]).predict_set(widened(Q), 0.2)
    assert_array_equal(sets, dense.calibrate(Q, Y[200:]).predict_set(Q, 0.2))


def test_queries_may_take_either_form():
    expected, dicts = KNNClassifier().fit(X, y).predict(Q), [dict(enumerate(row)) for row in Q]
    model = KNNClassifier().fit(sparse.csr_matrix(X), y)
    for queries in Q, dicts, sparse.coo_array(Q):
        assert_array_equal(model.predict(queries), expected)
    assert_array_equal(model.predict(dicts[0]), expected[:1])
    assert_array_equal(KNNClassifier().fit(X, y).predict(sparse.csr_array(Q)), expected)


@pytest.mark.filterwarnings("ignore:editing removed")
def test_evaluating_editing_and_condensing():
    rows, groups = widened(X), np.arange(200) // 4
    ours, dense = (annidx.evaluate(own, y, groups=groups) for own in (rows, X))
    assert_array_equal(ours.confusion(3), dense.confusion(3))
    for method in "wilson", "repeated", "multiedit":
        assert_array_equal(*(annidx.edit(own, y, method=method) for own in (rows, X)))
    for method in "fcnn", "hart":
        assert_array_equal(*(annidx.condense(own, y, method=method) for own in (rows, X)))


def test_refusals():
    rows = sparse.csr_array(X)
    with pytest.raises(InputError, match=r"would become dense.*MaxAbsScaler"):
        KNNClassifier(scale="minmax").fit(rows, y)
    with pytest.raises(InputError, match="l1"):
        KNNClassifier(metric="l1").fit(rows, y)
    with pytest.raises(InputError, match="row 1 holds NaN, in column 4") as caught:
        KNNClassifier().fit([{0: 1}, {4: np.nan}], [0, 1])
    assert caught.value.argument == "X"
    with pytest.raises(InputError, match="29 columns, but the model learnt 30"):
        KNNClassifier().fit(rows, y).predict(rows[:, 1:])
