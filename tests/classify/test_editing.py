import numpy as np
import pytest
from numpy.testing import assert_array_equal

from annidx import InputError, KNNClassifier, condense, edit, evaluate
from tests.classify import twins
from tests.classify.data import blobs, on_a_line, rare_positives, two_gaussians

METHODS = ["wilson", "repeated", "multiedit"]


@pytest.mark.parametrize("method", ["wilson", "repeated"])
@pytest.mark.parametrize(("k", "metric"), [(1, "l2"), (3, "l1"), (4, "cosine")])
def test_wilson_is_the_textbooks(method, k, metric):
    X, y = blobs(200)
    expected = twins.wilson(X, y, k, method == "repeated", metric)
    assert_array_equal(edit(X, y, k=k, method=method, metric=metric), expected)


@pytest.mark.filterwarnings("ignore:editing removed")
@pytest.mark.parametrize("seed", range(20))
def test_repeated_editing_of_sets_that_shrink_below_k(seed):
    X, y = blobs(2 + seed // 2, classes=2 + seed % 2, dim=1, seed=seed)
    assert_array_equal(edit(X, y, k=4, method="repeated"), twins.wilson(X, y, 4, repeat=True))


@pytest.mark.parametrize("seed", [0, 1])
def test_multiedit_is_the_textbooks(seed):
    X, y = blobs(500, classes=3)
    assert_array_equal(edit(X, y, method="multiedit", seed=seed), twins.multiedit(X, y, seed))


@pytest.mark.parametrize("method", METHODS)
def test_editing_brings_the_error_towards_the_bayes_error(method):
    (X, y), test = two_gaussians(4000), two_gaussians(100_000, seed=1)
    kept = edit(X, y, method=method)
    edited, unedited = (1 - KNNClassifier(1).fit(X[r], y[r]).score(*test) for r in (kept, ...))
    sampling_noise = 0.003
    assert 0.158655 - sampling_noise < edited < unedited - 0.02


def test_identical_rows_are_each_others_neighbours():
    with pytest.warns(UserWarning, match=r"classes: \['x'"):
        kept = edit(on_a_line(5, 5, 9), list("xyy"), k=1)
    assert kept.tolist() in ([], [2])


@pytest.mark.parametrize("method", METHODS)
def test_removing_a_class_warns(method):
    y = ["common"] * 30
    y[7] = "rare"
    with pytest.warns(UserWarning, match=r"every row of these classes: \['rare'\]"):
        assert 7 not in edit(on_a_line(*range(30)), y, method=method)


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_row_stays(method):
    assert edit([[1, 2]], ["a"], method=method).tolist() == [0]


@pytest.mark.parametrize("tool", [edit, condense, lambda *a, **k: evaluate(*a, **k).distances])
def test_the_tools_scale_and_check_their_input(tool):
    X, y = blobs(100)
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    assert np.allclose(tool(X * [1, 1000, 1], y, scale="standard"), tool(standard, y))
    with pytest.raises(InputError, match="100 rows, but 99 labels"):
        tool(X, y[1:])


@pytest.mark.parametrize("setting", [{"method": "hart"}, {"k": 0}, {"seed": -1}, {"scale": "z"}])
def test_bad_settings(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must"):
        edit(*blobs(20), **setting)


def test_a_class_that_loses_more_than_its_share_is_named():
    X, y = rare_positives()
    with pytest.warns(UserWarning, match="by class, it removed") as caught:
        kept = edit(X, y)
    lost, counts = np.bincount(np.delete(y, kept)), np.bincount(y)
    each = f"{lost[1]} of {counts[1]} of 1, {lost[0]} of {counts[0]:,} of 0"
    assert str(caught[0].message).endswith(each)
    assert caught[0].filename == __file__
