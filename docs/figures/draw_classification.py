"""Draws the figures of docs/guide/classifying.md into a folder. `tools/figures` runs it."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import annidx

CLASSES = np.array(["#0072b2", "#d55e00", "#009e73"])
REGIONS = {"0": "#c6e0f0", "1": "#f8d9c0", "2": "#c3ebdd"}
REJECTED = {"distance": "#e4e4e4", "tie": "#444444", "confidence": "#f0e442"}
VIEW = (-4.5, 7.5, -4.5, 7.0)


def three_clouds(count, seed):
    """The same data as in the guide."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    return np.array([[0, 0], [3, 0], [1.5, 2.5]])[y] + random.normal(size=(count, 2)), y


def draw_regions(axes, model, X, y):
    across, up = np.meshgrid(np.linspace(*VIEW[:2], 500), np.linspace(*VIEW[2:], 500))
    decision = model.fit(X, y).decide(np.c_[across.ravel(), up.ravel()])
    names = np.where(decision.rejected, decision.reasons, decision.labels.astype(str))
    shown, shades = np.unique(names, return_inverse=True)
    colours = ListedColormap([(REGIONS | REJECTED)[name] for name in shown])
    axes.imshow(shades.reshape(up.shape), colours, extent=VIEW, origin="lower")
    axes.scatter(*X.T, c=CLASSES[y], s=7, linewidths=0)
    axes.set(xticks=[], yticks=[])


def rejected_area(X, y):
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    model = annidx.KNNClassifier(10, reject_distance=1.0, reject_ties=True, min_confidence=0.7)
    draw_regions(figure.subplots(), model, X, y)
    keys = [Patch(color=colour, label=reason) for reason, colour in REJECTED.items()]
    figure.legend(handles=keys, title="rejected for", loc="outside right center", frameon=False)
    return figure


def error_against_reject_rate(X, y, Q, truth):
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for k in 3, 7, 15:
        decision = annidx.KNNClassifier(k).fit(X, y).decide(Q)
        share, wrong = decision.proba.max(axis=1), decision.labels != truth
        points = [(np.mean(share < s), np.mean(wrong & (share >= s))) for s in np.unique(share)]
        axes.plot(*100 * np.transpose(points), marker="o", markersize=4, label=f"k = {k}")
    axes.set(xlabel="rejected, % of all queries", ylabel="wrong, % of all queries", ylim=0)
    axes.set_title("Raising min_confidence")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def reduced_sets(X, y, Q, truth):
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    edited = annidx.edit(X, y, k=5, method="repeated")
    condensed = annidx.condense(X, y, among=edited)
    stages = {"All": np.arange(len(X)), "Edited": edited, "Condensed": condensed}
    for axes, (name, rows) in zip(figure.subplots(1, 3), stages.items(), strict=True):
        model = annidx.KNNClassifier(1)
        draw_regions(axes, model, X[rows], y[rows])
        axes.set_title(f"{name}: {len(rows)} rows, {1 - model.score(Q, truth):.1%} wrong")
    return figure


if __name__ == "__main__":
    train, test = three_clouds(900, seed=0), three_clouds(20_000, seed=1)
    for name, figure in {
        "regions": rejected_area(*train),
        "reject-rate": error_against_reject_rate(*train, *test),
        "reduction": reduced_sets(*train, *test),
    }.items():
        figure.savefig(Path(sys.argv[1]) / f"classification-{name}.png", dpi=100)
