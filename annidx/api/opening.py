"""Making and opening an index."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from annidx.api.checks import arguments
from annidx.api.checks.ids import check_new_ids
from annidx.api.checks.intake import Intake
from annidx.api.checks.sample import with_sample
from annidx.api.checks.selection import warn_of_fields
from annidx.api.checks.texts import TextFields, with_text
from annidx.api.checks.vectors import Vectors
from annidx.api.searching import Ids
from annidx.engine.builder import build_rows
from annidx.engine.folder_store import FolderStore, publish
from annidx.engine.segment import SegmentWriter
from annidx.engine.settings import Settings
from annidx.engine.snapshot import Snapshot
from annidx.engine.store import LOCK_TIMEOUT, MemoryStore
from annidx.errors import IndexExistsError, InputError, ReadOnlyError
from annidx.index import Index, Location, Payloads
from annidx.kernels.building import building
from annidx.payloads.values import clean_metadata
from annidx.search.options import must_be, positive_or_none
from annidx.storage.arrays import Arrays
from annidx.storage.permissions import Permissions


def build(
    vectors: ArrayLike,
    *,
    path: Location | None = None,
    kind: str = "auto",
    metric: str = "l2",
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
) -> Index:
    """A writable index of these vectors. A build that fails leaves the path as it was.

    Args:
        vectors: Any 2-D array-like, also a memory map larger than RAM.
        path: The folder to store the index in. None keeps it in memory.
        kind: "flat", "cluster", "graph", "bbd", "ring", a plug-in's name, or "auto".
        metric: "l2", "l1", "linf", "cosine", "ip", "haversine" or "hamming".
        ids: All integers or all strings. By default they count up from 0.
        payloads: A dict of JSON values, or None, for each vector.
        dtype: How rows are stored: float64, float32, float16, int8 or uint8. By default, float32
            if that holds the input's type exactly, and otherwise float64.
        options: The kind's own settings, such as `leaf_size` and `seed`.
        metadata: The caller's own JSON values for the whole index.
        overwrite: Whether to replace an index that is at the path.
        threads: The most threads to use.
        progress: Whether to show a progress bar on standard error.
        sample_queries: 100 or more queries like those to come, if they are unlike the vectors.
        text_fields: The payload fields that `search_text` looks in, or a dict of their weights.
        language: The Snowball stemmer for them, such as "english". None stems nothing.
    """
    given, threads = Vectors(vectors), positive_or_none("threads", threads)
    if not len(given):
        raise InputError("vectors is empty; annidx.create makes an empty index")
    checked = None if ids is None else check_new_ids(ids, None, len(given))
    id_type = str if checked is not None and checked.dtype == object else int
    settings = arguments.check_settings(kind, metric, options, id_type, None, dtype)
    settings = with_text(settings, text_fields, language, "text_fields")
    if sample_queries is not None:
        settings = with_sample(given.settle(settings), sample_queries, "sample_queries")
    intake = Intake(Snapshot(settings, clean_metadata(metadata)), given, checked, payloads)

    def make(write: SegmentWriter) -> Snapshot:
        with building(intake.count, threads, progress):
            built = build_rows(intake.snapshot, intake.pieces(), intake.count, write)
        warn_of_fields(built, "text_fields", settings.text_fields)
        return built

    return _new_index(make, path, overwrite)


def create(
    dim: int | None = None,
    *,
    path: Location | None = None,
    kind: str = "auto",
    metric: str = "l2",
    id_type: type[int] | type[str] = int,
    dtype: DTypeLike | None = None,
    options: Mapping[str, int] | None = None,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    exist_ok: bool = False,
    text_fields: TextFields | None = None,
    language: str | None = None,
) -> Index:
    """An empty writable index. The first vectors settle `dim` and `dtype` if they are left out.

    With `exist_ok`, an index that is at the path is opened instead, unless its settings differ.
    The other arguments are those of `build`.
    """
    if overwrite and exist_ok:
        raise InputError("give either overwrite or exist_ok, not both")
    settings = arguments.check_settings(kind, metric, options, id_type, dim, dtype)
    settings = with_text(settings, text_fields, language, "text_fields")
    empty = Snapshot(replace(settings, created=_changeable(settings)), clean_metadata(metadata))
    try:
        return _new_index(lambda write: empty, path, overwrite)
    except IndexExistsError:
        if exist_ok and path is not None:
            with suppress(FileNotFoundError):  # The path is taken by something else.
                return _check_same(open(path, writable=True), settings)
        raise


def open(
    path: Location,
    *,
    writable: bool = False,
    lock_timeout: float = LOCK_TIMEOUT,
    resident: bool | None = None,
) -> Index:
    """The index stored at this path.

    Args:
        path: The index's folder.
        writable: Whether to allow writes.
        lock_timeout: The seconds for which a write waits for its turn.
        resident: Whether the index is expected to stay in memory. If not, a search reads only the
            pages that it needs. None decides from the size of the whole index and the memory
            that the process may use.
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


def _check_same(index: Index, wanted: Settings) -> Index:
    """What is left out or not yet settled agrees with anything.

    The line that created an index goes on opening it, whatever later writes have changed.
    """
    stored = index._store.read().settings
    now = _fixed(stored) | _changeable(stored)
    for name, asked in (_fixed(wanted) | _changeable(wanted)).items():
        is_open = now[name] is None and name in ("dim", "dtype")
        if not is_open and asked not in (None, now[name], stored.created.get(name)):
            found = "auto" if name == "kind" and now[name] is None else now[name]
            raise InputError(
                f"the index at {index._store.path} has {name} {found!r}, not {asked!r}"
            )
    return index


def _fixed(settings: Settings) -> dict[str, Any]:
    return {
        "dim": settings.dim,
        "metric": settings.metric.name,
        "id_type": settings.id_type.__name__,
        "dtype": None if settings.dtype is None else settings.dtype.name,
    }
