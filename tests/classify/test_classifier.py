import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, neighbors

import annidx
from annidx import InputError, KNNClassifier, NotFittedError
from annidx.kernels.metrics import METRICS
from annidx.kinds.registry import BUILT_IN, find_kind
from tests.classify import twins
from tests.classify.data import PEOPLE, SEXES, STRANGERS, blobs, for_metric, on_a_line


def of_kind(kind, k, **settings):
    """A model whose tree really splits."""
    leaves = find_kind(kind).options.get("leaf_size")
    options = {"leaf_size": leaves.lowest} if leaves else None
    return KNNClassifier(k, kind=kind, options=options, **settings)


@pytest.mark.parametrize("kind", BUILT_IN)
@pytest.mark.parametrize(
    ("unit", "scale", "rows", "distances", "answers"),
    [
        (1, None, [[1, 0, 4], [4, 5, 3], [2, 3, 5]], [15.8114, 20.6155, 21.2132], "MMF"),
        (100, None, [[2, 3, 5], [0, 4, 1], [2, 3, 5]], [5.0062, 10.0031, 12.0026], "FMF"),
        (1, "minmax", [[2, 1, 3], [4, 1, 5], [2, 3, 5]], [0.8975, 1.0138, 1.0672], "FFF"),
        (1, "standard", [[2, 3, 1], [4, 0, 1], [2, 3, 5]], [2.4154, 3.0452, 3.2413], "FMF"),
    ],
)
def test_height_and_weight(kind, unit, scale, rows, distances, answers):
    model = of_kind(kind, 3, scale=scale).fit(PEOPLE / [unit, 1], SEXES)
    decision = model.decide(STRANGERS / [unit, 1])
    assert decision.ids.tolist() == rows
    assert_allclose(decision.distances[0], distances, atol=5e-5)
    assert "".join(decision.labels) == "".join(model.predict(STRANGERS / [unit, 1])) == answers
    assert_allclose(decision.proba.max(axis=1), 2 / 3)
    assert not decision.rejected.any()


def test_a_bare_row_is_a_table_of_one_and_no_rows_get_no_answers():
    model = KNNClassifier(3, weights="distance").fit(PEOPLE, SEXES)
    assert KNNClassifier(3).fit(PEOPLE, SEXES).predict([155, 75]).tolist() == ["F"]
    assert model.predict(np.empty((0, 2))).shape == model.predict([]).shape == (0,)
    assert model.decide(np.empty((0, 2))).proba.shape == (0, 2)


