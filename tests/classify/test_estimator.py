"""`KNNClassifier` among scikit-learn's tools."""

import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose
from sklearn import exceptions, neighbors
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import annidx
from annidx import KNNClassifier
from tests.classify.data import PEOPLE, SEXES


@pytest.mark.filterwarnings("ignore:Estimator KNNClassifier does not inherit")
def test_scikit_learns_own_checks():
    estimator_checks.check_estimator(KNNClassifier(), on_skip=None)


@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_estimators_nan_inf",
        "check_supervised_y_no_nan",
        "check_n_features_in",
        "check_fit1d",
    ],
)
def test_checks_of_input_that_the_tags_would_skip(check):
    class Validating(KNNClassifier):
        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            tags.no_validation = False
            return tags

    getattr(estimator_checks, check)("KNNClassifier", Validating())


def test_a_grid_search_of_a_pipeline():
    def scores(model, k):
        pipeline = make_pipeline(StandardScaler(), model)
        search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__{k}": [1, 9]})
        return search.fit(*load_wine(return_X_y=True)).cv_results_["mean_test_score"]

    theirs = neighbors.KNeighborsClassifier(weights="distance")
    assert_allclose(scores(KNNClassifier(weights="distance"), "k"), scores(theirs, "n_neighbors"))


def test_a_clone_is_unfitted_and_its_rules_remember_their_settings():
    rules = annidx.evaluate(PEOPLE, SEXES, scale="minmax").thresholds(1, error=1)
    model = clone(KNNClassifier(1, scale="minmax", **rules).fit(PEOPLE, SEXES))
    with pytest.raises(exceptions.NotFittedError) as caught:
        model.predict(PEOPLE)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), annidx.NotFittedError)
    with pytest.warns(UserWarning, match="chosen under scale='minmax'"):
        model.set_params(scale=None).fit(PEOPLE, SEXES)
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="'n_neighbors'"):
        model.set_params(n_neighbors=3)


def test_a_short_job_imports_neither_numba_nor_scikit_learn(monkeypatch):
    monkeypatch.delenv("ANNIDX_COMPILE")
    program = """
import sys, numpy as np, annidx
X = np.random.default_rng(0).random((1800, 64))
y = X[:, 0] > 0.5
annidx.evaluate(X, y), annidx.edit(X, y)
annidx.KNNClassifier(scale="standard").fit(X[450:], y[450:]).predict(X[:450])
print(sorted({"numba", "sklearn"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
