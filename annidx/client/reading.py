"""The searches and reads of an index on a server. A large one takes several requests."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import annidx
from annidx.api.searching import Ids, Query, Searching, Where
from annidx.api.sending import check_ids
from annidx.client.arguments import as_filter, as_listed, as_vectors, size_of
from annidx.client.errors import TooLargeError
from annidx.errors import InputError
from annidx.payloads.filter_parser import parse_filter
from annidx.protocol.batches import batch_sizes, joined, numbered_from, part_of
from annidx.protocol.messages import encode
from annidx.search.options import positive, required
from annidx.search.request import Request

if TYPE_CHECKING:
    from annidx.client.transport import Transport

MOST_QUERIES, MOST_ITEMS, MOST_NEIGHBORS, MOST_BYTES = 2_000, 10_000, 500_000, 8 << 20
"""In one request."""
SETTINGS_SECONDS = 1.0
"""For so long, the client goes by what it last heard of the index's settings."""

_ITEMS_PER_BATCH = 4096
_OPTIONS = [name for name in Request.__slots__ if name != "progress"]


class RemoteReading(Searching):
    _transport: "Transport"
    _known: tuple[float, dict[str, Any]] | None = None

    def _read(self, method: str, /, **arguments: Any) -> list[Any]:
        return self._transport.ask("read", encode([method, arguments]))

    def _settings(self, *, fresh: bool = True) -> dict[str, Any]:
        self._transport.check_open()
        known = self._known
        if fresh or known is None or monotonic() > known[0] + SETTINGS_SECONDS:
            known = self._known = monotonic(), self._read("settings")[0]
        return known[1]

    def _field(self, using: str | None = None, *, fresh: bool = True) -> dict[str, Any]:
        fields = self._settings(fresh=fresh)["vector_fields"]
        return next(iter(fields.values())) if using is None else fields.get(using, {})

    # Searching

    def _answer(self, request: Request) -> Any:
        def search(part: Request) -> Any:
            options = {
                name: value for name in _OPTIONS if (value := getattr(part, name)) is not None
            }
            return joined(self._read("search", **options))

        return self._in_batches(request, search)

    def count_radius(
        self,
        q: Query,
        radius: float,
        *,
        using: str | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """How many items `search_radius` would find: an int, or an array for a 2-D `q`."""

        def count(part: Request) -> Any:
            names = "q", "radius", "using", "where", "among"
            return self._read("count_radius", **{name: getattr(part, name) for name in names})[0]

        options: Any = {"using": using, "where": where, "among": among, "threads": threads}
        return self._in_batches(Request(q=q, radius=required("radius", radius), **options), count)

    def _in_batches(self, given: Request, answer: Callable[[Request], Any]) -> Any:
        request = _sendable(given)
        sizes = batch_sizes(request, lambda using: self._field(using, fresh=False).get("type", ""))
        if len(sizes) > 1 or not (count := sizes.pop()):
            return answer(request)
        size = size_of([request.q, request.others, request.text, request.ids])
        ranks = (request.k or 1) + request.offset
        step = min(MOST_QUERIES, MOST_BYTES * count // size, MOST_NEIGHBORS // ranks)
        if not request.progress:
            return joined(list(_in_parts(count, step, lambda s: answer(part_of(request, s)))))
        with tqdm(total=count, desc="Searching", unit=" items") as bar:

            def counted(some: slice) -> Any:
                found = answer(part_of(request, some))
                bar.update(some.stop - some.start)
                return found

            return joined(list(_in_parts(count, step, counted)))

    def pairs(
        self,
        radius: float,
        *,
        using: str | None = None,
        where: Where | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> "annidx.Pairs":
        """Every two items that match and are at a distance of at most `radius`, once."""
        radius = required("radius", radius)
        request = Request(ids=(), using=using, radius=radius, where=where, threads=threads)
        where_sent = as_filter(request.where)
        return self._read("pairs", radius=request.radius, using=using, where=where_sent)[0]

    def text_statistics(
        self, text: str | Iterable[str], *, where: Where | None = None
    ) -> "annidx.TextStatistics":
        """What BM25 counts for the terms of one or more queries, in the items that match."""
        texts = as_listed(text, "text")
        return self._read("text_statistics", text=texts, where=as_filter(where))[0]

    def analyze(self, text: str) -> list[str]:
        """The terms that this index makes of a text, in order."""
        return self._read("analyze", text=text)[0]

    def highlight(self, text: str, query: str) -> list[tuple[int, int]]:
        """The `(start, end)` spans of `text` that give a term of the query, in order."""
        return list(map(tuple, self._read("highlight", text=text, query=query)[0]))

    # Reading items

    def get(self, ids: Ids, *, missing: Literal["raise", "skip"] = "raise") -> "annidx.Items":
        """The items with these ids, in that order. `missing="skip"` leaves out absent ones."""
        return self._get(as_listed(ids, "ids"), missing=missing)

    def _get(self, ids: Any, **options: Any) -> "annidx.Items":
        if not isinstance(ids, list | np.ndarray) or np.ndim(ids[:0]) != 1 or not len(ids):
            return _joined_items(self._read("get", ids=ids, **options))
        parts = _in_parts(
            len(ids), MOST_ITEMS, lambda some: self._read("get", ids=ids[some], **options)
        )
        return _joined_items(list(chain.from_iterable(parts)))

    def page(
        self,
        where: Where | None = None,
        *,
        limit: int = 100,
        after: int | str | UUID | None = None,
        order_by: str | None = None,
    ) -> "annidx.Items":
        """The first `limit` matches in order of `order_by` and of id, after the id `after`."""
        count, fixed = positive("limit", limit), {"where": as_filter(where), "order_by": order_by}
        pieces, last = list[annidx.Items](), str(after) if isinstance(after, UUID) else after

        def next_page(some: slice) -> tuple[list[annidx.Items], int]:
            size = some.stop - some.start
            return self._read("page", limit=size, after=last, **fixed), size

        for own, size in _in_parts(count, MOST_ITEMS, next_page):
            pieces += own
            if sum(map(len, own)) < size:
                break
            last = own[-1].ids.item(-1)
        return _joined_items(pieces)

    def items(self, where: Where | None = None) -> Iterator["annidx.Items"]:
        """The items that match at the time of this call, in batches.

        Each batch is read when it is asked for. It lacks any item that no longer matches by then.
        """
        sent, pages = as_filter(where), list[NDArray[Any]]()
        while not pages or len(pages[-1]) == MOST_ITEMS:
            after = pages[-1].item(-1) if pages else None
            pages += self._read("ids", where=sent, limit=MOST_ITEMS, after=after)
        ids = np.concatenate(pages)
        starts = range(0, len(ids), _ITEMS_PER_BATCH)
        batches = (
            self._get(ids[at : at + _ITEMS_PER_BATCH], missing="skip", where=sent) for at in starts
        )
        return filter(len, batches)

    def facets(
        self, field: str, where: Where | None = None, *, limit: int = 20
    ) -> list[tuple[Any, int]]:
        """A field's most frequent values among the matches, as `(value, count)` pairs."""
        [pairs] = self._read("facets", field=field, where=as_filter(where), limit=limit)
        return list(map(tuple, pairs))

    def count(self, where: Where | None = None) -> int:
        """How many items match."""
        return self._read("count", where=as_filter(where))[0]

    def unknown_fields(self, where: Where | None) -> list[str]:
        """The fields that a filter names and no payload has, as when one is misspelt."""
        return self._read("unknown_fields", fields=parse_filter(where).fields)[0]

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id_: object) -> bool:
        try:
            wanted = check_ids([id_], None).item()
        except InputError:
            self._transport.check_open()
            return False
        return self._read("contains", id_=wanted)[0]


def _sendable(request: Request) -> Request:
    sent = request.changed(q=as_vectors(request.q, "q"))
    if request.others:
        sent.others = {name: as_vectors(q, "queries") for name, q in request.others.items()}
    if request.where is not None:
        sent.where = as_filter(request.where)
    for name in "ids", "text", "among", "exclude":
        if (values := getattr(request, name)) is not None:
            setattr(sent, name, as_listed(values, name))
    return sent


def _in_parts(count: int, step: int, ask: Callable[[slice], Any]) -> Iterator[Any]:
    """The answer for each part of `count` rows. A part that proves too large is halved."""
    start, step = 0, max(1, step)
    while start < count:
        stop = min(count, start + step)
        try:
            with numbered_from(start):
                answer = ask(slice(start, stop))
        except TooLargeError:
            if stop - start == 1:
                raise
            step = (stop - start) // 2
        else:
            yield answer
            start = stop


def _joined_items(pieces: list["annidx.Items"]) -> "annidx.Items":
    pieces = list(filter(len, pieces)) or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    named = {}
    for name in pieces[0].named_vectors:
        columns = [piece.named_vectors.get(name, [None] * len(piece)) for piece in pieces]
        has_gaps = any(isinstance(column, list) for column in columns)
        named[name] = list(chain.from_iterable(columns)) if has_gaps else np.concatenate(columns)
    payloads = [payload for piece in pieces for payload in piece.payloads]
    return annidx.Items.of(np.concatenate([piece.ids for piece in pieces]), named, payloads)