@pytest.mark.parametrize(
    "load", [datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits]
)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_probabilities_are_scikit_learns(load, weights):
    X, y = load(return_X_y=True)
    theirs = neighbors.KNeighborsClassifier(5, weights=weights).fit(X[::2], y[::2])
    distances, _ = theirs.kneighbors(X[1::2], 6)
    untied = distances[:, 5] - distances[:, 4] > 1e-6
    ours = KNNClassifier(5, weights=weights).fit(X[::2], y[::2]).predict_proba(X[1::2])
    assert untied.mean() > 0.9
    assert_allclose(ours[untied], theirs.predict_proba(X[1::2])[untied], atol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_votes_like_the_textbook(metric):
    X, y = blobs()
    X = for_metric(X, metric)
    decision = KNNClassifier(4, metric=metric, reject_ties=True).fit(X[50:], y[50:]).decide(X[:50])
    nearest = np.sort(twins.all_distances(X[50:], X[:50], metric), axis=1)[:, :4]
    assert_allclose(decision.distances, nearest, atol=1e-9)
    expected = [twins.vote(y[50:][ids]) for ids in decision.ids]
    assert list(zip(decision.labels, decision.rejected, strict=True)) == expected


@pytest.mark.parametrize("setting", [{"eps": 0.5}, {"recall": 0.9}])
def test_eps_and_recall_reach_the_search(setting, monkeypatch):
    model, calls, search = KNNClassifier(3, **setting).fit(PEOPLE, SEXES), [], annidx.Index.search

    def spy(index, q, k, eps, *, recall, threads, among):
        calls.append({"eps": eps, "recall": recall})
        return search(index, q, k, eps, recall=recall, threads=threads)

    monkeypatch.setattr(annidx.Index, "search", spy)
    assert model.predict([150, 45]) == ["F"]
    assert calls == [{"eps": 0.0, "recall": None} | setting]


@pytest.mark.parametrize("kind", BUILT_IN)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_tie_goes_to_the_nearest_member_or_is_rejected(kind, names):
    model = of_kind(kind, 2, reject_label="none").fit(on_a_line(-1, 2), list(names))
    assert model.predict([[0]]) == [names[0]]
    model.reject_ties = True
    assert model.predict([[0]]) == ["none"]
    assert model.decide([[0]]).labels == [names[0]]


def test_a_tie_passes_over_a_nearer_class_that_is_not_in_it():
    model = KNNClassifier(5).fit(on_a_line(1, 2, 3, 4, 5), list("acbbc"))
    assert model.predict([[0]]) == ["c"]


def test_weights_that_differ_by_rounding_are_tied():
    model = KNNClassifier(7, weights="distance", reject_ties=True)
    assert model.fit(on_a_line(1, *[-6] * 6), list("abbbbbb")).decide([[0]]).reasons == ["tie"]


def test_distance_weights():
    model = KNNClassifier(4, weights="distance").fit(on_a_line(0, 0, 0, 3), list("aabc"))
    assert_allclose(model.predict_proba([[0], [2]]), [[2 / 3, 1 / 3, 0], [0.4, 0.2, 0.4]])


def test_the_first_rule_that_applies_is_the_reason():
    X, y = on_a_line(0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23), list("aaaaaaababab")
    model = KNNClassifier(4, reject_distance=5, reject_ties=True, min_confidence=0.8).fit(X, y)
    queries = on_a_line(1, 11, 21, 28, 27.9)
    decision = model.decide(queries)
    assert decision.reasons.tolist() == ["", "confidence", "tie", "distance", "tie"]
    assert decision.rejected.tolist() == [False, True, True, True, True]
    assert decision.labels.tolist() == list("aabbb")
    assert model.score(queries, decision.labels) == 0.2
    model.min_confidence = 0.75
    assert model.decide(queries).reasons[1] == ""


@pytest.mark.parametrize("scale", ["minmax", "standard"])
@pytest.mark.parametrize("constant", [0, 0.1, 1e140])
def test_a_constant_column_is_harmless(scale, constant):
    plain = KNNClassifier(3, scale=scale).fit(PEOPLE, SEXES).decide(STRANGERS)
    model = KNNClassifier(3, scale=scale).fit(np.insert(PEOPLE, 1, constant, axis=1), SEXES)
    assert_allclose(
        model.decide(np.insert(STRANGERS, 1, constant, axis=1)).distances, plain.distances
    )


@pytest.mark.parametrize("scale", ["minmax", "standard"])
@pytest.mark.parametrize("units", [[1e-200, 1e200], np.float32([1e36, 1]), np.int8([1, 1])])
def test_scaling_undoes_any_units(scale, units):
    X = np.int8([[-120, 3], [0, 1], [120, 2]])
    plain = KNNClassifier(3, scale=scale).fit(X.astype(float), [0, 1, 2]).decide(X)
    rescaled = KNNClassifier(3, scale=scale).fit(X * units, [0, 1, 2]).decide(X * units)
    assert_allclose(rescaled.distances, plain.distances, rtol=1e-6)


def test_add_keeps_the_scaling_and_may_bring_classes():
    model = KNNClassifier(1, scale="minmax").fit(on_a_line(0, 10), np.array(["m", "z"]))
    decision = model.add(on_a_line(100, 50), ["a long name", "z"]).decide(on_a_line(0, 10, 90, 50))
    assert model.classes_.tolist() == ["a long name", "m", "z"]
    assert decision.labels.tolist() == ["m", "z", "a long name", "z"]
    assert decision.ids[:, 0].tolist() == [0, 1, 2, 3]
    assert_allclose(decision.distances[:, 0], [0, 0, 1, 0])
    assert model.index.get([2]).payloads == [{"label": "a long name"}]
    assert len(model.add([], []).index) == 4


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([[1, 2]], [7], "classes are text"),
        ([[1, 2]], ["?"], "reject_label '\\?' is one of the classes"),
        ([[1, 2, 3]], ["X"], "3 columns"),
        ([[1, 2]], "X", "one label a row"),
        ([[1, 2], [0, 0]], ["X", "Y"], "row 1"),
    ],
)
def test_a_refused_add_changes_nothing(rows, labels, message):
    model = KNNClassifier(3, metric="cosine", reject_label="?").fit(PEOPLE, SEXES)
    with pytest.raises(InputError, match=message):
        model.add(rows, labels)
    assert (len(model.index), model.classes_.tolist()) == (6, ["F", "M"])


