"""What reads return."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from annidx.engine.rows import objects
from annidx.engine.settings import DEFAULT_FIELD
from annidx.payloads.frames import hit_columns, to_frame
from annidx.payloads.values import Payload
from annidx.storage.arrays import Array


class _WithPayloads:
    __slots__ = ("_payloads",)
    _payloads: list[Any] | Callable[[], list[Any]]

    @property
    def payloads(self) -> list[Any]:
        """Each item's payload as it was when searched, decoded on first use. Shaped like `ids`."""
        payloads = self._payloads
        if callable(payloads):
            payloads = self._payloads = payloads()
        return payloads


class Result(_WithPayloads):
    """The answer to a search by vector. It unpacks as `distances, ids`.

    Attributes:
        distances: True distances in float64, never squares, with the nearest first. The shape is
            (k,) for one query, and (m, k) for a batch of m.
        ids: The items at those distances, as int64 or as objects that are strings.
        eps: What was proved. No distance is over 1 + eps times the true one of its rank, so 0.0
            means exact. It is a float for one query, and has the shape (m,) for a batch.
    """

    __module__ = "annidx"  # Pickles name it by its public home.
    __slots__ = ("distances", "eps", "ids")

    def __init__(
        self, distances: Array, ids: Array, eps: Any, payloads: list[Any] | Callable[[], list[Any]]
    ) -> None:
        """`payloads` may be a function, which is called when they are first needed."""
        self.distances = distances
        self.ids = ids
        self.eps = eps
        self._payloads = payloads

    def __iter__(self) -> Iterator[Array]:
        return iter((self.distances, self.ids))

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each hit.

        Returns:
            The columns `query` (in a batch), `rank` (from 1), `id`, `distance` and the payloads'.

        Examples:
            >>> index = annidx.build([[0, 0], [3, 4]], payloads=[{"size": 1}, {"size": 2}])
            >>> index.search([3, 4]).to_frame()
               rank  id  distance  size
            0     1   1       0.0     2
            1     2   0       5.0     1
        """
        payloads = chain.from_iterable(self.payloads) if self.ids.ndim == 2 else self.payloads
        return to_frame({**hit_columns(self.ids), "distance": self.distances.ravel()}, payloads)

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.distances, self.ids, self.eps, self.payloads)

    def __repr__(self) -> str:
        return f"Result(distances={self.distances!r}, ids={self.ids!r}, eps={self.eps!r})"


def as_batch(results: list[Result], k: int = 0) -> Result | list[Result]:
    """Each query's result as a row of one, unless their lengths differ.

    `k` is the width of a batch without queries.
    """
    if len({len(result.ids) for result in results}) > 1:
        return results
    if not results:
        return Result(np.empty((0, k)), np.empty((0, k), np.int64), np.empty(0), [])
    distances, ids = (np.array(part) for part in zip(*results, strict=True))
    proved = np.array([result.eps for result in results])
    unread = list(map(unread_rows, results))
    if all(own and unread[0] and own.func == unread[0].func for own in unread):
        readers: Any = unread
        rows = np.array([own.args[0] for own in readers])
        return Result(distances, ids, proved, partial(readers[0].func, rows))
    return Result(distances, ids, proved, lambda: [result.payloads for result in results])


def unread_rows(answer: _WithPayloads) -> "partial[Any] | None":
    """The reader of an index and the answer's rows, if its payloads are still just those."""
    source = answer._payloads
    return source if isinstance(source, partial) and type(source.args[0]) is np.ndarray else None


def by_query(answer: Any) -> list[Any]:
    """A `Result` or `Ranking` for each query of any answer."""
    if isinstance(answer, list):
        return answer
    if answer.ids.ndim == 1:
        return [answer]
    unread = unread_rows(answer)
    return [
        Result(
            distances,
            ids,
            proved,
            partial(unread.func, unread.args[0][query])
            if unread
            else partial(_payloads_of, answer, query),
        )
        for query, (distances, ids, proved) in enumerate(
            zip(*answer, answer.eps.tolist(), strict=True)
        )
    ]


def _payloads_of(answer: Result, query: int) -> list[Any]:
    return answer.payloads[query]


