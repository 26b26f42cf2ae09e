"""What makes the tree a BBD tree, checked level by level from the stored cuts and boxes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from annidx.errors import require
from annidx.jit.decorators import Array
from annidx.kinds.bbd.cells import AXIS, BOX, CHILD, START, STOP, schedule

_LONGEST_TO_SHORTEST = 3


class Cells(NamedTuple):
    """Some nodes and their cells. A cell without a hole has one of NaN, which nothing is in."""

    nodes: Array
    outer: Array
    hole: Array

    def where(self, chosen: Array) -> "Cells":
        return Cells(*(field[chosen] for field in self))


def levels(tree: Mapping[str, Array]) -> Iterator[Cells]:
    """The cells at each depth, having checked that they partition those above them."""
    root = tree["boxes"][:1]
    cells = Cells(np.zeros(1, np.int32), root, np.full_like(root, np.nan))
    while len(cells.nodes):
        yield cells
        inner = cells.where(tree["nodes"][cells.nodes, CHILD] > 0)
        shrinks = tree["nodes"][inner.nodes, BOX] > 0
        children = [*_split(tree, inner.where(~shrinks)), *_shrink(tree, inner.where(shrinks))]
        cells = Cells(*map(np.concatenate, zip(*children, strict=True)))


def _split(tree: Mapping[str, Array], cells: Cells) -> tuple[Cells, Cells]:
    child, axis = tree["nodes"][cells.nodes][:, [CHILD, AXIS]].T
    cut, each = tree["cuts"][cells.nodes], np.arange(len(child))
    (low, high), (hole_low, hole_high) = cells.outer[each, :, axis].T, cells.hole[each, :, axis].T
    require((low < cut) & (cut < high), "a cut is inside its cell")
    require(~((hole_low < cut) & (cut < hole_high)), "no cut crosses an inner box")

    lower, upper = cells.outer.copy(), cells.outer.copy()
    lower[each, 1, axis] = upper[each, 0, axis] = cut
    above = (hole_low >= cut)[:, None, None]
    return (
        Cells(child, lower, np.where(above, np.nan, cells.hole)),
        Cells(child + 1, upper, np.where(above, cells.hole, np.nan)),
    )


def _shrink(tree: Mapping[str, Array], cells: Cells) -> tuple[Cells, Cells]:
    child, box = tree["nodes"][cells.nodes, CHILD], tree["boxes"][tree["nodes"][cells.nodes, BOX]]
    require(~(_gaps(cells.outer, box) < 0), "a shrink's box is inside its cell")
    require(~(_gaps(box, cells.hole) < 0), "a shrink's box encloses the inner box")
    return Cells(child, box, cells.hole), Cells(child + 1, cells.outer, box)


def _gaps(outer: Array, inner: Array) -> Array:
    """From each face of the inner boxes out to the same face of the outer ones."""
    return (inner - outer) * [[1], [-1]]


def _contain(boxes: Array, points: Array) -> Array:
    return np.all((boxes[:, 0] <= points) & (points < boxes[:, 1]), axis=1)


def _check_links(tree: Mapping[str, Array], count: int, dim: int) -> None:
    nodes = tree["nodes"]
    parents = np.flatnonzero(nodes[:, CHILD])
    child = nodes[parents, CHILD]
    once = np.array_equal(np.sort(np.concatenate([child, child + 1])), np.arange(1, len(nodes)))
    require(once and (child > parents).all(), "the nodes form a tree")
    require((nodes[:, AXIS] >= 0) & (nodes[:, AXIS] < dim), "every axis exists")
    require((nodes[:, BOX] >= 0) & (nodes[:, BOX] < len(tree["boxes"])), "every box exists")

    start, stop = nodes[:, START], nodes[:, STOP]
    meet = (start[child] == start[parents]) & (stop[child + 1] == stop[parents])
    meet &= stop[child] == start[child + 1]
    whole = start[0] == 0 and stop[0] == count and (start <= stop).all()
    require(whole and meet.all(), "each row is in exactly one leaf")


def _check_shapes(cells: Cells) -> None:
    low, high = cells.outer[:, 0], cells.outer[:, 1]
    # A side one float long cannot be halved, and is exempt.
    sides, halvable = high - low, np.nextafter(low, np.inf) < high
    longest = sides.max(axis=1, where=halvable, initial=0.0)
    shortest = sides.min(axis=1, where=halvable, initial=np.inf)
    require(longest <= _LONGEST_TO_SHORTEST * shortest, "every box is fat")

    gaps, widths = _gaps(cells.outer, cells.hole), np.diff(cells.hole, axis=1)
    require(~((gaps > 0) & (gaps < widths)), "every inner box is sticky")


def _check_leaves(points: Array, tree: Mapping[str, Array], leaves: Cells) -> None:
    start, stop = tree["nodes"][leaves.nodes][:, [START, STOP]].T
    sizes = stop - start
    owner = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.arange(len(owner)) + (stop - np.cumsum(sizes))[owner]
    step = 1 + (1 << 20) // points.shape[1]  # Each row gets a copy of its leaf's boxes.
    for at in range(0, len(rows), step):
        leaf, held = owner[at : at + step], points[rows[at : at + step]]
        inside = _contain(leaves.outer[leaf], held) & ~_contain(leaves.hole[leaf], held)
        require(inside, "each row is in its leaf's cell")
        coincide = (held == points[start[leaf]]).all(axis=1)
        require(coincide | (sizes[leaf] <= tree["leaf_size"]), "only duplicates overfill a leaf")


def as_built(points: Array, tree: Mapping[str, Array], drift: float) -> Array:
    """The points that the leaves hold, which another system's sine may have rounded otherwise."""
    (count, dim), nodes = points.shape, tree["nodes"]
    _check_links(tree, count, dim)
    require(len(tree["leaves"]) >= points.size, "the leaves have room for every row")
    leaves = nodes[nodes[:, CHILD] == 0][:, [START, STOP]].astype(np.int64)
    start, stop = leaves[np.argsort(leaves[:, 0])].T
    start, sizes = np.repeat(start, stop - start), np.repeat(stop - start, stop - start)
    first, built = np.arange(count) + start * (dim - 1), np.empty_like(points)
    for axis in range(dim):
        built[:, axis] = tree["leaves"][first + axis * sizes]
    require(np.linalg.norm(built - points, axis=1) <= drift, "the leaves hold the rows")
    built.flags.writeable = False
    return built


def check_cells(points: Array, tree: Mapping[str, Array]) -> None:
    """Raise `CorruptIndexError` unless this is a BBD tree of the points."""
    _check_links(tree, *points.shape)
    depths = len(schedule(len(points), int(tree["leaf_size"][0])))
    for depth, cells in enumerate(levels(tree)):
        require(depth < depths, "the depth is logarithmic")
        _check_shapes(cells)
        _check_leaves(points, tree, cells.where(tree["nodes"][cells.nodes, CHILD] == 0))
