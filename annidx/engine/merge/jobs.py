"""Which work on an index is due next: a step in the upkeep of its graph, or else a merge.

New rows join the graph before they are merged, since until then every search by recall scans them.
"""

import math
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import NamedTuple

from annidx.engine import builder
from annidx.engine.graph import upkeep
from annidx.engine.graph.stored import StoredGraph
from annidx.engine.graph.view import MOST_SEGMENTS, calibration_recipe
from annidx.engine.merge import policy
from annidx.engine.merge.policy import rows_of
from annidx.engine.segment import SegmentWriter
from annidx.engine.snapshot import Part, Snapshot
from annidx.kinds.graph import kind
from annidx.kinds.graph.layout import MOST_NODES

MOST_MERGES = 3
_SHARE_BESIDE = 1 / 2  # Of a running merge's rows, which a merge beside it may have.
# Inserting a row takes over twice as long as its share of a bulk build.
_BULK_FROM_NEW, _BULK_FROM_DEAD, _BULK_COVERS, _MOST_KEYS = 0.4, 0.5, 0.75, 1 << 30
_REPAIR_FROM_DEAD, _CALIBRATE_FROM_NEW = 0.15, 0.25
# Patches may hold this many nodes for each of the graph's. Each is a file that readers map.
_MOST_PATCHED, MOST_PATCHES = 1.5, 128
_PATCHED_AT_CLOSE, _MERGED_AT_CLOSE = 0.25, 1 / 8
_UNLINKED_BACKLOG = 0.04  # Of the graph, and at least the backlog of unindexed rows.
_MOST_BACKLOG = 3.0  # A new graph can find many rows waiting, which must not halt one write.


class Job(NamedTuple):
    run: Callable[[Snapshot, list[Part], SegmentWriter], Snapshot]
    parts: list[Part]
    """Those that it replaces."""
    files: tuple[Hashable, ...] = ()
    """Those of the graph that it replaces."""
    is_merge: bool = False
    table: str = ""
    """The name of the table that it works on."""

    @property
    def claims(self) -> list[Hashable]:
        return [*self.files, *(part.identity for part in self.parts)]


def next_job(
    snapshot: Snapshot,
    running: Collection[Job],
    excluded: set[Hashable],
    *,
    in_background: bool,
    closing: bool = False,
) -> Job | None:
    """One for this table that needs nothing that is excluded or that a running job has claimed.

    For an index that is `closing`, a graph is left as one file, and large merges of its trees are
    left to the next writer. They take longest, and a search by recall gains nothing from them.
    """
    name, taken = snapshot.settings.name, excluded.union(*(job.claims for job in running))
    job = _next_job(
        snapshot, [job for job in running if job.table == name], taken, in_background, closing
    )
    return job and job._replace(table=name)


def _next_job(
    snapshot: Snapshot,
    running: Collection[Job],
    taken: set[Hashable],
    in_background: bool,
    closing: bool,
) -> Job | None:
    free, graph = [part for part in snapshot.flushed if part.identity not in taken], snapshot.graph
    if graph is None and not upkeep.suits(snapshot.settings):
        return _merge(snapshot, free, running, in_background)
    if graph is None or _needs_bulk_build(snapshot, graph):
        return _bulk_build(snapshot, free, taken) or _merge(snapshot, free, running, in_background)

    waiting = unlinked(snapshot, free)
    steps = _nodes_job(snapshot, graph, waiting, closing), _calibration_job(snapshot, graph)
    if job := next((job for job in steps if job and taken.isdisjoint(job.files)), None):
        return job
    # A merge keeps the nodes only if all its rows have them.
    linked = [part for part in free if graph.links(part.segment) or not part.count]
    others = [part for part in free if part not in linked]
    if in_background and policy.scan_backlog(policy.unindexed(waiting)) < 1 / 2:
        others = [part for part in others if part not in waiting]
    most = (
        max(_MERGED_AT_CLOSE * snapshot.count, rows_of(policy.unindexed(free)))
        if closing
        else math.inf
    )
    merge = partial(_merge, snapshot, running=running, in_background=in_background, most=most)
    return merge(linked) or merge(others)


def unlinked(snapshot: Snapshot, parts: Collection[Part]) -> list[Part]:
    """Those that should join the graph, as far as it has room for them."""
    if (graph := snapshot.graph) is None:
        return []
    room = MOST_SEGMENTS - sum(graph.links(part.segment) for part in snapshot.flushed)
    new = [part for part in parts if part.count and not graph.links(part.segment)]
    return upkeep.that_fit(new[: max(0, room)], (1 << graph.number_bits) - graph.size)


