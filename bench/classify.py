"""Classification.

Fashion-MNIST as raw pixels under l2, with one thread on both sides. Each job is long, so it is run
once, and its CPU time is given.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from imblearn.under_sampling import EditedNearestNeighbours
from sklearn.neighbors import KNeighborsClassifier

import annidx
from bench.harness import (
    Array,
    BenchError,
    Cell,
    Dataset,
    Plot,
    Run,
    Table,
    at_least,
    at_most,
    cost_of,
)

_RIGHT_BY_EXACT_SEARCH = 8497
_UNKNOWN = {1: "trouser", 8: "bag", 9: "ankle boot"}
_QUANTILES = (0.999, 0.99, 0.95, 0.9, 0.8, 0.7, 0.5)
_VOTERS = 10
_ASKED = {"error": (0.1, 0.05, 0.02), "reject_rate": (0.05, 0.2)}


def tables(run: Run) -> Iterator[Table | Plot]:
    data = run.load("fashion")
    _compile_kernels(data.head(5000))
    yield _prediction(data, run.quick)
    yield from _reduction(data.head(8000) if run.quick else data)
    yield from _rejection(data)
    yield _thresholds(data)


def _compile_kernels(data: Dataset) -> None:
    for tool in annidx.edit, partial(annidx.condense, method="hart"):
        _right(data, tool(data.train, data.train_labels))


def _right(data: Dataset, kept: Array) -> int:
    model = annidx.KNNClassifier(1).fit(data.train[kept], data.train_labels[kept])
    return int(np.sum(model.predict(data.test) == data.test_labels))


def _fit_and_index(model: Any, data: Dataset) -> object:
    """annidx would otherwise build its index in the first prediction."""
    return getattr(model.fit(data.train, data.train_labels), "index", None)


def _prediction(data: Dataset, quick: bool) -> Table:
    models = {
        "scikit-learn": KNeighborsClassifier(1),
        "annidx": annidx.KNNClassifier(1, threads=1),
        "annidx, `recall=0.95`": annidx.KNNClassifier(1, recall=0.95, threads=1),
    }
    rows: list[list[Cell]] = []
    answers, seconds = {}, {}
    for name, model in models.items():
        _, fitting = cost_of(partial(_fit_and_index, model, data))
        model.predict(data.test[:100])
        answers[name], (seconds[name], _) = cost_of(partial(model.predict, data.test))
        right = int(np.sum(answers[name] == data.test_labels))
        if name == "annidx" and not quick and right != _RIGHT_BY_EXACT_SEARCH:
            raise BenchError(f"exact 1-NN got {right} right, not {_RIGHT_BY_EXACT_SEARCH}")
        speed = seconds["scikit-learn"] / seconds[name]
        goal = 4 if name == "annidx" else None
        rows.append([name, right, fitting.seconds, seconds[name], at_least(speed, goal)])
    if differing := np.sum(answers["annidx"] != answers["scikit-learn"]):
        raise BenchError(f"{differing} predictions differ from scikit-learn's")
    return Table(
        "Predicting by the nearest neighbour",
        f"{len(data.train):,} training images, and all {len(data.test):,} test images in one call.",
        ["", "right", "fit, s", "predict, s", "times scikit-learn's speed"],
        rows,
    )


def _reduction(data: Dataset) -> Iterator[Table]:
    X, y = data.train, data.train_labels
    kept, seconds = {}, {}
    for method in "wilson", "fcnn", "hart":
        tool = annidx.edit if method == "wilson" else annidx.condense
        kept[method], (seconds[method], _) = cost_of(partial(tool, X, y, method=method, threads=1))
        if tool is annidx.condense:
            model = annidx.KNNClassifier(1).fit(X[kept[method]], y[kept[method]])
            if model.score(X, y) != 1:
                raise BenchError(f"the rows that {method} keeps misclassify a training row")

    peer = EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode")
    _, (peer_seconds, _) = cost_of(partial(peer.fit_resample, X, y))
    _check_only_ties_differ(data, np.setxor1d(peer.sample_indices_, kept["wilson"]))
    yield Table(
        "Wilson editing",
        f"All {len(X):,} rows with k = 3, building the index included. The peer is "
        '`EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode")`. The two keep the '
        "same rows apart from ties.",
        ["", "imbalanced-learn, s", "annidx, s", "times its speed"],
        [
            [
                "wilson",
                peer_seconds,
                seconds["wilson"],
                at_least(peer_seconds / seconds["wilson"], 3),
            ]
        ],
    )

    edited = kept["wilson"]
    both, cost = cost_of(partial(annidx.condense, X[edited], y[edited], threads=1))
    kept["wilson, then fcnn"] = edited[both]
    seconds["wilson, then fcnn"] = seconds["wilson"] + cost.seconds
    yield Table(
        "Editing and condensing",
        f"What each method keeps of {len(X):,} rows, and how many of the {len(data.test):,} test "
        "images 1-NN then gets right.",
        ["method", "rows kept", "right", "s", "times Wilson's time"],
        [
            [
                method,
                len(rows),
                _right(data, rows),
                seconds[method],
                at_most(
                    seconds[method] / seconds["wilson"], 3 if method in ("fcnn", "hart") else None
                ),
            ]
            for method, rows in kept.items()
        ],
    )


def _check_only_ties_differ(data: Dataset, disputed: Array) -> None:
    with annidx.build(data.train) as index:
        distances, ids = index.neighbors(disputed, 4)
    three_classes = np.diff(np.sort(data.train_labels[ids[:, :3]])).all(axis=1)
    if not (three_classes | np.isclose(distances[:, 2], distances[:, 3])).all():
        raise BenchError("Wilson editing differs from imbalanced-learn's in more than ties")


def _rejection(data: Dataset) -> Iterator[Table | Plot]:
    """Hide a class from training, and see how much of it a distance rule then turns away."""
    rows: list[list[Cell]] = []
    curves = {}
    for label, name in _UNKNOWN.items():
        known, strange = data.train_labels != label, data.test_labels == label
        model = annidx.KNNClassifier(1).fit(data.train[known], data.train_labels[known])
        # A sample of what `evaluate` would give as `distances`.
        usual = model.index.neighbors(np.arange(0, len(model.index), 10), 1).distances[:, 0]
        nearest = model.decide(data.test).distances[:, 0]
        rejected = nearest[:, None] >= np.quantile(usual, _QUANTILES)
        shares = (100 * rejected[images].mean(axis=0) for images in (~strange, strange))
        curves[name] = points = list(zip(*shares, strict=True))
        rows.append([name, *(f"{caught:.0f}% / {lost:.1f}%" for lost, caught in points)])
    yield Table(
        "Rejecting an unknown class",
        "One class is left out of training, and `reject_distance` is a quantile of the training "
        "rows' distances to their nearest others. Each cell is the share of test images rejected: "
        "of the unknown class / of the known ones.",
        ["unknown class", *(f"quantile {q}" for q in _QUANTILES)],
        rows,
    )
    yield Plot(
        "Unknown images rejected against known ones",
        "known images rejected, %",
        "unknown images rejected, %",
        {"Fashion-MNIST, by the class left out": curves},
        y_scale="linear",
    )


def _thresholds(data: Dataset) -> Table:
    found = annidx.evaluate(data.train, data.train_labels, ks=[_VOTERS], threads=1)
    model = annidx.KNNClassifier(_VOTERS, threads=1).fit(data.train, data.train_labels)
    rows: list[list[Cell]] = []
    for name, figures in _ASKED.items():
        for asked in figures:
            chosen = found.thresholds(_VOTERS, **{name: asked})
            vars(model).update(chosen)
            decision = model.decide(data.test)
            wrong = (decision.labels != data.test_labels)[~decision.rejected]
            got = {"error": float(wrong.mean()), "reject_rate": float(decision.rejected.mean())}
            miss = at_most(abs(got[name] - asked), 0.01)
            rows.append(
                [f"`{name}={asked}`", *map("{:.4g}".format, chosen.values()), *got.values(), miss]
            )
    return Table(
        "Choosing the thresholds",
        f"`thresholds` with k = {_VOTERS}, from one `evaluate` of the {len(data.train):,} training "
        f"images. The error and the reject rate are those of the {len(data.test):,} test images.",
        ["asked", "min_confidence", "reject_distance", "error", "reject rate", "off by"],
        rows,
    )
