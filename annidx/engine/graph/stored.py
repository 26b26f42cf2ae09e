"""A graph as it is stored: a base file, patches, and a calibration.

Each row that joins the graph gets the next *key*, which its segment keeps through every merge.
Nodes are numbered in order of key, so removing some changes no segment. A node whose key no live
row has is *dead*: walks go through it, until a repair removes it. Building a graph in bulk starts
a new *epoch*, and the keys of any other epoch mean nothing.

base         `graph/graph`, the nodes and then the entry nodes; the `graph/graph_…` arrays of their
             space; and `graph/keys`, the key of each node, unless that is its number.
patch        `graph/nodes`, `graph/numbers` and `graph/entries`, as in `Patch`.
calibration  `recall/…`, the tables of `annidx.kinds.graph.calibration`.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from annidx.engine.components import NODES
from annidx.engine.segment import Segment, Stored
from annidx.storage.arrays import Array, Arrays

BASE, KEYS = "graph/graph", "graph/keys"
_UNCALIBRATED = Stored(None, None)


@dataclass(frozen=True, eq=False)
class StoredGraph:
    epoch: int
    recipe: Any
    layers: tuple[Arrays, ...]
    """The base, and then the patches."""
    base_size: int
    base_keys: int
    """The first key that the base does not cover."""
    next_key: int
    number_bits: int
    """Those of an edge that hold its neighbour."""
    calibration: Stored = _UNCALIBRATED
    calibrated_at: int = 0
    """What `next_key` was then."""

    @property
    def size(self) -> int:
        return self.base_size + self.next_key - self.base_keys

    @property
    def uncalibrated_share(self) -> float:
        """Of the nodes, that are newer than the calibration."""
        return min(1.0, (self.next_key - self.calibrated_at) / self.size)

    @property
    def files(self) -> list[Arrays]:
        return [*self.layers, *filter(None, [self.calibration.file])]

    @property
    def version(self) -> tuple[Hashable, ...]:
        """Changes with the nodes, and not with the calibration."""
        return tuple(file.identity for file in self.layers)

    @property
    def patched_nodes(self) -> int:
        return sum(len(patch.unchecked["graph/numbers"]) for patch in self.layers[1:])

    def links(self, segment: Segment) -> bool:
        """Whether the segment's live rows have nodes."""
        return NODES in segment.stored and segment.stored[NODES].recipe[0] == self.epoch

    def numbers_of(self, segment: Segment) -> Array:
        """The node of each row of a linked segment, or −1 for a deleted row that has none."""
        keys, base = segment.node_keys().astype(np.int32), self.layers[0]
        if KEYS not in base.unchecked:
            return keys
        numbers, is_in_base = keys + (self.base_size - self.base_keys), keys < self.base_keys
        if is_in_base.any():
            by_key = np.full(self.base_keys, -1, np.int32)
            by_key[base.checked(KEYS)] = np.arange(self.base_size, dtype=np.int32)
            numbers[is_in_base] = by_key[keys[is_in_base]]
        return numbers

    def keys(self) -> Array:
        """That of each node."""
        base = self.layers[0]
        first = base.checked(KEYS) if KEYS in base.unchecked else np.arange(self.base_size)
        return np.append(first, np.arange(self.base_keys, self.next_key)).astype(np.uint32)

    def to_record(self, numbers: Mapping[Arrays, int]) -> dict[str, Any]:
        file, recipe = self.calibration
        layers = [numbers[layer] for layer in self.layers]
        return vars(self) | {"layers": layers, "calibration": [file and numbers[file], recipe]}

    @staticmethod
    def from_record(record: dict[str, Any], files: Sequence[Arrays]) -> "StoredGraph":
        number, recipe = record["calibration"]
        calibration = Stored(None if number is None else files[number], recipe)
        layers = tuple(files[number] for number in record["layers"])
        fields: dict[str, Any] = {**record, "layers": layers, "calibration": calibration}
        return StoredGraph(**fields)