def test_the_model_does_not_share_the_callers_arrays():
    X, y = PEOPLE.copy(), np.array(SEXES)
    model = KNNClassifier(3).fit(X, y)
    X[:], y[:] = 0, "X"
    assert model.predict(STRANGERS).tolist() == list("MMF")


def test_data_frames():
    frame = pd.DataFrame({"height": PEOPLE[:, 0], "weight": pd.array(PEOPLE[:, 1], "Int64")})
    frame.index = frame.index[::-1]
    model = KNNClassifier(3, scale="standard").fit(frame, pd.DataFrame({"sex": SEXES}))
    queries = pd.DataFrame(STRANGERS, columns=["height", "weight"])
    assert_array_equal(model.predict(queries), list("FMF"))
    assert_array_equal(model.predict(STRANGERS), list("FMF"))
    with pytest.raises(InputError, match=r"\['weight', 'height'\], but"):
        model.predict(queries[["weight", "height"]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, np.nan]], "row 1, column 1 is nan"),
        ([[1, np.inf], [3, 4]], "row 0, column 1 is inf"),
        ([[1, 2], [None, 4]], "row 1, column 0 is None"),
        ([[1, 2], [3, "4"]], "row 1, column 1 is '4'"),
        ([[1, 2], [3, 4j]], "row 1, column 1 is 4j"),
        ([[1, 2], [3]], "one length"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "row 1, column 0"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([3, None], "Int64")}), "row 1, column 'b'"),
        (pd.DataFrame({"a": [1, 2], "town": ["x", "y"]}), "row 0, column 'town' is 'x'"),
        (np.zeros((2, 2), "datetime64[ns]"), "datetime64"),
        (np.zeros((2, 2, 2)), r"\(2, 2, 2\)"),
    ],
)
def test_bad_rows(X, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(scale="minmax").fit(X, [0, 1])
    with pytest.raises(InputError, match=message):
        KNNClassifier().fit(PEOPLE, SEXES).predict(X)


@pytest.mark.parametrize("among", [[], [6], [-1], [0.0], [True] * 6, [[0]]])
def test_bad_row_numbers(among):
    with pytest.raises(InputError, match="among"):
        KNNClassifier().fit(PEOPLE, SEXES, among=among)


@pytest.mark.parametrize("X", [[], [1, 2], np.empty((0, 2)), np.empty((2, 0))])
def test_fit_needs_a_table(X):
    with pytest.raises(InputError, match="a row for each example"):
        KNNClassifier().fit(X, [0] * len(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 2.0}, "k must"),
        ({"k": True}, "k must"),
        ({"metric": "l3"}, "unknown metric"),
        ({"kind": "oak"}, "oak"),
        ({"weights": "inverse"}, "weights must"),
        ({"weights": "distance", "metric": "ip"}, "'ip'"),
        ({"scale": True}, "scale must"),
        ({"scale": "minmax", "metric": "haversine"}, "haversine"),
        ({"scale": "minmax", "metric": "hamming"}, "hamming"),
        ({"scale": "minmax", "metric": "cosine"}, "turns row 2 into zeros"),
        ({"eps": -1}, "eps must"),
        ({"recall": 95}, "recall must"),
        ({"recall": 0.9, "eps": 1}, "not both"),
        ({"reject_distance": -1}, "reject_distance must"),
        ({"reject_distance": np.nan}, "reject_distance must"),
        ({"reject_ties": "no"}, "reject_ties must"),
        ({"min_confidence": 80}, "min_confidence must"),
        ({"reject_label": "F"}, "one of the classes"),
        ({"threads": 0}, "threads must"),
        ({"class_weight": "even"}, "class_weight must"),
        ({"class_weight": {"F": -1}}, "class_weight of 'F'"),
        ({"class_weight": {"f": 2}}, "class_weight names 'f'"),
        ({"max_error": 5}, "max_error must"),
        ({"max_error": 0.1, "max_reject": 0.1}, "not both"),
        ({"max_error": 0.1, "min_confidence": 0.5}, "either a target or the thresholds"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(**settings).fit(PEOPLE, SEXES)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.predict(PEOPLE),
        lambda model: model.predict_proba(PEOPLE),
        lambda model: model.decide(PEOPLE),
        lambda model: model.score(PEOPLE, SEXES),
        lambda model: model.add(PEOPLE, SEXES),
        lambda model: model.save("never"),
        lambda model: model.classes_,
        lambda model: model.index,
    ],
)
def test_use_before_fitting(use):
    with pytest.raises(NotFittedError, match="call fit"):
        use(KNNClassifier())


