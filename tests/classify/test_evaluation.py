import numpy as np
import pytest
from numpy.testing import assert_allclose

import annidx
from annidx import InputError, evaluate
from tests.classify import twins
from tests.classify.data import PEOPLE, SEXES, blobs, on_a_line, rare_positives, two_gaussians


def test_two_gaussians_have_the_errors_that_theory_gives():
    found, bayes = evaluate(*two_gaussians(50_000), ks=range(1, 7)), 0.158655
    e = found.error
    assert_allclose(
        list(e.values()), [0.2248, 0.1124, 0.191539, 0.132185, 0.180185, 0.140185], atol=0.006
    )
    assert_allclose(list(found.reject_rate.values()), [0, 0.2248, 0, 0.118708, 0, 0.08], atol=0.006)
    assert e[2] <= e[4] <= bayes <= e[3] <= e[1] <= 2 * bayes
    assert found.bayes_bounds[0] <= bayes <= found.bayes_bounds[1] == e[1]


def test_every_figure_is_the_textbooks():
    X, y = blobs(150)
    found = evaluate(X, y, ks=np.array([9, 2, 4, 4]), metric="l1")
    assert list(found.error) == [2, 4, 9]
    for k in found.error:
        winner, tied = twins.votes_of_others(X, y, k, "l1")
        assert found.error[k] == np.mean((winner != y) & ~tied)
        assert found.reject_rate[k] == np.mean(tied)
        assert found.forced_error[k] == np.mean(winner != y)
    assert found.forced_error[found.best_k] == min(found.forced_error.values())
    assert_allclose(found.distances, np.sort(twins.all_distances(X, metric="l1"))[:, 1])
    lower, upper = found.bayes_bounds
    assert upper == np.mean(twins.votes_of_others(X, y, 1, "l1")[0] != y)
    assert lower * (2 - 4 * lower / 3) == pytest.approx(upper)


def test_one_search_serves_every_k(monkeypatch):
    calls, search = [], annidx.Index.search
    monkeypatch.setattr(annidx.Index, "search", lambda *a, **k: calls.append(a) or search(*a, **k))
    assert len(evaluate(*blobs()).error) == 15
    assert len(calls) == 1


def test_a_k_beyond_the_other_rows_takes_them_all():
    found = evaluate(PEOPLE, SEXES)
    assert found.error[5] == found.error[15] == 1
    assert found.best_k < 5


def test_bounds_at_the_extremes():
    assert evaluate(on_a_line(1, 2), list("aa")).bayes_bounds == (0, 0)
    assert evaluate(on_a_line(5, 5), list("ab")).bayes_bounds == (0.5, 1)


@pytest.mark.parametrize("ks", [[], [0], [1.5], 5, "3"])
def test_bad_ks(ks):
    with pytest.raises(InputError, match="ks must"):
        evaluate(PEOPLE, SEXES, ks=ks)


def test_one_row_is_too_few():
    with pytest.raises(InputError, match="at least 2 rows"):
        evaluate([[1]], [1])


def rates_under(rules, shares, distances, wrong):
    answered = (shares >= rules["min_confidence"]) & (distances < rules["reject_distance"])
    return (wrong[answered].mean(), np.mean(~answered)) if answered.any() else (np.inf, 1)


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_no_other_thresholds_do_better(metric):
    X, y = blobs(120)
    found, others = evaluate(X, y, ks=[7], metric=metric), ~np.eye(len(X), dtype=bool)
    all_distances = np.where(others, twins.all_distances(X, metric=metric), np.inf)
    shares = np.array([np.bincount(y[np.argsort(row)[:5]]).max() / 5 for row in all_distances])
    rows = shares, found.distances, twins.votes_of_others(X, y, 5, metric)[0] != y
    every = [
        rates_under({"min_confidence": share, "reject_distance": distance}, *rows)
        for share in np.arange(6) / 5
        for distance in [*found.distances, np.inf]
    ]
    for asked in 0.0, 0.1, 0.3, 1.0:
        error, rejected = rates_under(found.thresholds(5, error=asked), *rows)
        assert (rejected, error) == min((r, e) for e, r in every if e <= asked)
        got = rates_under(found.thresholds(5, reject_rate=asked), *rows)
        assert got == min((e, r) for e, r in every if r <= asked)


