"""Draws the README's picture into a folder, from the benchmarks' last results."""

import json
import re
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

RESULTS = Path(__file__).parents[2] / "bench/results"
OURS, PEERS = "#d55e00", ["#0072b2", "#8fbcd9", "#999999"]
SETS = {"fashion": "Fashion-MNIST", "glosses": "Sentences", "sift": "SIFT"}


def read(suite):
    return json.loads((RESULTS / f"{suite}.json").read_bytes())


def processor(results):
    name = re.search(r" on (.*?) \(\d+ logical", results["machine"])[1]
    return name.replace("(R)", "").replace(" Processor", "")


def by_recall(axes):
    results = read("recall")
    lines = results["plots"][0]["panels"]["passages"]
    axes.plot(*np.transpose(lines["graph"]), "o-", color=OURS, lw=2.5, label="annidx", zorder=3)
    for peer, colour in zip(["SymphonyQG", "IVF-RaBitQ", "ScaNN"], PEERS, strict=True):
        axes.plot(*np.transpose(lines[peer]), "o-", color=colour, markersize=4, label=peer)
    axes.set(title="By recall, on a million text embeddings", yscale="log")
    axes.set(xlabel=f"recall ({processor(results)})", ylabel="queries a second, on one thread")
    axes.legend(frameon=False, fontsize="small", loc="lower left")


def exact(axes):
    results = read("exact")
    table = next(table for table in results["tables"] if table["title"] == "High dimensions")
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    rows = [row for row in rows if row["Call"] == "one" and row["Set"] in SETS]
    sides = {"`cluster`": "annidx", "Panorama": "faiss Panorama", "faiss": "faiss IndexFlatL2"}
    for at, (column, colour) in enumerate(zip(sides, [OURS, *PEERS], strict=False)):
        places, rates = np.arange(len(rows)) + (at - 1) * 0.28, [1e6 / row[column] for row in rows]
        bars = axes.bar(places, rates, 0.28, color=colour, label=sides[column])
        axes.bar_label(bars, fmt="{:,.0f}", fontsize="small")
    axes.set_xticks(range(len(rows)), [SETS[row["Set"]] for row in rows])
    axes.set(title="Exact", xlabel=f"data set ({processor(results)})")
    axes.margins(y=0.08)
    axes.legend(frameon=False, fontsize="small")


if __name__ == "__main__":
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 2), [by_recall, exact], strict=True):
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    figure.savefig(Path(sys.argv[1]) / "speed.png", dpi=100)
