"""Making and opening an index."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from annidx.api.checks import arguments
from annidx.api.checks.columns import by_field, count_items, read_columns
from annidx.api.checks.ids import check_new_ids
from annidx.api.checks.intake import Intake
from annidx.api.checks.sample import with_sample
from annidx.api.checks.selection import warn_of_fields
from annidx.api.checks.texts import TextFields, with_text
from annidx.api.checks.vector_fields import (
    VectorFields,
    check_declared,
    settle_fields,
    table_of,
    with_fields,
)
from annidx.api.searching import Ids
from annidx.api.vector_field import VectorField
from annidx.engine.builder import build_rows
from annidx.engine.folder_store import FolderStore, publish, spilling_beside
from annidx.engine.segment import SegmentWriter
from annidx.engine.settings import DEFAULT_FIELD, Settings
from annidx.engine.snapshot import Snapshot
from annidx.engine.store import LOCK_TIMEOUT, MemoryStore
from annidx.engine.tables import DROPPED
from annidx.errors import IndexExistsError, InputError, ReadOnlyError
from annidx.index import Index, Location, NewVectors, Payloads
from annidx.kernels.building import building
from annidx.kernels.resources import usable_memory
from annidx.payloads.values import clean_metadata
from annidx.search.options import must_be, positive_or_none
from annidx.storage.arrays import Arrays
from annidx.storage.permissions import Permissions

_OF_THE_ITEMS = "id_type", "text_fields", "language"
_OF_A_FIELD = "type", "dim", "metric", "dtype", "kind", "options"


def build(
    vectors: NewVectors,
    *,
    path: Location | None = None,
    kind: str = "auto",
    metric: str | None = None,
    ids: Ids | None = None,
    payloads: Payloads | None = None,
    dtype: DTypeLike | None = None,
    options: Mapping[str, int] | None = None,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: bool = False,
    sample_queries: ArrayLike | None = None,
    text_fields: TextFields | None = None,
    language: str | None = None,
    vector_fields: VectorFields | None = None,
) -> Index:
    """Make a writable index of these vectors. A build that fails leaves the path as it was.

    Args:
        vectors: Any 2-D array-like, or an iterator of vectors or of batches. A memory map or an
            HDF5 dataset is read a slice at a time, so it may be larger than RAM. It may also be a
            column of sparse or multi-vectors, or a dict with a column for each vector field. None
            in a column is an item without a vector.
        path: The folder to store the index in, which must be new or empty. Hidden files, and a
            system's own such as `lost+found`, do not count. None keeps the index in memory.
        kind: "flat", "cluster", "graph", "bbd", "ring", a plug-in's name, or "auto".
        metric: "l2", "l1", "linf", "cosine", "ip", "haversine" or "hamming". By default "l2", or
            "ip" for tokens.
        ids: All 64-bit integers or all strings. A UUID is taken as its string. By default they
            count up from 0.
        payloads: A dict of JSON values, or None, for each vector. Any iterable will do, and is
            read once. So will a data frame.
        dtype: How rows are stored: float64, float32, float16, int8 or uint8. By default, float32,
            float16 and integers of 8 or 16 bits are stored as float32. Anything else, Python lists
            included, is stored as float64. Later vectors are converted to it.
        options: The kind's own settings, such as `leaf_size` and `seed`.
        metadata: Your own JSON values for the whole index, such as an embedding model's name.
        overwrite: Whether to replace an index that is at the path, atomically. Open handles follow
            to the new index, even to another dimension or metric. A folder that is not an index is
            never touched.
        threads: The most threads to use. By default, one for each CPU.
        progress: Whether to show a progress bar on standard error. It advances by the segment, and
            within a graph.
        sample_queries: 100 or more queries like those to come, for which `recall` is then
            calibrated. They are for the first vector field.
        text_fields: The payload fields that `search_text` looks in, or a dict of their weights.
        language: The Snowball stemmer for those fields, such as "english". None stems nothing.
        vector_fields: A `VectorField`, or a dict of its arguments, for each field whose settings
            are not those of this call.

    Returns:
        The index, open for writing.

    Examples:
        >>> index = annidx.build([[0, 0], [3, 4]], path="points.annidx", ids=["near", "far"])
        >>> index.search([1, 1], k=1).ids.tolist()
        ['near']
    """
    declared, named = check_declared(vector_fields), by_field(vectors)
    types = {name: field.type for name, field in declared.items()}
    with nullcontext() if path is None else spilling_beside(arguments.check_path(path)):
        columns = read_columns(vectors, named, types, or_one=False)
    count, threads = count_items(columns, ids, payloads), positive_or_none("threads", threads)
    if not count:
        raise InputError("vectors is empty; annidx.create makes an empty index")
    checked = None if ids is None else check_new_ids(ids, None, count)
    id_type = str if checked is not None and checked.dtype == object else int
    seen = {name: VectorField(columns[name].type if name in columns else "dense") for name in named}
    shared = VectorField(metric=metric, kind=kind, dtype=dtype, options=options)
    empty = _empty(seen | declared, shared, id_type, text_fields, language, metadata)
    intake = Intake(empty, columns, count, checked)
    if sample_queries is not None:
        first = table_of(intake.snapshot, None)
        sampled = with_sample(first.settings, sample_queries, "sample_queries")
        intake.snapshot = intake.snapshot.with_table(replace(first, settings=sampled))
    intake.take_items(payloads)

    def make(write: SegmentWriter) -> Snapshot:
        with building(intake.count, threads, progress):
            if path is None:
                _check_fits(intake)
            built = intake.stored(build_rows, write)
        warn_of_fields(built, "text_fields", built.settings.text_fields)
        return built

    return _new_index(make, path, overwrite)


def create(
    dim: int | None = None,
    *,
    path: Location | None = None,
    kind: str = "auto",
    metric: str | None = None,
    id_type: type[int] | type[str] = int,
    dtype: DTypeLike | None = None,
    options: Mapping[str, int] | None = None,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    exist_ok: bool = False,
    text_fields: TextFields | None = None,
    language: str | None = None,
    vector_fields: VectorFields | None = None,
) -> Index:
    """Make an empty writable index.

    Args:
        dim: The number of values in a vector. By default the first vectors settle it. Without
            either `dim` or `vector_fields`, they settle the fields too.
        path: The folder to store the index in. None keeps it in memory.
        kind: As in `build`.
        metric: As in `build`.
        id_type: `int` or `str`.
        dtype: As in `build`. By default the first vectors settle it.
        options: As in `build`.
        metadata: As in `build`. It is used only if the index is new.
        overwrite: Whether to replace an index that is at the path.
        exist_ok: Whether to open an index that is at the path. `InputError` is raised if its
            settings differ. A setting that you leave out agrees with any. One that the index was
            created with still agrees after `compact` or `index_text` has changed it.
        text_fields: As in `build`.
        language: As in `build`.
        vector_fields: As in `build`.

    Returns:
        The index, open for writing.

    Examples:
        >>> index = annidx.create(path="notes.annidx", id_type=str, exist_ok=True)
        >>> index.upsert([[0.6, 0.8]], ids=["tea"]).tolist()
        ['tea']
    """
    if overwrite and exist_ok:
        raise InputError("give either overwrite or exist_ok, not both")
    declared = check_declared(vector_fields)
    shared = VectorField(dim=dim, metric=metric, kind=kind, dtype=dtype, options=options)
    empty = _empty(declared, shared, id_type, text_fields, language, metadata)
    # The first vectors may be of a type that has another metric by default.
    stated = {} if declared or metric is None else {"metric": empty.settings.metric.name}
    for table in empty.tables.values():
        created = _changeable(table.settings) | stated
        settings = replace(table.settings, created=created)
        empty = empty.with_table(replace(table, settings=settings))
    try:
        return _new_index(lambda write: empty, path, overwrite)
    except IndexExistsError:
        if exist_ok and path is not None:
            with suppress(FileNotFoundError):  # The path is taken by something else.
                return _check_same(open(path, writable=True), empty, bool(declared))
        raise


def open(
    path: Location,
    *,
    writable: bool = False,
    lock_timeout: float = LOCK_TIMEOUT,
    resident: bool | None = None,
) -> Index:
    """Open a stored index. This creates nothing, and reading needs no write permission.

    Args:
        path: The index's folder.
        writable: Whether to allow writes.
        lock_timeout: The seconds for which a write waits for another writer.
        resident: Whether the index is expected to stay in memory. If not, a search reads only the
            pages that it needs. None decides from the size of the whole index and the memory
            that the process may use.

    Returns:
        The index.

    Examples:
        >>> annidx.build([[0, 0], [3, 4]], path="points.annidx").close()
        >>> with annidx.open("points.annidx") as index:
        ...     len(index)
        2
    """
    if resident not in (None, True, False):
        raise must_be("resident", "True, False or None", resident)
    store = FolderStore(
        arguments.check_path(path),
        arguments.check_timeout(lock_timeout),
        None if resident is None else bool(resident),
    )
    if writable and not os.access(store.path, os.W_OK):
        raise ReadOnlyError(f"there is no permission to write to {store.path}")
    return Index(store, bool(writable))


def _empty(
    wanted: Mapping[str, VectorField],
    shared: VectorField,
    id_type: type,
    text_fields: object,
    language: object,
    metadata: object,
) -> Snapshot:
    settled = settle_fields(wanted or {DEFAULT_FIELD: VectorField()}, shared, id_type)
    settings = with_text(settled[0], text_fields, language, "text_fields")
    return with_fields(Snapshot(settings, clean_metadata(metadata)), settled)


def _check_fits(intake: Intake) -> None:
    """The system would kill the process, where an error can say why."""
    if (needed := intake.vector_bytes) > usable_memory():
        raise MemoryError(
            f"the vectors take {needed / 1e9:.3g} GB, and the process may use "
            f"{usable_memory() / 1e9:.3g} GB"
        )


def _new_index(
    make: Callable[[SegmentWriter], Snapshot], path: Location | None, overwrite: bool
) -> Index:
    if path is None:
        return Index(MemoryStore(make(Arrays)), writable=True)
    location = arguments.check_path(path)
    publish(location, make, overwrite, Permissions())
    return open(location, writable=True)


def _changeable(settings: Settings) -> dict[str, Any]:
    """The settings that later writes can change. None stands for one that was left out."""
    return {
        "kind": settings.kind and settings.kind.name,
        "options": dict(settings.options) or None,
        "text_fields": settings.given_text_fields or None,
        "language": settings.language,
    }


def _check_same(index: Index, wanted: Snapshot, has_named_fields: bool) -> Index:
    """What is left out or not yet settled agrees with anything.

    The line that created an index goes on opening it, whatever later writes have changed.
    """
    stored, subject = index._store.read(), f"the index at {index._store.path}"
    _compare(subject, stored.settings, wanted.settings, _OF_THE_ITEMS)
    for name, table in wanted.field_tables.items():
        if name in stored.settings.created.get(DROPPED, ()):
            continue
        if name not in stored.field_tables and has_named_fields:
            raise InputError(f"{subject} has no vector field {name!r}", argument="vector_fields")
        own = table_of(stored, name if name in stored.field_tables else None).settings
        if has_named_fields:
            _compare(f"the field {name!r} of {subject}", own, table.settings, _OF_A_FIELD)
        elif "metric" in table.settings.created or "l2" in own.field_type.metrics:
            _compare(subject, own, table.settings, _OF_A_FIELD[1:])
    return index


def _compare(subject: str, stored: Settings, wanted: Settings, names: tuple[str, ...]) -> None:
    now, asked = (_fixed(settings) | _changeable(settings) for settings in (stored, wanted))
    for name in names:
        is_open = now[name] is None and name in ("dim", "dtype")
        if not is_open and asked[name] not in (None, now[name], stored.created.get(name)):
            found = "auto" if name == "kind" and now[name] is None else now[name]
            raise InputError(f"{subject} has {name} {found!r}, not {asked[name]!r}")


def _fixed(settings: Settings) -> dict[str, Any]:
    return {
        "type": settings.field_type.name,
        "dim": settings.dim,
        "metric": settings.metric.name,
        "id_type": settings.id_type.__name__,
        "dtype": None if settings.dtype is None else settings.dtype.name,
    }
