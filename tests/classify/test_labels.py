import numpy as np
import pandas as pd
import pytest

from annidx import InputError, KNNClassifier
from tests.classify.data import on_a_line

X = on_a_line(0, 1, 2)


@pytest.mark.parametrize(
    "y",
    [
        [7, -(2**63), 2**53 + 1],
        [True, False, True],
        ["花子", "007", "ναι\0"],
        [1.0, 2.0, 1.0],
        np.uint8([0, 255, 3]),
        np.float32([0, 255, 3]),
        np.array(["a", "", "ccc"]),
        np.array(["a", "b", "c"], np.dtypes.StringDType()),
        pd.Series(["a", "b", "a"], index=[2, 1, 0]),
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.Series([3, 1, 2], dtype="Int64"),
        pd.Series([True, False, True], dtype="boolean"),
    ],
)
def test_labels_come_back_as_given(y, tmp_path):
    model = KNNClassifier(1).fit(X, y)
    model.save(tmp_path / "model")
    given = y if isinstance(y, list) else y.tolist()
    for answers in model.predict(X), KNNClassifier.load(tmp_path / "model").predict(X):
        assert repr(answers.tolist()) == repr(given)
        if isinstance(y, np.ndarray) and y.dtype.kind != "T":
            assert answers.dtype == y.dtype
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b"], "row 1 is missing"),
        ([None, None, None], "row 0 is missing"),
        (["a", "b", np.nan], "row 2 is missing"),
        (np.array([1, np.nan, 2]), "row 1 is missing"),
        (np.ma.masked_equal([1, 2, 3], 2), "row 1 is missing"),
        (pd.Series(["a", None, "b"]), "row 1 is missing"),
        (pd.Series([True, None, False], dtype="boolean"), "row 1 is missing"),
        ([1, 2.5, 3], "2.5 is not a whole number"),
        ([b"a", b"b", b"c"], "b'a' is not"),
        (np.zeros(3, "datetime64[ns]"), "datetime64"),
        ([1, "1", 2], "one type.*row 1"),
        ([0, 2, True], "one type.*row 2"),
        ([1, 2, 2**70], "too large"),
        ([-1, 2, 2**63 + 1], "too large"),
        ([1, 2], "3 rows, but 2 labels"),
        ("abc", "one label a row"),
        (None, "one label a row"),
        (np.eye(3), "one label a row"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier().fit(X, y)


@pytest.mark.parametrize(
    ("y", "reject_label"),
    [
        (np.array(["a", "b", "c"]), "a longer name"),
        (np.uint8([1, 255, 3]), -1),
        (np.uint64([1, 2**53 + 1, 3]), np.int8(-1)),
        ([1.0, 2.0, 3.0], -1),
        ([True, True, True], False),
    ],
)
def test_the_reject_label_comes_back_whole(y, reject_label):
    model = KNNClassifier(1, reject_distance=1, reject_label=reject_label).fit(X, y)
    assert model.predict([[1], [9]]).tolist() == [np.asarray(y)[1].item(), reject_label]


@pytest.mark.parametrize(
    ("y", "reject_label"),
    [(list("abc"), None), (list("abc"), -1), ([1, 2, 3], "?"), ([1, 2, 3], 0.5), ([1, 2, 3], True)],
)
def test_only_predict_needs_a_reject_label_of_the_classes_type(y, reject_label):
    model = KNNClassifier(1, reject_distance=1, reject_label=reject_label).fit(X, y)
    assert model.score(X, y) == 1
    assert model.decide([[9]]).rejected.all()
    with pytest.raises(InputError, match="needs a reject_label"):
        model.predict(X)


def test_added_labels_keep_the_classes_type():
    model = KNNClassifier(1).fit(X, np.uint8([1, 2, 3])).add([[5]], [300]).add([[7]], [4.0])
    assert repr(model.predict([[0], [5], [7]]).tolist()) == "[1, 300, 4]"


def test_score_takes_unknown_classes_but_not_another_type():
    model = KNNClassifier(1).fit(X, [1, 2, 3])
    assert model.score(X, [1, 9, 3.0]) == 2 / 3
    with pytest.raises(InputError, match="classes are whole numbers, but '1' is not"):
        model.score(X, ["1", "2", "3"])
    with pytest.raises(InputError, match="at least one row"):
        model.score([], [])