def linking_backlog(snapshot: Snapshot, parts: list[Part]) -> float:
    """The rows that wait to join the graph, as a share of those that may wait unhindered."""
    if (graph := snapshot.graph) is None:
        return 0.0
    waiting = unlinked(snapshot, parts)
    cost = sum(map(policy.cost, waiting)) / policy.BACKLOG_BYTES
    # Steeply, since `close` waits for these rows, and too many of them cost a bulk build.
    return min(cost, rows_of(waiting) / (_UNLINKED_BACKLOG * graph.size), _MOST_BACKLOG) ** 2


def _merge(
    snapshot: Snapshot,
    free: list[Part],
    running: Collection[Job],
    in_background: bool,
    most: float = math.inf,
) -> Job | None:
    sizes = [rows_of(job.parts) for job in running if job.is_merge]
    if in_background and len(sizes) >= MOST_MERGES:
        return None
    most = min(most, _SHARE_BESIDE * min(sizes, default=math.inf))
    parts = policy.next_job(snapshot, free, most, in_background=in_background)
    return (
        Job(partial(_rebuilt, in_background=in_background), parts, is_merge=True) if parts else None
    )


def _rebuilt(
    snapshot: Snapshot, parts: list[Part], write: SegmentWriter, in_background: bool
) -> Snapshot:
    return builder.rebuilt(snapshot, parts, write, in_background)


def _live_nodes(snapshot: Snapshot, graph: StoredGraph) -> int:
    return rows_of(part for part in snapshot.flushed if graph.links(part.segment))


def _needs_bulk_build(snapshot: Snapshot, graph: StoredGraph) -> bool:
    live, new = _live_nodes(snapshot, graph), rows_of(unlinked(snapshot, snapshot.flushed))
    is_spent = live < (1 - _BULK_FROM_DEAD) * graph.size or graph.next_key > _MOST_KEYS
    is_stale = graph.recipe != upkeep.recipe(snapshot.settings)
    rows = rows_of(snapshot.flushed) - live + graph.size
    is_outgrown = 1 << graph.number_bits < min(rows, MOST_NODES)
    return is_spent or is_stale or is_outgrown or new > _BULK_FROM_NEW * (live + new)


def _bulk_build(snapshot: Snapshot, free: list[Part], taken: set[Hashable]) -> Job | None:
    """It waits until most rows are in trees, whose leaves give it its entry points."""
    graph, rows = snapshot.graph, rows_of(snapshot.flushed)
    files = (graph.layers[0].identity,) if graph else ()
    # A segment that is mostly deleted is about to be merged, and would bring dead nodes.
    indexed = [
        part for part in free if part.segment.has_current_kind and part.count >= part.deleted
    ]
    if rows < kind.FEWEST_ROWS:
        job = Job(upkeep.built, [], files) if graph else None  # Which drops the graph.
    elif rows_of(indexed) >= max(kind.FEWEST_ROWS, _BULK_COVERS * min(rows, MOST_NODES)):
        job = Job(upkeep.built, indexed, files)
    else:
        return None
    return job if taken.isdisjoint(files) else None


def _nodes_job(
    snapshot: Snapshot, graph: StoredGraph, waiting: list[Part], closing: bool
) -> Job | None:
    files = (graph.layers[0].identity,)
    if _live_nodes(snapshot, graph) < (1 - _REPAIR_FROM_DEAD) * graph.size:
        return Job(upkeep.repaired, [], files)
    if graph.patched_nodes > _MOST_PATCHED * graph.size or graph.layers[0].is_outdated:
        return Job(upkeep.flattened, [], files)
    if len(graph.layers) > MOST_PATCHES:
        return Job(upkeep.with_fewer_patches, [], files)
    if waiting:
        return Job(upkeep.linked, waiting, files)
    is_scattered = closing and graph.patched_nodes > _PATCHED_AT_CLOSE * graph.size
    return Job(upkeep.flattened, [], files) if is_scattered else None


def _calibration_job(snapshot: Snapshot, graph: StoredGraph) -> Job | None:
    file, recipe = graph.calibration
    is_old = graph.uncalibrated_share > _CALIBRATE_FROM_NEW
    if is_old or recipe != calibration_recipe(snapshot.settings):
        return Job(upkeep.calibrated, [], ((file or graph.layers[0]).identity,))
    return None
