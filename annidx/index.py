"""The `Index`: it checks arguments, reads the current snapshot, and commits writes."""

import copy
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, cast
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike

from annidx.engine import merging, records
from annidx.engine.components import CALIBRATION
from annidx.engine.folder_store import FolderStore, publish
from annidx.engine.ids import ABSENT, id_dtype
from annidx.engine.merger import Change, Merger
from annidx.engine.segment import Keep
from annidx.engine.snapshot import Snapshot
from annidx.engine.store import ClosedStore, MemoryStore, Store
from annidx.engine.transaction import Draft, owning
from annidx.errors import AnnidxError, IdNotFoundError, InputError, ReadOnlyError
from annidx.inputs import arguments
from annidx.inputs.ids import check_ids, check_new_ids, is_one_id
from annidx.inputs.intake import Intake, check_payloads, updated_payloads
from annidx.inputs.sample import with_sample
from annidx.inputs.vectors import Vectors, check_queries
from annidx.kernels.building import building
from annidx.payloads.filters import Filter
from annidx.payloads.values import clean_metadata
from annidx.search.batch import Batch
from annidx.search.pages import page_rows
from annidx.search.plan import SearchPlan, plan_for
from annidx.search.results import Items, Result
from annidx.search.single import nearest_to_one
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import FORMAT_VERSION, check_version, decode_payloads
from annidx.storage.interrupts import InterruptibleBlock, interruptible

Ids: TypeAlias = Iterable[int] | Iterable[str] | Iterable[UUID] | Array
Payloads: TypeAlias = Iterable[Mapping[str, Any] | None]
Where: TypeAlias = Mapping[str, Any]
Location: TypeAlias = str | PathLike[str]

_ITEMS_PER_BATCH = 4096
_NOT_THE_IDS = (
    "the filter names 'id', a field that no payload has; "
    "to choose items by their ids, use among or exclude"
)