def test_one_row_of_a_frame_must_have_its_columns_in_order():
    frame = pd.DataFrame({"x": [0, 9], "y": [9, 0]})
    model = annidx.KNNClassifier(1).fit(frame, ["up", "right"])
    assert model.predict(frame.iloc[0]).tolist() == ["up"]
    assert model.predict(pd.Series([0, 9])).tolist() == ["up"]
    with pytest.raises(annidx.InputError, match="the columns are"):
        model.predict(frame.iloc[0][["y", "x"]])


@pytest.mark.parametrize("scale", ["minmax", "standard"])
@pytest.mark.parametrize(
    "noise",
    [
        np.array([0.3, 0.1 + 0.2]),
        np.array([-1e30, np.nextafter(-1e30, 0)]),
        np.array([1.0, 0.7 + 0.1 + 0.1 + 0.1]),
        np.float32([0.7, np.nextafter(np.float32(0.7), np.float32(1))]),
    ],
)
def test_a_column_that_varies_only_by_rounding_is_constant(scale, noise):
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    plain = KNNClassifier(scale=scale).fit(X[::2], y[::2]).decide(X[1::2])
    X["noise"] = np.random.default_rng(0).choice(noise, len(X))
    noisy = KNNClassifier(scale=scale).fit(X[::2], y[::2]).decide(X[1::2])
    assert_array_equal(noisy.ids, plain.ids)


def test_large_whole_numbers_that_differ_by_one_are_not_rounding():
    model = KNNClassifier(1, scale="minmax").fit(on_a_line(1e15, 1e15 + 1), list("ab"))
    assert model.decide(on_a_line(1e15 + 3)).distances == 2


@pytest.mark.parametrize(
    "names", [["lon", "lat"], ["Longitude", "LATITUDE"], ["dropLng", "drop_lat"]]
)
def test_a_frame_may_name_the_longitude_first(names, tmp_path):
    london, paris = np.radians([[[-0.1276, 51.5072]], [[2.3522, 48.8566]]])
    model = KNNClassifier(1, metric="haversine").fit(pd.DataFrame(london, columns=names), ["UK"])
    model.save(tmp_path / "model")
    assert model.feature_names_in_.tolist() == names
    for queries in pd.DataFrame(paris, columns=names), paris:
        distance = KNNClassifier.load(tmp_path / "model").decide(queries).distances.item()
        assert 6371 * distance == pytest.approx(343.5, abs=1)


