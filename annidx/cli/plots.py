"""The pictures of `evaluate` and `diagnose`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import annidx
from annidx.cli.output import Destination
from annidx.errors import needs_extra
from annidx.files.wording import printable

_CLASSES_SHOWN, _LONGEST_LABEL = 20, 24


def plot_file(path: Path | None) -> Destination | None:
    """Where to draw, if anywhere. Refuses before the work what would fail after it."""
    if path is None:
        return None
    with needs_extra("plot"):
        import matplotlib  # noqa: F401
    return Destination.choose(path, formats=("png", "svg", "pdf"))


def plot_evaluation(file: Destination, evaluation: "annidx.Evaluation") -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    ks = list(evaluation.error)
    with _panels(file, 4) as (by_k, by_rejection, by_class, spread):
        by_k.plot(ks, [evaluation.forced_error[k] for k in ks], "o-", label="ties broken")
        by_k.plot(ks, [evaluation.error[k] for k in ks], "s--", label="ties rejected")
        by_k.set(title="Error against k", xlabel="k", ylabel="error")
        by_k.xaxis.set_major_locator(MaxNLocator(integer=True))
        by_k.legend()

        points: dict[tuple[float, float], list[str]] = {}
        for k in ks:
            points.setdefault((evaluation.reject_rate[k], evaluation.error[k]), []).append(str(k))
        by_rejection.scatter(*zip(*points, strict=True))
        for point, names in points.items():
            label = f"k = {', '.join(names[:3])}{', ...' if names[3:] else ''}"
            by_rejection.annotate(label, point, (4, 4), textcoords="offset points", fontsize=8)
        by_rejection.margins(0.15)
        by_rejection.set(title="Error against reject rate", xlabel="ties rejected", ylabel="error")
        for axis in (by_k.yaxis, by_rejection.xaxis, by_rejection.yaxis):
            axis.set_major_formatter(PercentFormatter(1))

        _class_bars(by_class, evaluation)
        _histograms(spread, {"to the nearest row": evaluation.distances})


def _class_bars(axes: Any, evaluation: "annidx.Evaluation") -> None:
    from matplotlib.ticker import PercentFormatter

    k = evaluation.best_k
    errors, ties = evaluation.error_by_class[k], evaluation.reject_rate_by_class[k]
    labels = sorted(errors, key=lambda label: errors[label] + ties[label])[-_CLASSES_SHOWN:]
    places, wrong = range(len(labels)), [errors[label] for label in labels]
    axes.barh(places, wrong, label="wrong")
    axes.barh(places, [ties[label] for label in labels], left=wrong, label="ties rejected")
    names = [printable(str(label))[:_LONGEST_LABEL] for label in labels]
    axes.set_yticks(places, names, parse_math=False)
    which = "class" if len(labels) == len(errors) else f"class, the worst {len(labels)}"
    axes.set(title=f"Error by {which}, at k = {k}", xlabel="share of the class's rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def plot_diagnosis(file: Destination, diagnosis: "annidx.Diagnosis") -> None:
    with _panels(file, 1) as (axes,):
        _histograms(
            axes, {"to the nearest row": diagnosis.nearest, "to any row": diagnosis.typical}
        )


def _histograms(axes: Any, distances: dict[str, Any]) -> None:
    import numpy as np

    bins = np.histogram_bin_edges(np.concatenate(list(distances.values())), 60)
    for label, values in distances.items():
        shares = np.ones(len(values)) / len(values)
        axes.hist(values, bins, weights=shares, alpha=0.6, label=label)
    axes.set(title="The spread of distances", xlabel="distance", ylabel="share")
    axes.legend()


@contextmanager
def _panels(file: Destination, count: int) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2 + 4 * count, 4), layout="constrained")
    yield figure.subplots(1, count, squeeze=False)[0]
    with file.open(binary=True) as stream:
        figure.savefig(stream, format=file.form, dpi=120)
