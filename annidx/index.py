"""The `Index`: it checks arguments and commits writes. `annidx.api.reading` has its reads."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from types import EllipsisType
from typing import Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from annidx.api.checks import arguments
from annidx.api.checks.columns import by_field, count_items
from annidx.api.checks.ids import check_new_ids
from annidx.api.checks.intake import Intake, check_payloads, columns_for
from annidx.api.checks.sample import with_sample
from annidx.api.checks.selection import rows_of, warn_of_fields
from annidx.api.checks.texts import TextFields, with_text
from annidx.api.checks.updates import SameUpdate, Updates
from annidx.api.checks.vector_fields import added_field, as_given, is_plain, table_of
from annidx.api.describing import describe, sizes
from annidx.api.fields import check_destructive
from annidx.api.reading import Reading
from annidx.api.searching import Ids, Where
from annidx.api.vector_field import VectorField
from annidx.engine import builder, records, tables
from annidx.engine.folder_store import FolderStore, publish
from annidx.engine.ids import id_dtype
from annidx.engine.merge.scheduler import Change, Choice, Merger
from annidx.engine.segment import SegmentWriter
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Snapshot
from annidx.engine.store import ClosedStore, MemoryStore, Store
from annidx.engine.transaction import Draft, owning
from annidx.engine.updating import update_payloads
from annidx.errors import AnnidxError, InputError, ReadOnlyError
from annidx.kernels.building import building
from annidx.payloads.values import clean_metadata
from annidx.search.options import positive_or_none, required
from annidx.storage.arrays import Array, Arrays
from annidx.storage.codec import FORMAT_VERSION, check_version
from annidx.storage.interrupts import InterruptibleBlock, interruptible
from annidx.storage.permissions import permissions_for_copy
from annidx.storage.upgrades import upgraded

NewVectors: TypeAlias = ArrayLike | Mapping[str, Any] | Iterable[Any]
Payloads: TypeAlias = Iterable[Mapping[str, Any] | None]
Location: TypeAlias = str | PathLike[str]


class Index(Reading):
    """Vectors with ids and payloads. `annidx.build`, `create` and `open` make one.

    Each write is atomic, and durable when it returns. Each read sees one snapshot: the newest that
    any process has committed. Threads may share an index, and it survives `fork`.
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    def __init__(self, store: Store, writable: bool) -> None:
        self._store, self._merger, self._writable = store, Merger(store), writable

    # Writing

    def add(
        self, vectors: NewVectors, *, ids: Ids | None = None, payloads: Payloads | None = None
    ) -> Array:
        """Add items, and return their ids. An id that is present or repeated is an error.

        `vectors` may be a dict with a column for each vector field. None in a column, or a column
        that is left out, means that the item has no vector there.
        """
        return self._insert(vectors, ids, payloads, replacing=False)

    def upsert(self, vectors: NewVectors, *, ids: Ids, payloads: Payloads | None = None) -> Array:
        """Add items or replace them whole, and return their ids. The last of a repeated id wins."""
        if ids is None:
            raise InputError("upsert needs ids; add makes its own")
        return self._insert(vectors, ids, payloads, replacing=True)

    @interruptible
    def update(
        self,
        ids: Ids | None = None,
        payloads: Payloads | Mapping[str, Any] | None = None,
        *,
        where: Where | None = None,
        replace: bool = False,
    ) -> int:
        """Set these top-level keys on each item's payload, or `replace` it. The vectors stay.

        Give ids and a dict for each, or `where` and one dict. Returns the number of items.
        """
        with self._writing() as (store, draft):
            if (ids is None) == (where is None):
                raise InputError("update takes either ids or where, and not both")
            updates: Updates | SameUpdate
            if ids is not None:
                updates = Updates(draft.snapshot, ids, payloads, replace)
            else:
                view = Index(MemoryStore(draft.snapshot), False)
                matches = check_destructive(view, where, "update").condition
                updates = SameUpdate(draft.snapshot, matches, payloads, replace)
            if len(updates.rows):
                draft.snapshot = update_payloads(
                    draft.snapshot,
                    updates.rows,
                    updates.payloads(),
                    store.write_arrays,
                    self._merger.is_free,
                )
            return len(updates.rows)

    @interruptible
    def set_vectors(self, ids: Ids, vectors: NewVectors) -> None:
        """Give these items new vectors in the fields that `vectors` names. None removes one.

        Their payloads and their other fields stay. The last of a repeated id wins.
        """
        with self._writing() as (store, draft):
            with store.spilling():
                snapshot, columns = columns_for(draft.snapshot, vectors)
            if not columns or len(columns) < len(by_field(vectors)):
                problem = "give each field a list, with a vector or None for each id"
                raise InputError(problem, argument="vectors")
            count = count_items(columns, None, None)
            checked = check_new_ids(ids, snapshot.settings.id_type, count)
            rows = rows_of(snapshot, checked, "raise")
            if count:
                intake = Intake(snapshot, columns, count, checked)
                intake.take_vectors(rows)
                draft.snapshot = intake.stored(builder.add_rows, store.write_arrays)

    @interruptible
    def add_vector_field(self, name: str, field: VectorField) -> None:
        """Add a field in which no item has a vector yet. `set_vectors` fills it.

        Its metric and kind are the first field's, unless it gives its own.
        """
        with self._writing() as (_, draft):
            settings = added_field(draft.snapshot, name, field)
            draft.snapshot = tables.with_field(draft.snapshot, settings)

    @interruptible
    def drop_vector_field(self, name: str) -> None:
        """Remove a field with all its vectors. The items stay."""
        with self._writing() as (_, draft):
            table_of(draft.snapshot, required("name", name), "name")
            if len(draft.snapshot.field_tables) == 1:
                problem = f"{name!r} is the index's only vector field"
                raise InputError(problem, argument="name", remedy="add another before you drop it")
            draft.snapshot = tables.without_field(draft.snapshot, name)

    @interruptible
    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Delete the items with these ids, or those that match. Returns how many there were."""
        with self._writing() as (_, draft):
            if (ids is None) == (where is None):
                raise InputError("delete takes either ids or where, and not both")
            if ids is not None:
                rows = rows_of(draft.snapshot, ids, "skip")
            else:
                checked = check_destructive(Index(MemoryStore(draft.snapshot), False), where)
                rows = draft.snapshot.matching(checked.condition)
            before = draft.snapshot.count
            if len(rows):
                draft.snapshot = tables.delete_items(draft.snapshot, rows)
            return before - draft.snapshot.count

    @interruptible
    def clear(self) -> None:
        """Delete every item. The settings and metadata stay, and no id is given out twice."""
        with self._writing() as (_, draft):
            draft.snapshot = tables.cleared(draft.snapshot)

    @interruptible
    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace `metadata`."""
        with self._writing() as (_, draft):
            draft.snapshot = replace(draft.snapshot, metadata=clean_metadata(metadata))

    @interruptible
    def compact(
        self,
        *,
        kind: str | None = None,
        using: str | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> None:
        """Merge the segments and reclaim the space of deleted items.

        Given another `kind`, rebuild the field `using` as that, by default the first. The rest are
        as in `annidx.build`.
        """
        threads = positive_or_none("threads", threads)
        chosen = table_of(self._store.read(), using).settings
        if kind is not None:
            arguments.with_kind(chosen, kind)

        def change(old: Snapshot, write: SegmentWriter) -> Snapshot:
            settings = old.settings
            if kind is not None and settings.name == chosen.name:
                settings = arguments.with_kind(settings, kind)
            with building(old.count, threads, progress):
                if settings.kind is old.settings.kind:
                    return builder.compact(old, write)
                return builder.convert(old, settings, write)

        self._rebuild(change, lambda snapshot: snapshot.tables.values())

    @interruptible
    def calibrate(self, queries: ArrayLike | None, *, using: str | None = None) -> None:
        """Calibrate `recall` on a sample of at least 100 queries. None goes back to the items."""

        def change(old: Snapshot, write: SegmentWriter) -> Snapshot:
            if queries is None and old.settings.sample_queries is None:
                return replace(old, had_gaps=False) if old.had_gaps else old
            settings = with_sample(old.settings, queries, "queries")
            return builder.finish_all(replace(old, settings=settings), write)

        self._rebuild(change, lambda snapshot: [table_of(snapshot, using)])

    @interruptible
    def index_text(self, fields: TextFields, language: str | EllipsisType | None = ...) -> None:
        """Make these payload fields the text that `search_text` looks in. [] removes the text.

        A dict gives each field a weight. The index keeps its `language` unless one is given.
        None turns stemming off.
        """
        snapshot = self._store.read()
        named = with_text(snapshot.settings, fields, None, "fields").text_fields
        if language is ...:
            language = snapshot.settings.language if named else None
        with_text(snapshot.settings, named, language, "fields")
        warn_of_fields(snapshot, "fields", named)

        def change(old: Snapshot, write: SegmentWriter) -> Snapshot:
            if (named, language) == (old.settings.text_fields, old.settings.language):
                return old
            new = replace(old, settings=with_text(old.settings, named, language, "fields"))
            if new.buffer:
                new = new.extended([])  # A write buffer keeps the settings that it was made with.
            return builder.finish_all(new, write)

        self._rebuild(change, lambda snapshot: [snapshot])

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

    def _rebuild(self, change: Change, choose: Choice) -> None:
        """A long write, which holds the lock only to commit, unless a transaction has it anyway."""
        with self._writing() as (store, draft):
            if draft.outer:
                with store.spilling():
                    for name in [table.settings.name for table in choose(draft.snapshot)]:
                        changed = change(draft.snapshot.tables[name], store.write_arrays)
                        draft.snapshot = draft.snapshot.with_table(changed)
                return
        self._merger.rebuild(change, choose)

    @interruptible
    def _insert(self, vectors: object, ids: object, payloads: object, *, replacing: bool) -> Array:
        with self._writing() as (store, draft):
            with store.spilling():
                snapshot, columns = columns_for(draft.snapshot, vectors)
            count, id_type = count_items(columns, ids, payloads), snapshot.settings.id_type
            checked = None if ids is None else check_new_ids(ids, id_type, count)
            if not count:
                if payloads is not None:
                    check_payloads(payloads, 0)
                return np.empty(0, id_dtype(id_type))
            intake = Intake(snapshot, columns, count, checked)
            intake.take_items(payloads, replacing=replacing)
            draft.snapshot = intake.stored(builder.add_rows, store.write_arrays)
            return intake.ids()

    # The index as a whole

    def snapshot(self) -> "Index":
        """A read-only index of the items as they are now. Close it, or use it in a `with`."""
        return Index(MemoryStore(self._store.read(), self._store.origin), writable=False)

    def save(self, path: Location, *, overwrite: bool = False, progress: bool = False) -> None:
        """Store a consistent, compact copy. Later writes to this index do not reach it."""
        read, location = self._store.read, arguments.check_path(path)
        permissions = permissions_for_copy(self._store.origin)

        # Reading only once the path is locked means that saving an index over itself loses nothing.
        def copy(write: SegmentWriter) -> Snapshot:
            with building((snapshot := read()).count, None, progress):
                return tables.each_table(snapshot, lambda table: builder.compact_copy(table, write))

        publish(location, copy, overwrite, permissions)

    def verify(self, *, progress: bool = False) -> None:
        """Check every checksum and every tree's invariants, or raise `CorruptIndexError`."""
        with building((snapshot := self._store.reread()).count, None, progress):
            tables.verify(snapshot)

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
        settings, fields = snapshot.settings, snapshot.field_tables
        described = {name: describe(table) for name, table in fields.items()}
        first = dict(next(iter(described.values())))
        del first["type"]
        return {
            **first,
            "count": snapshot.count,
            **sizes(snapshot.tables.values()),
            **({} if is_plain(snapshot) else {"vector_fields": described}),
            "id_type": settings.id_type.__name__,
            "text_fields": settings.given_text_fields,
            "language": settings.language,
            **self._merger.describe(snapshot),
            "bytes": store.size(snapshot),
            "resident": store.is_resident(snapshot),
            "path": store.path and str(store.path),
            "format_version": FORMAT_VERSION,
        }

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the caller's own JSON values for the whole index."""
        return copy.deepcopy(self._store.read().metadata)

    @property
    def vector_fields(self) -> dict[str, VectorField]:
        """The settings of each. `dim`, `metric`, `kind` and `dtype` describe the first."""
        fields = self._store.read().field_tables
        return {name: as_given(table.settings) for name, table in fields.items()}

    @property
    def _first(self) -> Settings:
        return table_of(self._store.read(), None).settings

    @property
    def dim(self) -> int | None:
        """Values in a vector, or bytes under hamming. None until the first vectors settle it."""
        return self._first.dim

    @property
    def metric(self) -> str:
        return self._first.metric.name

    @property
    def kind(self) -> str:
        """The kind that was asked for or, after "auto", that of the largest segment."""
        return table_of(self._store.read(), None).kind_name

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """How vectors are stored. None until the first vectors settle it."""
        return self._first.dtype

    @property
    def id_type(self) -> type[int] | type[str]:
        return self._store.read().settings.id_type

    @property
    def writable(self) -> bool:
        return self._writable

    @property
    def lock_timeout(self) -> float:
        """The seconds for which a write waits for another writer."""
        return self._store.lock_timeout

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
            opened = {"lock_timeout": store.lock_timeout, "resident": store.resident}
            return state | {"path": str(store.path), **opened}
        snapshot = store.read()
        for file in snapshot.files:
            file.verify()  # The copy has no checksums.
        arrays = [file.unchecked for file in snapshot.files]
        return state | {"checkpoint": records.to_checkpoint(snapshot), "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["format"], "the pickled index")
        self._writable = state["writable"]
        if "path" in state:
            path = arguments.check_path(state["path"])
            self._store = FolderStore(path, state["lock_timeout"], state.get("resident"))
        else:
            files = [{"arrays": named} for named in state["arrays"]]
            checkpoint, files = upgraded(state["format"], state["checkpoint"], files)
            snapshot = records.from_checkpoint(
                checkpoint, [Arrays(file["arrays"]) for file in files], ()
            )
            self._store = MemoryStore(snapshot)
        self._merger = Merger(self._store)
