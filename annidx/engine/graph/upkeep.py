"""Building, extending, repairing and calibrating the graph, each from one snapshot to the next."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast

import numpy as np

from annidx.engine.components import NODES, sample_digest
from annidx.engine.graph.stored import BASE, KEYS, StoredGraph
from annidx.engine.graph.view import (
    MOST_SEGMENTS,
    SPACE,
    GraphView,
    calibration_recipe,
    seeded,
    view_of,
)
from annidx.engine.segment import Segment, SegmentWriter, Stored
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.errors import require
from annidx.jit.fallback import compiling
from annidx.kernels.building import report_finished, report_stage
from annidx.kernels.metrics import IP
from annidx.kernels.pieces import Pieces
from annidx.kinds.graph import kind
from annidx.kinds.graph.build import build_nodes
from annidx.kinds.graph.forest import JoinedRows
from annidx.kinds.graph.insert import insert
from annidx.kinds.graph.layers import Patch
from annidx.kinds.graph.layout import MOST_NODES, number_bits_for
from annidx.kinds.graph.repair import without_dead
from annidx.kinds.graph.space import choose_space
from annidx.storage.arrays import Array, Arrays, fit_in_memory

_JOINED_PATCHES = 32  # At least.


def suits(settings: Settings) -> bool:
    return settings.kind is kind.Graph and kind.suits(settings.dim or 0)


def recipe(settings: Settings) -> Any:
    # Only under ip do the queries shape the graph.
    return [1, sample_digest(settings) if settings.metric.code == IP else None]


def that_fit(parts: Collection[Part], room: int) -> list[Part]:
    """The first of these parts that have at most so many rows together."""
    chosen = []
    for part in parts:
        if len(part.segment) <= room:
            chosen.append(part)
            room -= len(part.segment)
    return chosen


def built(snapshot: Snapshot, parts: list[Part], write: SegmentWriter) -> Snapshot:
    """With a new graph of these indexed parts, or with none if they are too few or none suits."""
    settings, parts = snapshot.settings, that_fit(parts[:MOST_SEGMENTS], MOST_NODES)
    if not suits(settings) or sum(part.count for part in parts) < kind.FEWEST_ROWS:
        return replace(snapshot, graph=None) if snapshot.graph else snapshot
    trees = [cast(kind.Graph, part.segment.searcher).tree for part in parts]
    rows, rng = JoinedRows([part.segment for part in parts]), seeded(settings)
    leaves = np.vstack(
        [tree.leaves + np.array([first, 0]) for tree, first in zip(trees, rows.bases, strict=False)]
    )
    report_stage("Linking", size := len(rows))
    with compiling():
        space = choose_space(settings.metric, cast(Any, rows), settings.sample_queries, rng)
        nodes = build_nodes(settings.metric, space, rows.__getitem__, leaves, rng)
        base = write({BASE: nodes, **dict(zip(SPACE, space, strict=True))})
    del nodes
    report_finished(size)
    epoch, bits = secrets.randbits(31), number_bits_for(size)
    graph = StoredGraph(epoch, recipe(settings), (base,), size, size, size, bits)
    return calibrated(_with_keys(replace(snapshot, graph=graph), parts, 0), [], write)


def linked(snapshot: Snapshot, parts: list[Part], write: SegmentWriter) -> Snapshot:
    """With a node for each row of these parts."""
    view, graph = view_of(snapshot), view_of(snapshot).stored
    vectors = JoinedRows([part.segment for part in parts])
    _check_entries(view)
    with compiling():
        patch = insert(
            view.graph.layers,
            snapshot.settings.metric,
            vectors.__getitem__,
            len(vectors),
            view.alive(),
        )
    _check_copied(view, patch.numbers[len(vectors) :])
    grown = replace(
        graph,
        layers=(*graph.layers, _write_patch(patch, write)),
        next_key=graph.next_key + len(vectors),
    )
    return _with_keys(replace(snapshot, graph=grown), parts, graph.next_key)


def repaired(snapshot: Snapshot, _: list[Part], write: SegmentWriter) -> Snapshot:
    """Without the dead nodes."""
    view, settings = _verified(snapshot), snapshot.settings
    alive = view.alive()
    with compiling():
        nodes = without_dead(view.graph.layers, alive, settings.metric.code == IP, seeded(settings))
    return calibrated(_with_base(snapshot, nodes, view.stored.keys()[alive], write), [], write)


def flattened(snapshot: Snapshot, _: list[Part], write: SegmentWriter) -> Snapshot:
    """With one base in place of all the layers."""
    view = _verified(snapshot)
    return _with_base(snapshot, view.graph.layers.flattened(), view.stored.keys(), write)


def with_fewer_patches(snapshot: Snapshot, _: list[Part], write: SegmentWriter) -> Snapshot:
    """With the newest patches joined, back to one that is large beside them."""
    graph, layers = view_of(snapshot).stored, view_of(snapshot).graph.layers
    sizes = [len(patch.numbers) for patch in layers.patches]
    first = max(0, len(sizes) - _JOINED_PATCHES)
    while first and _JOINED_PATCHES * sizes[first - 1] <= 4 * sum(sizes[first:]):
        first -= 1
    for file in graph.layers[first + 1 :]:
        file.verify()
    joined = _write_patch(layers.joined(first), write)
    return replace(snapshot, graph=replace(graph, layers=(*graph.layers[: first + 1], joined)))


def calibrated(snapshot: Snapshot, _: list[Part], write: SegmentWriter) -> Snapshot:
    if not fit_in_memory(snapshot.files):  # The store says so only once they are committed.
        for file in snapshot.files:
            file.place(resident=False)
    view = view_of(snapshot)
    tables = {f"recall/{name}": table for name, table in view.calibrate().items()}
    calibration = Stored(write(tables) if tables else None, calibration_recipe(snapshot.settings))
    return replace(
        snapshot,
        graph=replace(view.stored, calibration=calibration, calibrated_at=view.stored.next_key),
    )


def finished(
    snapshot: Snapshot, write: SegmentWriter, *, fresh: bool, copying: Collection[Arrays] = ()
) -> Snapshot:
    """With the graph that the settings call for, given that every segment is indexed.

    A `fresh` one is as a bulk build leaves it, with nothing of a deleted row. Files in `copying`
    are written again.
    """
    graph, settings = snapshot.graph, snapshot.settings
    if graph is None and not fresh:
        return snapshot
    if (
        graph is None
        or not suits(settings)
        or graph.recipe != recipe(settings)
        or (fresh and not _is_fresh(snapshot))
    ):
        return built(snapshot, list(snapshot.flushed), write)
    if graph.layers[0] in copying:
        snapshot = flattened(snapshot, [], write)
    if graph.calibration.recipe != calibration_recipe(settings):
        return calibrated(snapshot, [], write)
    if (file := graph.calibration.file) and file in copying:
        file.verify()
        copy = graph.calibration._replace(file=write(file.unchecked))
        snapshot = replace(snapshot, graph=replace(view_of(snapshot).stored, calibration=copy))
    return snapshot


def verify(snapshot: Snapshot) -> None:
    """Raise `CorruptIndexError` unless the graph is sound and every live row is reachable."""
    if snapshot.graph:
        view = _verified(snapshot)
        if file := view.stored.calibration.file:
            file.verify()
        view.graph.layers.verify()
        live = sum(part.count for part in view.parts)
        require(np.count_nonzero(view.alive()) == live, "each live row has a node of its own")


def _is_fresh(snapshot: Snapshot) -> bool:
    graph, parts = view_of(snapshot).stored, that_fit(snapshot.flushed[:MOST_SEGMENTS], MOST_NODES)
    is_plain = len(graph.layers) == 1 and KEYS not in graph.layers[0].unchecked
    # A segment that has been merged since has its keys in a file.
    are_plain = all(
        graph.links(part.segment) and not part.segment.stored[NODES].file for part in parts
    )
    return (
        is_plain
        and are_plain
        and not graph.layers[0].is_outdated
        and graph.size == sum(part.count for part in parts)
    )


def _verified(snapshot: Snapshot) -> GraphView:
    view = view_of(snapshot)
    for file in view.stored.layers:
        file.verify()
    return view


def _check_copied(view: GraphView, numbers: Array) -> None:
    """Check the nodes that a patch has copied."""
    for layer, _, rows in view.graph.layers.by_layer(numbers):
        view.stored.layers[layer].check_rows("graph/nodes" if layer else BASE, rows)


def _check_entries(view: GraphView) -> None:
    files, size = view.stored.layers, view.stored.base_size
    if len(files) > 1:
        files[-1].checked("graph/entries")
    else:
        files[0].check_rows(BASE, size + np.arange(len(view.graph.layers.entries)))


def _with_keys(snapshot: Snapshot, parts: list[Part], first: int) -> Snapshot:
    """With the rows of these parts given the keys from `first` on."""
    changed = {}
    for part in parts:
        old, keys = part.segment, Stored(None, [view_of(snapshot).stored.epoch, first])
        changed[part] = part.with_segment(
            Segment({**old.stored, NODES: keys}, old.kind, old.settings)
        )
        first += len(old)
    return snapshot.with_parts(changed)


def _with_base(snapshot: Snapshot, nodes: Pieces, keys: Array, write: SegmentWriter) -> Snapshot:
    graph, layers = view_of(snapshot).stored, view_of(snapshot).graph.layers
    arrays: dict[str, Array | Pieces] = {BASE: nodes, **dict(zip(SPACE, layers.space, strict=True))}
    base = write(arrays if len(keys) == graph.next_key else arrays | {KEYS: keys})
    return replace(
        snapshot,
        graph=replace(graph, layers=(base,), base_size=len(keys), base_keys=graph.next_key),
    )


def _write_patch(patch: Patch, write: SegmentWriter) -> Arrays:
    return write({f"graph/{name}": array for name, array in patch._asdict().items()})
