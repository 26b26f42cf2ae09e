"""The benchmark harness, without peers or real data."""

from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from bench.harness import BenchError, Dataset, Plot, Side, Table, at_least, at_most, page, timing
from bench.harness import data as datasets
from bench.harness.truth import check_answers, recall_of, true_distances
from tests import naive

RNG = np.random.default_rng(0)
TRAIN, TEST = (RNG.normal(size=(rows, 3)).astype(np.float32) for rows in (1000, 8))
DATA = Dataset("cloud", "l2", TRAIN, TEST)


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANNIDX_DATA", str(tmp_path / "cache"))


def scan(data):
    return np.array([naive.distances(data.train, query, data.metric) for query in data.test])


def answer(data, ranks, eps=0.0):
    gaps = scan(data)
    ids = gaps.argsort()[:, ranks]
    found = np.take_along_axis(gaps, ids, axis=1)
    return SimpleNamespace(ids=ids, distances=found, eps=np.full(len(ids), eps))


@pytest.mark.parametrize(
    "data",
    [
        *(replace(DATA, metric=metric) for metric in ("l2", "l1", "linf", "cosine", "ip")),
        replace(DATA, train=TRAIN + 1e6, test=TEST + 1e6),
        datasets.as_angles(DATA),
        datasets.as_sign_bits(DATA),
    ],
    ids=lambda data: data.metric,
)
def test_the_truth_is_a_plain_scan(data):
    np.testing.assert_allclose(true_distances(data), np.sort(scan(data))[:, :100], atol=1e-11)
    check_answers(data, answer(data, range(10)))


def test_recall_goes_by_distance():
    assert recall_of(DATA, answer(DATA, range(2, 12)).ids) == 0.8
    assert recall_of(DATA, np.full((8, 10), -1)) == 0
    ties = datasets.as_sign_bits(DATA)
    assert recall_of(ties, answer(ties, range(20, 30)).ids) == 1


def test_wrong_answers_are_caught():
    second_best = answer(DATA, range(1, 11), eps=100.0)
    check_answers(DATA, second_best, eps=100.0)
    misreported = answer(DATA, range(10))
    misreported.distances[3, 0] *= 0.999
    for result, message in [
        (second_best, "eps is at most"),
        (answer(DATA, range(1, 11)), "what was proved"),
        (answer(DATA, [0] * 10), "twice"),
        (answer(DATA, range(9)), "9 rows"),
        (misreported, "query 3 .* distances are true"),
    ]:
        with pytest.raises(BenchError, match=message):
            check_answers(DATA, result)


def test_a_race_interleaves_and_takes_medians(monkeypatch):
    clock, calls = [0.0], []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def side(name, cost):
        def call(argument):
            clock[0] += cost if argument else 100 * cost
            calls.append((name, argument))

        return Side(call, range(10_000))

    times = timing.race({"quick": side("quick", 0.001), "slow": side("slow", 2.0)}, seconds=1.0)
    assert times == pytest.approx({"quick": 0.001, "slow": 2.0})
    assert len(set(calls)) == len(calls)
    slow = [place for place, (name, _) in enumerate(calls) if name == "slow"]
    assert len(slow) == 3
    assert min(np.diff(slow)) > 1


def test_own_files(tmp_path):
    np.savez(tmp_path / "a.npz", train=TRAIN.astype(float), test=TEST, metric="Manhattan")
    own = datasets.read(tmp_path / "a.npz")
    assert (own.name, own.metric, own.train.dtype) == ("a", "l1", np.float32)
    assert datasets.read(tmp_path / "a.npz", "ip").metric == "ip"
    with h5py.File(tmp_path / "b.HDF5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = TRAIN, TEST, np.bytes_("angular")
    assert datasets.read(tmp_path / "b.HDF5").metric == "cosine"
    np.savez(tmp_path / "c.npz", train=TRAIN > 0, test=TEST > 0, metric="hamming")
    assert (datasets.read(tmp_path / "c.npz").train == datasets.as_sign_bits(DATA).train).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": TRAIN}, "needs the arrays train and test, but has X"),
        ({"train": TRAIN, "test": TEST[:, :2]}, "test has 2"),
        ({"train": TRAIN, "test": TEST[0]}, "test must be a matrix"),
        ({"train": TEST, "test": TEST}, "at least 1000"),
        ({"train": TRAIN, "test": np.vstack([TEST, [np.nan] * 3])}, "row 8 of test"),
        ({"train": TRAIN, "test": TEST, "metric": "jaccard"}, "unknown metric 'jaccard'"),
    ],
)
def test_unfit_files_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(BenchError, match=message):
        datasets.read(tmp_path / "a.npz")


def test_the_page_keeps_other_suites_and_shows_no_targets(tmp_path):
    def save(suite, *items):
        page.save_results(tmp_path, suite, suite.title(), list(items), "today")

    save("speed", Table("Old", "", ["Set", "×"], [["a", 1.0]]))
    plot = Plot("Curve", "x", "y", {"a": {"annidx": [(1, 2), (2, 3)]}})
    save(
        "size",
        Table("Size", "How.", ["Set", "MB"], [["a|b", at_most(np.float32(1234), 2000)]]),
        plot,
    )
    save("speed", Table("New speed", "How.", ["Set", "×"], [["a", at_least(1.5, 2)]]))
    text = page.write_page(tmp_path, ["speed", "size", "never run"]).read_text()
    assert "| a | 1.50 |" in text
    assert r"| a\|b | 1,234 |" in text
    assert "Old" not in text
    assert (tmp_path / "docs/figures/bench-size-1.png").exists()
