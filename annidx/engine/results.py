"""What reads return."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from annidx.engine.snapshot import Snapshot
from annidx.payloads.values import Payload
from annidx.storage.arrays import Array


class Result:
    """The answer to a search. It unpacks as `distances, ids`.

    Attributes:
        distances: True distances in float64, ascending; shape (k,) for one query, else (m, k).
        ids: The items at those distances.
        eps: What was proved: no distance exceeds the true one of its rank by a factor of more than
            1 + eps, so 0.0 means exact. A float for one query, else an array of shape (m,).
    """

    __module__ = "annidx"  # Pickles name it by its public home.
    __slots__ = ("_payloads", "_source", "distances", "eps", "ids")

    def __init__(self, distances: Array, ids: Array, eps: Any, source: tuple[Snapshot, Array]):
        self.distances, self.ids, self.eps = distances, ids, eps
        self._source: tuple[Snapshot, Array] | None = source

    @property
    def payloads(self) -> list[Any]:
        """The payload of each id as it was when searched: a list, or a list for each query."""
        source = self._source
        if source is not None:
            snapshot, rows = source
            payloads: list[Any] = snapshot.payloads_at(rows.ravel())
            if rows.ndim == 2:
                k = rows.shape[1]
                payloads = [payloads[query * k : (query + 1) * k] for query in range(len(rows))]
            self._payloads, self._source = payloads, None
        return self._payloads

    def __iter__(self) -> Iterator[Array]:
        return iter((self.distances, self.ids))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("distances", "ids", "eps", "payloads")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.distances, self.ids, self.eps = state["distances"], state["ids"], state["eps"]
        self._payloads, self._source = state["payloads"], None

    def __repr__(self) -> str:
        return f"Result(distances={self.distances!r}, ids={self.ids!r}, eps={self.eps!r})"


@dataclass(frozen=True, eq=False)
class Items:
    """Stored items, as copies that the caller may keep and change."""

    __module__ = "annidx"

    ids: Array
    vectors: Array
    payloads: list[Payload | None]

    def __len__(self) -> int:
        return len(self.ids)