class Index:
    """Vectors with ids and payloads. `annidx.build`, `create` and `open` make one.

    Each write is atomic, and durable when it returns. Each read sees one snapshot: the newest that
    any process has committed. Threads may share an index, and it survives `fork`.
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    def __init__(self, store: Store, writable: bool) -> None:
        self._store, self._merger, self._writable = store, Merger(store), writable

    # Searching

    def search(
        self,
        q: ArrayLike,
        k: int = 10,
        eps: float = 0.0,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        recall: float | None = None,
        threads: int | None = None,
    ) -> Result:
        """The k nearest items to one query, or to each row of a 2-D `q`.

        Args:
            q: One vector, or a row for each query.
            k: How many items to return. There are fewer if fewer are eligible.
            eps: Allows distances up to 1 + eps times the true ones, for speed.
            where: Only items whose payloads match this filter are eligible.
            among: Only items with these ids are eligible.
            recall: In place of eps, the mean share of the true neighbours to find.
            threads: How many threads search a batch; by default, one for each CPU.
        """
        snapshot = self._store.read()
        # The usual arguments are recognised without a call, since a query can take a microsecond.
        if type(k) is not int or k < 1:
            k = arguments.positive("k", k)
        if recall is not None or type(eps) is not float or not 0.0 <= eps < math.inf:
            eps, recall = arguments.check_accuracy(eps, recall)
        if threads is not None and (type(threads) is not int or threads < 1):
            threads = arguments.positive("threads", threads)
        queries = check_queries(q, snapshot.settings)
        plan = snapshot.whole_plan
        if plan is None or where is not None or among is not None:
            plan = _plan(snapshot, where, among)
        if queries.ndim == 1:
            return nearest_to_one(snapshot, plan, queries, k, eps, recall)
        batch = Batch(snapshot, plan, queries.__getitem__, len(queries), threads)
        return batch.nearest(k, eps, recall)

    def search_radius(
        self,
        q: ArrayLike,
        radius: float,
        *,
        k: int | None = None,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """Exactly the items at a distance of at most `radius`, or the nearest k of them.

        Returns a `Result` for one query, and a list of them for a 2-D `q`.
        """
        k = arguments.positive_or_none("k", k)
        batch, radius, single = self._radius_batch(q, radius, where, among, threads)
        results = batch.within(radius, k)
        return results[0] if single else results

    def count_radius(
        self,
        q: ArrayLike,
        radius: float,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        threads: int | None = None,
    ) -> Any:
        """How many items `search_radius` would find: an int, or an array for a 2-D `q`."""
        batch, radius, single = self._radius_batch(q, radius, where, among, threads)
        counts = batch.count_within(radius)
        return int(counts[0]) if single else counts

    def neighbors(
        self,
        ids: Ids | int | str,
        k: int = 10,
        eps: float = 0.0,
        *,
        where: Where | None = None,
        among: Ids | None = None,
        recall: float | None = None,
        threads: int | None = None,
    ) -> Result:
        """`search` from stored items, each left out of its own answer. One id is one query."""
        snapshot, single = self._store.read(), is_one_id(ids)
        k, threads = arguments.positive("k", k), arguments.positive_or_none("threads", threads)
        eps, recall = arguments.check_accuracy(eps, recall)
        plan = _plan(snapshot, where, among)
        rows = _rows_of(snapshot, [ids] if single else ids, "raise")
        batch = Batch(
            snapshot, plan, lambda some: snapshot.vectors_at(rows[some]), len(rows), threads
        )
        return batch.nearest_others(rows, k, eps, recall, single)

    def _radius_batch(
        self, q: object, radius: object, where: object, among: object, threads: object
    ) -> tuple[Batch, float, bool]:
        snapshot = self._store.read()
        reach = arguments.check_radius(radius, snapshot.settings.metric)
        given = check_queries(q, snapshot.settings)
        queries, plan = np.atleast_2d(given), _plan(snapshot, where, among)
        workers = arguments.positive_or_none("threads", threads)
        batch = Batch(snapshot, plan, queries.__getitem__, len(queries), workers)
        return batch, reach, given.ndim == 1

    # Reading items

    def get(self, ids: Ids, *, missing: Literal["raise", "skip"] = "raise") -> Items:
        """The items with these ids, in that order. `missing="skip"` leaves out absent ones."""
        snapshot = self._store.read()
        return _items_at(snapshot, _rows_of(snapshot, ids, missing))

    def page(
        self, where: Where | None = None, *, limit: int = 100, after: int | str | UUID | None = None
    ) -> Items:
        """The first `limit` matches in order of id, of those whose ids are above `after`."""
        snapshot, limit = self._store.read(), arguments.positive("limit", limit)
        last = (
            None if after is None else check_ids([after], snapshot.settings.id_type, "after").item()
        )
        return _items_at(snapshot, page_rows(snapshot, _filter(snapshot, where), limit, last))

    def items(self, where: Where | None = None) -> Iterator[Items]:
        """All the items that match, in batches, as they are at the time of this call."""
        snapshot = self._store.read()
        parts, matches = snapshot.parts, _filter(snapshot, where)
        return (
            Items(
                rows.ids,
                rows.vectors,
                [None] * len(rows) if rows.payloads is None else decode_payloads(rows.payloads),
            )
            for part in parts
            for rows in part.pieces(matches, _ITEMS_PER_BATCH)
        )

    def count(self, where: Where | None = None) -> int:
        """How many items match."""
        snapshot = self._store.read()
        if (matches := _filter(snapshot, where)) is None:
            return snapshot.count
        return sum(int(np.count_nonzero(part.mask(matches))) for part in snapshot.parts)

    def unknown_fields(self, where: Where | None) -> list[str]:
        """The fields that a filter names and no payload has, as when one is misspelt."""
        snapshot, matches = self._store.read(), arguments.check_filter(where)
        named = dict.fromkeys(matches.fields() if matches else ())
        return [field.decode() for field in named if not snapshot.has_field(field)]

    def __len__(self) -> int:
        return self._store.read().count

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id_: object) -> bool:
        snapshot = self._store.read()
        try:
            return len(_rows_of(snapshot, [id_], "skip")) == 1
        except InputError:
            return False

    # Writing

    def add(
        self, vectors: ArrayLike, *, ids: Ids | None = None, payloads: Payloads | None = None
    ) -> Array:
        """Add items, and return their ids. An id that is present or repeated is an error."""
        return self._insert(vectors, ids, payloads, replacing=False)

    def upsert(self, vectors: ArrayLike, *, ids: Ids, payloads: Payloads | None = None) -> Array:
        """Add items or replace them whole, and return their ids. The last of a repeated id wins."""
        if ids is None:
            raise InputError("upsert needs ids; add makes its own")
        return self._insert(vectors, ids, payloads, replacing=True)

    @interruptible
    def update(self, ids: Ids, payloads: Payloads, *, replace: bool = False) -> None:
        """Set these top-level keys on each item's payload, or `replace` it. The vector stays."""
        with self._writing() as (store, draft):
            old = draft.snapshot
            rows = _rows_of(old, ids, "raise")
            changed = updated_payloads(old, rows, payloads, replace)
            if len(rows):
                vectors = Vectors(old.vectors_at(rows))
                _take_in(
                    store, draft, Intake(old, vectors, old.ids_at(rows), changed, replacing=True)
                )

    @interruptible
    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Delete the items with these ids, or those that match. Returns how many there were."""
        with self._writing() as (_, draft):
            if (ids is None) == (where is None):
                raise InputError("delete takes either ids or where, and not both")
            if ids is not None:
                rows = _rows_of(draft.snapshot, ids, "skip")
            elif matches := _filter(draft.snapshot, where):
                rows = draft.snapshot.matching(matches)
            else:
                raise InputError("an empty filter would delete everything; clear() does that")
            before = draft.snapshot.count
            if len(rows):
                draft.snapshot = merging.delete_rows(draft.snapshot, rows)
            return before - draft.snapshot.count

    @interruptible
    def clear(self) -> None:
        """Delete every item. The settings and metadata stay, and no id is given out twice."""
        with self._writing() as (_, draft):
            draft.snapshot = replace(draft.snapshot, had_gaps=False).rearranged([], None)

    @interruptible
    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace `metadata`."""
        with self._writing() as (_, draft):
            draft.snapshot = replace(draft.snapshot, metadata=clean_metadata(metadata))

    @interruptible
    def compact(
        self, *, kind: str | None = None, threads: int | None = None, progress: bool = False
    ) -> None:
        """Merge the segments and reclaim the space of deleted items.

        Given another `kind`, rebuild the whole index as that. The rest are as in `annidx.build`.
        """
        threads = arguments.positive_or_none("threads", threads)

        def change(old: Snapshot, keep: Keep) -> Snapshot:
            settings = old.settings if kind is None else arguments.with_kind(old.settings, kind)
            with building(old.count, threads, progress):
                if settings.kind is old.settings.kind:
                    return merging.compact(old, keep)
                return merging.convert(old, settings, keep)

        self._rebuild(change)

    @interruptible
    def calibrate(self, queries: ArrayLike | None) -> None:
        """Make `recall` hold for queries like these 100 or more, or with None like the items."""

        def change(old: Snapshot, keep: Keep) -> Snapshot:
            if queries is None and old.settings.sample_queries is None:
                return replace(old, had_gaps=False) if old.had_gaps else old
            settings = with_sample(old.settings, queries, "queries")
            return merging.remake(replace(old, settings=settings), [CALIBRATION], keep)

        self._rebuild(change)

    def transaction(self) -> InterruptibleBlock[Self]:
        """Make the writes in the block commit together, or not at all.

        The block, and the asyncio tasks started in it, read its writes. Other threads' writes
        wait, and other tasks' are refused. An inner block joins the outer one.
        """
        return InterruptibleBlock(self._transaction)

    @contextmanager
    def _transaction(self) -> Iterator[Self]:
        with self._writing() as (store, draft), owning(store.drafts, draft):
            yield self

    @contextmanager
    def _writing(self) -> Iterator[tuple[Store, Draft]]:
        store = self._store
        write = self._merger.write()  # A closed index says so before it says read-only.
        if not self._writable:
            raise ReadOnlyError("the index is read-only; to write, open it with writable=True")
        with write as draft:
            yield store, draft
            self._store.read()  # Refuses to commit if the index has been closed meanwhile.

    def _rebuild(self, change: Change) -> None:
        """A long write, which holds the lock only to commit, unless a transaction has it anyway."""
        with self._writing() as (store, draft):
            if draft.outer:
                draft.snapshot = change(draft.snapshot, store.keep)
                return
        self._merger.rebuild(change)

    @interruptible
    def _insert(self, vectors: object, ids: object, payloads: object, *, replacing: bool) -> Array:
        with self._writing() as (store, draft):
            given, id_type = Vectors(vectors, or_one=True), draft.snapshot.settings.id_type
            checked = None if ids is None else check_new_ids(ids, id_type, len(given))
            if not len(given):
                if payloads is not None:
                    check_payloads(payloads, 0)
                return np.empty(0, id_dtype(id_type))
            intake = Intake(draft.snapshot, given, checked, payloads, replacing=replacing)
            _take_in(store, draft, intake)
            return intake.ids(0, len(given))

    # The index as a whole

    def snapshot(self) -> "Index":
        """A read-only index of the items as they are now. Close it, or use it in a `with`."""
        return Index(MemoryStore(self._store.read()), writable=False)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Store a consistent, compact copy. Later writes to this index do not reach it."""
        read, location = self._store.read, arguments.check_path(path)
        # Reading only once the path is locked means that saving an index over itself loses nothing.
        publish(location, lambda keep: merging.compact_copy(read(), keep), overwrite)

    def verify(self) -> None:
        """Check every checksum and every tree's invariants, or raise `CorruptIndexError`."""
        self._store.verify()

    def close(self) -> None:
        """Finish any merges, and let go of the data. Earlier results and snapshots stay valid."""
        self._close(finish=True)

    @interruptible
    def _close(self, *, finish: bool) -> None:
        merger, closed = self._merger, ClosedStore()
        self._store, self._merger = cast(Store, closed), cast(Merger, closed)
        if isinstance(merger, Merger):
            merger.close(finish=finish and self._writable)

    def info(self) -> dict[str, Any]:
        """A description that `json.dumps` accepts."""
        store = self._store
        snapshot = store.read()
        settings, sample = snapshot.settings, snapshot.settings.sample_queries
        return {
            "count": snapshot.count,
            "dim": settings.dim,
            "metric": settings.metric.name,
            "kind": snapshot.kind_name,
            "requested_kind": settings.kind_name,
            "options": dict(settings.options),
            "dtype": None if settings.dtype is None else settings.dtype.name,
            "id_type": settings.id_type.__name__,
            "columns": copy.copy(settings.columns),
            "sample_queries": 0 if sample is None else len(sample),
            "segments": len(snapshot.flushed),
            "tail": snapshot.buffer.count if snapshot.buffer else 0,
            "deleted": sum(part.deleted for part in snapshot.parts),
            **self._merger.describe(snapshot),
            "bytes": store.size(snapshot),
            "path": store.path and str(store.path),
            "format_version": FORMAT_VERSION,
        }

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the caller's own JSON values for the whole index."""
        return copy.deepcopy(self._store.read().metadata)

    @property
    def dim(self) -> int | None:
        """Values in a vector, or bytes under hamming. None until the first vectors settle it."""
        return self._store.read().settings.dim

    @property
    def metric(self) -> str:
        return self._store.read().settings.metric.name

    @property
    def kind(self) -> str:
        """The kind that was asked for or, after "auto", that of the largest segment."""
        return self._store.read().kind_name

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """How vectors are stored. None until the first vectors settle it."""
        return self._store.read().settings.dtype

    @property
    def id_type(self) -> type[int] | type[str]:
        return self._store.read().settings.id_type

    @property
    def writable(self) -> bool:
        return self._writable

    def __enter__(self) -> Self:
        self._store.read()
        return self

    def __exit__(self, *exception: object) -> None:
        self._close(finish=KeyboardInterrupt not in exception)

    def __repr__(self) -> str:
        try:
            info = self.info()
        except AnnidxError as error:
            return f"<annidx.Index: {error}>"
        place = f"at {info['path']}" if info["path"] else "in memory"
        return "<annidx.Index of {count} × {dim}, {metric}, {kind}, {0}>".format(place, **info)

    def __getstate__(self) -> dict[str, Any]:
        store = self._store
        state: dict[str, Any] = {"format": FORMAT_VERSION, "writable": self._writable}
        if store.path:
            return state | {"path": str(store.path), "lock_timeout": store.lock_timeout}
        snapshot = store.read()
        for part in snapshot.flushed:
            part.segment.arrays.verify()  # The copy has no checksums.
        arrays = [part.segment.arrays.unchecked for part in snapshot.flushed]
        return state | {"checkpoint": records.to_checkpoint(snapshot), "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["format"], "the pickled index")
        self._writable = state["writable"]
        if "path" in state:
            self._store = FolderStore(arguments.check_path(state["path"]), state["lock_timeout"])
        else:
            arrays = [Arrays(named) for named in state["arrays"]]
            snapshot = records.from_checkpoint(state["format"], state["checkpoint"], arrays, ())
            self._store = MemoryStore(snapshot)
        self._merger = Merger(self._store)


def _take_in(store: Store, draft: Draft, intake: Intake) -> None:
    draft.snapshot = merging.add_rows(intake.snapshot, intake.pieces(), intake.count, store.keep)


def _items_at(snapshot: Snapshot, rows: Array) -> Items:
    return Items(snapshot.ids_at(rows), snapshot.vectors_at(rows), snapshot.payloads_at(rows))


def _filter(snapshot: Snapshot, where: object) -> Filter | None:
    matches = arguments.check_filter(where)
    if matches and b"id" in matches.fields() and snapshot.count and not snapshot.has_field(b"id"):
        warnings.warn(_NOT_THE_IDS, stacklevel=3)
    return matches


def _plan(snapshot: Snapshot, where: object, among: object) -> SearchPlan:
    matches = None if where is None else _filter(snapshot, where)
    listed = None if among is None else check_ids(among, snapshot.settings.id_type, "among")
    return plan_for(snapshot, matches, listed)


def _rows_of(snapshot: Snapshot, ids: object, missing: str) -> Array:
    if missing not in ("raise", "skip"):
        raise InputError(f"missing must be 'raise' or 'skip', not {missing!r}")
    wanted = check_ids(ids, snapshot.settings.id_type)
    rows = snapshot.find(wanted)
    found = rows != ABSENT
    if missing == "raise" and not found.all():
        raise IdNotFoundError(f"the id {wanted.item(found.argmin())!r} is not in the index")
    return rows[found]
