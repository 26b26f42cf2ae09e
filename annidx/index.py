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
    """Items, each with an id, a payload and vectors. `build`, `create` and `open` make an index.

    Each write is atomic, and durable when it returns. A refused write changes nothing. Each read
    sees one snapshot: the newest that any process has committed.

    `len(index)` counts the items, and `id in index` looks for one. An empty index is still truthy.
    Wherever a collection of ids is due, a bare id is refused, so "abc" is never read as three ids.

    Threads may share an index. It survives `fork`, but a child does not inherit an open
    transaction. A stored index pickles as its path. An index in memory, or a snapshot, pickles as
    its contents.

    Examples:
        The example of each method starts from this index.

        >>> index = annidx.build(
        ...     [[0, 0], [3, 4], [6, 8]],
        ...     ids=["tea", "coffee", "cocoa"],
        ...     payloads=[
        ...         {"text": "green tea", "price": 3},
        ...         {"text": "hot black coffee", "price": 4},
        ...         {"text": "hot cocoa", "price": 4},
        ...     ],
        ...     text_fields=["text"],
        ... )
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    def __init__(self, store: Store, writable: bool) -> None:
        self._store, self._merger, self._writable = store, Merger(store), writable

    # Writing

    def add(
        self, vectors: NewVectors, *, ids: Ids | None = None, payloads: Payloads | None = None
    ) -> Array:
        """Add items.

        Args:
            vectors: As in `build`. A 1-D vector is one row. If a dict leaves a field out, the items
                have no vector there.
            ids: An id for each item. One that is present or repeated is an error. By default,
                integer ids count on from the largest that was ever used.
            payloads: A dict of JSON values, or None, for each item.

        Returns:
            The ids of the new items.

        Examples:
            >>> index.add([[1, 1]], ids=["milk"], payloads=[{"price": 2}]).tolist()
            ['milk']
        """
        return self._insert(vectors, ids, payloads, replacing=False)

    def upsert(self, vectors: NewVectors, *, ids: Ids, payloads: Payloads | None = None) -> Array:
        """Add items, or replace them whole, with their payloads and all their vector fields.

        Args:
            vectors: As in `add`.
            ids: An id for each item. The last of a repeated id wins.
            payloads: A dict of JSON values, or None, for each item.

        Returns:
            The ids.

        Examples:
            >>> index.upsert([[1, 1]], ids=["tea"], payloads=[{"price": 5}]).tolist()
            ['tea']
            >>> index.get(["tea"]).payloads
            [{'price': 5}]
        """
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
        """Set top-level keys on the payloads of some items. Their vectors stay.

        Args:
            ids: The items to change. An absent id raises `IdNotFoundError`.
            payloads: With `ids`, a dict for each item. With `where`, one dict for all.
            where: A filter, in place of `ids`. It is refused if it sets no condition, or names a
                field that no item has.
            replace: Whether to drop the payloads' other keys.

        Returns:
            The number of items.

        Examples:
            >>> index.update(["tea"], [{"price": 2}])
            1
            >>> index.update(payloads={"on_sale": True}, where={"price": 4})
            2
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
        """Give some items new vectors. Their payloads and their other fields stay.

        Args:
            ids: The items to change. The last of a repeated id wins, and an absent one raises
                `IdNotFoundError`.
            vectors: A dict with a column for each field to set. None removes a vector.

        Examples:
            >>> index.set_vectors(["tea"], {"vector": [[1, 1]]})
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
        """Add a vector field in which no item has a vector yet. This copies nothing.

        Args:
            name: The field's name, of 1 to 255 printable characters.
            field: Its settings. The metric and the kind are by default those of the first field.

        Examples:
            >>> index.add_vector_field("title", annidx.VectorField(dim=3))
            >>> list(index.vector_fields)
            ['vector', 'title']
        """
        with self._writing() as (_, draft):
            settings = added_field(draft.snapshot, name, field)
            draft.snapshot = tables.with_field(draft.snapshot, settings)

    @interruptible
    def drop_vector_field(self, name: str) -> None:
        """Remove a vector field and its files. The items stay.

        Args:
            name: The field's name. An index's only field cannot be dropped.

        Examples:
            >>> index.add_vector_field("title", annidx.VectorField(dim=3))
            >>> index.drop_vector_field("vector")
            >>> index.dim
            3
        """
        with self._writing() as (_, draft):
            table_of(draft.snapshot, required("name", name), "name")
            if len(draft.snapshot.field_tables) == 1:
                problem = f"{name!r} is the index's only vector field"
                raise InputError(problem, argument="name", remedy="add another before you drop it")
            draft.snapshot = tables.without_field(draft.snapshot, name)

    @interruptible
    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Delete items, by id or by a filter.

        Args:
            ids: The items to delete. Absent ids are ignored.
            where: A filter, in place of `ids`. It is refused if it sets no condition, or names a
                field that no item has.

        Returns:
            How many items were deleted.

        Examples:
            >>> index.delete(["tea", "soup"])
            1
            >>> index.delete(where={"price": {"$gt": 3}})
            2
        """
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
        """Delete every item. The settings and metadata stay, and no id is given out twice.

        Examples:
            >>> index.clear()
            >>> len(index)
            0
        """
        with self._writing() as (_, draft):
            draft.snapshot = tables.cleared(draft.snapshot)

    @interruptible
    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace the index's `metadata`.

        Args:
            metadata: Your own JSON values for the whole index.

        Examples:
            >>> index.set_metadata({"model": "all-MiniLM-L6-v2"})
            >>> index.metadata
            {'model': 'all-MiniLM-L6-v2'}
        """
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
        """Merge the segments of every field, and reclaim the space of deleted items.

        This restores the speed of a fresh build. Others can read and write meanwhile.

        Args:
            kind: Rebuild one field as this kind, keeping the options that it takes.
            using: The field that `kind` is for. By default, the first.
            threads: The most threads to use.
            progress: Whether to show a progress bar on standard error.

        Examples:
            >>> index.compact(kind="flat")
            >>> index.kind
            'flat'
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
        """Calibrate `recall` on a sample of your queries.

        Args:
            queries: At least 100 queries. Up to 1,024 are stored with the index, or fewer above
                1,024 dimensions, so later segments are calibrated on them too. None goes back to
                calibrating on the stored vectors.
            using: The dense field that they are for. By default, the first.

        Examples:
            >>> index.calibrate(np.random.default_rng(0).random((200, 2)))
            >>> index.info()["sample_queries"]
            200
        """

        def change(old: Snapshot, write: SegmentWriter) -> Snapshot:
            if queries is None and old.settings.sample_queries is None:
                return replace(old, had_gaps=False) if old.had_gaps else old
            settings = with_sample(old.settings, queries, "queries")
            return builder.finish_all(replace(old, settings=settings), write)

        self._rebuild(change, lambda snapshot: [table_of(snapshot, using)])

    @interruptible
    def index_text(self, fields: TextFields, language: str | EllipsisType | None = ...) -> None:
        """Choose the payload fields that `search_text` looks in.

        Args:
            fields: A list of keys or dotted paths, or a dict of their weights. An empty list
                removes the text search.
            language: A Snowball stemmer, or None for no stemming. If it is left out, the index
                keeps its present language.

        Examples:
            >>> index.index_text(["text"], language="english")
            >>> index.search_text("coffees").ids.tolist()
            ['coffee']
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
        """Make the writes in a `with` block commit together, or not at all.

        The block reads its own writes, and so do the asyncio tasks that it starts. Everyone else
        reads the state before it. An inner block joins the outer one.

        Returns:
            A context manager, which gives this index. It also serves as a function's decorator.

        Examples:
            >>> with index.transaction():
            ...     gone = index.delete(["tea"])
            ...     new = index.add([[0, 1]], ids=["mate"])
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
        """Hold the items as they are now, so that several reads agree with each other.

        Returns:
            A read-only index that later writes do not change. Close it, or use it in a `with`.

        Examples:
            >>> with index.snapshot() as view:
            ...     index.clear()
            ...     len(view), len(index)
            (3, 0)
        """
        return Index(MemoryStore(self._store.read(), self._store.origin), writable=False)

    def save(self, path: Location, *, overwrite: bool = False, progress: bool = False) -> None:
        """Store a consistent, compact copy. Others may read and write meanwhile.

        Args:
            path: The folder for the copy. Later writes to this index do not reach it.
            overwrite: Whether to replace an index that is at the path, even a damaged one.
            progress: Whether to show a progress bar on standard error.

        Examples:
            >>> index.save("backup.annidx")
            >>> len(annidx.open("backup.annidx"))
            3
        """
        read, location = self._store.read, arguments.check_path(path)
        permissions = permissions_for_copy(self._store.origin)

        # Reading only once the path is locked means that saving an index over itself loses nothing.
        def copy(write: SegmentWriter) -> Snapshot:
            with building((snapshot := read()).count, None, progress):
                return tables.each_table(snapshot, lambda table: builder.compact_copy(table, write))

        publish(location, copy, overwrite, permissions)

    def verify(self, *, progress: bool = False) -> None:
        """Check every checksum and every kind's invariants, or raise `CorruptIndexError`.

        Args:
            progress: Whether to show a progress bar on standard error.

        Examples:
            >>> index.verify()
        """
        with building((snapshot := self._store.reread()).count, None, progress):
            tables.verify(snapshot)

    def close(self) -> None:
        """Finish any merges, and let go of the data. Earlier results and snapshots stay valid.

        The end of `with index:` does the same, but leaves the merges if Ctrl-C ended the block.

        Examples:
            >>> index.close()
        """
        self._close(finish=True)

    @interruptible
    def _close(self, *, finish: bool) -> None:
        merger, closed = self._merger, ClosedStore()
        self._store, self._merger = cast(Store, closed), cast(Merger, closed)
        if isinstance(merger, Merger):
            merger.close(finish=finish and self._writable)

    def info(self) -> dict[str, Any]:
        """Describe the index's settings, its size and its merges.

        Returns:
            A dict that `json.dumps` accepts.

        Examples:
            >>> info = index.info()
            >>> info["count"], info["metric"], info["text_fields"]
            (3, 'l2', ['text'])
        """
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
        """A copy of your own JSON values for the whole index."""
        return copy.deepcopy(self._store.read().metadata)

    @property
    def vector_fields(self) -> dict[str, VectorField]:
        """Each vector field's settings. `dim`, `metric`, `kind` and `dtype` describe the first."""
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
        """The metric's main name, such as "l2" for an index that was built with "euclidean"."""
        return self._first.metric.name

    @property
    def kind(self) -> str:
        """The kind that was asked for. After "auto", that of the largest segment, or "flat"."""
        return table_of(self._store.read(), None).kind_name

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """How vectors are stored. None until the first vectors settle it."""
        return self._first.dtype

    @property
    def id_type(self) -> type[int] | type[str]:
        """`int` or `str`."""
        return self._store.read().settings.id_type

    @property
    def writable(self) -> bool:
        """Whether this handle allows writes."""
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
