import numpy as np
import pytest
from numpy.testing import assert_array_equal

from annidx import InputError, KNNClassifier, NotFittedError
from tests.classify.data import blobs, rare_positives

X, y = blobs(900)


@pytest.fixture
def model():
    return (
        KNNClassifier(class_weight={0: 2}).fit(X[:300], y[:300]).calibrate(X[300:600], y[300:600])
    )


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"k": 1}, {"weights": "distance"}, {"metric": "ip", "class_weight": "balanced"}],
)
def test_the_guarantee_is_exact_over_every_choice_of_the_new_row(settings, per_class):
    """Of 40 rows, each in turn is the new one, and the other 39 calibrate."""
    model = KNNClassifier(**settings).fit(X[:300], y[:300] % 2)
    rows = np.concatenate([300 + np.flatnonzero(y[300:] % 2 == label)[:20] for label in (0, 1)])
    missed = np.zeros(2, int)
    for row in rows:
        others = rows[rows != row]
        sets = model.calibrate(X[others], y[others] % 2).predict_set(
            X[row], 0.1, per_class=per_class
        )
        missed[y[row] % 2] += not sets[0, y[row] % 2]
    assert missed.tolist() == [2, 2] if per_class else missed.sum() == 4


def test_only_per_class_sets_protect_a_rare_class():
    (X, y), held, (Q, truth) = (rare_positives(6000, seed) for seed in range(3))
    model = KNNClassifier(15).fit(X, y).calibrate(*held)
    overall, by_class = (model.predict_set(Q, 0.1, per_class=flag) for flag in (False, True))
    assert overall[np.arange(len(Q)), truth].mean() == pytest.approx(0.9, abs=0.02)
    assert overall[truth == 1, 1].mean() < 0.3
    assert by_class[truth == 1, 1].mean() > 0.83
    assert by_class.sum(axis=1).mean() < 1.5


def test_sets_are_nested_and_follow_the_vote(model):
    small, large = (model.predict_set(X[600:], error) for error in (0.2, 0.02))
    assert (small.dtype, small.shape) == (bool, (300, 4))
    assert (small <= large).all()
    assert small.sum() < large.sum()
    shares = model.predict_proba(X[600:])
    assert shares[large].min() >= shares[~large].max() - 1e-9
    assert model.predict_set([]).shape == (0, 4)


def test_a_calibration_is_saved(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = KNNClassifier.load(tmp_path / "model")
    for flag in False, True:
        assert_array_equal(*(m.predict_set(X, 0.1, per_class=flag) for m in (model, loaded)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.set_params(k=9), "k has changed from 5 to 9 since calibrate"),
        (lambda model: model.class_weight.update({0: 3}), "class_weight has changed"),
        (lambda model: model.add(X[:1], [7]), "rows have been added"),
        (lambda model: model.fit(X, y), r"needs calibrate\(X, y\) first"),
    ],
)
def test_a_calibration_does_not_outlive_the_vote_it_measured(model, change, message):
    change(model)
    with pytest.raises((InputError, NotFittedError), match=message):
        model.predict_set(X)


def test_too_few_rows_give_full_sets(model):
    rows = 300 + np.flatnonzero(y[300:] != 2)[:98]
    model.calibrate(X[rows], y[rows])
    with pytest.warns(UserWarning, match="at least 99 calibration rows, but there are 98"):
        assert model.predict_set(X, 0.01).all()
    with pytest.warns(UserWarning, match=r"every set holds these classes: \[2\]"):
        assert model.predict_set(X, 0.2, per_class=True).all(axis=0).tolist() == [0, 0, 1, 0]


@pytest.mark.filterwarnings("error")
def test_fitted_rows_are_told_from_rows_that_merely_coincide(model):
    with pytest.warns(UserWarning, match="100 of the 200 calibration rows are also training rows"):
        model.calibrate(X[200:400], y[200:400])
    model.fit(X[:450].round(), y[:450]).calibrate(X[450:].round(), y[450:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.calibrate(X[:2], [1, 9]), "label 9 of row 1 is not one of the"),
        (lambda model: model.calibrate([], []), "from 1 to 1,000,000 rows"),
        (lambda model: model.predict_set(X, 5), "error must"),
        (lambda model: model.predict_set(X, 0), "error must"),
        (lambda model: model.predict_set(X, per_class="no"), "per_class must"),
    ],
)
def test_bad_arguments_change_nothing(model, call, message):
    before = model.predict_set(X)
    with pytest.raises(InputError, match=message):
        call(model)
    assert_array_equal(model.predict_set(X), before)
