"""A stored graph and a snapshot's segments, joined by the tables that a walk reads.

A stream of writes changes little of either, so each view starts from the last one's tables.
"""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from annidx.engine.components import sample_digest
from annidx.engine.graph.stored import BASE, StoredGraph
from annidx.engine.lazy import lazy
from annidx.engine.segment import Segment
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Part, Snapshot
from annidx.jit.fallback import compiling
from annidx.kernels.memory import aligned_empty, frozen
from annidx.kinds.graph.calibration import Tables, WalkPlan, calibrate
from annidx.kinds.graph.forest import Forest
from annidx.kinds.graph.graph import ProximityGraph
from annidx.kinds.graph.layers import SAME_NUMBERS, Base, Layers, Patch
from annidx.kinds.graph.space import Space
from annidx.kinds.graph.walk import NO_ITEM, ROW_BITS
from annidx.storage.arrays import Array, Arrays

SPACE = tuple(f"graph/graph_{name}" for name in Space._fields)
MOST_SEGMENTS = 255  # An item has 8 bits for its segment.
_STEPS_OF_SHARE = 32  # Few, so that plans repeat.


@dataclass(frozen=True)
class _Joined:
    """What was last worked out for one base. It keeps no segment alive."""

    version: tuple[Hashable, ...]
    segments: list["weakref.ref[Segment]"]
    numbers: list[Array]
    graph: ProximityGraph


_last_joined: "weakref.WeakKeyDictionary[Arrays, _Joined]" = weakref.WeakKeyDictionary()
_tables: "weakref.WeakKeyDictionary[Arrays, tuple[Any, Tables]]" = weakref.WeakKeyDictionary()


def calibration_recipe(settings: Settings) -> Any:
    return [3, sample_digest(settings)]


def view_of(snapshot: Snapshot) -> "GraphView":
    """For a snapshot that has a graph."""
    if (view := snapshot.graph_view) is None:
        view = vars(snapshot).setdefault("graph_view", GraphView(snapshot))
    return view


class GraphView:
    def __init__(self, snapshot: Snapshot) -> None:
        assert snapshot.graph
        self.stored, self._settings = snapshot.graph, snapshot.settings
        linked = [
            at for at, part in enumerate(snapshot.flushed) if self.stored.links(part.segment)
        ][:MOST_SEGMENTS]
        self.parts: list[Part] = [snapshot.flushed[at] for at in linked]
        self.bases = [snapshot.bases[at] for at in linked]

    @property
    def graph(self) -> ProximityGraph:
        return self._joined.graph

    @property
    def numbers(self) -> list[Array]:
        """For each of the `parts`, the node of each of its rows."""
        return self._joined.numbers

    @lazy
    def tables(self) -> Tables:
        """A calibration whose recipe is not today's is made in memory, once in a process."""
        (file, recipe), wanted = self.stored.calibration, calibration_recipe(self._settings)
        owner = file if file and recipe == wanted else self.stored.layers[0]
        known, tables = _tables.get(owner, (None, None))
        if tables is None or known != wanted:
            if recipe != wanted:
                tables = Tables(self.calibrate())
            else:
                names = file.unchecked if file else ()
                tables = Tables({name.partition("/")[2]: owner.checked(name) for name in names})
            _tables[owner] = wanted, tables
        return tables

    def walk_plan(
        self, k: int, recall: float, at_gaps: bool = False, share: float = 1.0
    ) -> WalkPlan | None:
        """New nodes make a walk miss more than its calibration saw, so it aims that much higher."""
        new = round(_STEPS_OF_SHARE * self.stored.uncalibrated_share) / _STEPS_OF_SHARE
        return self.tables.plan(k, recall + new * (1 - recall), at_gaps, share)

    def calibrate(self) -> dict[str, Array]:
        if not any(part.segment.has_current_kind for part in self.parts):
            return {}
        forest = Forest([part.segment for part in self.parts], [part.live for part in self.parts])
        sample = self._settings.sample_queries
        with compiling():  # It is the kernels that are calibrated.
            return calibrate(self.graph, forest, self.numbers, sample, seeded(self._settings))

    def alive(self) -> Array:
        """A mask of the nodes that have a live row."""
        alive = np.zeros(self.stored.size, np.bool_)
        for part, numbers in zip(self.parts, self.numbers, strict=True):
            alive[numbers[part.live] if part.deleted else numbers] = True
        return alive

    @lazy
    def _joined(self) -> _Joined:
        stored, segments = self.stored, [part.segment for part in self.parts]
        last, version = _last_joined.get(stored.layers[0]), stored.version[1:]
        is_extended = last is not None and version[: len(last.version)] == last.version
        if last and version == last.version:
            if [known() for known in last.segments] == segments:
                return last
            layers = last.graph.layers
        else:
            layers = _layers(stored, last.graph.layers if last and is_extended else None)
        known = (
            {}
            if last is None
            else {ref(): own for ref, own in zip(last.segments, last.numbers, strict=True)}
        )
        numbers = [
            known[segment] if segment in known else stored.numbers_of(segment)
            for segment in segments
        ]
        items = _items(
            stored,
            segments,
            numbers,
            last if last and last.graph.layers.size <= layers.size else None,
        )
        graph = ProximityGraph(layers, items, self._settings.metric)
        joined = _last_joined[stored.layers[0]] = _Joined(
            version, list(map(weakref.ref, segments)), numbers, graph
        )
        return joined


def seeded(settings: Settings) -> np.random.Generator:
    return np.random.default_rng(settings.options.get("seed", 0))


def _layers(stored: StoredGraph, earlier: Layers | None) -> Layers:
    """No proof rests on the nodes, so they are checked only when they are copied."""
    base, *files = stored.layers
    patches = [
        Patch(
            file.unchecked["graph/nodes"],
            file.checked("graph/numbers"),
            file.unchecked["graph/entries"],
        )
        for file in files[len(earlier.patches) if earlier else 0 :]
    ]
    if earlier:
        return Layers(earlier.base, [*earlier.patches, *patches], stored.size, earlier)
    space, pager = Space(*map(base.checked, SPACE)), base.blocks.pager if base.blocks else 0
    first = Base(space, base.unchecked[BASE], stored.base_size, stored.number_bits, pager)
    return Layers(first, patches, stored.size)


def _items(
    stored: StoredGraph, segments: Sequence[Segment], numbers: Sequence[Array], last: _Joined | None
) -> Array:
    if len(segments) == 1 and np.array_equal(numbers[0], np.arange(stored.size, dtype=np.int32)):
        return SAME_NUMBERS
    items, same = aligned_empty((stored.size + 1,), np.uint32), 0  # The last takes the −1s.
    if last is None or not len(last.graph.items):
        items[:] = NO_ITEM
    else:
        items[: len(last.graph.items)], items[len(last.graph.items) :] = last.graph.items, NO_ITEM
        while (
            same < min(len(segments), len(last.segments))
            and last.segments[same]() is segments[same]
        ):
            same += 1
        for gone in last.numbers[same:]:
            items[gone] = NO_ITEM
    for slot in range(same, len(segments)):
        items[numbers[slot]] = np.arange(len(numbers[slot]), dtype=np.uint32) | slot << ROW_BITS
    return frozen(items[:-1])
