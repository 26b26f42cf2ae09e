"""What reads return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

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
    __slots__ = ("_payloads", "distances", "eps", "ids")

    def __init__(
        self, distances: Array, ids: Array, eps: Any, payloads: list[Any] | Callable[[], list[Any]]
    ) -> None:
        """`payloads` may be a function, which is called when they are first needed."""
        self.distances = distances
        self.ids = ids
        self.eps = eps
        self._payloads = payloads

    @property
    def payloads(self) -> list[Any]:
        """The payload of each id as it was when searched: a list, or a list for each query."""
        payloads = self._payloads
        if callable(payloads):
            payloads = self._payloads = payloads()
        return payloads

    def __iter__(self) -> Iterator[Array]:
        return iter((self.distances, self.ids))

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.distances, self.ids, self.eps, self.payloads)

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
