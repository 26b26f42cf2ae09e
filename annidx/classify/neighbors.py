"""The neighbours of queries among some rows, from a scan or an index, whichever is sooner.

Both give tied rows in order of id, so an exact answer does not depend on which of them ran.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, Self

import numpy as np

import annidx
from annidx.classify.features import Array
from annidx.classify.planner import Planner
from annidx.classify.scan import GaveUp, Hits, Scan, can_scan, scan_seconds, setup_seconds
from annidx.errors import InputError
from annidx.kernels.metrics import find_metric
from annidx.kernels.resources import usable_cpus

_HITS_AT_ONCE = 1 << 22
_SAMPLE = 1024
_WIDEST_PAST_A_GROUP = 256


class Found(NamedTuple):
    """A row for each query, nearest first."""

    distances: Array
    ids: Array


class Neighbors:
    """Rows with ascending whole-number ids. Their index is built when it first pays.

    Sparse rows, as `annidx.api.sparse_rows` gives them, can stand for any matrix here. Their index
    is built at once.
    """

    _vectors: Array | None
    """Held only until the index is built."""

    def __init__(
        self,
        vectors: Array,
        metric: str,
        ids: Array | None = None,
        payloads: Callable[[], list[dict[str, Any]]] | None = None,
        **index_settings: Any,
    ) -> None:
        """`vectors` is kept, and not copied. `index_settings` are those of `annidx.build`."""
        self._start(np.arange(len(vectors)) if ids is None else ids, metric, vectors.shape[1])
        self._vectors, self._payloads, self._index_settings = vectors, payloads, index_settings
        if not can_scan(vectors, self.metric):
            self.build()

    @classmethod
    def of_index(cls, index: "annidx.Index", ids: Array) -> Self:
        neighbors = cls.__new__(cls)
        neighbors._start(ids, index.metric, index.dim or 0)
        neighbors._index = index
        return neighbors

    def _start(self, ids: Array, metric: str, dim: int) -> None:
        self.ids, self.metric, self._dim = ids, find_metric(metric).name, dim
        self._planner, self._lock = Planner(len(ids), dim), threading.RLock()
        self._index: annidx.Index | None = None
        self._vectors = None
        self._scan: Scan | None = None
        self._kind_and_dtype: tuple[str, str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_scan": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def build(self) -> "annidx.Index":
        """The index, which is built now if it has not been."""
        with self._lock:
            if self._index is None:
                assert self._vectors is not None
                settings: dict[str, Any] = {"ids": self.ids, "metric": self.metric}
                settings.update(self._index_settings, payloads=self._payloads and self._payloads())
                try:
                    self._index = annidx.build(self._vectors, **settings)
                except InputError as error:
                    raise error.renumbered(self.ids.item) from None
                self._vectors = self._scan = self._payloads = self._kind_and_dtype = None
            return self._index

    def vectors(self, ids: Array) -> Array:
        """The stored rows with these ids."""
        if (vectors := self._vectors) is None:
            from annidx.api.copies import stored_rows  # Here, because it imports Numba.

            return stored_rows(self.build(), ids)
        return vectors if ids is self.ids else vectors[np.searchsorted(self.ids, ids)]

    def scan_seconds(self, queries: int, k: int, threads: int | None) -> float:
        """About how long a scan of all the rows would take."""
        return self._seconds(len(self.ids), queries, k, threads, self._scan is not None)

    def index_pays(self, seconds: float) -> bool:
        """Given what a call would take without the index."""
        with self._lock:
            return self._planner.index_pays(seconds, self._index is not None, self._is_compiled)

    def nearest(
        self,
        queries: Array,
        k: int,
        eps: float = 0.0,
        *,
        recall: float | None = None,
        among: Array | None = None,
        threads: int | None = None,
    ) -> Found:
        """The k nearest rows, or all if there are fewer. `among` holds ascending ids."""
        ids = self.ids if among is None else among
        k = min(k, len(ids))
        if not can_scan(queries, self.metric):
            return self._from_index(queries, k, eps, recall, among, threads)
        # Copies of a query are searched once, since they tend to have many tied neighbours.
        distinct, copies = _distinct(queries)
        if hits := self._scanned(distinct, k, 0.0, among, threads):
            found = Found(hits.distances.reshape(-1, k), ids[hits.rows].reshape(-1, k))
        else:
            with _compiling():
                found = self._from_index(distinct, k, eps, recall, among, threads)
        return Found(found.distances[copies], found.ids[copies])

    def nearest_others(
        self, ids: Array, k: int, groups: Array | None = None, **options: Any
    ) -> Found:
        """`nearest` from stored rows, each left out of its own answer.

        `groups` gives a code for each id. A row's whole group is then left out with it.
        """
        queries = self.vectors(ids)
        if groups is None:
            found = self.nearest(queries, k + 1, **options)
            return _first(found, found.ids != ids[:, None], found.ids.shape[1] - 1)

        k = min(k, len(self.ids) - np.bincount(groups[self.ids]).max())
        answer = Found(np.empty((len(ids), k)), np.empty((len(ids), k), np.int64))
        waiting, width = np.arange(len(ids)), 2 * k
        while len(waiting) and width <= max(_WIDEST_PAST_A_GROUP, 2 * k):
            unfilled = []
            for some in _batches(waiting, width):
                found = self.nearest(queries[some], width, **options)
                outside = groups[found.ids] != groups[ids[some], None]
                filled = outside.sum(axis=1) >= k
                found = _first(Found(*(part[filled] for part in found)), outside[filled], k)
                answer.distances[some[filled]], answer.ids[some[filled]] = found
                unfilled.append(some[~filled])
            waiting, width = np.concatenate(unfilled), 4 * width
        for group in np.unique(groups[ids[waiting]]):  # Only large groups are left, so few are.
            some, others = waiting[groups[ids[waiting]] == group], groups[self.ids] != group
            found = self.nearest(queries[some], k, among=self.ids[others], **options)
            answer.distances[some], answer.ids[some] = found
        return answer

    def within(self, queries: Array, radius: float, threads: int | None = None) -> Hits:
        """The ids at a distance of at most `radius` from each of one or more queries."""
        if can_scan(queries, self.metric):
            if hits := self._scanned(queries, None, radius, None, threads):
                return hits._replace(rows=self.ids[hits.rows])
            with _compiling():
                results = self.build().search_radius(queries, radius, threads=threads)
        else:
            results = self.build().search_radius(queries, radius, threads=threads)
        asking = np.arange(len(queries)).repeat([len(result.ids) for result in results])
        distances, ids = map(np.concatenate, zip(*results, strict=True))
        if (distances[1:] == distances[:-1]).any():
            ids = ids[np.lexsort((ids, distances, asking))]
        return Hits(asking, distances, ids)

    def _seconds(self, rows: int, queries: int, k: int, threads: int | None, ready: bool) -> float:
        shared = scan_seconds(self.metric, rows, self._dim, queries, k)
        workers = max(1, min(threads or usable_cpus(), usable_cpus(), queries))
        return shared / workers + (0.0 if ready else setup_seconds(rows, self._dim))

    def _scanned(
        self, queries: Array, k: int | None, radius: float, among: Array | None, threads: int | None
    ) -> Hits | None:
        """The answer by a scan, unless the index should give it."""
        ids, scan = (self.ids, self._scan) if among is None else (among, None)
        if self.index_pays(self._seconds(len(ids), len(queries), k or 1, threads, bool(scan))):
            self._scan = None
            return None
        if scan is None:
            if not can_scan(vectors := self.vectors(ids), self.metric):
                return None
            scan = Scan(vectors, self.metric)
            if among is None:
                self._scan = scan
        with suppress(GaveUp):
            return scan.search(queries, k, radius, threads or usable_cpus(), self.index_pays)
        return None

    def _from_index(
        self,
        queries: Array,
        k: int,
        eps: float,
        recall: float | None,
        among: Array | None,
        threads: int | None,
    ) -> Found:
        def search(queries: Array, k: int) -> Found:
            index = self.build()
            return Found(
                *index.search(queries, k, eps, recall=recall, among=among, threads=threads)
            )

        if eps or recall not in (None, 1) or not len(queries):
            return search(queries, k)
        # An index orders ties in its own way, so look past the k-th row until its tie has ended.
        answer = Found(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))
        waiting, width = np.arange(len(queries)), k + 1
        while len(waiting):
            unsettled = []
            for some in _batches(waiting, width):
                try:
                    is_all = len(some) == len(queries)  # That spares a copy.
                    distances, ids = search(queries if is_all else queries[some], width)
                except InputError as error:
                    raise error.renumbered(some.item) from None
                tied = np.flatnonzero((distances[:, 1:] == distances[:, :-1]).any(axis=1))
                ids[tied] = np.take_along_axis(
                    ids[tied], np.lexsort((ids[tied], distances[tied])), axis=1
                )
                answer.distances[some], answer.ids[some] = distances[:, :k], ids[:, :k]
                has_more = ids.shape[1] == width
                unsettled.append(some[has_more & (distances[:, -1] == distances[:, k - 1])])
            waiting, width = np.concatenate(unsettled), 4 * width
        return answer

    def _is_compiled(self) -> bool:
        from annidx.api.readiness import auto_kind, is_compiled  # Here, because it imports Numba.

        if self._kind_and_dtype is None:
            if self._index is not None:
                self._kind_and_dtype = self._index.kind, np.dtype(self._index.dtype).name
            else:
                vectors, kind = self.vectors(self.ids), self._index_settings.get("kind", "auto")
                is_narrow = vectors.dtype != bool and np.can_cast(vectors.dtype, np.float32)
                dtype = "float32" if is_narrow else "float64"
                kind = auto_kind(vectors, self.metric, dtype) if kind == "auto" else kind
                self._kind_and_dtype = kind, dtype
        kind, dtype = self._kind_and_dtype
        return is_compiled(kind, self.metric, dtype, self._dim)


def _compiling() -> AbstractContextManager[None]:
    """The planner has found that the kernels pay, so the index need not find that out again."""
    from annidx.api.readiness import compiling

    return compiling()


def _batches(queries: Array, width: int) -> list[Array]:
    return np.array_split(queries, min(len(queries), 1 + len(queries) * width // _HITS_AT_ONCE))


def _first(found: Found, wanted: Array, k: int) -> Found:
    """The first k wanted places of each row."""
    chosen = wanted & (wanted.cumsum(axis=1) <= k)
    return Found(*(part[chosen].reshape(len(part), k) for part in found))


def _distinct(queries: Array) -> tuple[Array, Array | slice]:
    """Fewer queries if many are repeated, and each original query's place among them."""
    if len(queries) > _SAMPLE:
        random = np.random.default_rng(0)
        weights = random.random(queries.shape[1])
        sample = queries[random.choice(len(queries), _SAMPLE, replace=False)]
        if len(np.unique(np.einsum("ij,j->i", sample, weights))) < 0.98 * _SAMPLE:
            hashes = np.einsum("ij,j->i", queries, weights)
            _, first, copies = np.unique(hashes, return_index=True, return_inverse=True)
            if (queries[first][copies] == queries).all():
                return queries[first], copies
    return queries, slice(None)
