"""Builds each kind of tree over points in the plane, and draws it into the given folder."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Annulus, Circle, Rectangle

from annidx.kernels.metrics import METRICS
from annidx.kinds.ball import search as ball_tree
from annidx.kinds.bbd import cells
from annidx.kinds.bbd.invariants import levels
from annidx.kinds.bbd.kind import BBD
from annidx.kinds.cluster.hierarchy import grow
from annidx.kinds.ring.kind import Ring

COLOURS = colormaps["tab10"].colors
INK, ACCENT = "0.25", COLOURS[3]


def clumps(*specs):
    """Points from an (x, y, spread, count) for each clump."""
    rng = np.random.default_rng(4)
    points = np.vstack([rng.normal((x, y), spread, (count, 2)) for x, y, spread, count in specs])
    points.flags.writeable = False
    return points


def built(kind, points, leaf_size):
    """The points in stored order, and the kind's arrays."""
    order, arrays = kind.build(points, METRICS["l2"], {"leaf_size": leaf_size, "seed": 0})
    return points[order], arrays


def panels(*titles):
    figure = Figure(figsize=(9, 4.7), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(titles)), titles, strict=True):
        axes.set_title(title, fontsize=11)
        axes.set(aspect="equal", xticks=[], yticks=[])
    return figure, figure.axes


def dots(axes, points, colour=INK):
    axes.scatter(*points.T, s=5, color=colour, linewidths=0, zorder=3)


def ball(axes, centre, radius, colour):
    axes.add_patch(Circle(centre, radius, fill=False, color=colour, linewidth=0.9))
    axes.plot(*centre, "+", color="black", markersize=7, zorder=4)


def box(axes, corners, **style):
    axes.add_patch(Rectangle(corners[0], *(corners[1] - corners[0]), **style))


def draw_bbd():
    points = clumps((0, 0, 1, 70), (1.1, -0.7, 0.2, 50), (-0.55, 0.25, 0.04, 300))
    points, tree = built(BBD, points, 8)
    nodes, boxes = tree["nodes"], tree["boxes"]
    figure, (whole, detail) = panels("Splits (grey) and shrinks (red)", "The dashed box, enlarged")
    for axes in (whole, detail):
        for level in levels(tree):
            for corners in level.outer[nodes[level.nodes, cells.CHILD] == 0]:
                box(axes, corners, fill=False, color="0.65", linewidth=0.6)
        for corners in boxes[1:]:
            box(axes, corners, fill=False, color=ACCENT, linewidth=1.3, zorder=2)
        dots(axes, points)
    view = np.median(points, axis=0) + np.array([[-0.25], [0.25]])
    box(whole, view, fill=False, color=COLOURS[0], linestyle="--", zorder=4)
    whole.set(xlim=(-2.2, 2.2), ylim=(-2.2, 2.2))
    detail.set(xlim=view[:, 0], ylim=view[:, 1])
    return figure


def draw_ring():
    points, tree = built(Ring, clumps((0, 0, 0.5, 260), (6, 2.5, 0.7, 300)), 24)
    nodes, centres, radii = tree["nodes"], tree["centres"], tree["shells"]
    figure, (ring, cover) = panels("A ring node: the root", "A cover node: its outer child")

    def rows(node):
        return points[nodes[node, ball_tree.START] : nodes[node, ball_tree.STOP]]

    inner = nodes[0, ball_tree.FIRST]
    outer = inner + 1
    assert tree["is_ring"][0]
    assert not tree["is_ring"][outer]
    width = radii[outer, 0] - radii[inner, 1]
    ring.add_patch(Annulus(centres[inner], radii[outer, 0], width, color="0.9"))
    for child, colour in zip((inner, outer), COLOURS, strict=False):
        dots(ring, rows(child), colour)
        ball(ring, centres[child], radii[child, 1], colour)

    first, count = nodes[outer, [ball_tree.FIRST, ball_tree.COUNT]]
    for child, colour in zip(range(first, first + count), COLOURS, strict=False):
        dots(cover, rows(child), colour)
        ball(cover, centres[child], radii[child, 1], colour)
    cover.set_adjustable("datalim")
    return figure


def draw_cluster():
    points = clumps((0, 0, 1, 500), (4, 1, 0.6, 300), (1.5, 3.5, 0.8, 400), (4, 4, 0.3, 100))
    rng = np.random.default_rng(0)
    order, (firsts, counts, starts, stops), means = grow(points.astype(np.float32), 16, rng)
    figure, (top, below) = panels("The root's children: means and radii", "The children of each")

    def draw_node(axes, node, colour):
        rows = points[order[starts[node] : stops[node]]]
        dots(axes, rows, colour)
        ball(axes, means[node], np.linalg.norm(rows - means[node], axis=1).max(), colour)

    for at, node in enumerate(range(firsts[0], firsts[0] + counts[0])):
        colour = COLOURS[at % len(COLOURS)]
        draw_node(top, node, colour)
        for child in range(firsts[node], firsts[node] + counts[node]) or [node]:
            draw_node(below, child, colour)
    below.sharex(top)
    below.sharey(top)
    below.autoscale()
    return figure


if __name__ == "__main__":
    for name, draw in {"bbd": draw_bbd, "ring": draw_ring, "cluster": draw_cluster}.items():
        draw().savefig(Path(sys.argv[1]) / f"{name}.png", dpi=90, bbox_inches="tight")