def test_thresholds_hold_for_new_rows():
    (X, y), (Q, truth) = two_gaussians(20_000), two_gaussians(20_000, seed=1)
    rules = evaluate(X, y, ks=[15]).thresholds(15, error=0.1)
    decision = annidx.KNNClassifier(15, **rules).fit(X, y).decide(Q)
    # Shares move in steps of 1/15, each worth about 0.02, so the error may fall that far short.
    assert 0.07 < (decision.labels != truth)[~decision.rejected].mean() < 0.11


def test_thresholds_never_part_equal_distances_and_are_off_when_not_needed():
    found = evaluate(on_a_line(0, 1, 10, 12, 20, 22), list("aaaaab"), ks=[1])
    assert found.thresholds(1, error=0.3) == {"min_confidence": 0, "reject_distance": 2}
    assert found.thresholds(1, reject_rate=0.5) == {"min_confidence": 0, "reject_distance": np.inf}


@pytest.mark.parametrize(
    ("k", "asked", "message"),
    [
        (1, {}, "exactly one"),
        (1, {"error": 0.1, "reject_rate": 0.1}, "exactly one"),
        (1, {"error": 5}, "error must be a number from 0 to 1"),
        (1, {"reject_rate": np.nan}, "reject_rate must"),
        (0, {"error": 1}, "k must"),
        (3, {"error": 1}, "not evaluated"),
        (1, {"error": 0.5}, "the lowest is 1"),
    ],
)
def test_thresholds_that_cannot_be_given(k, asked, message):
    with pytest.raises(InputError, match=message):
        evaluate(on_a_line(1, 2), list("ab"), ks=[2]).thresholds(k, **asked)


def test_figures_by_class_and_the_confusion_table():
    X, codes = blobs(150)
    found = evaluate(X, np.array(list("abcd"))[codes], ks=[2, 4])
    winner, tied = twins.votes_of_others(X, codes, 4)
    for code, label in enumerate(found.classes):
        own = codes == code
        assert found.forced_error_by_class[4][label] == np.mean(winner[own] != code)
        assert found.error_by_class[4][label] == np.mean((winner != code)[own] & ~tied[own])
        assert found.reject_rate_by_class[4][label] == np.mean(tied[own])
        assert found.confusion(4)[code].tolist() == np.bincount(winner[own], minlength=4).tolist()
    frame = found.to_frame().set_index("k")
    assert frame["error"].to_dict() == found.error
    assert frame.loc[4, "forced_error(b)"] == found.forced_error_by_class[4]["b"]


def test_thresholds_show_what_they_do_to_a_rare_class():
    X, y = rare_positives()
    with pytest.warns(UserWarning, match="but class 1 has .* answered wrong"):
        rules = evaluate(X, y).thresholds(15, error=0.01)
    rare = rules.by_class[1]
    assert rare.rows == y.sum()
    assert rare.error > 0.8 > 0.01 > rules.by_class[0].error
    assert f"{rare.wrong} of the {rare.rows - rare.rejected} answered wrong" in repr(rules)


def test_copies_are_pointed_out_and_groups_leave_them_out():
    X, y = blobs(100)
    twice = np.vstack([X, X]), np.tile(y, 2)
    with pytest.warns(UserWarning, match="200 of the 200 rows have an identical copy.*groups"):
        assert evaluate(*twice).bayes_bounds == (0, 0)
    grouped = evaluate(*twice, ks=[1], groups=[f"case {n % 100}" for n in range(200)])
    assert grouped.bayes_bounds == evaluate(X, y, ks=[1]).bayes_bounds


@pytest.mark.parametrize("size", [3, 40, 300])
def test_a_group_is_judged_by_the_rows_outside_it(size):
    X, y = blobs(600)
    groups = np.arange(600) // size
    X += 20 * np.random.default_rng(0).random((600, 3))[groups]  # Each group keeps to itself.
    apart = np.where(groups[:, None] == groups, np.inf, twins.all_distances(X))
    winners = [twins.vote(y[row])[0] for row in np.argsort(apart, axis=1)[:, :5]]
    found = evaluate(X, y, ks=[5], groups=groups)
    assert_allclose(found.distances, apart.min(axis=1))
    assert found.forced_error[5] == np.mean(winners != y)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], "each of 6 rows"),
        ([1] * 6, "at least 2 groups"),
        ([1, 1, None, 2, 2, 2], "group of row 2"),
        (np.array([1, 1, 2, np.nan, 2, 2]), "group of row 3"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(InputError, match=message):
        evaluate(PEOPLE, SEXES, groups=groups)
