import pickle

import numpy as np
import pytest
import sklearn
from imblearn import over_sampling, under_sampling
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_wine
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import annidx
from annidx import sklearn as ours
from tests.classify.data import blobs

X, y = blobs(200)
Q, _ = blobs(40, seed=1)


def both(name, **params):
    return getattr(ours, name)(**params), getattr(theirs, name)(**params)


@parametrize_with_checks([getattr(ours, name)() for name in ours.__all__])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ours.__all__)
def test_the_parameters_and_defaults_are_scikit_learns(name):
    we, they = both(name)
    assert we.get_params() == they.get_params() | {"eps": 0.0, "recall": None}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_neighbors": 4, "weights": None},
        {"weights": "distance", "n_jobs": -1},
        {"weights": lambda distances: np.exp(-distances)},
        {"algorithm": "brute", "n_jobs": 2},
        {"algorithm": "kd_tree", "leaf_size": 1},
        {"algorithm": "ball_tree", "leaf_size": 100_000},
        {"p": 1},
        {"p": np.inf},
        {"p": None, "metric_params": {"p": 1}},
        {"metric": "cityblock"},
        {"metric": "cosine"},
        {"metric": "sqeuclidean", "weights": "distance"},
    ],
)
def test_the_classifier_answers_like_scikit_learns(params):
    we, they = (model.fit(X, y) for model in both("KNeighborsClassifier", **params))
    assert we.effective_metric_ == they.effective_metric_
    for queries in Q, None:
        assert_allclose(we.kneighbors(queries)[0], they.kneighbors(queries)[0], atol=1e-9)
        assert_array_equal(we.kneighbors(queries, 7, False), they.kneighbors(queries, 7, False))
        assert_allclose(we.predict_proba(queries), they.predict_proba(queries), atol=1e-9)
        assert_array_equal(we.predict(queries), they.predict(queries))


def test_several_outputs():
    outputs = np.column_stack([np.array(list("abcd"))[y], np.where(X[:, 0] > 0, "yes", "no")])
    we, they = (model.fit(X, outputs) for model in both("KNeighborsClassifier"))
    assert_array_equal(we.predict(Q), they.predict(Q))
    assert_allclose(np.hstack(we.predict_proba(Q)), np.hstack(they.predict_proba(Q)))


def test_sparse_rows_with_zero_rows_under_cosine():
    rows = sparse.csr_array(np.maximum(X[:30], 0) * (np.arange(30) % 5 > 0)[:, None])
    we, they = (model.fit(rows) for model in both("KNeighborsTransformer", metric="cosine"))
    assert_allclose(we.kneighbors(rows, 30)[0], they.kneighbors(rows, 30)[0], atol=1e-9)
    assert_allclose(we.kneighbors(None, 29)[0], they.kneighbors(None, 29)[0], atol=1e-9)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_is_scikit_learns(mode):
    we, they = (model.fit_transform(X) for model in both("KNeighborsTransformer", mode=mode))
    assert type(we) is type(they)
    assert_array_equal(we.indptr, they.indptr)
    assert_array_equal(we.indices, they.indices)
    assert_allclose(we.data, they.data, atol=1e-9)


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn")
def test_the_graph_follows_the_sparse_interface():
    with sklearn.config_context(sparse_interface="sparray"):
        assert isinstance(ours.KNeighborsTransformer().fit_transform(X), sparse.csr_array)


def test_a_grid_search_of_a_pipeline():
    grid = {"kneighborsclassifier__n_neighbors": [1, 6], "kneighborsclassifier__p": [1, 2]}
    we, they = (
        GridSearchCV(make_pipeline(StandardScaler(), model), grid).fit(*load_wine(return_X_y=True))
        for model in both("KNeighborsClassifier")
    )
    assert_allclose(we.cv_results_["mean_test_score"], they.cv_results_["mean_test_score"])


def test_the_transformer_feeds_dbscan_and_tsne():
    graph = ours.KNeighborsTransformer(n_neighbors=40)
    clusters = make_pipeline(graph, DBSCAN(0.7, metric="precomputed")).fit_predict(X)
    assert_array_equal(clusters, DBSCAN(0.7).fit_predict(X))
    assert clusters.max() > 0
    tsne = TSNE(metric="precomputed", init="random", perplexity=10, max_iter=300, random_state=0)
    with threadpool_limits(1):  # OpenMP's threads spin on a busy machine.
        assert trustworthiness(X, make_pipeline(graph, tsne).fit_transform(X)) > 0.9


