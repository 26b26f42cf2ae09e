import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from annidx import InputError, KNNClassifier, condense, edit
from tests.classify import twins
from tests.classify.data import blobs, for_metric, on_a_line

both_methods = pytest.mark.parametrize("method", ["fcnn", "hart"])


@pytest.mark.parametrize(("metric", "dim"), [("l2", 2), ("l2", 40), ("l1", 3), ("cosine", 3)])
def test_fcnn_is_the_textbooks(metric, dim):
    X, y = blobs(400, dim=dim)
    y[::9] = 0
    assert_array_equal(condense(X, y, metric=metric), twins.fcnn(X, y, metric))


@both_methods
@pytest.mark.parametrize("metric", ["l2", "l1", "linf", "cosine", "haversine", "hamming"])
def test_every_row_is_classified_correctly(method, metric):
    X, y = blobs(200, dim=4)
    X = for_metric(X, metric)
    kept = condense(X, y, method=method, metric=metric)
    assert len(kept) < 150
    assert_array_equal(kept, np.unique(kept))
    assert len(twins.misclassified(X, y, kept, metric)) == 0
    assert KNNClassifier(1, metric=metric).fit(X[kept], y[kept]).score(X, y) == 1


@both_methods
@given(
    st.lists(st.tuples(*[st.integers(0, 5)] * 2, st.integers(0, 2)), min_size=1, max_size=60),
    st.sampled_from(["l2", "l1", "linf"]),
)
def test_ties_and_twins_on_a_grid(method, rows, metric):
    X, y = np.array(rows)[:, :2], np.array(rows)[:, 2]
    contradicted = twins.misclassified(X, y, np.arange(len(X)), metric)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kept = condense(X, y, method=method, metric=metric)
    assert_array_equal(twins.misclassified(X, y, kept, metric), contradicted)
    assert any("identical" in str(w.message) for w in caught) == (len(contradicted) > 0)


@both_methods
def test_an_enemy_among_many_equally_near_friends(method):
    X = np.random.default_rng(0).permutation(np.indices((3,) * 6).reshape(6, -1).T)[:300]
    y = (X.sum(axis=1) > 8).astype(int)
    assert len(twins.misclassified(X, y, condense(X, y, method=method, metric="linf"), "linf")) == 0


@both_methods
def test_thousands_of_contradictions_end_at_once(method):
    X, y = on_a_line(*[5] * 4000, 9), ["x", "y"] * 2000 + ["y"]
    with pytest.warns(UserWarning, match="identical rows have different labels"):
        kept = condense(X, y, method=method)
    assert len(kept) <= 4


@both_methods
def test_edited_classes_condense_to_their_borders(method):
    X, y = blobs(1000, dim=2)
    clean = edit(X, y, method="repeated")
    kept = condense(X, y, method=method, scale="minmax", among=clean)
    assert len(kept) < len(clean) / 6
    assert np.isin(kept, clean).all()
    assert KNNClassifier(1, scale="minmax").fit(X, y, among=kept).score(X[clean], y[clean]) == 1
    assert len(condense(X, np.zeros(len(X), int), method=method)) == 1


@both_methods
def test_an_invalid_row_is_named(method):
    X, y = blobs(50)
    X[40], y[40] = 0, 9
    with pytest.raises(InputError, match="row 40"):
        condense(X, y, method=method, metric="cosine")


def test_hart_follows_its_seed():
    first, again, other = (condense(*blobs(), method="hart", seed=s).tolist() for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("setting", [{"method": "wilson"}, {"metric": "ip"}, {"seed": 0.5}])
def test_bad_settings(setting):
    with pytest.raises(InputError, match=str(*setting.values())):
        condense(*blobs(20), **setting)
