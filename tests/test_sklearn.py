import pickle

import numpy as np
import pandas as pd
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
from annidx.classify.neighbors import Neighbors
from tests.classify.data import blobs

X, y = blobs(200)
Q, _ = blobs(40, seed=1)


def both(name, **params):
    return getattr(ours, name)(**params), getattr(theirs, name)(**params)


@pytest.fixture
def as_users_run(monkeypatch):
    """With the planner choosing, in a process that has nothing compiled."""
    monkeypatch.delenv("ANNIDX_COMPILE")
    monkeypatch.setattr(Neighbors, "index_pays", lambda *_: False)


@parametrize_with_checks([getattr(ours, name)() for name in ours.__all__])
def test_scikit_learns_own_checks(estimator, check, as_users_run):
    check(estimator)


@pytest.mark.parametrize("name", ours.__all__)
def test_the_parameters_and_defaults_are_scikit_learns(name):
    we, they = both(name)
    added = {} if name.startswith("Radius") else {"eps": 0.0, "recall": None}
    assert we.get_params() == they.get_params() | added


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
    assert (we.effective_metric_, we.engine_) == (they.effective_metric_, "annidx")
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


@pytest.mark.parametrize(
    ("name", "params", "call"),
    [
        ("KNeighborsRegressor", {"weights": "distance"}, "predict"),
        ("RadiusNeighborsRegressor", {"radius": 5, "p": 1}, "predict"),
        ("RadiusNeighborsClassifier", {"outlier_label": "most_frequent", "p": 1}, "predict_proba"),
        ("RadiusNeighborsTransformer", {"radius": 1.5}, "transform"),
        ("LocalOutlierFactor", {"novelty": True}, "score_samples"),
    ],
)
def test_the_other_estimators_answer_like_scikit_learns(name, params, call):
    we, they = (model.fit(X, 1.0 * y) for model in both(name, **params))
    answers = [getattr(model, call)(X[:50] + 0.2) for model in (we, they)]
    assert_allclose(*(a.toarray() if sparse.issparse(a) else a for a in answers), atol=1e-9)
    assert we.engine_ == "annidx"


def test_zero_rows_under_cosine():
    zeroed = X[:30] * (np.arange(30) % 5 > 0)[:, None]
    for rows in zeroed.copy(), X[:30]:
        we, they = (model.fit(rows) for model in both("KNeighborsTransformer", metric="cosine"))
        assert_allclose(we.kneighbors(zeroed, 30)[0], they.kneighbors(zeroed, 30)[0], atol=1e-9)
        assert we.engine_ == "scikit-learn"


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


def test_a_radius_graph_gives_dbscan_its_own_clusters():
    """Each clump is larger than a usual k, so a graph of k neighbours would not join them."""
    centres = np.column_stack([np.tile(0.2 * np.arange(30), 2), np.repeat([0, 5], 30)])
    points = centres.repeat(50, axis=0) + np.random.default_rng(0).normal(0, 0.005, (3000, 2))
    graph = ours.RadiusNeighborsTransformer(radius=0.3)
    clusters = make_pipeline(graph, DBSCAN(0.3, metric="precomputed")).fit_predict(points)
    assert_array_equal(clusters, np.repeat([0, 1], 1500))


def test_the_transformer_feeds_tsne():
    graph = ours.KNeighborsTransformer(n_neighbors=40)
    tsne = TSNE(metric="precomputed", init="random", perplexity=10, max_iter=300, random_state=0)
    with threadpool_limits(1):  # OpenMP's threads spin on a busy machine.
        assert trustworthiness(X, make_pipeline(graph, tsne).fit_transform(X)) > 0.9


@pytest.mark.parametrize("setting", [{"eps": 0.5}, {"recall": 0.9}])
def test_eps_and_recall_reach_the_search(setting, monkeypatch):
    calls, search = [], annidx.Index.search

    def spy(index, q, k, eps, **options):
        calls.append({"eps": eps, "recall": options["recall"]})
        return search(index, q, k, eps, **options)

    monkeypatch.setattr(annidx.Index, "search", spy)
    ours.KNeighborsRegressor(**setting).fit(X, y).predict(Q)
    assert calls == [{"eps": 0.0, "recall": None} | setting]


