"""Draws the figures of docs/guide/rare-class.md into a folder, from the page's own code."""

import re
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import annidx

COLOURS = {"capital": "#d55e00", "town": "#0072b2"}
ERRORS = [0.03, 0.05, 0.1, 0.15, 0.2]


def two_panels(titles, x_label, y_label):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel=x_label)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(y_label)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure, panels


def errors_by_class(X, y):
    figure, panels = two_panels(["Equal votes", 'class_weight="balanced"'], "k", "wrong")
    for axes, weights in zip(panels, [None, "balanced"], strict=True):
        found = annidx.evaluate(X, y, ks=range(1, 26, 2), scale="standard", class_weight=weights)
        frame = found.to_frame()
        for label, colour in COLOURS.items():
            axes.plot(frame.k, frame[f"forced_error({label})"], ".-", color=colour, label=label)
        axes.plot(frame.k, frame.forced_error, "k:", label="all rows")
    panels[1].legend()
    return figure


def misses_by_class(model, Q, truth):
    figure, panels = two_panels(["Overall", "per_class=True"], "error asked for", "missed")
    for axes, per_class in zip(panels, [False, True], strict=True):
        sets = np.array([model.predict_set(Q, error, per_class=per_class) for error in ERRORS])
        for column, (label, colour) in enumerate(COLOURS.items()):
            missed = 1 - sets[:, truth == label, column].mean(axis=1)
            axes.plot(ERRORS, missed, ".-", color=colour, label=label)
        axes.plot(ERRORS, ERRORS, "k:", label="as asked")
        axes.set_xticks(ERRORS)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[1].legend()
    return figure


if __name__ == "__main__":
    page, guide = Path(__file__).parents[1] / "guide/rare-class.md", {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)), guide)
    prepare = guide["prepare"]
    for name, figure in {
        "errors": errors_by_class(prepare(guide["X"]), guide["y"]),
        "sets": misses_by_class(guide["model"], prepare(guide["X_test"]), guide["y_test"]),
    }.items():
        figure.savefig(Path(sys.argv[1]) / f"imbalanced-{name}.png", dpi=100)