@pytest.mark.parametrize("name", ours.__all__)
def test_eps_and_recall_reach_the_search(name):
    with pytest.raises(annidx.InputError, match="recall"):
        getattr(ours, name)(eps=1, recall=0.9).fit(X, y).kneighbors(Q)


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"p": 3}, "p=3"),
        ({"metric": "precomputed"}, "precomputed"),
        ({"metric": "hamming"}, "hamming"),
        ({"metric": np.dot}, "metric"),
        ({"metric_params": {"w": np.ones(3)}}, "'w'.*metric_params"),
        ({"algorithm": "lsh"}, "algorithm"),
        ({"leaf_size": 0}, "leaf_size"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"n_neighbors": 201}, "n_neighbors <= n_samples_fit"),
        ({"weights": "inverse"}, "weights"),
        ({"weights": np.zeros_like}, "weights gave zero"),
        ({"weights": np.sum}, "weights returned the shape"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(params, named):
    with pytest.raises(annidx.InputError, match=named):
        ours.KNeighborsClassifier(**params).fit(X, y).predict(Q)


def test_sparse_input_too_large_to_make_dense():
    with pytest.raises(annidx.InputError, match="TruncatedSVD"):
        ours.KNeighborsTransformer().fit(sparse.eye_array(100_000))
    with pytest.raises(annidx.InputError, match=r"268,435,456 values.*TruncatedSVD"):
        ours.KNeighborsTransformer().fit(sparse.eye_array(20_000))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
def test_sparse_input_wider_than_an_index(metric):
    rows = np.hstack([X[:40], Q]) * (np.arange(40) % 7 > 0)[:, None]
    rows[:30, 4:] = 0  # Only the queries use the last two columns.
    spread = sparse.csr_array((np.ones(6), (range(6), np.arange(6) * 200_000)), shape=(6, 2**20))
    wide = sparse.csr_array(rows) @ spread
    we = ours.NearestNeighbors(metric=metric).fit(wide[:30])
    they = theirs.NearestNeighbors(metric=metric).fit(rows[:30])
    assert_allclose(we.kneighbors(wide, 30)[0], they.kneighbors(rows, 30)[0], atol=1e-7)
    assert_allclose(we.kneighbors(wide[-1:].toarray())[0], they.kneighbors(rows[-1:])[0])


@pytest.mark.parametrize("metric", ["minkowski", "sqeuclidean", "cosine"])
def test_radius_neighbors_are_scikit_learns(metric):
    rows = X.copy()
    rows[:2] *= metric != "cosine"
    we, they = (model.fit(rows) for model in both("NearestNeighbors", metric=metric, radius=0.8))
    for queries in Q, None:
        found, expected = (m.radius_neighbors(queries, sort_results=True) for m in (we, they))
        for mine, wanted in zip(found, expected, strict=True):
            assert (mine.dtype, [*map(len, mine)]) == (object, [*map(len, wanted)])
            assert_allclose(np.concatenate(mine), np.concatenate(wanted), atol=1e-9)
        for mode in "connectivity", "distance":
            graphs = (m.radius_neighbors_graph(queries, 0.5, mode).toarray() for m in (we, they))
            assert_allclose(*graphs, atol=1e-9)
    with pytest.raises(annidx.InputError, match="radius must"):
        we.radius_neighbors(Q, -1)


@pytest.mark.parametrize(
    ("sampler", "argument", "name"),
    [
        (over_sampling.SMOTE, "k_neighbors", "NearestNeighbors"),
        (over_sampling.ADASYN, "n_neighbors", "NearestNeighbors"),
        (under_sampling.EditedNearestNeighbours, "n_neighbors", "NearestNeighbors"),
        (under_sampling.NeighbourhoodCleaningRule, "n_neighbors", "NearestNeighbors"),
        (under_sampling.CondensedNearestNeighbour, "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.OneSidedSelection, "n_neighbors", "KNeighborsClassifier"),
    ],
)
def test_imbalanced_learn_resamples_as_with_scikit_learns(sampler, argument, name):
    def resampled(model):
        seed = {"random_state": 0} if "random_state" in sampler().get_params() else {}
        return sampler(**{argument: model}, **seed).fit_resample(X[:100], np.sign(y[:100]))[0]

    we, they = map(resampled, both(name, n_neighbors=3))
    assert_array_equal(we, they)
    assert len(we) != 100


def test_a_pickle_names_the_public_module_and_may_lack_later_attributes():
    model = ours.KNeighborsClassifier().fit(X, y)
    del model._columns
    pickled = pickle.dumps(model)
    assert b"annidx.sklearn." not in pickled
    assert_array_equal(pickle.loads(pickled).predict(Q), model.predict(Q))