@pytest.mark.parametrize(
    "params",
    [
        {"p": 3},
        {"metric": "canberra"},
        {"metric": "hamming"},
        {"metric": lambda a, b: abs(a - b).sum()},
        {"metric_params": {"w": np.arange(1, 4)}},
        {"metric": "precomputed"},
    ],
)
def test_what_annidx_does_not_serve_goes_to_scikit_learn(params):
    rows, queries = X[:60], Q
    if params.get("metric") == "precomputed":
        rows, queries = (np.linalg.norm(some[:, None] - rows, axis=2) for some in (rows, Q))
    we, they = (model.fit(rows, y[:60]) for model in both("KNeighborsClassifier", **params))
    assert_array_equal(we.predict_proba(queries), they.predict_proba(queries))
    assert we.engine_ == "scikit-learn"
    assert we.set_params(metric="l1", metric_params=None).fit(X, y).engine_ == "annidx"


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"algorithm": "lsh"}, "algorithm"),
        ({"leaf_size": 0}, "leaf_size"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"n_neighbors": 201}, "n_neighbors <= n_samples_fit"),
        ({"weights": "inverse"}, "weights"),
        ({"weights": np.zeros_like}, "zero weights"),
        ({"eps": 1, "recall": 0.9}, "recall"),
    ],
)
def test_bad_parameters_are_refused_by_name(params, named):
    with pytest.raises(ValueError, match=named):
        ours.KNeighborsClassifier(**params).fit(X, y).predict(Q)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_sparse_rows_stay_sparse(metric):
    rows = sparse.random_array((300, 2000), density=0.02, format="lil", rng=0)
    rows[[3, 7]] = 0
    rows = rows.tocsr()
    we, they = (model.fit(rows) for model in both("NearestNeighbors", metric=metric))
    for queries in None, rows[:20], rows[[5]], rows[:9].toarray():
        assert_allclose(we.kneighbors(queries)[0], they.kneighbors(queries)[0], atol=1e-7)
    radius = 1.0001 * np.median(they.kneighbors(rows[10:20])[0][:, -1])
    found = (model.radius_neighbors_graph(rows[10:20], radius).toarray() for model in (we, they))
    assert_array_equal(*found)
    assert we.engine_ == ("scikit-learn" if metric == "manhattan" else "annidx")
    assert we._fit_X.nnz == rows.nnz


def test_sparse_rows_of_any_width_with_repeats_and_huge_values():
    rows = sparse.csr_array(([1.0, 2.0, 4.0], [5, 5, 2**31], [0, 2, 3]), (2, 2**31 + 1))
    we = ours.NearestNeighbors(n_neighbors=1, metric="sqeuclidean").fit(rows)
    assert (we.kneighbors()[0].tolist(), we.engine_) == ([[25.0], [25.0]], "annidx")
    we = ours.NearestNeighbors(n_neighbors=1, metric="cosine").fit(sparse.eye_array(3))
    assert we.kneighbors(sparse.csr_array([[0, 1e151, 0]]))[1].tolist() == [[1]]
    assert we.engine_ == "scikit-learn"


def test_sparse_rows_that_scikit_learn_would_refuse():
    rows = np.maximum(X, 0)
    we = ours.NearestNeighbors(metric="infinity").fit(sparse.csr_array(rows))
    they = theirs.NearestNeighbors(metric="chebyshev").fit(rows)
    assert_allclose(we.kneighbors(sparse.csr_array(Q))[0], they.kneighbors(Q)[0])
    with pytest.raises(annidx.InputError, match=r"268,435,456 values.*TruncatedSVD"):
        we.fit(sparse.eye_array(20_000))


def test_a_tree_does_a_short_job_in_few_dimensions(as_users_run):
    rows = np.random.default_rng(0).random((20_000, 2))
    model = ours.NearestNeighbors(n_neighbors=1, n_jobs=1).fit(rows)
    few = model.kneighbors(rows[:3] + 0.01)
    assert model.engine_ == "annidx"
    many = model.kneighbors(rows + 0.01)
    assert model.engine_ == "scikit-learn"
    assert_array_equal(few[1], many[1][:3])


def test_a_frame_may_name_the_longitude_first():
    towns = pd.DataFrame(
        np.radians([[-0.1276, 51.5072], [2.3522, 48.8566]]), columns=["lon", "lat"]
    )
    model = ours.NearestNeighbors(n_neighbors=2, metric="haversine").fit(towns)
    assert 6371 * model.kneighbors(towns)[0][0, 1] == pytest.approx(343.5, abs=1)
    with pytest.raises(ValueError, match="same order"):
        model.kneighbors(towns[["lat", "lon"]])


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


def test_a_pickle_names_the_public_module():
    model = ours.KNeighborsClassifier().fit(X, y)
    pickled = pickle.dumps(model)
    assert type(model).__module__ == "annidx.sklearn"
    assert_array_equal(pickle.loads(pickled).predict(Q), model.predict(Q))