@pytest.mark.parametrize(
    "write",
    [lambda index: index.add([[1, 2]]), lambda index: index.delete([0]), annidx.Index.clear],
)
def test_the_index_is_read_only(write):
    model = KNNClassifier(3).fit(PEOPLE, SEXES)
    with pytest.raises(annidx.ReadOnlyError):
        write(model.index)
    model.index.close()
    assert model.predict(STRANGERS).tolist() == list("MMF")


def test_class_weights_multiply_the_votes():
    X, y = on_a_line(1, 2, 4, 50), list("aaba")
    for class_weight, share in (None, 1 / 3), ("balanced", 3 / 5), ({"b": 6}, 3 / 4):
        model = KNNClassifier(3, class_weight=class_weight).fit(X, y)
        assert_allclose(model.predict_proba([0]), [[1 - share, share]])
        assert model.predict([0]) == ["ab"[share > 0.5]]
    model.weights = "distance"
    assert_allclose(model.predict_proba([0]), [[0.5, 0.5]])


@pytest.mark.filterwarnings("ignore:under these thresholds")
@pytest.mark.parametrize("target", [{"max_error": 0.1}, {"max_reject": 0.3}])
@pytest.mark.parametrize(
    "vote", [{}, {"weights": "distance"}, {"class_weight": "balanced", "metric": "l1"}]
)
def test_fit_chooses_the_rules_under_the_models_own_settings(target, vote, tmp_path):
    X, y = blobs(400)
    X *= [1, 100, 1]
    model = KNNClassifier(7, scale="standard", reject_label=-1, **target, **vote).fit(X, y)
    found = annidx.evaluate(X, y, ks=[7], scale="standard", **vote)
    rules = found.thresholds(7, error=model.max_error, reject_rate=model.max_reject)
    assert model.thresholds_ == rules
    by_hand = KNNClassifier(7, scale="standard", reject_label=-1, **rules, **vote).fit(X, y)
    model.save(tmp_path / "model")
    for one in model, KNNClassifier.load(tmp_path / "model"):
        assert_array_equal(one.predict(X + 0.3), by_hand.predict(X + 0.3))
    assert -1 in model.predict(X + 0.3)
    model.k = 3
    with pytest.raises(InputError, match="k has changed from 7 to 3 since fit"):
        model.predict(X)


def test_rejected_ties_count_towards_max_reject():
    X, y = blobs(400)
    outcomes = KNNClassifier(4, reject_ties=True, max_reject=0.3).fit(X, y).thresholds_.by_class
    ties = annidx.evaluate(X, y, ks=[4]).reject_rate[4]
    assert 0 < ties < sum(outcome.rejected for outcome in outcomes.values()) / 400 <= 0.3
    with pytest.raises(InputError, match="tied votes alone"):
        KNNClassifier(4, reject_ties=True, max_reject=ties / 2).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_rules_from_other_settings_are_pointed_out_at_fit():
    X, y = datasets.load_wine(return_X_y=True)
    rules = annidx.evaluate(X, y, scale="standard").thresholds(5, reject_rate=0.1)
    KNNClassifier(5, scale="standard", **rules).fit(X, y)
    with pytest.warns(UserWarning, match="under scale='standard', but this model has scale=None"):
        KNNClassifier(5, **rules).fit(X, y)
    with pytest.warns(UserWarning, match="under k=5, metric='l2', but"):
        KNNClassifier(9, metric="l1", scale="standard", **rules).fit(X, y)
    with pytest.warns(UserWarning, match=r"would reject about 9\d% of the training rows"):
        KNNClassifier(5, reject_distance=3.0).fit(X, y)


def test_a_decision_as_a_frame():
    frame = KNNClassifier(3, reject_distance=15).fit(PEOPLE, SEXES).decide(STRANGERS).to_frame()
    assert list(frame) == ["label", "rejected", "reason", "confidence", "distance", "p(F)", "p(M)"]
    assert frame.iloc[2].tolist() == ["F", False, "", 2 / 3, 0, 2 / 3, 1 / 3]
    assert frame["reason"][0] == "distance"
