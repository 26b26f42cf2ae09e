"""What a suite yields, and how it reads as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import numpy as np


class Target(TypedDict):
    """A measured figure beside the bound that it should keep."""

    value: float
    goal: str
    met: bool


Cell = str | int | float | Target | None
"""A float is shown to three digits, and None as a dash."""


def at_least(value: float, bound: float | None) -> Cell:
    """The figure, marked as meeting or missing its target if it has one."""
    if bound is None:
        return value
    return Target(value=value, goal=f"≥ {bound:,g}", met=bool(value >= bound))


def at_most(value: float, bound: float | None) -> Cell:
    if bound is None:
        return value
    return Target(value=value, goal=f"≤ {bound:,g}", met=bool(value <= bound))


@dataclass
class Table:
    title: str
    method: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """Each starts with the text that names it."""

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        grid = "\n".join(f"| {' | '.join(map(show, line))} |" for line in lines)
        return f"### {self.title}\n\n{self.method}\n\n{grid}\n"

    def without_targets(self) -> "Table":
        rows = [[x["value"] if isinstance(x, dict) else x for x in row] for row in self.rows]
        return replace(self, rows=rows)


@dataclass
class Plot:
    title: str
    x_label: str
    y_label: str
    panels: dict[str, dict[str, list[tuple[float, float]]]]
    """The (x, y) points of each line of each panel."""
    x_scale: str = "linear"
    y_scale: str = "log"

    def draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        columns = min(3, len(self.panels))
        rows = -(-len(self.panels) // columns)
        figure = Figure(figsize=(max(6, 4 * columns), 3.6 * rows), layout="constrained")
        row = [figure.add_subplot(rows, columns, at + 1) for at in range(len(self.panels))]
        for axes, (title, lines) in zip(row, self.panels.items(), strict=True):
            for label, points in lines.items():
                axes.plot(*np.reshape(points, (-1, 2)).T, marker="o", markersize=4, label=label)
            axes.set(title=title, xlabel=self.x_label, xscale=self.x_scale, yscale=self.y_scale)
            axes.grid(alpha=0.3, which="both")
        row[0].set_ylabel(self.y_label)
        max(row, key=lambda axes: len(axes.lines)).legend(fontsize="small")
        figure.savefig(path, dpi=100)


def show(cell: Cell) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return cell.replace("|", r"\|")
    if isinstance(cell, dict):
        figure = show(cell["value"])
        verdict = f"{figure} ({cell['goal']}: {'met' if cell['met'] else 'missed'})"
        return verdict if cell["met"] else f"**{verdict}**"
    if isinstance(cell, int) or abs(cell) >= 99.95:
        return f"{cell:,.0f}"
    return f"{cell:#.3g}" if cell else "0"
