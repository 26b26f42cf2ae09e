import numpy as np
import pytest
from numpy.testing import assert_allclose

import annidx
from annidx import InputError, evaluate
from tests.classify import twins
from tests.classify.data import PEOPLE, SEXES, blobs, on_a_line, two_gaussians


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
    calls, neighbors = [], annidx.Index.neighbors
    monkeypatch.setattr(
        annidx.Index, "neighbors", lambda *a, **k: calls.append(a) or neighbors(*a, **k)
    )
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