class Ranking(_WithPayloads):
    """The answer to one text, hybrid or fused query. It unpacks as `scores, ids`, the best first.

    Attributes:
        scores: BM25 scores, or the fused scores of a hybrid search.
        ids: The items with those scores.
        distances: For a hybrid search, each item's true distance, or NaN if it has no vector. For
            a fused search, those in the first field that it names. Otherwise None.
        text_scores: For a hybrid search, each item's BM25 score, which is 0 if the text search
            does not admit the item; otherwise None.
        named_distances: For a fused search, the distances in each of its fields; otherwise None.
    """

    __module__ = "annidx"
    __slots__ = ("distances", "ids", "named_distances", "scores", "text_scores")

    def __init__(
        self,
        scores: Array,
        ids: Array,
        payloads: list[Any] | Callable[[], list[Any]],
        distances: Array | None = None,
        text_scores: Array | None = None,
        named_distances: dict[str, Array] | None = None,
    ) -> None:
        self.scores, self.ids, self._payloads = scores, ids, payloads
        self.distances, self.text_scores = distances, text_scores
        self.named_distances = named_distances

    def __iter__(self) -> Iterator[Array]:
        return iter((self.scores, self.ids))

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each hit.

        Returns:
            The columns `rank`, `id`, `score` and the payloads'. A hybrid search adds `distance` and
                `text_score`, and a fused search `distance.NAME` for each field.

        Examples:
            >>> index = annidx.build([[0, 0]], payloads=[{"text": "tea"}], text_fields=["text"])
            >>> list(index.search_text("tea").to_frame())
            ['rank', 'id', 'score', 'text']
        """
        columns = {**hit_columns(self.ids), "score": self.scores}
        if self.named_distances is not None:
            columns |= {f"distance.{name}": own for name, own in self.named_distances.items()}
        elif self.distances is not None:
            columns["distance"] = self.distances
        if self.text_scores is not None:
            columns["text_score"] = self.text_scores
        return to_frame(columns, self.payloads)

    def __reduce__(self) -> tuple[Any, ...]:
        true = self.distances, self.text_scores, self.named_distances
        return Ranking, (self.scores, self.ids, self.payloads, *true)

    def __repr__(self) -> str:
        return f"Ranking(scores={self.scores!r}, ids={self.ids!r})"


class _PairFields(NamedTuple):
    first: Array
    second: Array
    distances: Array


class Pairs(_PairFields):
    """The answer of `pairs`. It unpacks as `first, second, distances`, and `len` counts the pairs.

    Attributes:
        first: The lower id of each pair. The pairs are sorted by their two ids.
        second: The higher id of each pair.
        distances: The distance between the two.
    """

    __module__ = "annidx"
    __slots__ = ()

    def __len__(self) -> int:
        return len(self.first)

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> Self:  # type: ignore[override]
        return cls(*iterable)  # A named tuple's own would count its fields with `len`.

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each pair.

        Returns:
            The columns `first`, `second` and `distance`.

        Examples:
            >>> annidx.build([[0, 0], [3, 4]]).pairs(5).to_frame()
               first  second  distance
            0      0       1       5.0
        """
        return to_frame({"first": self.first, "second": self.second, "distance": self.distances})


@dataclass(frozen=True)
class TextStatistics:
    """What BM25 counts. Those of several indexes add up to what one index of it all would have."""

    __module__ = "annidx"

    documents: int
    """Items that have any term."""
    length: float
    """The terms in all of them, each counted by its field's weight."""
    frequencies: dict[str, int]
    """For some terms, how many items hold each."""

    def __add__(self, other: "TextStatistics") -> "TextStatistics":
        frequencies = Counter(self.frequencies)
        frequencies.update(other.frequencies)  # Unlike +, this keeps the terms that no item holds.
        return TextStatistics(
            self.documents + other.documents, self.length + other.length, dict(frequencies)
        )


@dataclass(frozen=True, eq=False)
class Items:
    """Stored items, as copies that you may keep and change. `len` counts them.

    Attributes:
        ids: Their ids.
        vectors: Those of the first field, as an array with a row for each item. Sparse rows are
            dicts, and multi-vectors are 2-D arrays. If any of these items has no vector there, it
            is a list with None in that place.
        payloads: A dict or None for each item.
        named_vectors: Such a column for each field, by name. `add` and `upsert` take it back.
    """

    __module__ = "annidx"

    ids: Array
    vectors: Any
    payloads: list[Payload | None]
    named_vectors: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.named_vectors:
            object.__setattr__(self, "named_vectors", {DEFAULT_FIELD: self.vectors})

    @classmethod
    def of(cls, ids: Array, named_vectors: dict[str, Any], payloads: list[Payload | None]) -> Self:
        return cls(ids, next(iter(named_vectors.values())), payloads, named_vectors)

    def __len__(self) -> int:
        return len(self.ids)

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each item.

        Returns:
            The column `id`, one for each vector field, and the payloads'.

        Examples:
            >>> annidx.build([[3, 4]], payloads=[{"size": 2}]).get([0]).to_frame()
               id      vector  size
            0   0  [3.0, 4.0]     2
        """
        vectors = {
            f"vector.{name}" if name == "id" else name: objects(column)
            for name, column in self.named_vectors.items()
        }
        return to_frame({"id": self.ids, **vectors}, self.payloads)
