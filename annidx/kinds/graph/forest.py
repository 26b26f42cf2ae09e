"""The segments that one graph spans, searched and read as if they were one."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.checksums import Guard
from annidx.kernels.collector import Collector
from annidx.kernels.memory import frozen
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.contract import Kind
from annidx.kinds.graph.kind import Graph


class Source(Protocol):
    """A segment."""

    vectors: Array

    @property
    def guard(self) -> Guard: ...

    def vectors_at(self, rows: Array) -> Array: ...

    def checked_searcher(self) -> Kind: ...


class JoinedRows:
    """The vectors of several segments laid end to end, which give rows by their numbers."""

    def __init__(self, segments: Sequence[Source]) -> None:
        self._segments, self.matrices = segments, [segment.vectors for segment in segments]
        self.bases, like = np.cumsum([0, *map(len, self.matrices)]), self.matrices[0]
        self.shape, self.dtype = (int(self.bases[-1]), like.shape[1]), like.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        rows = np.asarray(rows, np.intp)
        found, owners = (
            np.empty((*rows.shape, self.shape[1]), self.dtype),
            self.bases.searchsorted(rows, "right") - 1,
        )
        for owner in np.unique(owners).tolist():
            here = owners == owner
            found[here] = self._segments[owner].vectors_at(rows[here] - self.bases[owner])
        return found


class Forest:
    """What making a calibration set needs of a tree."""

    def __init__(self, segments: Sequence[Source], live: Sequence[Array]) -> None:
        searchers = [segment.checked_searcher() for segment in segments]
        self._searchers, self._live = searchers, live
        self.vectors, self.metric = JoinedRows(segments), searchers[0].metric
        self.guards = [segment.guard.address for segment in segments]
        """All is checked by now, so these only read ahead."""
        self.live = np.concatenate(
            [
                mask if len(mask) else np.ones(len(one.vectors), np.bool_)
                for one, mask in zip(searchers, live, strict=True)
            ]
        )
        self.batch_size = min(one.batch_size for one in searchers)

    def masks(self, eligible: Array) -> list[Array]:
        """For each segment, which of its rows are live and in this mask of all the rows."""
        if not len(eligible):
            return list(self._live)
        masks = np.split(eligible, self.vectors.bases[1:-1])
        return [
            frozen(mask & live if len(live) else mask)
            for mask, live in zip(masks, self._live, strict=True)
        ]

    def search(
        self, queries: Array, best: Collector, eligible: Array = ALL_ROWS, eps: float = 0.0
    ) -> None:
        for searcher, mask, base, guard in zip(
            self._searchers,
            self.masks(eligible),
            self.vectors.bases.tolist(),
            self.guards,
            strict=False,
        ):
            searcher.search(queries, best._replace(base=base, guard=guard), mask, eps)

    def exact_costs(self, work: Array) -> tuple[float, float]:
        """As the largest tree's would be, if it held all the rows."""
        tree = next(one.tree for one in self._searchers if isinstance(one, Graph))
        share = len(tree.vectors) / len(self.vectors)
        single, batch = tree.exact_costs(share * work)
        return single / share, batch / share
